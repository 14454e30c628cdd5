"""The two array libraries that run the networks over concepts: NumPy for inference on a CPU, and otherwise torch.

A backend, called `xp` as in the array API standard, is one of two modules that define the same operations and layers.
Code that uses only `xp` and the operators and methods that both array types have runs on either.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from tercet.concepts.backends import numpy_backend

type Array = Any  # a NumPy array or a torch tensor
type Backend = ModuleType


def get_backend(array: Array) -> Backend:
    return numpy_backend if isinstance(array, np.ndarray | np.generic) else load_torch_backend()


def load_torch_backend() -> Backend:
    from tercet.concepts.backends import torch_backend

    return torch_backend


def convert_like(values: Any, reference: Array) -> Array:
    """Return `values` with the backend, the device and the dtype of `reference`."""
    return get_backend(reference).asarray(values, dtype=reference.dtype, device=reference.device)


def to_numpy(array: Array) -> np.ndarray:
    return get_backend(array).to_numpy(array)


def stack_padded(rows: Sequence[Array], min_length: int = 0) -> Array:
    """Stack `rows` [n, ...], right-padded with zeros to one length of at least `min_length`."""
    xp, length = get_backend(rows[0]), max(min_length, *map(len, rows))
    return xp.stack([xp.pad_axis(row, 0, 0, length - len(row)) for row in rows])
