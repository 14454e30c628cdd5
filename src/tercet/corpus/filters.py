"""DialoGPT's seven filters (Zhang et al., 2019, §2): as published, and adapted to chats in any language.

A filter takes a batch of scanned messages, and returns a boolean array that is true for those it rejects.
"""

import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tercet.corpus.blocklist import Blocklist
from tercet.corpus.settings import ExportSettings
from tercet.corpus.trigrams import TrigramCounts
from tercet.text.word_hashing import ScannedTexts

MAX_WORDS = 200

# Every branch starts with a literal character, so that the regex engine can skip ahead to it.
_LINK = re.compile(r"/(?i:(?<=:/)/\S|(?:(?<=\w\.(?:com|org|net|edu|gov)/)|(?<=\w\.(?:io|ly|be|gg|me|co|kr|uk|de)/))\w)")
_WWW = re.compile(r"\.(?i:(?<=www\.)(?<![\w@.]www\.))\w")
_MARKUP = re.compile(
    r"\]\(\S|```|\{\{|\[\[|\[/\w+\]|</[a-zA-Z]\w*>|<(?:br|hr|p|div|img|a href)\b[^<>]{0,200}>|\| ?:?---"
    r"|>(?:(?<![^\n]>)|(?<=\n >))>{0,9}(?: ?[\w\"'*]{2}| \w)"
)
# The paper does not list its 50 most frequent English words. These are the usual 50 lemmas, and their inflections.
_FREQUENT_ENGLISH_WORDS = (
    "the be to of and a in that have i it for not on with he as you do at this but his by from they we say her she "
    "or an will my one all would there their what so up out if about who get which go me "
    "is am are was were been being has had does did says said gets got goes went it's i'm that's don't you're"
)
_EMPHATIC_WORDS = (
    "yeah okay nope wait stop please sorry really very never love miss kiss hugs come help blah lmao rofl woah whoa "
    "good nice cool great happy right fine sure hello damn yikes hurry nein"
)


@dataclass(frozen=True)
class FilterContext:
    """The data that filters need in addition to the current batch."""

    blocklist: Blocklist
    trigram_counts: TrigramCounts
    example_counts: Counter[str] = field(default_factory=Counter)  # removed texts so far, by filter


Filter = Callable[[ScannedTexts, FilterContext], np.ndarray]


def _search_candidates(batch: ScannedTexts, pattern: re.Pattern[str], is_candidate: np.ndarray) -> np.ndarray:
    is_match = np.zeros(len(is_candidate), bool)
    is_match[is_candidate] = [pattern.search(batch.texts[i]) is not None for i in np.flatnonzero(is_candidate).tolist()]
    return is_match


def has_url(batch: ScannedTexts, _: FilterContext) -> np.ndarray:
    has_link = _search_candidates(batch, _LINK, batch.has_symbol("/"))
    return has_link | _search_candidates(batch, _WWW, batch.has_word("www"))


def has_repeated_word(batch: ScannedTexts, _: FilterContext, run_length: int) -> np.ndarray:
    """Reject a text in which one word occurs `run_length` times in a row."""
    pair_starts = np.flatnonzero(batch.word_hashes[1:] == batch.word_hashes[:-1])
    starts = pair_starts[: max(0, len(pair_starts) - run_length + 2)]
    starts = starts[pair_starts[run_length - 2 :] - starts == run_length - 2]
    return batch.select_texts(starts[batch.text_indices[starts] == batch.text_indices[starts + run_length - 1]])


def has_repeated_content(batch: ScannedTexts, context: FilterContext) -> np.ndarray:
    """Reject a word that occurs four times in a row, unless it is laughter, an interjection or emphasis."""
    is_match = has_repeated_word(batch, context, run_length=4)
    for index in np.flatnonzero(is_match).tolist():
        runs = itertools.groupby(re.findall(r"[^\W_]+(?:['’][^\W_]+)*", batch.texts[index].lower()))
        is_match[index] = any(sum(1 for _ in run) >= 4 and not _is_interjection(word) for word, run in runs)
    return is_match


def _is_interjection(word: str) -> bool:
    """Accept a word of up to three letters ("no", "빨리"), one of two distinct letters ("hahaha"), or a listed one."""
    return len(word) <= 3 or len(set(word)) <= 2 or word in _EMPHATIC_WORDS.split()


def is_not_english(batch: ScannedTexts, _: FilterContext) -> np.ndarray:
    return ~batch.has_word(_FREQUENT_ENGLISH_WORDS)


def is_not_natural_language(batch: ScannedTexts, _: FilterContext) -> np.ndarray:
    """Reject a long text that is mostly symbols other than emoji, or one unbroken string of letters and digits."""
    lengths = np.fromiter(map(len, batch.texts), int, len(batch.texts))
    has_long_tokens = batch.alphanumeric_counts > 30 * batch.token_counts
    is_encoded_data = has_long_tokens & (batch.digit_counts > 0) & (batch.hangul_counts == 0)
    is_mostly_symbols = (lengths > 40) & (4 * batch.alphanumeric_counts < lengths)
    for index in np.flatnonzero(is_mostly_symbols).tolist():
        text_length = sum(not _is_expressive(character) for character in batch.texts[index])
        is_mostly_symbols[index] = text_length > max(40, 4 * batch.alphanumeric_counts[index])
    return is_mostly_symbols | ((lengths > 40) & is_encoded_data)


def _is_expressive(character: str) -> bool:
    """Return whether `character` is part of an emoji sequence, a space, or punctuation that people repeat."""
    is_emoji = (
        unicodedata.category(character) in ("So", "Sk", "Mn", "Cf", "Cn") and not "\u2500" <= character <= "\u259f"
    )
    return is_emoji or character in " !?"


def has_brackets(batch: ScannedTexts, _: FilterContext) -> np.ndarray:
    return batch.has_symbol("[]")


def has_markup(batch: ScannedTexts, _: FilterContext) -> np.ndarray:
    """Reject Markdown links, quotations, tables and code, HTML, and wiki or forum tags, but not `[sic]` or `>_<`."""
    return _search_candidates(batch, _MARKUP, batch.has_symbol("[]<>{`|"))


def is_too_long(batch: ScannedTexts, _: FilterContext) -> np.ndarray:
    return batch.token_counts > MAX_WORDS


def is_offensive(batch: ScannedTexts, context: FilterContext) -> np.ndarray:
    return context.blocklist.match_batch(batch)


def is_bland(batch: ScannedTexts, context: FilterContext) -> np.ndarray:
    return context.trigram_counts.has_frequent_trigrams(batch, count_threshold=1000, min_fraction=0.9)


_STANDARD_FILTERS: dict[str, Filter] = {
    "url": has_url,
    "repetition": has_repeated_content,
    "language": is_not_natural_language,
    "markup": has_markup,
    "length": is_too_long,
    "offensive": is_offensive,
    "bland": is_bland,
}
FILTERS: dict[str, dict[str, Filter]] = {
    "standard": _STANDARD_FILTERS,
    "paper": {
        **_STANDARD_FILTERS,
        "repetition": functools.partial(has_repeated_word, run_length=3),
        "language": is_not_english,
        "markup": has_brackets,
    },
    "none": {},
}


def select_filters(settings: ExportSettings) -> dict[str, Filter]:
    """Return the filters of `settings.filters`, except those in `settings.disable_rules`."""
    return {name: rule for name, rule in FILTERS[settings.filters].items() if name not in settings.disabled_rule_names}
