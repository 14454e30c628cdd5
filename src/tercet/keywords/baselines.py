"""The keywords of the baselines."""

from typing import TypedDict

from tercet.keywords.common import ModelTrainKeywords, NameOrPath


class BaselineKeywords(ModelTrainKeywords, total=False):
    method: str
    base: NameOrPath | None
    recitation_guard: bool


class BaselineGenerateKeywords(TypedDict, total=False):
    sentences: int | None
    temperature: float
    drafts: int
    seed: int
