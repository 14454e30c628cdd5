"""Settings for training thinking models and their guides."""

from dataclasses import dataclass

from tercet.concepts.schedules import compute_alpha_bars
from tercet.concepts.train.settings import ConceptSettings, SizePresetMixin
from tercet.settings import copy_setting, define_setting
from tercet.thinking.settings import PlanSettings
from tercet.training.settings import DocumentTrainSettings, ModelTrainSettings


@dataclass(frozen=True, kw_only=True)
class ThinkSettings(SizePresetMixin, ModelTrainSettings):
    size: str = copy_setting(ConceptSettings, "size")
    width: int | None = copy_setting(ConceptSettings, "width")
    context_layers: int | None = copy_setting(ConceptSettings, "context_layers")
    denoiser_layers: int | None = copy_setting(ConceptSettings, "denoiser_layers")
    batch: int | None = copy_setting(ConceptSettings, "batch")
    schedule: str = copy_setting(ConceptSettings, "schedule")
    window: int = define_setting(8, "Maximum number of sentences that are planned jointly.", minimum=1, maximum=256)
    context: int = define_setting(
        8, "Maximum number of preceding sentences that the planner attends to.", minimum=1, maximum=4096
    )
    end_to_end: bool = define_setting(
        False, "Add a final stage that also trains the encoder, on the losses of the planner and the decoder."
    )
    recitation_guard: bool = copy_setting(ConceptSettings, "recitation_guard")

    def __post_init__(self) -> None:
        super().__post_init__()
        compute_alpha_bars(self.schedule)  # raises `SettingError` for an invalid schedule


@dataclass(frozen=True, kw_only=True)
class GuideSettings(DocumentTrainSettings):
    sentences: int | None = copy_setting(PlanSettings, "sentences")
    group: int = define_setting(8, "Number of plans sampled for each prompt.", minimum=2, maximum=64)
    guidance_penalty: float = define_setting(0.004, "Weight of the L2 penalty on the guide's offsets.", minimum=0)
