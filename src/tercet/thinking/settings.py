"""Settings for sampling plans and for decoding them."""

from dataclasses import dataclass

from tercet.concepts.settings import PredictSettings, SamplerSettings
from tercet.settings import CommonSettings, Settings, copy_setting, define_setting

MAX_SENTENCES = 1000  # in a plan
SAMPLING_STREAM, DECODING_STREAM, REVISION_STREAM = range(3)  # the independent random streams of one `seed`


@dataclass(frozen=True, kw_only=True)
class PlanSettings(SamplerSettings):
    steps: int = define_setting(
        8,
        "Denoising steps per plan. A reasoning model defaults to as many as it needs to converge.",
        minimum=1,
        maximum=100,
    )
    initial_noise: float = copy_setting(SamplerSettings, "initial_noise", 1.1)
    sentences: int | None = define_setting(
        None, "Number of sentences to plan. By default, the planner predicts it.", minimum=1, maximum=MAX_SENTENCES
    )
    ending: bool = define_setting(True, "End the text within the planned sentences.")
    guidance: float = define_setting(
        2.0, "Classifier-free guidance scale of the prompt; 1 is no guidance.", minimum=0, maximum=100
    )
    plans: int = define_setting(
        1, "Number of plans to sample; the one that scores best for the prompt is used.", minimum=1, maximum=1024
    )
    strength: float = define_setting(3.0, "Steering strength, in standard deviations.", minimum=-100, maximum=100)
    pin_strength: float = define_setting(
        4.5, "Strength with which a pin steers the sentences before it, in standard deviations.", minimum=0, maximum=100
    )
    evenness: float = define_setting(
        0.0, "Fraction by which each sentence's surprisal is moved toward the plan's mean.", minimum=0, maximum=1
    )
    guide: str | None = define_setting(None, "Name or directory of a guide that `think reinforce` trained.")
    seed: int = copy_setting(CommonSettings, "seed")


@dataclass(frozen=True, kw_only=True)
class SpeakSettings(Settings):
    fidelity: float = copy_setting(PredictSettings, "fidelity")
    temperature: float = copy_setting(PredictSettings, "temperature", 0.85)
    drafts: int = copy_setting(PredictSettings, "drafts", 6)
    decoder_space: str | None = define_setting(
        None, "Decode with another space or model that has the same encoder, such as one for another language."
    )
    seed: int = copy_setting(CommonSettings, "seed")


@dataclass(frozen=True, kw_only=True)
class ThinkerGenerateSettings(SpeakSettings, PlanSettings):
    """For sampling a plan and then decoding it."""
