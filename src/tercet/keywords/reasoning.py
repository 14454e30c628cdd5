"""The keywords of tasks and their evaluation."""

from typing import TypedDict


class TaskKeywords(TypedDict, total=False):
    count: int | None
    held_out: bool
    wording: str
    seed: int


class ReasoningEvaluateKeywords(TypedDict, total=False):
    given_length: bool
    plans: int | None
    limit: int | None
    seed: int
    encoding: str
    device: str
