"""The keywords of the comparison of models of different kinds."""

from typing import TypedDict

from tercet.keywords.common import NameOrPath


class ComparisonKeywords(TypedDict, total=False):
    prompt_field: str | None
    response_field: str | None
    encoding: str
    samples: int
    sentences: int
    temperature: float | None
    drafts: int
    judge: NameOrPath
    column: str | None
    seed: int
    device: str
