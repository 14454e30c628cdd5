"""Settings for generating tasks and for evaluating models on them."""

from dataclasses import dataclass

from tercet.settings import CommonSettings, Settings, copy_setting, define_setting
from tercet.thinking.reasoner.settings import MAX_PLANS

HELD_OUT_COUNT_PER_SIZE = 500


@dataclass(frozen=True, kw_only=True)
class TaskSettings(Settings):
    count: int | None = define_setting(
        None,
        "Number of problems, divided equally among the sizes. "
        f"By default, enough for training; with --held-out, {HELD_OUT_COUNT_PER_SIZE} for each size.",
        minimum=1,
    )
    held_out: bool = define_setting(
        False, "Write distinct test problems, which never occur without this flag, whatever the seed."
    )
    wording: str = define_setting("default", "The names and sentence templates. stars also has people and korean.")
    seed: int = copy_setting(CommonSettings, "seed")


@dataclass(frozen=True, kw_only=True)
class ReasoningEvaluateSettings(Settings):
    given_length: bool = define_setting(False, "Tell each model how many sentences the reference answer has.")
    plans: int | None = define_setting(
        None,
        "Number of plans that a reasoning model chooses among, and of answers that a baseline votes on.",
        minimum=1,
        maximum=MAX_PLANS,
    )
    limit: int | None = define_setting(None, "Use only the first problems of each task and size.", minimum=1)
    seed: int = copy_setting(CommonSettings, "seed")
    encoding: str = copy_setting(CommonSettings, "encoding")
    device: str = copy_setting(CommonSettings, "device")
