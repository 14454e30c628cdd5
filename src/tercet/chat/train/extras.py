"""The parts of a chat model that are computed from the text without training: its guard, style and memory."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tercet.chat.loading import load_enclosing_guard
from tercet.chat.style import Style
from tercet.chat.train.continuation import PreviousModel, find_last_date, sum_training_seconds
from tercet.chat.train.data import ChatData
from tercet.chat.train.personal import (
    choose_reply_defaults,
    compute_token_frequencies,
    has_chosen_person,
    list_style_examples,
    update_style,
)
from tercet.chat.train.settings import ChatSettings
from tercet.corpus.dialogues import Dialogue, list_messages, list_target_speakers
from tercet.lm.names import ENGLISH_ENCODER, SCRATCH_BASES
from tercet.privacy.recitation import RecitationGuard
from tercet.progress import logger
from tercet.retrieval.embedding import choose_encoder
from tercet.retrieval.exchanges import iter_exchanges
from tercet.retrieval.index import ExchangeIndex
from tercet.retrieval.reader import Reader, load_default_reader
from tercet.training.bases import BaseModel
from tercet.training.dataset import ShardedDataset

_SAMPLING_SETTINGS = ("reply_defaults", "token_frequencies")


@dataclass(frozen=True)
class Extras:
    guard: RecitationGuard | None
    style: Style | None
    settings: dict[str, Any]  # for the manifest
    data: dict[str, Any]  # for the manifest

    def save_to(self, directory: Path) -> None:
        for part in (self.guard, self.style):
            if part is not None:
                part.save_to(directory)


def build_extras(
    dataset: ShardedDataset[Dialogue],
    data: ChatData,
    base: BaseModel,
    settings: ChatSettings,
    previous: PreviousModel | None,
) -> Extras:
    stored_settings = previous.settings if previous else {}
    style, sample = previous.style if previous else None, data.read_shard(0)
    is_personal = bool(settings.speaker) or has_chosen_person(sample)
    # A style that is continued has the earlier replies already.
    examples = list_style_examples(data.read_new(0) if style else sample, has_names=is_personal)
    style = update_style(style, examples) if is_personal or settings.memory else style
    sampling = {name: stored_settings[name] for name in _SAMPLING_SETTINGS if stored_settings.get(name)}
    if is_personal and not sampling:
        sampling = {
            "reply_defaults": choose_reply_defaults(base.model, examples, settings.window),
            "token_frequencies": compute_token_frequencies(base.model, examples),
        }
    speakers, dates = dict[str, None](), [previous.last_date if previous else ""]
    for dialogues in map(data.read_new, range(dataset.shard_count)):
        speakers |= dict.fromkeys(list_target_speakers(dialogues) if is_personal else ())
        dates.append(find_last_date(dialogues))
    # Labels replace the names of `--speaker`, which may be phone numbers.
    labels = [*_list_stored_labels(previous), *speakers]
    return Extras(
        _build_guard(dataset, base, _list_untrained_messages(data, settings, previous))
        if settings.recitation_guard
        else None,
        style,
        {"speaker": list(dict.fromkeys(labels)) or None} | sampling,
        ({"last_date": max(dates)} if any(dates) else {})
        | ({"earlier_seconds": sum_training_seconds(previous.manifest)} if previous else {}),
    )


def build_memory(
    dataset: ShardedDataset[Dialogue], data: ChatData, settings: ChatSettings, previous: PreviousModel | None
) -> ExchangeIndex:
    """Index all dialogues. The held-out ones are included, since they are the latest."""
    shards = itertools.chain(
        map(dataset.read_shard, range(dataset.shard_count)), [data.held_out] * bool(settings.valid), [data.unanswered]
    )
    exchanges = iter_exchanges(itertools.chain.from_iterable(shards))
    origin = previous.settings if previous else settings.to_dict()

    @functools.cache
    def choose_default_encoder() -> str | None:
        is_offline = origin["base"] in SCRATCH_BASES
        return None if is_offline else choose_encoder(list_messages(dataset.read_shard(0)))

    def load_reader() -> Reader | None:
        return load_default_reader() if choose_default_encoder() == ENGLISH_ENCODER else None

    if previous and previous.memory is not None:
        return previous.memory.extend(exchanges, load_reader)
    return ExchangeIndex.build(exchanges, settings.encoder or choose_default_encoder(), load_reader())


def warn_of_memory(directory: Path, is_masked: bool) -> None:
    logger.warning(
        f"{directory} now holds the chats, {'masked' if is_masked else 'unmasked'}, in memory/. Anyone who has the "
        "directory can read them, and anyone who talks to the bot can ask about them. `tercet chat export` omits them."
    )


def _list_stored_labels(previous: PreviousModel | None) -> list[str]:
    """A model of format 5 stores one display name instead."""
    labels = previous.settings.get("speaker") if previous else None
    return labels if isinstance(labels, list) else []


def _list_untrained_messages(data: ChatData, settings: ChatSettings, previous: PreviousModel | None) -> list[str]:
    """Return the messages that the memory will have, but neither the input nor an inherited guard."""
    messages = list_messages([*(data.held_out if settings.valid and settings.memory else ()), *data.unanswered])
    if previous and previous.memory and not previous.guard:
        messages += [text for exchange in previous.memory for text in (exchange.prompt, exchange.reply)]
    return messages


def _build_guard(dataset: ShardedDataset[Dialogue], base: BaseModel, other_messages: list[str]) -> RecitationGuard:
    """If `base` is a direction of a Tercet model, the guard also covers that model's chats."""

    def iter_shards() -> Iterator[list[str]]:
        return (list_messages(dataset.read_shard(index)) for index in range(dataset.shard_count))

    guard = RecitationGuard.from_messages(iter_shards(), dataset.shard_count, other_messages)
    base_guard = load_enclosing_guard(base.model.name) if base.model.name else None
    return guard.inherit_guard(base_guard, itertools.chain(iter_shards(), [other_messages])) if base_guard else guard
