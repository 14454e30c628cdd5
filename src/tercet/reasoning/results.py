"""The results of an evaluation on problems."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AnswerExample:
    prompt: str
    answer: str
    reference: str
    is_correct: bool


@dataclass(frozen=True)
class AccuracyRow:
    model: str
    task: str | None
    size: str | None
    steps: int | None  # None is the model's default
    count: int
    solved: int
    accuracy: float
    interval: tuple[float, float]  # 95%
    seconds_per_problem: float  # in batches
    examples: list[AnswerExample]  # the first correct and the first incorrect answer, where they exist


@dataclass(frozen=True)
class ReasoningEvaluation:
    rows: list[AccuracyRow]
    given_length: bool
