"""Training metrics: as JSON lines and a plot in the model directory, and live through Accelerate's trackers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from tercet.errors import SettingError
from tercet.storage import LOSS_PLOT_FILE, METRICS_FILE


class MetricsRecord(msgspec.Struct, omit_defaults=True):
    """One line of `metrics.jsonl`."""

    stage: str
    step: int
    epoch: float
    seconds: float  # of training in this stage
    learning_rate: float
    loss: float  # the mean since the previous record
    validation_loss: float | None = None


type MetricsCallback = Callable[[MetricsRecord], None]


def write_history(records: Sequence[MetricsRecord], directory: Path) -> None:
    from tercet.figures import create_figure

    (directory / METRICS_FILE).write_bytes(msgspec.json.Encoder().encode_lines(records))
    stages = list(dict.fromkeys(record.stage for record in records))
    with create_figure(directory / LOSS_PLOT_FILE, (4.5 * len(stages), 3.2)) as figure:
        for axes, stage in zip(figure.subplots(1, len(stages), squeeze=False)[0], stages, strict=True):
            stage_records = [record for record in records if record.stage == stage]
            axes.plot([r.step for r in stage_records], [r.loss for r in stage_records], linewidth=1, label="training")
            if validated := [record for record in stage_records if record.validation_loss is not None]:
                axes.plot([r.step for r in validated], [r.validation_loss for r in validated], "o-", label="validation")
            axes.set(title=stage, xlabel="step", ylabel="loss")
            axes.legend()


def check_tracker(name: str | None) -> None:
    if name is not None:
        from accelerate.tracking import get_available_trackers

        if name not in (installed_names := [tracker.value for tracker in get_available_trackers()]):
            raise SettingError(
                f"--tracker {name} is not among the installed trackers ({', '.join(installed_names) or 'none'}). "
                "For TensorBoard, run `pip install tensorboard`."
            )


@contextmanager
def open_tracker(name: str | None, log_directory: Path) -> Iterator[MetricsCallback]:
    """Yield a callback that logs a record to the tracker `name`, or does nothing if `name` is None."""
    if name is None:
        yield lambda record: None
        return
    from accelerate import Accelerator

    accelerator = Accelerator(log_with=name, project_dir=log_directory)
    accelerator.init_trackers("tercet")

    def log_metrics(record: MetricsRecord) -> None:
        values = {key: getattr(record, key) for key in ("loss", "validation_loss", "learning_rate")}
        accelerator.log(
            {f"{record.stage}/{key}": value for key, value in values.items() if value is not None}, step=record.step
        )

    try:
        yield log_metrics
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()
