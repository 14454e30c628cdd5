"""The keywords of thinking models."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from tercet.keywords.chat import ReplyKeywords
from tercet.keywords.common import DocumentKeywords, ModelTrainKeywords, NameOrPath, TrainKeywords
from tercet.keywords.concepts import SamplerKeywords


class ThinkKeywords(ModelTrainKeywords, total=False):
    size: str
    width: int | None
    context_layers: int | None
    denoiser_layers: int | None
    batch: int | None
    schedule: str
    window: int
    context: int
    end_to_end: bool
    recitation_guard: bool


class PlanKeywords(SamplerKeywords, total=False):
    sentences: int | None
    ending: bool
    guidance: float
    plans: int
    strength: float
    pin_strength: float
    evenness: float
    guide: NameOrPath | None
    seed: int
    toward: Sequence[str] | str
    away: Sequence[str] | str
    label: str | None
    examples: Mapping[str, Sequence[str] | str] | None
    pins: Mapping[int, str]


class SpeakKeywords(TypedDict, total=False):
    fidelity: float
    temperature: float
    drafts: int
    decoder_space: NameOrPath | None
    seed: int


class ThinkerGenerateKeywords(PlanKeywords, SpeakKeywords, total=False):
    """For planning and then decoding."""


class ThinkerReplyKeywords(ReplyKeywords, ThinkerGenerateKeywords, total=False):
    """For a thinking model that replies."""


class ReasonKeywords(TypedDict, total=False):
    sentences: int | None
    steps: int | None
    plans: int | None
    seed: int
    pins: Mapping[int, str]


class GuideKeywords(DocumentKeywords, TrainKeywords, total=False):
    sentences: int | None
    group: int
    guidance_penalty: float
