"""The keywords that several areas share."""

import os
from collections.abc import Sequence
from typing import Any, TypedDict

NameOrPath = str | os.PathLike[str]
NameOrClass = str | os.PathLike[str] | type


class SplitKeywords(TypedDict, total=False):
    by: str
    nats: float | None
    surprisal_model: NameOrPath | None
    sat: NameOrPath | None
    max_chars: int
    encoding: str


class MaskKeywords(TypedDict, total=False):
    masking: bool
    mask: NameOrPath | None
    disable_rules: str | None


class DocumentKeywords(MaskKeywords, total=False):
    column: str | None
    encoding: str


class ExportKeywords(MaskKeywords, total=False):
    filters: str
    format: str | None
    speaker: str | Sequence[str] | None
    session_gap: float
    blocklist: NameOrPath | None
    encoding: str


class PrepareKeywords(ExportKeywords, total=False):
    valid_share: float | None
    preview: NameOrPath | None


class TrainKeywords(TypedDict, total=False):
    minutes: float | None
    epochs: int | None
    max_steps: int | None
    learning_rate: float | None
    resume: bool
    checkpoint_minutes: float
    batches_per_step: int | None
    fsdp: bool
    tracker: str | None
    precision: str
    seed: int
    device: str
    encoding: str
    prompt_field: str | None
    response_field: str | None


class ModelTrainKeywords(DocumentKeywords, TrainKeywords, total=False):
    valid: NameOrPath | None
    from_model: NameOrPath | None


class LoadKeywords(TypedDict, total=False):
    device: str  # for every kind but word vectors
    precision: str  # for chat and thinking models
    backward: NameOrPath | None  # for chat models
    extensions: Any  # the custom classes that the model was trained with
