"""The dialogues on which a run trains and validates."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tercet.chat.train.continuation import PreviousModel
from tercet.chat.train.settings import ChatSettings
from tercet.chat.train.splits import split_by_thread, split_latest, split_latest_dialogues, split_shards
from tercet.corpus.dialogues import Dialogue
from tercet.corpus.training_data import iter_training_dialogues
from tercet.progress import logger
from tercet.training.dataset import ShardedDataset
from tercet.training.run import TrainingRun

MAX_VALIDATION_DIALOGUES = 6000

type ShardReader = Callable[[int], Sequence[Dialogue]]


@dataclass(frozen=True)
class ChatData:
    read_shard: ShardReader
    held_out: Sequence[Dialogue]
    read_new: ShardReader  # the dialogues of `read_shard` that are not a replay
    is_incremental: bool = False  # whether `read_shard` omits earlier dialogues
    unanswered: Sequence[Dialogue] = ()  # of one turn each, which only the memory and the guard use


def split_dataset(
    run: TrainingRun, dataset: ShardedDataset[Dialogue], settings: ChatSettings, previous: PreviousModel | None
) -> ChatData:
    """Without `settings.valid`, the latest chats are held out: of those that are new, if there is a `previous`."""
    held_out: Sequence[Dialogue] = []
    if settings.valid:
        dialogues = iter_training_dialogues(run.convert_inputs(settings.valid), settings, is_prepared=True)
        held_out = run.distributed.run_on_main_process(
            lambda: list(itertools.islice(dialogues, MAX_VALIDATION_DIALOGUES))
        )
    is_incremental = previous is not None and previous.is_incremental(settings)
    is_incremental = run.choices.get("is_incremental", is_incremental)  # --minutes may differ on resuming
    run.record_choices({"is_incremental": is_incremental})
    if previous and is_incremental and (data := _split_incrementally(dataset, settings, previous, held_out)):
        return data
    read_shard: ShardReader = dataset.read_shard
    if not settings.valid and run.choices["split"] == "latest":
        read_shard, held_out = split_latest(dataset)
    elif not settings.valid:
        first_shard, held_out = split_by_thread(dataset.read_shard(0), settings.seed)
        read_shard = _omit_threads(dataset.read_shard, first_shard, held_out)
    return ChatData(read_shard, held_out, read_shard)


def read_tokenizer_texts(run: TrainingRun, dataset: ShardedDataset[Dialogue], settings: ChatSettings) -> list[str]:
    """Return the texts for a new tokenizer. A checkpoint stores no tokenizer, so a resumed run needs the same texts."""
    dialogues = dataset.read_sample()
    if not settings.valid:
        is_latest = run.choices["split"] == "latest"
        dialogues = (split_latest_dialogues(dialogues) if is_latest else split_by_thread(dialogues, settings.seed))[0]
    return [turn for dialogue in dialogues for turn in dialogue.turns]


def _split_incrementally(
    dataset: ShardedDataset[Dialogue], settings: ChatSettings, previous: PreviousModel, held_out: Sequence[Dialogue]
) -> ChatData | None:
    """Return the new dialogues and a replay of the others, or None if none are new."""

    def select_dialogues(index: int, is_new: bool) -> list[Dialogue]:
        dialogues = dataset.read_shard(index)
        return [d for d, flag in zip(dialogues, previous.detect_new(dialogues), strict=True) if flag == is_new]

    new_count = sum(len(select_dialogues(index, True)) for index in range(dataset.shard_count))
    if not new_count:
        logger.warning(f"Nothing in the input is new to {previous.directory}, so it is trained on all of it again.")
        return None
    logger.info(f"{new_count:,} of {len(dataset):,} dialogues are new to {previous.directory}.")
    if new_count == len(dataset) and previous.memory is None:
        logger.warning("The input has no earlier chats to replay. Add the earlier export, so that less is forgotten.")
    read_new: ShardReader = functools.partial(select_dialogues, is_new=True)
    if not settings.valid:
        read_new, held_out = split_shards(read_new, dataset.shard_count)

    def read_shard(index: int) -> list[Dialogue]:
        new = read_new(index)
        return [*new, *previous.sample_replay(new, select_dialogues(index, False), settings.seed + index)]

    return ChatData(read_shard, held_out, read_new, True)


def _omit_threads(
    read_shard: ShardReader, first_shard: Sequence[Dialogue], held_out: Sequence[Dialogue]
) -> ShardReader:
    threads = {dialogue.thread for dialogue in held_out} - {None}
    return lambda index: [d for d in read_shard(index) if d.thread not in threads] if index else first_shard
