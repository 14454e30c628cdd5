"""The normal form of a message on which detectors match, and the mapping of their spans back to the message."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from tercet.privacy.labels import Label, find_labels
from tercet.privacy.placeholders import PLACEHOLDERS
from tercet.privacy.spelled_digits import iter_spelled_numbers

Span = tuple[int, int]

HANGUL = "[ㄱ-ㅣ가-힣]"
MASKED = "\ue000"  # replaces each character of a placeholder, so that no detector reads one as a keyword
_PLACEHOLDER = "|".join(PLACEHOLDERS)
_PUNCTUATION = dict.fromkeys("‐‑‒–—―−ㅡー", "-") | dict.fromkeys("‘’ʼ", "'") | dict.fromkeys("“”", '"') | {"İ": "I"}
_PUNCTUATION |= dict.fromkeys("·ㆍ•・。", ".") | dict.fromkeys("\u200b\u200e\u200f\u202a\u202c\u2060\u2068\u2069", " ")


class _FoldingTable(dict[int, str]):
    """A table for `str.translate` that maps each character to one character, and is filled on demand."""

    def __missing__(self, code_point: int) -> str:
        character = chr(code_point)
        folded = unicodedata.normalize("NFKC", character)
        if character.isdecimal():
            folded = str(int(character))
        elif len(folded) > 1 or "ㄱ" <= character <= "ㆎ":  # NFKC would turn ㅋ into a conjoining letter
            folded = character
        self[code_point] = _PUNCTUATION.get(character, folded)
        return self[code_point]


_FOLDING_TABLE = _FoldingTable()


def fold_characters(text: str) -> str:
    """Return the NFC form of `text`, with ASCII for full-width characters, digits, dashes, quotes and spaces."""
    if text.isascii():
        return text
    return re.sub(r"[^\x00-\x7f]+", lambda run: run[0].translate(_FOLDING_TABLE), unicodedata.normalize("NFC", text))


class NormalizedText:
    """`cased` and `lower` have equal length. In both, characters are folded and spelled numbers are digits."""

    def __init__(self, text: str, has_spelled_digits: bool, history: Sequence["NormalizedText"] = ()) -> None:
        self.history = history  # the preceding turns, latest first
        self.cased = fold_characters(text)
        if "<" in text:
            self.cased = re.sub(_PLACEHOLDER, lambda match: MASKED * len(match[0]), self.cased)
        self.has_hangul = not text.isascii() and re.search(HANGUL, self.cased) is not None
        self.source = self.cased  # with numbers still spelled
        self._source_offsets: list[int] = []  # per index of `cased`; empty if equal to the index
        self.spelled_starts: set[int] = set()
        if has_spelled_digits:
            self._replace_spelled_numbers()
        self.lower = self.cased.lower()

    def _replace_spelled_numbers(self) -> None:
        parts, offsets, position = [], list[int](), 0
        for start, end, digits in iter_spelled_numbers(self.source.lower(), self.has_hangul):
            parts += [self.source[position:start], digits]
            offsets += range(position, start)
            self.spelled_starts.add(len(offsets))
            offsets += [start + index * (end - start) // len(digits) for index in range(len(digits))]
            position = end
        if parts:
            self.cased = "".join(parts) + self.source[position:]
            self._source_offsets = [*offsets, *range(position, len(self.source) + 1)]

    def get_source_span(self, span: Span) -> Span:
        """Convert a span of `lower` to one of the NFC form of the message."""
        return (self._source_offsets[span[0]], self._source_offsets[span[1]]) if self._source_offsets else span

    def iter_matches(self, english_pattern: str | None, korean_pattern: str | None = None) -> Iterator[re.Match[str]]:
        """Yield the matches in `lower`. Patterns are strings, so that only those in use are compiled."""
        if english_pattern:
            yield from re.finditer(english_pattern, self.lower)
        if korean_pattern and self.has_hangul:
            yield from re.finditer(korean_pattern, self.lower)

    def get_prefix(self, index: int, length: int) -> str:
        """Return up to `length` characters of `lower` that precede `index`."""
        return self.lower[max(0, index - length) : index]

    @functools.cached_property
    def labels(self) -> list[Label]:
        return find_labels(self.lower, self.has_hangul)
