"""Preparing a trained model for the int8 kernels within the time budget, so that its first use is fast."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tercet.engines import prepare_int8_cache
from tercet.inference.int8.architectures import parse_architecture
from tercet.inference.int8.program import load_kernels
from tercet.progress import logger
from tercet.training.run import TrainingRun

_CONVERTED_PARAMETERS_PER_SECOND = 25e6
_MAX_TIME_FRACTION = 0.08  # of the budget, for converting one network
_MIN_BUDGET_SECONDS = 60  # with less, compiling would take too much of it


class Int8CacheWarmup:
    """Create it before training. If it is disabled or fails, a model's first use does the same work."""

    def __init__(self, run: TrainingRun, network: Any) -> None:
        """`network` is a causal model of transformers, with the architecture of those that will be saved."""
        self._run, self._conversion_seconds = run, network.num_parameters() / _CONVERTED_PARAMETERS_PER_SECOND
        min_seconds = max(_MIN_BUDGET_SECONDS, self._conversion_seconds / _MAX_TIME_FRACTION)
        self._is_enabled = run.distributed.run_on_main_process(
            lambda: (
                run.device.type == "cpu"
                and run.budget.remaining_seconds >= min_seconds
                and parse_architecture(network.config.to_dict()) is not None
            )
        )
        if self._is_enabled and run.distributed.is_main_process:
            with _log_failure():
                load_kernels()  # now, since the duration is unknown and so cannot be reserved

    def reserve_conversion_time(self) -> None:
        """Call it once for each distinct network, before the stage that trains it."""
        self._run.budget.reserve_seconds(self._conversion_seconds if self._is_enabled else 0)

    def convert_networks(self, *directories: Path) -> None:
        """Call it after the model is saved."""
        if self._is_enabled and self._run.distributed.is_main_process:
            with _log_failure():
                for directory in directories:
                    prepare_int8_cache(directory)


@contextmanager
def _log_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # no failure of a cache may fail the training
        logger.warning(f"The int8 cache could not be prepared, which does not affect the model: {error}")
