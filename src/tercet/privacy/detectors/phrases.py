"""Phrases that are known in advance: the user's terms, and the full names of a chat's participants."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np

from tercet.privacy.detectors.korean_names import SURNAME
from tercet.privacy.lexicon import get_word_rank
from tercet.privacy.normalization import NormalizedText, Span, fold_characters
from tercet.privacy.prefilter import Prefilter
from tercet.text.word_hashing import scan_texts

_FIRST_UNSPACED_LETTER = "\u0e00"  # Thai, Hangul, kana and Han attach particles to a word
_KEY_LENGTH = 2
_RELATIONS = (
    "mom mum dad mother father aunt auntie uncle grandma grandpa nan cousin work home mobile office boss dr mr mrs ms"
)


def _fold_case(text: str) -> str:
    """Return `text` in lower case and without Latin accents. The length is unchanged."""
    if text.isascii():
        return text.lower()
    return re.sub("[ß-ɏḀ-ỿς]", lambda match: unicodedata.normalize("NFD", match[0])[0].replace("ς", "σ"), text.lower())


def _is_spaced_letter(character: str) -> bool:
    return character.isalnum() and character < _FIRST_UNSPACED_LETTER


class PhraseDetector:
    """Matches complete words in any case, normal form and spacing. A Korean phrase also matches before a particle."""

    def __init__(self, phrases: Iterable[str]) -> None:
        phrases = [form for phrase in phrases for form in {phrase, phrase.casefold()}]
        folded_phrases = {" ".join(_fold_case(fold_characters(phrase)).split()) for phrase in phrases} - {""}
        self._patterns_by_key: dict[
            str, list[str]
        ] = {}  # by the first characters, so that the cost is independent of the count
        for phrase in sorted(folded_phrases, key=len, reverse=True):
            pattern = r"[\s,._-]{0,3}".join(map(re.escape, phrase.split()))
            self._patterns_by_key.setdefault(phrase.split()[0][:_KEY_LENGTH], []).append(pattern)
        ascii_words = [words for phrase in folded_phrases if (words := re.findall("[a-z0-9]+(?:'[a-z0-9]+)*", phrase))]
        triggers = [max(words, key=len) for words in ascii_words] + ["".join(words) for words in ascii_words]
        self._trigger_hashes = scan_texts([f"{word} {word}'s" for word in triggers]).word_hashes if triggers else None
        self._has_symbol_phrase = any(
            phrase.isascii() and not re.search("[a-z0-9]", phrase) for phrase in folded_phrases
        )
        self._key_pattern = "(?=({}))".format(
            "|".join(map(re.escape, sorted(self._patterns_by_key, key=len, reverse=True)))
        )

    def select_texts(self, prefilter: Prefilter) -> np.ndarray:
        batch = prefilter.batch
        if not self._patterns_by_key or self._has_symbol_phrase:
            return np.full(len(batch.texts), self._has_symbol_phrase)
        is_selected = ~np.fromiter(map(str.isascii, batch.texts), bool, len(batch.texts))
        if self._trigger_hashes is not None:
            is_selected |= batch.select_texts(batch.find_hashes(self._trigger_hashes))
        return is_selected

    def iter_spans(self, text: NormalizedText) -> Iterator[Span]:
        """Yield spans of `text.source`, since a phrase can contain spelled digits."""
        folded_text = _fold_case(text.source)
        for key in re.finditer(self._key_pattern, folded_text) if self._patterns_by_key else ():
            start = key.start()
            if start and _is_spaced_letter(folded_text[start - 1]) and _is_spaced_letter(folded_text[start]):
                continue
            for pattern in (
                pattern for prefix in {key[1], key[1][0]} for pattern in self._patterns_by_key.get(prefix, ())
            ):
                if folded_text.startswith(re.split(r"\W", pattern, maxsplit=1)[0], start) and (
                    match := re.compile(pattern).match(folded_text, start)
                ):
                    end = match.end()
                    if not (_is_spaced_letter(folded_text[end - 1]) and _is_spaced_letter(folded_text[end : end + 1])):
                        yield start, end


def list_name_variants(display_name: str) -> list[str]:
    """Return the orders in which the full name in `display_name` can be written; none for a given name or a handle."""
    name = fold_characters(display_name)
    if " " not in name and name.isascii():
        return []
    words = re.findall(r"[^\W\d_]+(?:['-][^\W\d_]+)*", re.sub(r"\(.*?\)|\[.*?\]|<.*?>| [-|/] .*", " ", name))
    if any(not word.isascii() and word[0] >= "가" for word in re.findall(r"\w+", name)):
        korean_name = re.search(rf"(?<![가-힣])({SURNAME}) ?([가-힣]{{2}})(?:씨|님)?(?![가-힣])", name)
        reversed_name = re.fullmatch(rf"([가-힣]{{2}}) ({SURNAME})", name)
        parts = korean_name.groups() if korean_name else reversed_name.groups()[::-1] if reversed_name else None
        if parts and not re.search(
            "[님씨맘쌤]$|엄마|아빠|언니|오빠|누나|머니|버지|(?:과|부|차|팀|사|실)장|대리", parts[1]
        ):
            return [" ".join(parts)]
    words = [word for word in words if word.lower() not in _RELATIONS.split() and word[0] < "가"]
    if len(words) == 1 and re.fullmatch("[一-鿿]{3,5}", words[0]):
        return words
    if not 2 <= len(words) <= 5 or min(len(words[0]), len(words[-1])) < 2:
        return []
    if all(get_word_rank(word.lower()) < 300 for word in words):
        return []  # "my love", "the one"
    orders = [words, [words[-1], *words[:-1]], [*words[1:], words[0]], *itertools.permutations([words[0], words[-1]])]
    return [" ".join(order) for order in orders]
