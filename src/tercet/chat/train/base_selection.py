"""The default base of a chat model, by language, device and time budget."""

from collections.abc import Sequence
from pathlib import Path

import torch

from tercet.chat.train.settings import ChatSettings
from tercet.lm.names import ENGLISH_BASE, LARGE_ENGLISH_BASE, MULTILINGUAL_BASE, SCRATCH_BASES
from tercet.storage import is_model, read_manifest
from tercet.text.unicode import is_english, is_latin
from tercet.training.bases import BaseModel, load_base
from tercet.training.default_bases import load_preferred_base
from tercet.training.distributed import DistributedContext

_MIN_LARGE_BASE_MINUTES = 60  # on a CPU; the larger base also replies about three times as slowly there


def choose_pretrained_base(texts: Sequence[str], device_type: str, minutes: float | None) -> str:
    if not is_english(texts):
        return MULTILINGUAL_BASE
    return LARGE_ENGLISH_BASE if device_type == "cuda" or (minutes or 0) >= _MIN_LARGE_BASE_MINUTES else ENGLISH_BASE


def load_named_base(name: str, texts: Sequence[str], device: torch.device) -> BaseModel:
    """Like `load_base`, but the directory of a Tercet chat model stands for its forward model."""
    if name not in SCRATCH_BASES and is_model(name) and read_manifest(name).kind == "chat":
        read_manifest(name, "chat")  # verifies the files
        name = str(Path(name, "forward"))
    return load_base(name, texts, device)


def load_default_base(texts: Sequence[str], distributed: DistributedContext, settings: ChatSettings) -> BaseModel:
    """If the preferred base cannot be downloaded, use the small English base or, for another script, a new model."""
    name = choose_pretrained_base(texts, distributed.device.type, settings.minutes)
    needs_new_model = settings.encoder and not settings.memory and not is_latin(texts)
    return load_preferred_base(ENGLISH_BASE if needs_new_model else name, ENGLISH_BASE, texts, distributed)
