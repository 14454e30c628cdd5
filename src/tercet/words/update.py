"""The negative-sampling update (Mikolov et al., 2013), for all the pairs of one window at once.

All inputs of a window have the same outputs: the centre word, and one set of noise words (Ji et al., 2016).
"""

from typing import Any

import numpy as np

from tercet import simd
from tercet.native.target import CACHE_LINE_BYTES, LANES, VECTOR_BYTES
from tercet.simd import (
    get_address,
    inlined,
    load_vector,
    multiply_add,
    splat_scalar,
    store_vector,
)

# `cache_lines` has one element per cache line of a row, which makes the row size a compile-time constant.
CacheLines = tuple[int, ...]
# Likewise, `target_slots` has a tuple per group of targets, with one element per target. The last group is padded.
TargetSlots = tuple[tuple[int, ...], ...]

_MAX_GROUP_SIZE = 4 + LANES // 4  # targets whose vectors and updates fit in the registers


def create_cache_lines(table: np.ndarray) -> CacheLines:
    return (0,) * (table.strides[0] // CACHE_LINE_BYTES)


def create_target_slots(negative: int) -> TargetSlots:
    """Partition the centre and noise words into equal groups. A group costs about as much as one more target."""
    size = min(range(2, _MAX_GROUP_SIZE + 1), key=lambda size: -(-(1 + negative) // size) * (size + 1))
    return ((0,) * size,) * -(-(1 + negative) // size)


@inlined
def compute_sigmoid(x: Any) -> Any:
    """Return σ(x) = (1 + tanh(x/2)) / 2, by Lambert's continued fraction: within 5e-5."""
    h = simd.clip_vector(x * splat_scalar(0.5), splat_scalar(-4.97), splat_scalar(4.97))
    s = h * h
    numerator = multiply_add(multiply_add(s + splat_scalar(378.0), s, splat_scalar(17325.0)), s, splat_scalar(135135.0))
    denominator = multiply_add(
        multiply_add(multiply_add(splat_scalar(56.0), s, splat_scalar(6300.0)), s, splat_scalar(124740.0)),
        s,
        splat_scalar(270270.0),
    )
    return h * numerator / denominator + splat_scalar(0.5)


@inlined
def update_window(
    inputs: np.ndarray,
    count: int,
    targets: np.ndarray,
    learning_rate: float,
    gradients: np.ndarray,
    cache_lines: CacheLines,
    target_slots: TargetSlots,
) -> None:
    """Ascend log σ(u₀·v) + Σₖ log σ(−uₖ·v), summed over the first `count` input rows v: one step per group of targets.

    `inputs` and `targets` hold the addresses of rows.
    """
    for group in range(len(target_slots)):
        outputs = simd.read_addresses(target_slots[0], get_address(targets) + 8 * group * len(target_slots[0]))
        gradient_address = _store_gradients(
            inputs, count, outputs, targets[0], group, learning_rate, gradients, cache_lines
        )
        for d in range(0, len(cache_lines) * CACHE_LINE_BYTES, VECTOR_BYTES):
            u, du = simd.load_block(outputs, d), simd.create_zero_block(outputs)
            for c in range(count):
                address, g = inputs[np.uint64(c)] + d, gradient_address + 4 * len(outputs) * c
                v = load_vector(address)
                du = simd.add_multiples(du, g, v)  # uₖ += gₖ·v
                store_vector(address, simd.add_combination(v, g, u))  # v += Σₖ gₖ·uₖ
            simd.add_block(outputs, d, du)


@inlined
def update_input(
    inputs: np.ndarray,
    targets: np.ndarray,
    learning_rate: float,
    gradients: np.ndarray,
    cache_lines: CacheLines,
    target_slots: TargetSlots,
) -> None:
    """Like `update_window` for one input, but leave the targets unchanged."""
    for group in range(len(target_slots)):
        outputs = simd.read_addresses(target_slots[0], get_address(targets) + 8 * group * len(target_slots[0]))
        g = _store_gradients(inputs, 1, outputs, targets[0], group, learning_rate, gradients, cache_lines)
        for d in range(0, len(cache_lines) * CACHE_LINE_BYTES, VECTOR_BYTES):
            v = load_vector(inputs[0] + d)
            store_vector(inputs[0] + d, simd.add_combination(v, g, simd.load_block(outputs, d)))


@inlined
def _store_gradients(
    inputs: np.ndarray,
    count: int,
    outputs: tuple[int, ...],
    centre: int,
    group: int,
    learning_rate: float,
    gradients: np.ndarray,
    cache_lines: CacheLines,
) -> int:
    """Write g = learning_rate·(label − σ(u·v)) for each pair to row 1 + `group` of `gradients`. Return its address.

    The pairs are in input-major order. Row 0 holds the labels of the first group; those of the others are 0.
    """
    labels, gradient_address = get_address(gradients), get_address(gradients) + (1 + group) * gradients.strides[0]
    _store_dots(inputs, count, outputs, gradient_address, len(cache_lines) * CACHE_LINE_BYTES)
    for offset in range(0, 4 * count * len(outputs), VECTOR_BYTES):
        label = splat_scalar(0.0) if group else load_vector(labels + offset)
        error = label - compute_sigmoid(load_vector(gradient_address + offset))
        store_vector(gradient_address + offset, splat_scalar(learning_rate) * error)
    if group or simd.is_first_repeated(outputs):  # ignore a noise sample that equals the centre word, and padding
        for k in range(0 if group else 1, len(outputs)):
            for c in range(count if outputs[k] == centre else 0):
                gradients[1 + group, c * len(outputs) + k] = 0
    return gradient_address


@inlined
def _store_dots(inputs: np.ndarray, count: int, outputs: tuple[int, ...], dots: int, row_bytes: int) -> None:
    """Store u·v for each input and output. Two inputs share each load of the outputs."""
    paired_count = count - count % 2
    for c in range(0, paired_count, 2):
        first = second = simd.create_zero_block(outputs)
        for d in range(0, row_bytes, VECTOR_BYTES):
            u = simd.load_block(outputs, d)
            first = simd.add_products(first, u, load_vector(inputs[np.uint64(c)] + d))
            second = simd.add_products(second, u, load_vector(inputs[np.uint64(c + 1)] + d))
        simd.store_sums(dots + 4 * len(outputs) * c, first + second)
    for c in range(paired_count, count):
        sums = simd.create_zero_block(outputs)
        for d in range(0, row_bytes, VECTOR_BYTES):
            sums = simd.add_products(sums, simd.load_block(outputs, d), load_vector(inputs[np.uint64(c)] + d))
        simd.store_sums(dots + 4 * len(outputs) * c, sums)


@inlined
def store_mean(mean: int, original_mean: int, rows: np.ndarray, count: int, cache_lines: CacheLines) -> None:
    """Write the mean of `count` rows to `mean`, which is then trained, and to `original_mean`, which is not."""
    for d in range(0, len(cache_lines) * CACHE_LINE_BYTES, VECTOR_BYTES):
        total = splat_scalar(0.0)
        for c in range(count):
            total = total + load_vector(rows[c] + d)
        total = total * splat_scalar(1.0 / count)
        store_vector(mean + d, total)
        store_vector(original_mean + d, total)


@inlined
def distribute_update(mean: int, original_mean: int, rows: np.ndarray, count: int, cache_lines: CacheLines) -> None:
    """Add the full update of `mean` to each of its rows, as word2vec and fastText do."""
    for d in range(0, len(cache_lines) * CACHE_LINE_BYTES, VECTOR_BYTES):
        difference = load_vector(mean + d) - load_vector(original_mean + d)
        for c in range(count):
            address = rows[c] + d
            store_vector(address, load_vector(address) + difference)


@inlined
def copy_row(source: int, destination: int, cache_lines: CacheLines) -> None:
    for d in range(0, len(cache_lines) * CACHE_LINE_BYTES, VECTOR_BYTES):
        store_vector(destination + d, load_vector(source + d))


@inlined
def prefetch_row(address: int, cache_lines: CacheLines) -> None:
    for line in range(len(cache_lines)):
        simd.prefetch_for_write(address + line * CACHE_LINE_BYTES)
