"""The CPU training loop: windows over a chunk of ids. Threads run it concurrently without locks (Hogwild)."""

import math
from typing import NamedTuple

import numpy as np

from tercet.native.target import CACHE_LINE_BYTES, LANES, allocate_aligned_zeros
from tercet.simd import get_address, inlined, kernel
from tercet.words.sampling import LINE_END
from tercet.words.update import (
    CacheLines,
    TargetSlots,
    copy_row,
    create_target_slots,
    distribute_update,
    prefetch_row,
    store_mean,
    update_window,
)

PREFETCH_DISTANCE = 2  # windows between the prefetch of a row and its use
LOSS_INTERVAL = 32  # windows: a logarithm for every pair would cost as much as the update


class EmbeddingTables(NamedTuple):
    inputs: np.ndarray  # [words + n-grams, padded dim]
    outputs: np.ndarray  # [words, padded dim]
    subword_offsets: np.ndarray  # [words + 1] into `subword_rows`; empty without subwords
    subword_rows: np.ndarray  # the rows of `inputs` whose mean is each word's vector
    is_frozen: np.ndarray  # [words + n-grams]; empty if no row of `inputs` is


class Workspace(NamedTuple):
    """One thread's working memory."""

    gradients: np.ndarray  # for `update_window`
    means: np.ndarray  # pairs of rows for `store_mean`: one pair for each position in a window, and one for CBOW
    context: np.ndarray  # addresses
    targets: np.ndarray
    rows: np.ndarray
    loss: np.ndarray  # a sum, and the number of predictions in it


def create_workspace(dim: int, window: int, negative: int, max_subword_count: int = 1) -> Workspace:
    target_slots = create_target_slots(negative)
    group_count, group_size = len(target_slots), len(target_slots[0])
    gradients = allocate_aligned_zeros(1 + group_count, 2 * window * group_size + LANES)
    gradients[0, ::group_size] = 1
    addresses = (
        allocate_aligned_zeros(1, 2 * n).view(np.int64)[0]
        for n in (2 * window + 1, group_count * group_size, max_subword_count)
    )
    means = allocate_aligned_zeros(2 * (2 * window + 2), dim)
    return Workspace(gradients, means, *addresses, np.zeros(2))  # type: ignore[call-arg]


@inlined
def get_row_address(table: np.ndarray, index: int, cache_lines: CacheLines) -> int:
    return get_address(table) + index * len(cache_lines) * CACHE_LINE_BYTES


@inlined
def _gather_subword_rows(tables: EmbeddingTables, word: int, rows: np.ndarray, cache_lines: CacheLines) -> int:
    first = tables.subword_offsets[word]
    count = tables.subword_offsets[word + 1] - first
    for p in range(count):
        rows[p] = get_row_address(tables.inputs, tables.subword_rows[first + p], cache_lines)
    return count


@inlined
def _gather_trainable_rows(tables: EmbeddingTables, word: int, rows: np.ndarray, cache_lines: CacheLines) -> int:
    count = 0
    for position in range(tables.subword_offsets[word], tables.subword_offsets[word + 1]):
        row = tables.subword_rows[position]
        rows[count] = get_row_address(tables.inputs, row, cache_lines)
        count += len(tables.is_frozen) == 0 or not tables.is_frozen[row]
    return count


@inlined
def _slide_subword_window(
    tables: EmbeddingTables, workspace: Workspace, ids: np.ndarray, centre: int, window: int, cache_lines: CacheLines
) -> None:
    """Average a word's n-grams once as it enters the window, and update them once as it leaves."""
    outgoing, incoming = centre - window - 1, centre + window
    slot = 2 * (incoming % (2 * window + 1))
    mean = get_row_address(workspace.means, slot, cache_lines)
    original_mean = get_row_address(workspace.means, slot + 1, cache_lines)
    if outgoing >= 0 and ids[outgoing] != LINE_END:
        distribute_update(
            mean,
            original_mean,
            workspace.rows,
            _gather_trainable_rows(tables, ids[outgoing], workspace.rows, cache_lines),
            cache_lines,
        )
    if incoming < len(ids) and ids[incoming] != LINE_END:
        store_mean(
            mean,
            original_mean,
            workspace.rows,
            _gather_subword_rows(tables, ids[incoming], workspace.rows, cache_lines),
            cache_lines,
        )
    if incoming + 1 < len(ids) and ids[incoming + 1] != LINE_END:
        for p in range(_gather_subword_rows(tables, ids[incoming + 1], workspace.rows, cache_lines)):
            prefetch_row(workspace.rows[p], cache_lines)


@inlined
def store_targets(
    outputs: np.ndarray,
    word: int,
    noise: np.ndarray,
    position: int,
    targets: np.ndarray,
    cache_lines: CacheLines,
    target_slots: TargetSlots,
) -> None:
    """Write the addresses of `word` and of row `position` of `noise` to `targets`, padded with that of `word`."""
    targets[0] = get_row_address(outputs, word, cache_lines)
    for k in range(len(target_slots) * len(target_slots[0]) - 1):
        targets[1 + k] = get_row_address(outputs, noise[position, k] if k < noise.shape[1] else word, cache_lines)


@inlined
def prefetch_targets(outputs: np.ndarray, word: int, noise: np.ndarray, position: int, cache_lines: CacheLines) -> None:
    prefetch_row(get_row_address(outputs, max(word, 0), cache_lines), cache_lines)
    for k in range(noise.shape[1]):
        prefetch_row(get_row_address(outputs, noise[position, k], cache_lines), cache_lines)


@inlined
def accumulate_loss(workspace: Workspace, count: int, learning_rate: float, target_slots: TargetSlots) -> None:
    for group in range(len(target_slots)):
        for pair in range(count * len(target_slots[0])):
            workspace.loss[0] -= math.log(max(1 - abs(workspace.gradients[1 + group, pair] / learning_rate), 1e-4))
    workspace.loss[1] += count


@kernel
def train_windows(
    tables: EmbeddingTables,
    workspace: Workspace,
    ids: np.ndarray,
    noise: np.ndarray,
    window: int,
    is_cbow: bool,
    learning_rate: float,
    seed: int,
    cache_lines: CacheLines,
    target_slots: TargetSlots,
) -> None:
    """Train on the window around each of `ids`, against its row of `noise`."""
    context, targets, gradients = workspace.context, workspace.targets, workspace.gradients
    has_subwords, window_span = len(tables.subword_rows) > 0, 2 * window + 1
    mean = get_row_address(workspace.means, 2 * window_span, cache_lines)
    original_mean = get_row_address(workspace.means, 2 * window_span + 1, cache_lines)
    start = end = -1  # of the line
    radius = 1 + seed % window
    for centre in range(-window, len(ids) + window + 1):
        if has_subwords:
            _slide_subword_window(tables, workspace, ids, centre, window, cache_lines)
        if centre < 0 or centre >= len(ids) or ids[centre] == LINE_END:
            continue
        if centre > end:
            start = end = centre
            while end < len(ids) and ids[end] != LINE_END:
                end += 1
        if centre + window + PREFETCH_DISTANCE < len(ids):
            prefetch_row(
                get_row_address(tables.inputs, max(ids[centre + window + PREFETCH_DISTANCE], 0), cache_lines),
                cache_lines,
            )
            ahead = centre + PREFETCH_DISTANCE
            prefetch_targets(tables.outputs, ids[ahead], noise, ahead, cache_lines)

        # Cycling from a random radius has the distribution of uniform sampling, and keeps branches predictable.
        radius = radius + 1 if radius < window else 1
        first = max(start, centre - radius)
        count = min(end, centre + radius + 1) - first - 1
        if count == 0:
            continue
        for c in range(count):
            position = first + c + (first + c >= centre)
            if has_subwords:
                context[c] = get_row_address(workspace.means, 2 * (position % window_span), cache_lines)
            else:
                context[c] = get_row_address(tables.inputs, ids[np.uint64(position)], cache_lines)
        for c in range(count if len(tables.is_frozen) and not has_subwords else 0):
            if tables.is_frozen[ids[first + c + (first + c >= centre)]]:  # a copy receives the update
                copy_row(context[c], get_row_address(workspace.means, c, cache_lines), cache_lines)
                context[c] = get_row_address(workspace.means, c, cache_lines)
        store_targets(tables.outputs, ids[centre], noise, centre, targets, cache_lines, target_slots)
        if is_cbow:
            store_mean(mean, original_mean, context, count, cache_lines)
            workspace.rows[0] = mean
            update_window(workspace.rows, 1, targets, learning_rate, gradients, cache_lines, target_slots)
            distribute_update(mean, original_mean, context, count, cache_lines)
        else:
            update_window(context, count, targets, learning_rate, gradients, cache_lines, target_slots)
        if centre % LOSS_INTERVAL == 0 or workspace.loss[1] == 0:
            accumulate_loss(workspace, 1 if is_cbow else count, learning_rate, target_slots)
