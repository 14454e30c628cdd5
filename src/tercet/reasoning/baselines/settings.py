"""Settings for training baselines and for generating with them."""

from dataclasses import dataclass

from tercet.settings import CommonSettings, Settings, copy_setting, define_setting
from tercet.thinking.settings import PlanSettings, SpeakSettings
from tercet.thinking.train.settings import ThinkSettings
from tercet.training.settings import ModelTrainSettings


@dataclass(frozen=True, kw_only=True)
class BaselineSettings(ModelTrainSettings):
    method: str = define_setting(
        "tokens",
        "How the baseline generates text.",
        choices=("tokens", "planning-tokens", "masked-diffusion", "encoding-diffusion"),
    )
    base: str | None = define_setting(
        None,
        "Model to start from: a hub name, a directory, or scratch-tiny, -small or -medium. "
        "By default, that of a space's decoder for tokens, and a new model for diffusion. "
        "Records of a prompt and a response are problems for a new model, and dialogues for a pretrained one.",
    )
    recitation_guard: bool = copy_setting(ThinkSettings, "recitation_guard")


@dataclass(frozen=True, kw_only=True)
class BaselineGenerateSettings(Settings):
    sentences: int | None = copy_setting(PlanSettings, "sentences")
    temperature: float = copy_setting(SpeakSettings, "temperature")
    drafts: int = define_setting(
        1, "Sentences that a token baseline samples at a time, to rank as a thinking model does.", minimum=1, maximum=64
    )
    seed: int = copy_setting(CommonSettings, "seed")
