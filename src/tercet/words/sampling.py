"""Random sampling for training: subsampling of frequent words, and noise words."""

import numpy as np

from tercet.simd import inlined, kernel

LINE_END = -1


def compute_keep_probabilities(counts: np.ndarray, sample: float | None) -> np.ndarray:
    """Return min(1, √(t/f) + t/f) for a word of relative frequency f. The default t is at least 1,000 occurrences."""
    sample = max(1e-4, 1000 / counts.sum()) if sample is None else sample
    ratio = sample * counts.sum() / np.maximum(counts, 1)
    return np.minimum(1, np.sqrt(ratio) + ratio).astype(np.float32) if sample else np.ones(len(counts), np.float32)


def build_noise_table(counts: np.ndarray, exponent: float) -> np.ndarray:
    """Return Walker's alias table for count^exponent: per word, a threshold out of 2³¹ and the alias above it."""
    weights = np.where(counts > 0, np.maximum(counts, 1).astype(np.float64) ** exponent, 0)
    table = np.empty((len(counts), 2), np.int32)
    scaled = weights * (len(counts) / weights.sum())
    _fill_aliases(scaled, np.argsort(scaled, kind="stable"), table)
    return table


@kernel
def _fill_aliases(scaled: np.ndarray, order: np.ndarray, table: np.ndarray) -> None:
    low, high = 0, len(order) - 1
    while low <= high:  # the largest weight is the alias of the smallest, until it falls below 1 itself
        if scaled[order[high]] < 1 and low < high:
            underfull, high = order[high], high - 1
        else:
            underfull, low = order[low], low + 1
        table[underfull, 0] = int(min(scaled[underfull], 1.0) * (2**31 - 1))
        table[underfull, 1] = order[high]
        scaled[order[high]] -= 1 - scaled[underfull]


@inlined
def hash_counter(counter: int) -> int:
    """Return 64 random bits for `counter`, by SplitMix64 (Steele et al., 2014)."""
    z = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(z ^ (z >> np.uint64(31)))  # type: ignore[return-value]


@inlined
def _reduce_to_range(bits: int, upper_bound: int) -> int:
    """Return an integer below `upper_bound`, from the low 32 of `bits`."""
    return ((bits & 0xFFFFFFFF) * upper_bound) >> 32


@kernel
def subsample_ids(ids: np.ndarray, keep_probabilities: np.ndarray, seed: int, retained_ids: np.ndarray) -> int:
    """Copy the sampled `ids` and every line end to `retained_ids`. Return their count."""
    count = 0
    for i in range(len(ids)):
        word = ids[i]
        retained_ids[count] = word
        probability = keep_probabilities[np.uint32(max(word, 0))]
        count += (word == LINE_END) | (
            np.float32(hash_counter(seed + i) & 0xFFFFFF) < probability * np.float32(1 << 24)
        )
    return count


@kernel
def sample_noise(table: np.ndarray, seed: int, noise: np.ndarray, run_length: int, repeat_count: int) -> None:
    """Fill `noise`, repeating each sequence of `run_length` samples `repeat_count` times."""
    for start in range(0, len(noise), run_length * repeat_count):
        for i in range(start, min(start + run_length, len(noise))):
            bits = hash_counter(seed + i)
            word = np.uint32(_reduce_to_range(bits, len(table)))
            alias = np.int64(table[word, 1])
            noise[i] = alias + (word - alias) * ((bits >> 32) & 0x7FFFFFFF < table[word, 0])
        for i in range(start + run_length, min(start + run_length * repeat_count, len(noise))):
            noise[np.uint64(i)] = noise[np.uint64(i - run_length)]
