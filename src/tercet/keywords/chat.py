"""The keywords of chat models."""

from typing import TypedDict

from tercet.keywords.common import ExportKeywords, NameOrPath, TrainKeywords


class ChatKeywords(ExportKeywords, TrainKeywords, total=False):
    base: NameOrPath | None
    encoder: NameOrPath | None
    window: int
    lora: int | None
    recitation_guard: bool
    valid: NameOrPath | None
    memory: bool
    from_model: NameOrPath | None


class ReinforceKeywords(ExportKeywords, TrainKeywords, total=False):
    group: int
    baseline: str
    kl: float
    copy_penalty: float


class ReplyKeywords(TypedDict, total=False):
    decode: str
    candidates: int
    forward_weight: float | None
    pruning: bool
    beams: int
    top_k: int
    top_p: float
    temperature: float
    frequency_penalty: float
    presence_penalty: float
    min_tokens: int
    max_tokens: int
    user_name: str | None
    likeness: bool
    memory: bool
    repetition_guard: bool
    offensive_guard: bool
    recitation_guard: bool
    blocklist: NameOrPath | None
    seed: int


class AuditKeywords(ExportKeywords, total=False):
    limit: int
    seed: int
    device: str


class ChatExportKeywords(TypedDict, total=False):
    format: str
    dtype: str | None
