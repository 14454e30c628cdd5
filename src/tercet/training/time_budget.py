"""The wall-clock budget that `--minutes` sets."""

import math
import time

import torch

SAVE_BYTES_PER_SECOND = 300e6


class TimeBudget:
    def __init__(self, minutes: float | None, start_time: float | None = None) -> None:
        """`start_time` is a value of `time.monotonic()`, by default the current one."""
        self._start_time = time.monotonic() if start_time is None else start_time
        self._total_seconds = math.inf if minutes is None else 60 * minutes
        self._reserved_seconds = 1.0  # for the loss plot and the manifest

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def remaining_seconds(self) -> float:
        return self._total_seconds - self._reserved_seconds - self.elapsed_seconds

    def reserve_seconds(self, seconds: float) -> None:
        """Exclude `seconds` from `remaining_seconds`, for work that follows the last stage."""
        self._reserved_seconds += seconds

    def reserve_save_time(self, *modules: torch.nn.Module, extra_bytes: int = 0) -> None:
        """Reserve the time to write the weights of `modules`, and `extra_bytes`."""
        tensors = (tensor for module in modules for tensor in (*module.parameters(), *module.buffers()))
        self.reserve_seconds((sum(tensor.nbytes for tensor in tensors) + extra_bytes) / SAVE_BYTES_PER_SECOND)
