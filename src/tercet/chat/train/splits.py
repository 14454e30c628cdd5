"""Splitting dialogues into a training and a validation set."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tercet.corpus.dialogues import Dialogue
from tercet.corpus.validation_split import IndexedDialogues, ValidationSplit, count_validation_replies
from tercet.training.batching import split_validation
from tercet.training.dataset import ShardedDataset

_MAX_VALIDATION_THREADS = 500
_MIN_REPLIES = 20  # with fewer, nothing is held out


class DatasetSplit(NamedTuple):
    read_shard: Callable[[int], list[Dialogue]]  # omits the validation turns
    validation: list[Dialogue]  # oldest first


def split_latest(dataset: ShardedDataset[Dialogue]) -> DatasetSplit:
    """Hold out the latest replies of all shards."""
    return split_shards(dataset.read_shard, dataset.shard_count)


def split_latest_dialogues(dialogues: Sequence[Dialogue]) -> tuple[list[Dialogue], list[Dialogue]]:
    """Return the training and the validation dialogues that `split_latest` makes of a single shard."""
    read_shard, validation = split_shards(lambda _: dialogues, 1)
    return read_shard(0), validation


def split_shards(read_shard: Callable[[int], Sequence[Dialogue]], shard_count: int) -> DatasetSplit:
    """Apply `split_latest` to the shards that `read_shard` returns."""

    def iter_shard(shard_index: int) -> Iterator[tuple[int, Dialogue]]:
        # A shard has one record of each block of `shard_count` consecutive ones.
        return ((block * shard_count + shard_index, d) for block, d in enumerate(read_shard(shard_index)))

    def iter_dialogues() -> IndexedDialogues:
        return (entry for shard_index in range(shard_count) for entry in iter_shard(shard_index))

    reply_count = sum(len(dialogue.reply_indices) for _, dialogue in iter_dialogues())
    validation_count = count_validation_replies(reply_count) if reply_count >= _MIN_REPLIES else 0
    split = ValidationSplit(iter_dialogues, validation_count, block_size=shard_count)
    held_out = {index: part for index, d in iter_dialogues() if (part := split.split_dialogue(index, d).validation)}
    indices = sorted(held_out, key=lambda index: (max(held_out[index].dates or [""]), index))
    return DatasetSplit(
        lambda shard: [part for entry in iter_shard(shard) if (part := split.split_dialogue(*entry).training)],
        [held_out[index] for index in indices],
    )


def split_by_thread(dialogues: Sequence[Dialogue], seed: int) -> tuple[list[Dialogue], list[Dialogue]]:
    """Hold out random threads. A run that started in format 5 or earlier resumes with this split."""
    threads: dict[object, list[Dialogue]] = {}
    for index, dialogue in enumerate(dialogues):
        threads.setdefault((index,) if dialogue.thread is None else dialogue.thread, []).append(dialogue)
    training, validation = split_validation(list(threads.values()), _MAX_VALIDATION_THREADS, seed)
    return [d for thread in training for d in thread], [d for thread in validation for d in thread]
