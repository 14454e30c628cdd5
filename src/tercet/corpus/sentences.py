"""Sentence segmentation: by rule (sentencex, and Kiwi for Korean), or with SaT."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import regex

from tercet.corpus.boundaries import find_rule_starts, is_hard_wrapped
from tercet.corpus.document_record import Document
from tercet.corpus.sat import find_sat_starts
from tercet.corpus.settings import SplitSettings
from tercet.text.korean import load_kiwi
from tercet.text.unicode import is_korean

# The boundaries at which an overlong sentence is split, in order of preference.
_INNER_BOUNDARIES = [
    re.compile(pattern) for pattern in (r"\n\s*", r"[.!?…]\s+|[。！？]", r"[;:]\s+", r",\s+|[，、]", r"\s+")
]
_PARAGRAPH_END, _LINE_END = re.compile(r"\n\s*\n\s*"), re.compile(r"\n\s*")
_NON_SPACE_WHITESPACE = re.compile(r"[^\S ]")
# Spans that contain no boundary: fenced code or formulas; then inline code, formulas, links and list numbers.
_FENCED = re.compile(
    r"^[ \t]*(?:```(?:(?!```).)*\n(?s:.*?)(?:^[ \t]*```.*|\Z)"
    r"|~~~+\w*\n(?s:.*?)^[ \t]*~~~.*|\$\$[^$\n]*\n(?s:.*?)\$\$)\s*",
    re.MULTILINE,
)
_INLINE = re.compile(
    r"`[^`]{1,300}`|`+|\$\$[^$]{1,300}\$\$|(?<![\w$])\$(?![\s\d][^\\^_=$]*\$\d)[^\s$](?:[^$]{0,300}[^\s$])?\$(?!\w)"
    r"|\b(?:https?://|www\.)\S*[\w/]|^ *\d{1,3}[.)](?= )"
)
_INLINE_MARKERS = ("`", "$", "://", "www.")
_EMOJI = regex.compile(
    r"(?:(?:[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{RI}\u200d\ufe0f]|[:;]-?[()DP](?!\S))\s*)+"
)
_LATIN_END = re.compile(r"[a-z]{2}[.!?] ")
_INTENSIFIERS = {"진짜", "정말", "너무", "완전", "대박", "참", "엄청", "되게"}


@dataclass(frozen=True, slots=True)
class SegmentedText:
    """The sentences of a document."""

    sentences: list[str]
    prompt: int | None = None  # the number of leading sentences that are a prompt, to which the others respond


class SegmentedDialogue(SegmentedText):
    """Of a document with turns. It has no more fields, since the resume fingerprint includes them."""


def split_sentences(text: str, max_chars: int = SplitSettings.max_chars, sat: str | None = None) -> list[str]:
    """Return sentences of at most `max_chars` that concatenate to `text`, split by rule or by the model `sat`."""
    starts, position = [], 0
    for fence_start, fence_end in [*(fence.span() for fence in _FENCED.finditer(text)), (len(text), len(text))]:
        prose = text[position:fence_start]
        for line in _split_at_offsets(prose, list(_iter_line_starts(prose))):
            starts += [position + offset for offset in (0, *_find_sentence_starts(line, sat))]
            position += len(line)
        starts.append(fence_start)
        position = fence_end
    return [segment for sentence in _split_at_offsets(text, starts) for segment in _iter_segments(sentence, max_chars)]


def split_document(document: Document, settings: SplitSettings) -> list[str]:
    """Return the stripped sentences of `document`. Its explicit `sentences` are split only if they are too long."""
    split_part = _iter_segments if document.sentences else functools.partial(split_sentences, sat=settings.sat)
    sentences = (sentence.strip() for part in document.parts for sentence in split_part(part, settings.max_chars))
    return [sentence for sentence in sentences if sentence]


def _iter_line_starts(prose: str) -> Iterator[int]:
    """Yield the offsets after line breaks, but not in a hard-wrapped paragraph or before a lower-case letter."""
    paragraph_ends = [match.end() for match in _PARAGRAPH_END.finditer(prose)]
    yield from paragraph_ends
    for start, end in itertools.pairwise([0, *paragraph_ends, len(prose)]):
        offsets = [match.end() for match in _LINE_END.finditer(prose, start, end)]
        if offsets and not is_hard_wrapped(prose[start:end]):
            yield from (offset for offset in offsets if not prose[offset : offset + 1].islower())


def _find_sentence_starts(line: str, sat: str | None) -> list[int]:
    """Return the offsets of the sentences after the first. Emoji that follow a sentence belong to it."""
    if not unicodedata.is_normalized("NFC", line):  # the splitters do not handle decomposed Hangul, as from macOS
        graphemes = regex.findall(r"\X", line)
        composed = [unicodedata.normalize("NFC", grapheme) for grapheme in graphemes]
        if unicodedata.is_normalized("NFC", composed_line := "".join(composed)):
            original_ends, composed_ends = (itertools.accumulate(map(len, form)) for form in (graphemes, composed))
            offsets = dict(zip(composed_ends, original_ends, strict=True))
            return [offsets[start] for start in _find_sentence_starts(composed_line, sat) if start in offsets]
    # Both substitutions preserve the length, and thus the offsets.
    text = line if line.isprintable() else _NON_SPACE_WHITESPACE.sub(" ", line)
    if any(marker in text for marker in _INLINE_MARKERS) or _INLINE.match(text):  # `sub` is slower than the splitter
        text = _INLINE.sub(lambda match: "X" * len(match[0]), text)
    if sat:
        protected = {offset for match in _INLINE.finditer(line) for offset in range(match.start() + 1, match.end())}
        starts = [start for start in find_sat_starts(text, sat)[1:] if start not in protected]
    else:
        starts = (_find_korean_starts(text) if is_korean(text) else find_rule_starts(text))[1:]
    return [emoji.end() if (emoji := _EMOJI.match(text, start)) else start for start in starts]


def _find_korean_starts(text: str) -> list[int]:
    """Split with Kiwi, and also after an exclamation like `진짜 웃기다`, which it parses as a clause.

    Such a phrase does not end a sentence if a verb follows.
    """
    starts = []
    for sentence in load_kiwi().split_into_sents(text, return_tokens=True, return_sub_sents=False):
        starts.append(sentence.start)
        for adverb, _, ending, first, second in zip(*(sentence.tokens[shift:] for shift in range(5)), strict=False):
            is_exclamation = adverb.form in _INTENSIFIERS and ending.tagged_form == "다/EC" and first.start > ending.end
            if is_exclamation and first.tag[0] in "NMI" and first.form != "못" and second.tag not in ("XSV", "XSA"):
                starts.append(first.start)
    if _LATIN_END.search(text):  # Kiwi does not separate English sentences
        starts += [i for i in find_rule_starts(text) if _LATIN_END.fullmatch(text, max(0, i - 4), i)]
    return starts


def _split_at_offsets(text: str, offsets: list[int]) -> list[str]:
    """Split `text` at `offsets`, keeping leading whitespace in the first segment."""
    indent = len(text) - len(text.lstrip())
    boundaries = [0, *sorted({offset for offset in offsets if indent < offset < len(text)}), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(boundaries) if start < end]


def _iter_segments(text: str, max_chars: int) -> Iterator[str]:
    """Yield `text` in segments of at most `max_chars`, split at `_INNER_BOUNDARIES` where possible."""
    start = 0
    while len(text) - start > max_chars:
        candidates = (
            [match.end() for match in pattern.finditer(text, start + max_chars // 3, start + max_chars)]
            for pattern in _INNER_BOUNDARIES
        )
        end = next((ends[-1] for ends in candidates if ends), start + max_chars)
        yield text[start:end]
        start = end
    yield text[start:]
