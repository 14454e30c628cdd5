"""One training command: it locks the output directory, resumes, trains each stage, and saves the model."""

import contextlib
import copy
import dataclasses
import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import torch

from tercet import storage
from tercet.corpus.document_settings import FieldSettings
from tercet.corpus.files import Inputs, list_files
from tercet.corpus.input_conversion import DocumentInputs, convert_inputs
from tercet.errors import ModelError, TercetError, TrainingAbortedError, is_out_of_memory
from tercet.lm.precision import choose_precision
from tercet.progress import logger
from tercet.storage.migrations import is_fingerprint_match
from tercet.training import history, signals
from tercet.training.checkpoint import CheckpointStore, TrainerState
from tercet.training.dataset import DocumentSplitter, RecordCounter, ShardedDataset, build_dataset, sample_validation
from tercet.training.distributed import DistributedContext
from tercet.training.fingerprint import FingerprintHasher
from tercet.training.settings import ModelTrainSettings, TrainSettings
from tercet.training.stage import Stage, StageResult
from tercet.training.time_budget import SAVE_BYTES_PER_SECOND, TimeBudget
from tercet.training.trainer import Trainer

_MIN_USEFUL_STEPS = 20


class TrainingRun:
    """Enter it first, so that an invalid `output` or device is rejected before any long work."""

    def __init__(
        self, output: storage.PathLike, kind: str, settings: TrainSettings, force: bool, start_time: float | None = None
    ) -> None:
        self.output, self.kind, self.settings, self._force = Path(output), kind, settings, force
        self.budget = TimeBudget(settings.minutes, start_time)
        self.distributed = DistributedContext(settings.device, settings.batches_per_step)
        self.device = self.distributed.device
        history.check_tracker(settings.tracker)
        self.precision = self.distributed.run_on_main_process(lambda: choose_precision(self.device, settings.precision))
        self.is_finished = self.is_resumed = False  # `prepare_dataset` determines both
        self._valid, self._from_model = (
            (settings.valid, settings.from_model) if isinstance(settings, ModelTrainSettings) else (None, None)
        )
        self._checkpoints = CheckpointStore(self.output)
        self._should_restart = not settings.resume
        self._initial_state = TrainerState()  # of a stage that has no checkpoint
        self._metrics: list[history.MetricsRecord] = []
        self._error: TrainingAbortedError | None = None

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as exit_stack:
            exit_stack.enter_context(signals.handle_signals(signals.raise_exit))
            self._has_model, self._is_interrupted = self.distributed.run_on_main_process(
                lambda: self._lock_output(exit_stack)
            )
            self._exit_stack = exit_stack.pop_all()
        torch.manual_seed(self.settings.seed)
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error_type:
            self.distributed.cancel_shutdown()
        self._exit_stack.close()
        if error and is_out_of_memory(error):
            raise TercetError(
                f"Training ran out of memory on {self.device}, and {self.output} is unchanged. "
                "Close other programs and pass --resume, or choose a smaller model or another --device."
            ) from error

    @property
    def round_count(self) -> int:
        return self._initial_state.round_count

    @property
    def sentence_limit(self) -> int:
        """The maximum sentence count of each shard of the last round, or 0 for no limit."""
        return self._initial_state.sentence_limit

    @property
    def choices(self) -> Mapping[str, Any]:
        """The arguments of `record_choices`, including those of the run that is resumed."""
        return self._initial_state.choices

    def limit_rounds(self, round_count: int, sentence_limit: int = 0) -> None:
        """Train on the first `round_count` rounds only. Checkpoints store both limits."""
        self._initial_state.round_count, self._initial_state.sentence_limit = round_count, sentence_limit

    @property
    def has_legacy_checkpoint(self) -> bool:
        """Whether the run resumes a checkpoint that predates `choices` for its kind, and so needs earlier defaults."""
        return self.is_resumed and not self.choices

    def record_choices(self, choices: Mapping[str, Any]) -> None:
        """Store automatic decisions in the checkpoints, so that a resumed run can repeat them."""
        self._initial_state.choices.update(choices)

    def convert_inputs(self, inputs: DocumentInputs) -> Inputs:
        """Return `inputs` as paths that the readers take. Those exist on rank 0, until the run ends."""
        fields = FieldSettings.pop_keywords(self.settings.to_dict())
        conversion = convert_inputs(inputs, fields, "turns" if self.kind == "chat" else "sentences")
        return self.distributed.run_on_main_process(lambda: self._exit_stack.enter_context(conversion))

    def prepare_dataset[Record](
        self,
        read_documents: Callable[[], Iterable[Record]],
        record_type: Any,
        count_record: RecordCounter[Record],
        split_document: DocumentSplitter[Record] | None = None,
        *,
        fingerprint_inputs: Sequence[object] = (),
        fingerprint_suffix: str = "",
        read_validation: Callable[[Inputs], Iterable[Record]] | None = None,  # of the file that `--valid` names
    ) -> ShardedDataset[Record]:
        """Write the corpus beside the checkpoints, and determine from its fingerprint whether the run resumes."""
        settings = self.settings.to_dict() | {"batches_per_step": self.distributed.batches_per_step}
        if self._valid:
            list_files(self._valid)  # rejects a missing file before the corpus is read
        # A run in place replaces the model that it continues, and --resume must still recognize it.
        if self._from_model and Path(self._from_model).resolve() != self.output.resolve():
            fingerprint_suffix += str(storage.read_manifest(self._from_model).compute_checksum())
        hasher = FingerprintHasher(self.kind, settings, fingerprint_inputs, fingerprint_suffix)
        directory = self._checkpoints.directory
        dataset, fingerprint = build_dataset(
            directory, self.distributed, hasher, read_documents, record_type, count_record, split_document
        )
        if self._valid and read_validation:
            files = self.convert_inputs(self._valid)
            dataset.validation_records = self.distributed.run_on_main_process(
                lambda: sample_validation(read_validation(files), count_record, split_document)
            )
            fingerprint += "-" + hashlib.sha256(msgspec.json.encode(dataset.validation_records)).hexdigest()[:16]
        self._initial_state = TrainerState(fingerprint, dataset.round_count)
        self.is_finished = self.distributed.run_on_main_process(self._check_stored_model)
        if self.settings.resume:
            self._initial_state, self.is_resumed = self.distributed.run_on_main_process(
                lambda: self._checkpoints.find_resume_state(fingerprint, dataset)
            )
        dataset.is_sample_limited = self._initial_state.is_sample_limited
        return dataset

    def choose_batch_tokens(self, shard_token_count: int) -> int:
        """Return a batch size that saturates the device, but still gives a small corpus many steps."""
        token_count = shard_token_count * self.round_count
        device_limit = 1024 if self.device.type == "cpu" else max(1024, min(token_count // 500, 16_384))
        return min(device_limit, max(128, token_count // 50))

    def fit_stage(self, stage: Stage, time_fraction: float = 1.0, reserved_seconds: float = 0.0) -> StageResult:
        """Train `stage` in `time_fraction` of the remaining time, minus `reserved_seconds`."""
        if self._error:
            return StageResult(0, 0.0, None)
        if self._should_restart:  # only now, after the input and the base model have been validated
            self.distributed.run_on_main_process(self._checkpoints.delete_files)
            self._should_restart = False
        settings = dataclasses.replace(self.settings, precision=self.precision)
        checkpoint_file = self._checkpoints.get_file(stage.name)
        checkpoint_bytes = sum(weight.nbytes for weight in stage.model.parameters() if weight.requires_grad)
        reserved_seconds += checkpoint_bytes / SAVE_BYTES_PER_SECOND
        tracker = settings.tracker if self.distributed.is_main_process else None
        with history.open_tracker(tracker, Path(f"{self.output.resolve()}.logs")) as log_metrics:
            trainer = Trainer(
                stage, copy.deepcopy(self._initial_state), checkpoint_file, settings, self.distributed, log_metrics
            )
            trainer.fit_stage(time_fraction * self.budget.remaining_seconds - reserved_seconds)
        self._metrics += trainer.state.history
        self._error = trainer.error
        if not trainer.error:
            self._check_result(stage, trainer.state)
        elif self._has_model or not trainer.has_usable_weights:
            raise TrainingAbortedError(f"{trainer.error} {self.output} is unchanged.") from trainer.error
        torch.manual_seed(settings.seed)  # so that later sampling is the same in every process, and after a resume
        return trainer.state.result

    def save_model(
        self,
        write_files: Callable[[Path], None],
        chosen_settings: dict[str, Any],
        data: dict[str, Any],
        results: dict[str, Any],
    ) -> None:
        """Save the model atomically. Rank 0 calls `write_files` with the staging directory.

        In the manifest, `chosen_settings` override the requested settings.
        """
        manifest = storage.Manifest(
            self.kind,
            settings=self.settings.to_dict()
            | {"device": self.device.type, "batches_per_step": self.distributed.batches_per_step}
            | {"precision": self.precision}
            | chosen_settings,
            data=data | {"fingerprint": "" if self._error else self._initial_state.fingerprint},
            results=results
            | ({"stopped": str(self._error)} if self._error else {})
            | {"seconds": round(self.budget.elapsed_seconds, 1)},
        )

        def write_model() -> None:
            with storage.write_directory_atomically(self.output, manifest, self._force) as directory:
                write_files(directory)
                if self._metrics:
                    history.write_history(self._metrics, directory)
            self._checkpoints.delete_files()

        try:
            with signals.defer_signals():
                self.distributed.run_on_main_process(write_model)
        except (ModelError, OSError) as error:
            if not self._checkpoints.list_files():
                raise
            raise ModelError(
                f"{str(error).rstrip('.')}. The trained weights remain in {self._checkpoints.directory}: "
                "run the same command with --resume to save them."
            ) from error
        if self._error:
            raise TrainingAbortedError(f"{self._error} The last good weights are in {self.output}.") from self._error

    def _lock_output(self, exit_stack: contextlib.ExitStack) -> tuple[bool, bool]:
        """Return whether `output` holds a model, and whether there is a checkpoint of an interrupted run."""
        can_continue = self._force or self.settings.resume
        storage.check_destination(self.output, can_continue)
        exit_stack.enter_context(storage.lock_directory(self.output))
        exit_stack.callback(self._checkpoints.delete_temporary_files)
        has_model = storage.is_model(self.output)
        save_time = (self.output / storage.MANIFEST_FILE).stat().st_mtime if has_model else 0
        # A checkpoint that predates the model is from a run that was killed just after saving that model.
        is_interrupted = any(file.stat().st_mtime > save_time for file in self._checkpoints.list_files())
        if is_interrupted and not can_continue:
            raise ModelError(
                f"{self._checkpoints.directory} holds an interrupted run. "
                "Pass --resume to continue it, or --force to restart."
            )
        return has_model, is_interrupted

    def _check_stored_model(self) -> bool:
        """Return whether `output` holds this run's finished model. Raise if it holds another, without `force`."""
        if self.settings.resume and self._has_model and not self._is_interrupted:
            stored_fingerprint = storage.read_manifest(self.output, self.kind).data.get("fingerprint")
            if is_fingerprint_match(stored_fingerprint, self._initial_state.fingerprint):
                self._checkpoints.delete_files()
                return True
        storage.check_destination(self.output, self._force)
        return False

    def _check_result(self, stage: Stage, state: TrainerState) -> None:
        """Raise if a new model has learned nothing, and warn if a stage has learned little."""
        has_time_limit = self.settings.minutes is not None
        remedy = "Raise --minutes" if has_time_limit and state.epochs < 1 else "Train on more text"
        remedy = "Raise --max-steps" if state.steps == self.settings.max_steps else remedy
        remedy += ", or lower --learning-rate." if self.settings.learning_rate else "."
        loss, untrained_loss, is_improved = state.best_loss, stage.untrained_loss, state.result.is_improved
        untrained_loss = None if self._from_model else untrained_loss
        if untrained_loss is not None and loss is not None and (not is_improved or loss >= untrained_loss):
            self.distributed.run_on_main_process(self._checkpoints.delete_files)
            raise TrainingAbortedError(
                f"After {state.steps} steps, the new '{stage.name}' model is no better than guessing on held-out "
                f"text, so {self.output} is unchanged. {remedy}"
                + (" A pretrained model needs far less text and time." if math.isfinite(untrained_loss) else "")
            )
        min_steps = min(_MIN_USEFUL_STEPS, self.settings.max_steps or math.inf)
        if not is_improved:
            logger.warning(
                f"Training did not improve '{stage.name}' on validation, so it keeps its initial weights. {remedy}"
            )
        elif has_time_limit and state.steps < min_steps and state.epochs < stage.epochs:
            logger.warning(f"The time budget allowed only {state.steps} steps for '{stage.name}'. Raise --minutes.")
