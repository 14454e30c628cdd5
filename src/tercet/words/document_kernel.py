"""PV-DBOW (Le and Mikolov, 2014): a document's vector is the only input, and each of its words is a target."""

import numpy as np

from tercet.simd import get_address, kernel
from tercet.words.kernel import (
    LOSS_INTERVAL,
    PREFETCH_DISTANCE,
    Workspace,
    accumulate_loss,
    prefetch_targets,
    store_targets,
)
from tercet.words.sampling import LINE_END, sample_noise, subsample_ids
from tercet.words.update import CacheLines, TargetSlots, update_input, update_window


@kernel
def train_documents(
    documents: np.ndarray,  # [documents, padded dim], starting with that of `ids[0]`
    outputs: np.ndarray,  # [words, padded dim]
    workspace: Workspace,
    ids: np.ndarray,  # `LINE_END` ends a document
    noise: np.ndarray,  # [ids, negative]
    learning_rate: float,
    updates_outputs: bool,
    cache_lines: CacheLines,
    target_slots: TargetSlots,
) -> None:
    inputs, targets, gradients = workspace.context, workspace.targets, workspace.gradients
    inputs[0] = get_address(documents)
    for position in range(len(ids)):
        word = ids[position]
        if word == LINE_END:
            inputs[0] += documents.strides[0]
            continue
        ahead = position + PREFETCH_DISTANCE
        if ahead < len(ids):
            prefetch_targets(outputs, ids[ahead], noise, ahead, cache_lines)
        store_targets(outputs, word, noise, position, targets, cache_lines, target_slots)
        if not updates_outputs:
            update_input(inputs, targets, learning_rate, gradients, cache_lines, target_slots)
            continue
        update_window(inputs, 1, targets, learning_rate, gradients, cache_lines, target_slots)
        if position % LOSS_INTERVAL == 0 or workspace.loss[1] == 0:
            accumulate_loss(workspace, 1, learning_rate, target_slots)


@kernel
def train_passes(
    documents: np.ndarray,
    outputs: np.ndarray,
    workspace: Workspace,
    ids: np.ndarray,
    passes: np.ndarray,  # [passes, 4]: a start and an end in `ids`, the document at that start, and a seed
    rates: np.ndarray,  # [passes]
    keep_probabilities: np.ndarray,
    noise_table: np.ndarray,
    negative: int,
    updates_outputs: bool,
    cache_lines: CacheLines,
    target_slots: TargetSlots,
) -> None:
    capacity = 0
    for index in range(len(passes)):
        capacity = max(capacity, passes[index, 1] - passes[index, 0])
    retained_ids, noise = np.empty(capacity, np.int32), np.empty(capacity * negative, np.int32)
    for index in range(len(passes)):
        start, end, document, seed = passes[index]
        count = subsample_ids(ids[start:end], keep_probabilities, seed, retained_ids)
        sample_noise(noise_table, seed + (1 << 30), noise[: count * negative], 16 * negative, np.int64(1))
        train_documents(
            documents[document:],
            outputs,
            workspace,
            retained_ids[:count],
            noise.reshape(capacity, negative),
            rates[index],
            updates_outputs,
            cache_lines,
            target_slots,
        )
