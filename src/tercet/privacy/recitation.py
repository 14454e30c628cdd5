"""Detection of text that recites a training message, without storing the messages.

A run is `RUN_WORDS` consecutive words. The guard keeps the 5-grams of the training runs in a Bloom filter, and matches
a run whose four 5-grams are all present. The filter is deliberately coarse: at under 4 bits per word it holds less
information than the text, so a known prefix cannot be extended by testing each next word against it.

Joining two words, splitting one or dropping an apostrophe changes the hashes. So `match_texts` also tests each text
with one such edit reverted. There are many of these variants, so they must match a longer run.

A Korean word counts once per three syllables, and Chinese, Japanese and Thai count by character. A run is common, and
is not guarded, if it is in 30 messages, or if each of its words is in 1% of the messages and at least 30.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from tercet.storage import PathLike
from tercet.text.word_hashing import ScannedTexts, find_members, scan_texts

GUARD_FILE = "recitation.safetensors"
_ARRAY_NAMES = ("common_words", "common_runs", "bits")
RUN_WORDS, _STORED_WORDS = 8, 5
_BITS_PER_ENTRY = 3.75  # with three probes, one in six absent 5-grams is reported present, and one in 1,300 runs
_PROBE_MULTIPLIERS = np.array([0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64)
_NGRAM_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MIN_COMMON_COUNT, _MIN_COMMON_WORD_FRACTION = 30, 0.01
# A Korean word includes its particles, so it counts once per three syllables. Thai, kana and Han count per character.
_WORD_UNIT = re.compile("[가-힣]{1,3}|[\u0e01-\u0e2e\u3041-\u30ff\u4e00-\u9fff]")
_WORD = re.compile(r"[^\W_]+(?:['’][^\W_]+)*")
_SEPARATOR = re.compile(r"[\W_]+")
# Between two letters: a separator, or the empty string.
_INNER_GAP = re.compile(r"(?<=[^\W_])[\W_]*(?=[^\W_])")
_CONTRACTION_SUFFIX = re.compile(r"(?i)(?:[tsmd]|ll|re|ve)\b")
_VARIANT_RUN_COUNT = 3  # consecutive runs, so 10 words
_VARIANT_CONTEXT_CHARACTERS = 100  # on each side of an edit


def scan_words(texts: Iterable[str]) -> ScannedTexts:
    """Hash the words of `texts`, ignoring case, punctuation and normal form."""
    return scan_texts(list(map(_separate_units, texts)))


def split_run_words(text: str) -> list[str]:
    """Return the words of `text` as a run counts them."""
    return _WORD.findall(_separate_units(text))


def extract_letters(text: str) -> str:
    """Return the letters and digits of `text` in lower case, which spacing and punctuation do not affect."""
    return _SEPARATOR.sub("", unicodedata.normalize("NFKC", text).lower())


@dataclass(frozen=True)
class RecitationGuard:
    common_words: np.ndarray  # sorted hashes of the words in at least 1% of the distinct messages
    common_runs: np.ndarray  # sorted hashes of the runs in at least `_MIN_COMMON_COUNT` messages
    bits: np.ndarray  # the Bloom filter, as uint8
    # The guards of the models that this one continues. Filters of different sizes cannot be merged into one.
    inherited: tuple["RecitationGuard", ...] = ()

    @classmethod
    def from_messages(
        cls, shards: Iterable[Sequence[str]], shard_count: int = 1, other_messages: Sequence[str] = ()
    ) -> Self:
        """Build the guard in one pass. The first shard must be a random sample: it determines what is common.

        `other_messages` are guarded too, but are in no shard.
        """
        shards = iter(shards)
        first_shard = next(shards)
        distinct, batch = scan_words(dict.fromkeys(first_shard)), scan_words(first_shard)
        min_word_count = max(_MIN_COMMON_COUNT, _MIN_COMMON_WORD_FRACTION * len(distinct.texts))
        starts = _find_run_starts(batch)
        common_words = _select_frequent(distinct.word_hashes, distinct.text_indices, min_word_count)
        common_runs = _select_frequent(
            _hash_ngrams(batch, starts, RUN_WORDS), batch.text_indices[starts], _MIN_COMMON_COUNT
        )
        entry_count = shard_count * len(np.unique(_hash_stored_ngrams(batch, starts)))
        other_batch = scan_words(other_messages)
        entry_count += len(np.unique(_hash_stored_ngrams(other_batch, _find_run_starts(other_batch))))
        guard = cls(common_words, common_runs, np.zeros(8 + int(entry_count * _BITS_PER_ENTRY / 8), np.uint8))
        for shard in itertools.chain([batch, other_batch], map(scan_words, shards)):
            ngrams = np.unique(_hash_stored_ngrams(shard, guard.find_uncommon_runs(shard)[0]))
            np.bitwise_or.at(guard.bits, *guard._locate_bits(ngrams))
        return guard

    @classmethod
    def load_from(cls, directory: PathLike) -> Self | None:
        """Return the guard of the model in `directory`, or None if it has none."""
        file = Path(directory, GUARD_FILE)
        if not file.is_file():
            return None
        arrays: dict[str, Any] = safetensors.numpy.load_file(file)
        first, *inherited = (
            cls(**{name: arrays[_format_key(name, index)] for name in _ARRAY_NAMES})
            for index in range(len(arrays) // len(_ARRAY_NAMES))
        )
        return replace(first, inherited=tuple(inherited))

    def save_to(self, directory: Path) -> None:
        guards = enumerate([self, *self.inherited])
        arrays = {_format_key(name, index): getattr(guard, name) for index, guard in guards for name in _ARRAY_NAMES}
        safetensors.numpy.save_file(arrays, directory / GUARD_FILE)

    def inherit_guard(self, previous: "RecitationGuard", shards: Iterable[Sequence[str]]) -> Self:
        """Return a guard that also matches the messages of `previous`. `shards` are this guard's messages.

        Each filter adds false positives, so one is dropped if `shards` alone set all its bits.
        """
        guards = [replace(previous, inherited=()), *previous.inherited]
        rebuilt = [np.zeros_like(guard.bits) for guard in guards]
        for batch in map(scan_words, shards):
            for guard, bits in zip(guards, rebuilt, strict=True):
                np.bitwise_or.at(bits, *guard._locate_bits(_hash_stored_ngrams(batch, guard._find_matches(batch))))
        retained = (guard for guard, bits in zip(guards, rebuilt, strict=True) if (guard.bits != bits).any())
        return replace(self, inherited=(*self.inherited, *retained))

    def find_uncommon_runs(self, batch: ScannedTexts) -> tuple[np.ndarray, np.ndarray]:
        """Return the start index in `batch.word_hashes`, and the hash, of each run that is not a common phrase."""
        starts = _find_run_starts(batch)
        hashes = _hash_ngrams(batch, starts, RUN_WORDS)
        rare_word_counts = np.cumsum(np.append(False, ~find_members(batch.word_hashes, self.common_words)))
        has_rare_word = rare_word_counts[starts + RUN_WORDS] > rare_word_counts[starts]
        is_uncommon = has_rare_word & ~find_members(hashes, self.common_runs)
        return starts[is_uncommon], hashes[is_uncommon]

    def match_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return, per text, whether it or one of its spacing variants recites a training message."""
        is_matched = self.match_exact_runs(texts)
        for index in np.flatnonzero(~is_matched).tolist():
            batch = scan_words(_iter_spacing_variants(texts[index]))
            for guard in (self, *self.inherited):
                starts, offset = guard._find_matches(batch), _VARIANT_RUN_COUNT - 1
                is_matched[index] |= (starts[offset:] - starts[:-offset] == offset).any()
        return is_matched

    def match_exact_runs(self, texts: Sequence[str]) -> np.ndarray:
        """Return, per text, whether it shares an uncommon run with a training message."""
        batch = scan_words(texts)
        return batch.select_texts(np.concatenate([guard._find_matches(batch) for guard in (self, *self.inherited)]))

    def _find_matches(self, batch: ScannedTexts) -> np.ndarray:
        """Return the start index of each uncommon run that this guard's own filter has."""
        starts, _ = self.find_uncommon_runs(batch)
        byte_indices, masks = self._locate_bits(_hash_stored_ngrams(batch, starts))
        return starts[(self.bits[byte_indices] & masks).all((1, 2))]

    def _locate_bits(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # [...] to [..., probes]
        positions = (hashes[..., None] * _PROBE_MULTIPLIERS >> np.uint64(16)).astype(np.int64) % (8 * len(self.bits))
        return positions // 8, (1 << positions % 8).astype(np.uint8)


def _separate_units(text: str) -> str:
    return text if text.isascii() else _WORD_UNIT.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))


def _iter_spacing_variants(text: str) -> Iterator[str]:
    """Yield the context of each gap between two letters, with each other separator in that gap."""
    text = unicodedata.normalize("NFKC", text)
    for gap in _INNER_GAP.finditer(text):
        left = text[max(0, gap.start() - _VARIANT_CONTEXT_CHARACTERS) : gap.start()]
        right = text[gap.end() : gap.end() + _VARIANT_CONTEXT_CHARACTERS]
        separators = ["", " ", "'"] if _CONTRACTION_SUFFIX.match(right) else ["", " "]
        yield from (left + separator + right for separator in separators if separator != gap[0])


def _format_key(name: str, guard_index: int) -> str:
    return f"inherited.{guard_index}.{name}" if guard_index else name


def _find_run_starts(batch: ScannedTexts) -> np.ndarray:
    return np.flatnonzero(batch.text_indices[: 1 - RUN_WORDS] == batch.text_indices[RUN_WORDS - 1 :])


def _hash_ngrams(batch: ScannedTexts, starts: np.ndarray, size: int) -> np.ndarray:
    hashes = np.zeros(starts.shape, np.uint64)
    for offset in range(size):
        hashes = (hashes + batch.word_hashes[starts + offset]) * _NGRAM_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _hash_stored_ngrams(batch: ScannedTexts, run_starts: np.ndarray) -> np.ndarray:  # [runs] to [runs, 5-grams]
    return _hash_ngrams(batch, run_starts[:, None] + np.arange(RUN_WORDS - _STORED_WORDS + 1), _STORED_WORDS)


def _select_frequent(hashes: np.ndarray, text_indices: np.ndarray, min_text_count: float) -> np.ndarray:
    """Return the `hashes` that occur in at least `min_text_count` texts."""
    _, first_indices = np.unique(hashes + text_indices.astype(np.uint64) * _NGRAM_MULTIPLIER, return_index=True)
    values, counts = np.unique(hashes[first_indices], return_counts=True)
    return values[counts >= min_text_count]
