"""Building the recitation guard of a sharded dataset."""

from collections.abc import Callable
from pathlib import Path

from tercet.privacy.recitation import RecitationGuard
from tercet.training.dataset import ShardedDataset


def save_recitation_guard[Record](
    dataset: ShardedDataset[Record],
    list_messages: Callable[[list[Record]], list[str]],  # of one shard
    directory: Path,
    from_model: str | None,
) -> None:
    """Save the guard of `dataset`, which also covers the messages that the model `from_model` learned."""

    def list_shard_messages(shard_index: int) -> list[str]:
        return list_messages(dataset.read_shard(shard_index))

    shard_indices = range(dataset.shard_count)
    guard = RecitationGuard.from_messages(map(list_shard_messages, shard_indices), dataset.shard_count)
    if from_model and (previous_guard := RecitationGuard.load_from(from_model)):
        guard = guard.inherit_guard(previous_guard, map(list_shard_messages, shard_indices))
    guard.save_to(directory)
