"""The batches of each training step, from this process's shards, in slices whose size fits the time budget."""

import functools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tercet.training.checkpoint import TrainerState
from tercet.training.distributed import DistributedContext
from tercet.training.stage import Shard, Stage

type SeededLoss = tuple[int, Callable[[], torch.Tensor]]  # a torch seed, and the loss function of one batch

_MEASURED_STEPS = 4  # for each batch size
_MIN_SLOWDOWN = 1.35  # of a step when its batch doubles; below this, fixed costs dominate, so prefer the larger batch


def slice_batch[Item](batch: Sequence[Item], index: int, count: int) -> Sequence[Item]:
    """Return slice `index` of `count` nearly equal, contiguous slices."""
    return batch if count == 1 else batch[len(batch) * index // count : len(batch) * (index + 1) // count]


class BatchSizeTuner:
    """Chooses `split_count`: the number of steps over which one batch is split.

    It starts with the smallest slices, during the learning rate's warm-up. It then doubles their size while
    `seconds` still allows `target_steps`, or the larger step is only marginally slower.
    """

    def __init__(self, max_split_count: int, target_steps: int, seconds: float) -> None:
        self.split_count = max_split_count if math.isfinite(seconds) else 1
        self._max_step_seconds = seconds / target_steps
        self._is_tuning = self.split_count > 1
        self._durations: list[float] = []
        self._previous_seconds: float | None = None  # of a step at twice `split_count`

    def record_step(self, seconds: float) -> None:
        if self._is_tuning:
            self._durations.append(seconds)

    def update_split_count(self) -> None:
        """Halve `split_count` or end the tuning, once enough steps are measured. Call between batches."""
        if len(self._durations) < _MEASURED_STEPS:
            return
        seconds, previous = statistics.median(self._durations), self._previous_seconds
        self._durations, self._previous_seconds = [], seconds
        if previous is not None and seconds > max(self._max_step_seconds, _MIN_SLOWDOWN * previous):
            self.split_count, self._is_tuning = 2 * self.split_count, False
        elif self.split_count == 1:
            self._is_tuning = False
        else:
            self.split_count //= 2


class BatchLoader:
    """A step takes one batch, or one slice of it, from each shard of a round. The trainer advances `state`."""

    def __init__(self, stage: Stage, state: TrainerState, distributed: DistributedContext, seed: int) -> None:
        self._stage, self._state, self._distributed, self._seed = stage, state, distributed, seed
        self._cached_shards: dict[int, Shard[Any]] = {}
        self._load_round()

    def iter_slices(self, tuner: BatchSizeTuner) -> Iterator[tuple[int, int]]:
        """Yield the slice index and the slice count of each step, without end. Load the next round when one ends."""
        while True:
            tuner.update_split_count()
            slice_count = self._count_slices(tuner.split_count)
            yield from ((slice_index, slice_count) for slice_index in range(slice_count))
            if self._state.batch_index == 0:
                self._load_round()

    def build_losses(self, slice_index: int, slice_count: int) -> list[SeededLoss]:
        """Return this process's losses in the current step. A seed depends on the batch's global index alone."""
        losses: list[SeededLoss] = []
        indices = self._distributed.get_local_indices(self._state.steps)
        for index, (shard, batches) in zip(indices, self._shard_batches, strict=True):
            batch = slice_batch(self._get_current_batch(batches), slice_index, slice_count)
            losses.append((self._seed + (index << 32) + index, functools.partial(shard.compute_loss, batch)))
        return losses

    def _load_round(self) -> None:
        """Build the batches of the current round, and set `batch_count`. Rounds are shuffled after epoch 0."""
        state, epoch = self._state, self._state.epoch_index
        order = np.random.default_rng([self._seed, epoch]).permutation(state.round_count)
        shard_indices = self._distributed.get_local_indices(
            int(order[state.round_index]) if epoch else state.round_index
        )
        self._shard_batches: list[tuple[Shard[Any], Sequence[Any]]] = []
        if shard_indices[0] not in self._cached_shards:
            self._cached_shards.clear()  # frees the previous round's memory first
            self._cached_shards = {index: self._stage.load_shard(index) for index in shard_indices}
        for index, shard in self._cached_shards.items():
            rng = np.random.default_rng([self._seed, epoch, index])
            if not (batches := shard.build_batches(rng)):
                shard = self._stage.load_shard(0)
                batches = shard.build_batches(rng)
            self._shard_batches.append((shard, batches))
        self.batch_count = max(self._distributed.all_gather(max(len(batches) for _, batches in self._shard_batches)))
        state.batch_index = min(state.batch_index, self.batch_count - 1)

    def _get_current_batch(self, batches: Sequence[Any]) -> Any:
        """A shard with fewer batches than the others of its round wraps around."""
        return batches[self._state.batch_index % len(batches)]

    def _count_slices(self, split_count: int) -> int:
        """Return rank 0's `split_count`, reduced so that no slice of the current batches is empty."""
        if self._stage.max_split_count == 1:
            return 1
        batch_size = min(len(self._get_current_batch(batches)) for _, batches in self._shard_batches)
        split_counts, batch_sizes = zip(*self._distributed.all_gather((split_count, batch_size)), strict=True)
        return min(split_counts[0], *batch_sizes)
