"""Choosing the training precision by measurement. CPU flags do not predict it: AVX-512 BF16 can lose to float32."""

import functools
import math
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

MIN_SPEEDUP = 1.3  # of a lower precision's matrix products; casts and rounding consume a smaller gain
_MIN_ROUNDS, _MAX_ROUNDS = 5, 25
_MEASUREMENT_SECONDS = 0.3
_HOPELESS_RATIO = 8  # to the fastest function, which no change of load explains


def measure_seconds(functions: Sequence[Callable[[], object]], is_on_cpu: bool = True) -> list[float]:
    """Return the minimum duration of each function, after one warm-up call.

    Another process's load must not slow only one of them. So they take turns, and with `is_on_cpu` the clock is this
    thread's CPU time, except on Windows, which counts that in ticks of 16 ms.
    """
    read_clock = time.thread_time if is_on_cpu and sys.platform != "win32" else time.perf_counter
    for function in functions:
        function()
    minimums, start_time = [math.inf] * len(functions), read_clock()
    for round_index in range(_MAX_ROUNDS):
        if round_index >= _MIN_ROUNDS and read_clock() - start_time > _MEASUREMENT_SECONDS:
            break
        for index, function in enumerate(functions):
            if round_index < 2 or minimums[index] < _HOPELESS_RATIO * min(minimums):
                call_time = read_clock()
                function()
                minimums[index] = min(minimums[index], read_clock() - call_time)
    return minimums


def choose_precision(device: torch.device, requested: str = "auto") -> str:
    """Return `requested`, or for "auto" the faster of "float32" and "bfloat16" on `device`."""
    if requested != "auto":
        return requested
    return "bfloat16" if device.type != "mps" and _measure_bfloat16_speedup(device) > MIN_SPEEDUP else "float32"


def use_mixed_precision(device: torch.device, precision: str = "auto") -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16, enabled=choose_precision(device, precision) == "bfloat16")


def has_bfloat16_kernels() -> bool:
    """Return false if oneDNN has none for this CPU. torch's fallback is so slow that measuring it takes a second."""
    return not torch.backends.mkldnn.is_available() or torch.ops.mkldnn._is_mkldnn_bf16_supported()


@functools.cache
def _measure_bfloat16_speedup(device: torch.device) -> float:
    if device.type == "cpu" and not has_bfloat16_kernels():
        return 0.0
    size = 4096 if device.type == "cuda" else 512

    def build_products(dtype: torch.dtype) -> Callable[[], object]:
        matrix = torch.ones(size, size, dtype=dtype, device=device)
        return lambda: (matrix @ matrix.T @ matrix)[0, 0].item()  # `item` synchronizes a GPU

    with torch.autocast(device.type, enabled=False):
        functions = list(map(build_products, (torch.float32, torch.bfloat16)))
        float32_seconds, bfloat16_seconds = measure_seconds(functions, device.type == "cpu")
    return float32_seconds / bfloat16_seconds
