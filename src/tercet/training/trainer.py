"""The training loop: a schedule that fits the time budget, keeping the weights with the best validation loss."""

import itertools
import math
import statistics
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from tercet.errors import TrainingAbortedError
from tercet.lm.precision import use_mixed_precision
from tercet.progress import logger, track_progress
from tercet.storage.migrations import is_best_loss_outdated
from tercet.training.checkpoint import TrainerState, Weights, load_checkpoint, save_checkpoint
from tercet.training.distributed import DistributedContext
from tercet.training.history import MetricsCallback, MetricsRecord
from tercet.training.loader import BatchLoader, BatchSizeTuner, SeededLoss
from tercet.training.optimizer import create_optimizer
from tercet.training.settings import TrainSettings
from tercet.training.signals import defer_signals
from tercet.training.stage import Stage

MAX_VALIDATIONS_WITHOUT_IMPROVEMENT = 3
_WARMUP_FRACTION = 0.03
_MAX_VALIDATIONS, _MAX_METRICS_RECORDS = 20, 200  # spaced evenly over the schedule
_VALIDATION_FRACTION = 0.02  # of a stage's time, for one validation
_MIN_SECONDS = 0.5  # of training, when loading has consumed the budget


def compute_learning_rate_factor(progress_fraction: float) -> float:
    """Return the multiplier of the peak learning rate: a short warm-up, then a linear decay to 0."""
    warmup_factor = 0.1 + progress_fraction / _WARMUP_FRACTION
    return min(warmup_factor, 1.0, max(1 - progress_fraction, 0.0) / (1 - _WARMUP_FRACTION))


class StepStatus(NamedTuple):
    """What the processes exchange at each step."""

    loss: float
    error: TrainingAbortedError | None
    is_interrupted: bool
    elapsed_seconds: float


class Trainer:
    """Trains one stage. Progress is the greatest of the fractions of its epochs, its steps and rank 0's time."""

    def __init__(
        self,
        stage: Stage,
        state: TrainerState,
        checkpoint_file: Path,
        settings: TrainSettings,
        distributed: DistributedContext,
        log_metrics: MetricsCallback,
    ) -> None:
        self.stage, self.state, self.checkpoint_file = stage, state, checkpoint_file
        self.settings, self.distributed, self.log_metrics = settings, distributed, log_metrics
        self.error: TrainingAbortedError | None = None  # why training was aborted
        self.has_usable_weights = True  # whether the model is still worth saving after that
        self._best_weights: Weights = {}  # empty if the current weights are the best
        self._unlogged_losses: list[float] = []

    def fit_stage(self, max_seconds: float) -> None:
        """Train to the end of the schedule, load the best weights, and write a checkpoint of the result."""
        deadline = time.monotonic() + max_seconds
        with create_optimizer(
            self.stage, self.distributed, self.settings.precision, self.settings.fsdp
        ) as self._optimizer:
            if self.distributed.run_on_main_process(self.checkpoint_file.exists):
                self._restore_checkpoint()
            with defer_signals() as signals:
                try:
                    if not self.state.steps:
                        self._validate_initial_weights(_VALIDATION_FRACTION * max_seconds)
                    if self.state.progress_fraction < 1:
                        self._run_steps(deadline, signals)
                except TrainingAbortedError as error:
                    # Validation failed, so the current weights cannot be compared with those of step 0.
                    self.error, self.has_usable_weights = error, self.state.steps > 0
                    self._best_weights = self._best_weights if self.state.result.is_improved else {}
                signals += itertools.chain.from_iterable(self.distributed.all_gather(signals[:1]))
                if signals and not self.error and self._write_checkpoint():
                    logger.warning("Interrupted. Run the same command with --resume to continue.")
            self._optimizer.load_weights(self._best_weights)
            self._best_weights = {}
            self._optimizer.clear_state()
            if not self.error:
                self._write_checkpoint()
        self.stage.model.eval()

    def _run_steps(self, deadline: float, signals: list[int]) -> None:
        state, stage = self.state, self.stage
        loader = BatchLoader(stage, state, self.distributed, self.settings.seed)
        start_time, start_fraction, start_seconds = time.monotonic(), state.progress_fraction, state.seconds
        budget_seconds = max(deadline - start_time - state.validation_seconds, _MIN_SECONDS)
        budget_seconds = self.distributed.all_gather(budget_seconds)[0]
        tuner = BatchSizeTuner(stage.max_split_count, stage.target_steps, budget_seconds)
        checkpoint_time = 0.0  # since `start_time`
        with track_progress(stage.name) as report_progress:
            for slice_index, slice_count in loader.iter_slices(tuner):
                previous_fraction = state.progress_fraction
                rate_factor = compute_learning_rate_factor(previous_fraction)
                step_start_time = time.monotonic()
                status = self._compute_gradients(loader.build_losses(slice_index, slice_count), signals, start_time)
                if status.error:
                    self._abort_after_loss_error(status.error)
                    return
                if not (math.isfinite(status.loss) and self._optimizer.apply_gradients(rate_factor)):
                    self._abort_after_divergence()
                    return
                tuner.record_step(time.monotonic() - step_start_time)

                state.steps += 1
                is_batch_end = slice_index == slice_count - 1
                if is_batch_end:
                    state.advance_batch(loader.batch_count)
                state.seconds = start_seconds + status.elapsed_seconds
                time_fraction = start_fraction + status.elapsed_seconds / budget_seconds
                step_fraction = state.steps / (self.settings.max_steps or math.inf)
                state.progress_fraction = min(1.0, max(state.epochs / stage.epochs, step_fraction, time_fraction))

                should_validate = self._is_validation_due(is_round_end=is_batch_end and state.batch_index == 0)
                validation_loss = self._validate_weights() if should_validate else None
                if not math.isfinite(validation_loss or 0):
                    self._abort_after_divergence()
                    return
                self._unlogged_losses.append(status.loss)
                if should_validate or self._is_record_due(previous_fraction):
                    self._record_metrics(rate_factor * stage.learning_rate, validation_loss)
                recent_losses = [record.loss for record in state.history[-5:]] or self._unlogged_losses
                report_progress(state.progress_fraction, f"loss {statistics.fmean(recent_losses):.3f}")

                if state.progress_fraction == 1 or status.is_interrupted:
                    return
                if status.elapsed_seconds - checkpoint_time > 60 * self.settings.checkpoint_minutes:
                    self._write_checkpoint()
                    checkpoint_time = self.distributed.all_gather(time.monotonic() - start_time)[0]

    def _compute_gradients(self, losses: list[SeededLoss], signals: list[int], start_time: float) -> StepStatus:
        """Return the status of all processes combined, with rank 0's elapsed time."""
        try:
            loss, error = self._optimizer.accumulate_gradients(losses), None
        except TrainingAbortedError as loss_error:
            loss, error = 0.0, loss_error
        statuses = self.distributed.all_gather(StepStatus(loss, error, bool(signals), time.monotonic() - start_time))
        return StepStatus(
            statistics.fmean(status.loss for status in statuses),
            next((status.error for status in statuses if status.error), None),
            any(status.is_interrupted for status in statuses),
            statuses[0].elapsed_seconds,
        )

    def _is_record_due(self, previous_fraction: float) -> bool:
        return int(self.state.progress_fraction * _MAX_METRICS_RECORDS) > int(previous_fraction * _MAX_METRICS_RECORDS)

    def _record_metrics(self, learning_rate: float, validation_loss: float | None) -> None:
        record = MetricsRecord(
            stage=self.stage.name,
            step=self.state.steps,
            epoch=round(self.state.epochs, 4),
            seconds=round(self.state.seconds, 2),
            learning_rate=learning_rate,
            loss=round(statistics.fmean(self._unlogged_losses), 5),
            validation_loss=validation_loss,
        )
        self.state.history.append(record)
        self.log_metrics(record)
        self._unlogged_losses.clear()

    def _is_validation_due(self, is_round_end: bool) -> bool:
        fraction = self.state.progress_fraction
        return fraction == 1 or (is_round_end and fraction - self.state.validated_fraction >= 1 / _MAX_VALIDATIONS)

    def _validate_initial_weights(self, max_seconds: float) -> None:
        """Make step 0 a candidate. Later validations use the batches that this one completes in `max_seconds`."""
        if self.stage.validation is None:
            return
        validation = self.stage.initial_validation or self.stage.validation
        state, start_time = self.state, time.monotonic()

        def iter_batch_results() -> Iterator[tuple[float, float]]:
            for count, batch_result in enumerate(validation(), 1):
                yield batch_result
                if self.distributed.all_gather(time.monotonic() - start_time > max_seconds)[0]:
                    state.validation_batches = count
                    return

        loss = self._compute_validation_loss(iter_batch_results())
        state.validation_seconds = time.monotonic() - start_time
        if math.isfinite(loss):
            state.initial_loss = state.best_loss = loss
            self._best_weights = self._optimizer.copy_weights()

    def _validate_weights(self) -> float | None:
        """Return the current weights' validation loss, and update the best weights and the early stopping count."""
        state = self.state
        state.validated_fraction = state.progress_fraction
        if self.stage.validation is None:
            return None
        loss = self._compute_validation_loss(itertools.islice(self.stage.validation(), state.validation_batches))
        tolerance = 0 if state.result.is_improved else self.stage.initial_loss_tolerance
        if loss < (math.inf if state.best_loss is None else (1 + tolerance) * state.best_loss):
            state.best_loss, state.validations_without_improvement = loss, 0
            self._best_weights = {} if state.progress_fraction == 1 else self._optimizer.copy_weights()
        elif state.epoch_index:  # Skip early stopping in epoch 0: overfitting requires repeated examples.
            state.validations_without_improvement += 1
            if state.validations_without_improvement >= MAX_VALIDATIONS_WITHOUT_IMPROVEMENT:
                state.progress_fraction = 1.0
        return loss

    def _compute_validation_loss(self, batch_results: Iterable[tuple[float, float]]) -> float:
        self.stage.model.eval()
        with torch.no_grad(), use_mixed_precision(self.distributed.device, self.settings.precision):
            loss_sum, weight = np.sum(list(batch_results), 0).tolist()
        return self.distributed.all_gather(loss_sum / weight)[0]

    def _abort_after_loss_error(self, error: TrainingAbortedError) -> None:
        """Keep the best weights, or else the current ones if they are better on validation than step 0."""
        self.error = error
        if self.state.steps and not self.state.result.is_improved:
            self._validate_weights()
        self.has_usable_weights = self.state.steps > 0 and self.state.result.is_improved

    def _abort_after_divergence(self) -> None:
        """Keep the best weights, or else those of the last checkpoint if they are better on validation than step 0."""
        self.error = TrainingAbortedError(
            f"{self.stage.name}: the loss is no longer finite at step {self.state.steps}. Lower --learning-rate."
        )
        has_trained_weights = self._best_weights and self.state.result.is_improved
        if not has_trained_weights and self.distributed.run_on_main_process(self.checkpoint_file.exists):
            weights = load_checkpoint(self.checkpoint_file)[1]["model"]
            self._optimizer.load_weights(weights)
            self._validate_weights()
            self._best_weights = weights
        self.has_usable_weights = bool(self._best_weights) and self.state.result.is_improved

    def _restore_checkpoint(self) -> None:
        """The run's fingerprint and data limits override the stored ones."""
        state, groups = load_checkpoint(self.checkpoint_file)
        state.fingerprint = self.state.fingerprint
        state.round_count, state.sentence_limit = self.state.round_count, self.state.sentence_limit
        self.state, self._best_weights = state, groups.pop("best", {})
        self._optimizer.load_checkpoint_tensors(groups)
        if self._best_weights and self.stage.validation and is_best_loss_outdated(state.initial_loss):
            self._optimizer.load_weights(self._best_weights)
            state.best_loss = self._compute_validation_loss(self.stage.validation())
            self._optimizer.load_weights(groups["model"])

    def _write_checkpoint(self) -> bool:
        groups: dict[str, Weights] = {"best": self._best_weights}
        for group, name, tensor in self._optimizer.iter_checkpoint_tensors():
            if self.distributed.is_main_process:
                groups.setdefault(group, {})[name] = tensor.cpu()
        return self.distributed.run_on_main_process(lambda: save_checkpoint(self.checkpoint_file, self.state, groups))
