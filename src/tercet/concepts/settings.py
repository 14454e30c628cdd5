"""Settings for inference with concept spaces and concept models."""

from dataclasses import dataclass

from tercet.concepts.schedules import TIMESTEP_COUNT
from tercet.corpus.document_settings import DocumentSettings
from tercet.lm.names import SCORING_MODEL
from tercet.settings import CommonSettings, Settings, copy_setting, define_setting

MAX_CODEBOOKS = 48  # in a space


@dataclass(frozen=True, kw_only=True)
class SamplerSettings(Settings):
    steps: int = define_setting(
        4, "Denoising steps per concept. The paper uses 40, with ddim.", minimum=1, maximum=TIMESTEP_COUNT
    )
    solver: str = define_setting("dpm", "dpm is second-order, and ddim is first-order.", choices=("dpm", "ddim"))
    rescale: float = define_setting(
        0.7, "How far the guided noise is rescaled to the unguided noise's standard deviation.", minimum=0, maximum=1
    )
    initial_noise: float = define_setting(0.6, "Standard deviation of the initial noise.", minimum=0, maximum=10)
    epsilon_scaling: float = define_setting(1.00045, "Divisor of the predicted noise.", minimum=0.5, maximum=2)


@dataclass(frozen=True, kw_only=True)
class PredictSettings(SamplerSettings):
    """How one concept is sampled and decoded."""

    guidance: float | None = define_setting(
        None, "Classifier-free guidance scale; 1 disables guidance. By default, the method's.", minimum=0, maximum=100
    )
    top_k: int = define_setting(
        3, "Number of top codes or corpus sentences that a quantized or contrastive model samples from.", minimum=1
    )
    code_temperature: float = define_setting(1.0, "Temperature of the --top-k sampling.", exclusive_minimum=0)
    candidates: int | None = define_setting(
        None,
        "Concepts to sample, of which the highest-scoring is selected. By default 1, or 8 with a ranker.",
        minimum=1,
        maximum=256,
    )
    temperature: float = define_setting(0.75, "Sampling temperature of the decoder; 0 is greedy.", minimum=0)
    fidelity: float = define_setting(
        0.45, "How closely the decoded sentence follows the concept; 0 ignores the concept.", minimum=0, maximum=1
    )
    drafts: int = define_setting(
        3, "Sentences to decode per concept, of which the nearest to it is selected.", minimum=1, maximum=64
    )
    seed: int = copy_setting(CommonSettings, "seed")


@dataclass(frozen=True, kw_only=True)
class GenerateSettings(PredictSettings):
    sentences: int = define_setting(1, "Maximum number of sentences to generate.", minimum=1)
    stop: bool = define_setting(True, "After the first sentence, stop early at the end of text or on repetition.")


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(PredictSettings):
    samples: int = define_setting(500, "Number of sentences, or responses, that each model predicts.", minimum=2)
    last: bool = define_setting(False, "Predict only each document's last sentence, instead of any after its first.")
    endings: str | None = define_setting(None, 'A file of {"context", "right", "wrong"} lines, for a cloze test.')
    judge: str = define_setting(
        SCORING_MODEL, "The language model that measures MI and loss: a hub name or a directory."
    )
    column: str | None = copy_setting(DocumentSettings, "column")
    encoding: str = copy_setting(CommonSettings, "encoding")
    device: str = copy_setting(CommonSettings, "device")


@dataclass(frozen=True, kw_only=True)
class DecodeSettings(Settings):
    temperature: float = define_setting(
        0.0, "Sampling temperature of the decoder, for a vector with no token code; 0 is greedy.", minimum=0
    )
    seed: int = copy_setting(CommonSettings, "seed")


@dataclass(frozen=True, kw_only=True)
class InspectSettings(Settings):
    samples: int = define_setting(200, "Number of sentences to measure on.", minimum=2)
    seed: int = copy_setting(CommonSettings, "seed")
    column: str | None = copy_setting(DocumentSettings, "column")
    encoding: str = copy_setting(CommonSettings, "encoding")
