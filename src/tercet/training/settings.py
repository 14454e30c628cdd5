"""The settings that every training in torch shares."""

from dataclasses import dataclass

from tercet.corpus.document_settings import DocumentSettings, FieldSettings
from tercet.settings import CommonSettings, Settings, copy_setting, define_setting


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    """The resume fingerprint hashes fields in order, so never reorder the fields or base classes of a subclass."""

    minutes: float | None = define_setting(
        None, "Wall-clock budget for the entire command; the schedule adapts to it.", exclusive_minimum=0
    )
    epochs: int | None = define_setting(
        None, "Passes over the data. By default, chosen for the model and the data.", minimum=1
    )
    max_steps: int | None = define_setting(
        None, "Limit on the optimizer steps of each stage; the schedule adapts to it.", minimum=1
    )
    learning_rate: float | None = define_setting(
        None, "Peak learning rate. By default, chosen for the model.", exclusive_minimum=0, maximum=1
    )
    resume: bool = define_setting(False, "Resume from the checkpoint of an interrupted run, if there is one.")
    checkpoint_minutes: float = define_setting(5.0, "Interval between checkpoints.", exclusive_minimum=0)
    batches_per_step: int | None = define_setting(
        None, "Batches per optimizer step, over all processes. By default, one per process.", minimum=1, maximum=4096
    )
    fsdp: bool = define_setting(False, "Under torchrun, shard the weights and optimizer state across the processes.")
    tracker: str | None = define_setting(
        None, "Also log to DIR.logs with one of Accelerate's trackers, such as tensorboard."
    )
    precision: str = copy_setting(CommonSettings, "precision")
    seed: int = copy_setting(CommonSettings, "seed")
    device: str = copy_setting(CommonSettings, "device")
    encoding: str = copy_setting(CommonSettings, "encoding")
    prompt_field: str | None = copy_setting(FieldSettings, "prompt_field")
    response_field: str | None = copy_setting(FieldSettings, "response_field")


@dataclass(frozen=True, kw_only=True)
class DocumentTrainSettings(DocumentSettings, TrainSettings):
    """For a training that reads documents."""


@dataclass(frozen=True, kw_only=True)
class ModelTrainSettings(DocumentTrainSettings):
    """For a training that fits a model to documents or problems."""

    valid: str | None = define_setting(None, "A file to validate on. By default, 5% of the input is held out.")
    from_model: str | None = define_setting(
        None, "A model of the same kind to continue: training starts from its weights, and keeps its architecture."
    )
