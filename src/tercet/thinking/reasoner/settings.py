"""Settings for solving a problem with a reasoning model."""

from collections.abc import Mapping
from dataclasses import dataclass

from tercet.settings import CommonSettings, Settings, copy_setting, define_setting

MAX_SENTENCES = 512  # in a prompt, and in an answer
MAX_PLANS = 1024


@dataclass(frozen=True, kw_only=True)
class ReasonSettings(Settings):
    sentences: int | None = define_setting(
        None, "Number of sentences in the answer. By default, the model finds it.", minimum=1, maximum=MAX_SENTENCES
    )
    steps: int | None = define_setting(
        None, "Maximum number of denoising steps per plan. By default, until the plan has converged.", minimum=1
    )
    plans: int | None = define_setting(
        None,
        "Number of plans to choose among. By default, more are sampled only if the model is not confident.",
        minimum=1,
        maximum=MAX_PLANS,
    )
    seed: int = copy_setting(CommonSettings, "seed")


@dataclass(frozen=True)
class ReasonOptions:
    """The parsed keywords of `Reasoner.generate`."""

    settings: ReasonSettings
    pins: Mapping[int, str]  # by sentence index

    @property
    def seed(self) -> int:
        return self.settings.seed
