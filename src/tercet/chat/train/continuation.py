"""`--from`: the model that a run continues, what it passes on, and which dialogues are new to it."""

import itertools
import math
import random
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tercet.chat.style import Style
from tercet.chat.train.settings import ChatSettings
from tercet.corpus.dialogues import Dialogue
from tercet.corpus.settings import create_masker
from tercet.corpus.speaker_labels import SpeakerSelection
from tercet.errors import SettingError
from tercet.inference.weights import Weights
from tercet.lm.names import SCRATCH_BASES
from tercet.privacy.recitation import RecitationGuard, scan_words
from tercet.retrieval.exchanges import Exchange
from tercet.retrieval.index import ExchangeIndex
from tercet.storage import Manifest, PathLike, read_manifest
from tercet.storage.migrations import migrate_settings
from tercet.storage.private_settings import REDACTED
from tercet.training.bases import BaseModel, load_base

_INHERITED_SETTINGS = ("window", "lora", "speaker", "mask", "blocklist")
_REMEDY_BY_REDACTED_SETTING = {
    "speaker": "Pass --speaker.",
    "mask": "Pass --mask, or pass --disable-rules term to learn its terms.",
    "blocklist": "Pass --blocklist, which may be an empty file.",
}
_REPLAY_FRACTION, _MIN_REPLAY_CHARACTERS = 0.5, 2000  # relative to the new dialogues, and in all


class PreviousModel:
    """Everything is read or memory-mapped on construction, since the run may replace `directory`."""

    def __init__(self, directory: PathLike) -> None:
        self.directory, self.manifest = Path(directory), read_manifest(directory, "chat")
        self.settings = migrate_settings(self.manifest)
        if self.settings["base"] in SCRATCH_BASES:  # `reinforce` stores no rank
            self.settings["lora"] = 0
        self.tensors = {name: Weights(self.directory / name).tensors for name in ("forward", "backward")}
        self.guard, self.style = RecitationGuard.load_from(directory), Style.load_from(directory)
        self.memory = ExchangeIndex.load_from(directory)
        self.last_date: str = self.manifest.data.get("last_date", "")  # of the dialogues that it was trained on
        # Whether it has yet to learn some of those. A model of format 5 does not record it.
        epochs = self.manifest.results.get("forward", {}).get("epochs", 1)
        self.is_partial: bool = self.manifest.data.get("partial", epochs < 1)

    def select_person(self, names: Sequence[str]) -> None:
        """Check the requested `--speaker` values. What the model has stored of all speakers is discarded."""
        if self.settings.get("speaker") == REDACTED:  # there is no name to compare `names` with
            return
        stored_names = ChatSettings(speaker=self.settings.get("speaker")).speaker_names
        if names and not stored_names:
            self.style, self.memory, self.is_partial = None, None, True
        elif not SpeakerSelection(names).select_speakers(stored_names) and stored_names:
            raise SettingError(
                f"{self.directory} is a bot of {', '.join(stored_names)}. If this is the same person in another app, "
                f"also pass --speaker {shlex.quote(stored_names[0])}. Otherwise omit --from.",
                "speaker",
            )

    def mask_memory(self, settings: ChatSettings) -> None:
        """Mask the stored exchanges again, if `settings` may mask more than the model's did."""
        is_stricter = settings.mask or self.settings.get("disable_rules") or not self.settings.get("masking", True)
        if self.memory and settings.masking and is_stricter:
            pairs = create_masker(settings).mask_dialogues([[e.prompt, e.reply] for e in self.memory])
            self.memory = self.memory.replace_exchanges(
                Exchange(prompt, reply, exchange.date, exchange.conversation_id)
                for exchange, (prompt, reply) in zip(self.memory, pairs, strict=True)
            )

    def is_incremental(self, settings: ChatSettings) -> bool:
        """Return whether a run with `settings` trains on the new dialogues and a replay, instead of on everything."""
        if settings.memory and self.memory is None:  # the new dialogues may be too few to learn its use from
            return False
        # A run that is shorter than a partial one would hardly reach the new dialogues among all the others.
        return not self.is_partial or 60 * (settings.minutes or math.inf) < sum_training_seconds(self.manifest) / 2

    def inherit_settings(self, settings: ChatSettings) -> ChatSettings:
        """Replace the defaults in `settings` with this model's values. A defence that it had off is not inherited."""
        inherited: Mapping[str, Any] = {
            name: self.settings[name]
            for name in _INHERITED_SETTINGS
            if self.settings.get(name) is not None and getattr(settings, name) == getattr(ChatSettings, name)
        }
        masks_terms = settings.masking and "term" not in settings.disabled_rule_names
        unused_names = ["mask"] * (not masks_terms) + ["blocklist"] * (settings.filters == "none")
        inherited = {name: value for name, value in inherited.items() if name not in unused_names}
        for name, remedy in _REMEDY_BY_REDACTED_SETTING.items():
            if inherited.get(name) == REDACTED:
                raise SettingError(f"{self.directory} was trained with --{name}, which an upload omits. {remedy}", name)
        return replace(settings, **inherited, memory=settings.memory or self.settings.get("memory", False))

    def load_base(self, texts: Sequence[str], device: torch.device) -> BaseModel:
        """Return the forward model, with its tokenizer and template."""
        base = load_base(str(self.directory / "forward"), texts, device, "--from")
        if self.settings["base"] not in SCRATCH_BASES:
            return base
        # The hyperparameters of a new model, with which the embeddings are trained too.
        base.model.network.requires_grad_(True)
        return replace(load_base(self.settings["base"], texts[:1], torch.device("cpu")), model=base.model)

    def detect_new(self, dialogues: Sequence[Dialogue]) -> list[bool]:
        """Return, per dialogue, whether the model was not trained on all of it.

        The model stores no messages. But its guard matches every long one, and short ones are judged by their date.
        """
        turns = [turn for dialogue in dialogues for turn in dialogue.turns]
        is_long = is_unknown = np.zeros(len(turns), bool)
        if self.guard and turns:
            batch = scan_words(turns)
            is_long = batch.select_texts(self.guard.find_uncommon_runs(batch)[0])
            is_unknown = is_long & ~self.guard.match_exact_runs(turns)
        offsets = itertools.accumulate((len(dialogue.turns) for dialogue in dialogues), initial=0)
        flags = []
        for dialogue, (start, end) in zip(dialogues, itertools.pairwise(offsets), strict=True):
            date = find_last_date([dialogue]) if self.last_date else ""
            has_evidence = bool(date) or is_long[start:end].any()
            flags.append(not has_evidence or date > self.last_date or is_unknown[start:end].any())
        return list(map(bool, flags))

    def sample_replay(self, new: Sequence[Dialogue], old: Sequence[Dialogue], seed: int) -> list[Dialogue]:
        """Return some of `old` to train on beside `new`. If they are too few, the memory supplies exchanges."""
        rng, replay = random.Random(seed), list[Dialogue]()
        remaining_count = max(_REPLAY_FRACTION * _count_characters(new), _MIN_REPLAY_CHARACTERS)
        indices = rng.sample(range(len(self.memory)), len(self.memory)) if self.memory else []
        exchanges = (self.memory.get_exchange(index) for index in indices if self.memory)
        remembered = (Dialogue([e.prompt, e.reply], [0.0, 1.0]) for e in exchanges if e.prompt)
        for dialogue in itertools.chain(rng.sample(list(old), len(old)), remembered):
            if remaining_count <= 0:
                break
            replay.append(dialogue)
            remaining_count -= _count_characters([dialogue])
        return replay


def sum_training_seconds(manifest: Manifest) -> float:
    """Return the training time of a model and of those that it continues."""
    return round(manifest.results.get("seconds", 0) + manifest.data.get("earlier_seconds", 0), 1)


def find_last_date(dialogues: Sequence[Dialogue]) -> str:
    return max((date for dialogue in dialogues for date in dialogue.dates or ()), default="")


def _count_characters(dialogues: Sequence[Dialogue]) -> int:
    return sum(len(turn) for dialogue in dialogues for turn in dialogue.turns)
