"""Checkpoints: the weights, optimizer state and trainer state of one stage, in one safetensors file."""

import contextlib
import os
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch

from tercet.errors import ModelError
from tercet.progress import logger
from tercet.storage import migrations
from tercet.training.dataset import OFFSETS_FILE, RECORDS_FILE, ShardedDataset
from tercet.training.history import MetricsRecord
from tercet.training.stage import StageResult

type Weights = dict[str, torch.Tensor]


class TrainerState(msgspec.Struct):
    """The progress of one stage. Checkpoints store the field names, so a rename needs a migration."""

    # The same in all stages of a run:
    fingerprint: str = ""
    round_count: int = 1  # per epoch
    sentence_limit: int = 0  # per shard of the last round, if the time budget truncated it
    is_sample_limited: bool = True  # see `ShardedDataset`
    choices: dict[str, Any] = {}  # automatic decisions, which a resumed run must repeat
    # Of this stage:
    epoch_index: int = 0
    round_index: int = 0  # within the epoch
    batch_index: int = 0  # within the round
    epochs: float = 0.0
    steps: int = 0
    seconds: float = 0.0
    progress_fraction: float = 0.0  # of the schedule
    validated_fraction: float = 0.0  # `progress_fraction` at the last validation
    best_loss: float | None = None  # on validation
    initial_loss: float | None = None  # on validation, at step 0
    validation_batches: int | None = None  # that the time budget allows; None for all
    validation_seconds: float = 0.0
    validations_without_improvement: int = 0
    history: list[MetricsRecord] = []

    @property
    def result(self) -> StageResult:
        return StageResult(self.steps, round(self.epochs, 3), self.best_loss, self.initial_loss)

    def advance_batch(self, batch_count: int) -> None:
        """Advance by one batch, in a round of `batch_count`."""
        self.batch_index += 1
        self.epochs = self.epoch_index + (self.round_index + self.batch_index / batch_count) / self.round_count
        if self.batch_index == batch_count:
            carry, self.round_index = divmod(self.round_index + 1, self.round_count)
            self.epoch_index, self.batch_index = self.epoch_index + carry, 0


class CheckpointStore:
    """The directory `DIR.checkpoint`: one file for each stage, and the dataset for the duration of the run."""

    def __init__(self, output: Path) -> None:
        self.directory = Path(f"{output.resolve()}.checkpoint")

    def get_file(self, stage_name: str) -> Path:
        return self.directory / f"{stage_name}.safetensors"

    def list_files(self) -> list[Path]:
        return list(self.directory.glob("*.safetensors"))

    def find_resume_state(self, fingerprint: str, dataset: ShardedDataset[Any]) -> tuple[TrainerState, bool]:
        """Return the initial state of every stage, and whether it continues a checkpoint."""
        is_sample_limited, has_split_documents = True, len(dataset) != dataset.counts["documents"]
        for file in self.list_files():
            state, _ = load_checkpoint(file, should_load_tensors=False)
            is_comparable = migrations.is_fingerprint_comparable(state.round_count, has_split_documents)
            if is_comparable and not migrations.is_fingerprint_match(state.fingerprint, fingerprint):
                raise ModelError(
                    f"{self.directory} was created with other data or settings. "
                    "Pass the same ones, or omit --resume and pass --force to restart."
                )
            is_sample_limited = state.is_sample_limited
            if round_count := migrations.migrate_round_count(state.round_count, dataset.round_count):
                return TrainerState(
                    fingerprint, round_count, state.sentence_limit, is_sample_limited, state.choices
                ), True
        return TrainerState(fingerprint, dataset.round_count, is_sample_limited=is_sample_limited), False

    def delete_files(self, pattern: str = "*.safetensors") -> None:
        for file in self.directory.glob(pattern):
            file.unlink()

    def delete_temporary_files(self) -> None:
        for pattern in (RECORDS_FILE, OFFSETS_FILE, "*.partial", ".tmp*"):
            self.delete_files(pattern)
        with contextlib.suppress(OSError):  # it holds a checkpoint, or was never created
            self.directory.rmdir()


def save_checkpoint(file: Path, state: TrainerState, groups: dict[str, Weights]) -> bool:
    """Return False after a write error, which keeps the previous checkpoint. Training can continue without one."""
    tensors = {
        f"{group}/{name}": tensor.contiguous() for group, weights in groups.items() for name, tensor in weights.items()
    }
    partial_file = file.with_suffix(".partial")
    try:
        file.parent.mkdir(exist_ok=True)
        safetensors.torch.save_file(tensors, partial_file, {"trainer_state": msgspec.json.encode(state).decode()})
        with partial_file.open("r+b") as stream:
            os.fsync(stream.fileno())
    except (OSError, safetensors.SafetensorError) as error:
        partial_file.unlink(missing_ok=True)
        logger.warning(f"No checkpoint could be written in {file.parent} ({error}). Free disk space.")
        return False
    partial_file.replace(file)
    return True


def load_checkpoint(file: Path, should_load_tensors: bool = True) -> tuple[TrainerState, dict[str, Weights]]:
    """Return the trainer state, and the tensors by group and name."""
    groups: dict[str, Weights] = {}
    try:
        with safetensors.safe_open(file, "pt") as checkpoint:
            state = msgspec.convert(migrations.migrate_trainer_state(checkpoint.metadata()), TrainerState)
            for key in checkpoint.keys() if should_load_tensors else ():
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = checkpoint.get_tensor(key).clone()  # the file will be replaced
    except safetensors.SafetensorError as error:
        raise ModelError(f"{file} is corrupt ({error}). Omit --resume and pass --force to restart.") from None
    return state, {group: migrations.migrate_tensor_keys(tensors) for group, tensors in groups.items()}
