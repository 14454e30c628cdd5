"""The blocklist of offensive language: the bundled English and Korean lists, and the user's entries."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tercet.corpus.files import iter_text, list_files
from tercet.storage import PathLike
from tercet.text.language import detect_language
from tercet.text.word_hashing import ScannedTexts, find_members, scan_texts

_WORDLIST_DIRECTORY = Path(__file__).with_name("wordlists")
_UNSPACED_LETTER = re.compile("[\u1100-\ud7a3]")  # Hangul and other writing systems that attach suffixes to words
_MIN_PLURALIZED_LENGTH = 4

_PhraseIndex = dict[int, list[list[int]]]  # phrases as word hashes, by the hash of their first word


class Blocklist:
    """An entry matches complete words in any case, and their plural. A Korean entry also matches inside a word.

    A match that is part of one of the `allowed` phrases is ignored, as is one of the `homographs` in a text that is
    not English.
    """

    def __init__(self, entries: list[str], allowed: list[str], homographs: Sequence[str] = ()) -> None:
        self.homographs = set(
            scan_texts([word + suffix for word in homographs for suffix in ("", "s")]).word_hashes.tolist()
        )
        phrases = [entry for entry in entries if not _UNSPACED_LETTER.search(entry)]
        phrases += [entry + "s" for entry in phrases if len(entry) >= _MIN_PLURALIZED_LENGTH and entry[-1].isalpha()]
        self.blocked_phrases, self.allowed_phrases = _index_phrases(phrases), _index_phrases(allowed)
        self.first_words = np.array(list(self.blocked_phrases), np.uint64)
        hashed_phrases = [phrase for group in self.blocked_phrases.values() for phrase in group]
        self.single_words = np.array(sorted(phrase[0] for phrase in hashed_phrases if len(phrase) == 1), np.uint64)
        self.second_words = np.array(sorted(phrase[1] for phrase in hashed_phrases if len(phrase) > 1), np.uint64)
        self.symbols = [entry for entry in entries if not any(map(str.isalnum, entry))]
        # An allowed word is matched first, and so consumes the characters of any entry inside it.
        substrings = [entry for entry in entries if _UNSPACED_LETTER.search(entry)]
        exceptions = _build_alternation(w for w in allowed if _UNSPACED_LETTER.search(w) and w not in substrings)
        self.substring_pattern = re.compile(f"{exceptions}|({_build_alternation(substrings)})", re.IGNORECASE)

    def match_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return, per text, whether it contains an entry."""
        return self.match_batch(scan_texts(texts))

    def match_batch(self, batch: ScannedTexts) -> np.ndarray:
        """Like `match_texts`, for texts that are already scanned."""
        starts = batch.find_hashes(self.first_words)
        next_words = batch.word_hashes[np.minimum(starts + 1, len(batch.word_hashes) - 1)]
        is_single_word = find_members(batch.word_hashes[starts], self.single_words)
        starts = starts[is_single_word | find_members(next_words, self.second_words)]
        is_match = batch.select_texts(np.array([i for i in starts.tolist() if self._is_blocked(batch, i)], int))
        for index in np.flatnonzero((batch.hangul_counts > 0) & ~is_match).tolist():
            is_match[index] = any(self.substring_pattern.findall(unicodedata.normalize("NFC", batch.texts[index])))
        for symbol in self.symbols:
            is_match |= np.fromiter((symbol in text for text in batch.texts), bool, len(is_match))
        return is_match

    def _is_blocked(self, batch: ScannedTexts, word_index: int) -> bool:
        """Return whether a blocked phrase starts at `word_index`, and no allowed phrase covers that word."""

        def has_covering_phrase(phrases: _PhraseIndex, start: int) -> bool:
            return any(
                start + len(phrase) > word_index
                and batch.word_hashes[start : start + len(phrase)].tolist() == phrase
                and batch.text_indices[start] == batch.text_indices[start + len(phrase) - 1]
                for phrase in phrases.get(batch.word_hashes.item(start), ())
            )

        text = batch.texts[batch.text_indices[word_index]]
        if batch.word_hashes.item(word_index) in self.homographs and detect_language(text) != "en":
            return False
        return has_covering_phrase(self.blocked_phrases, word_index) and not any(
            has_covering_phrase(self.allowed_phrases, start) for start in range(max(0, word_index - 2), word_index + 1)
        )


def load_blocklist(file: PathLike | None = None, encoding: str = "utf-8") -> Blocklist:
    """Return the blocklist of the bundled entries and of those in `file`, which has one per line."""
    return _build_blocklist(() if file is None else tuple(_parse_entries(iter_text(list_files(file)[0], encoding))))


@functools.lru_cache(maxsize=8)
def _build_blocklist(user_entries: tuple[str, ...]) -> Blocklist:
    allowed, homographs = (_read_wordlist(name) for name in ("innocent.txt", "homographs.txt"))
    homographs = [word for word in homographs if word not in map(str.casefold, user_entries)]
    return Blocklist([*_read_bundled_entries(), *user_entries], allowed, homographs)


def _read_bundled_entries() -> list[str]:
    excluded = set(_read_wordlist("everyday.txt"))
    file_names = ("ldnoobw-en.txt", "ldnoobw-ko.txt", "added.txt")
    return [entry for name in file_names for entry in _read_wordlist(name) if entry not in excluded]


def _read_wordlist(name: str) -> list[str]:
    return _parse_entries((_WORDLIST_DIRECTORY / name).read_text("utf-8-sig").splitlines())


def _parse_entries(lines: Iterable[str]) -> list[str]:
    entries = (unicodedata.normalize("NFC", line.strip()) for line in lines)
    return [entry for entry in entries if entry and not entry.startswith("#")]


def _index_phrases(phrases: list[str]) -> _PhraseIndex:
    # Emoji and Hangul match no blocked word, and scanning them would build a large character table at every start.
    batch = scan_texts([phrase for phrase in phrases if any(map(str.isalnum, _UNSPACED_LETTER.sub("", phrase)))])
    index: _PhraseIndex = {}
    word_hashes = iter(batch.word_hashes.tolist())
    for word_count in filter(None, batch.word_counts.tolist()):
        phrase = list(itertools.islice(word_hashes, word_count))
        index.setdefault(phrase[0], []).append(phrase)
    return index


def _build_alternation(entries: Iterable[str]) -> str:
    # An entry of several words must begin at the start of a word: "이 새끼" is abuse, but "고양이 새끼" is a kitten.
    patterns = (r"(?<!\w)" * (" " in entry) + re.escape(entry) for entry in sorted(entries, key=len, reverse=True))
    return "|".join(patterns) or "(?!)"
