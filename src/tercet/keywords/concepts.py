"""The keywords of concept spaces and models."""

from typing import TypedDict

from tercet.keywords.common import ModelTrainKeywords, NameOrClass, NameOrPath, SplitKeywords


class SpaceKeywords(SplitKeywords, ModelTrainKeywords, total=False):
    encoder: NameOrClass | None
    decoder: NameOrPath | None
    tune_encoder: bool
    wording: bool | None
    lexical: bool
    sonar: str | None


class ConceptKeywords(ModelTrainKeywords, total=False):
    method: NameOrClass
    size: str
    width: int | None
    layers: int | None
    context_layers: int | None
    denoiser_layers: int | None
    window: int | None
    batch: int | None
    schedule: str
    weighting: str
    codebooks: int
    decoder_loss: float
    recitation_guard: bool


class SamplerKeywords(TypedDict, total=False):
    steps: int
    solver: str
    rescale: float
    initial_noise: float
    epsilon_scaling: float


class PredictKeywords(SamplerKeywords, total=False):
    guidance: float | None
    top_k: int
    code_temperature: float
    candidates: int | None
    temperature: float
    fidelity: float
    drafts: int
    seed: int


class GenerateKeywords(PredictKeywords, total=False):
    sentences: int
    stop: bool


class EvaluateKeywords(PredictKeywords, total=False):
    samples: int
    last: bool
    endings: NameOrPath | None
    judge: NameOrPath
    column: str | None
    encoding: str
    device: str


class InspectKeywords(TypedDict, total=False):
    samples: int
    seed: int
    column: str | None
    encoding: str
