"""The operations and layers in NumPy, for inference only. Reductions apply to the last axis.

NumPy promotes a product of float32 and an integer array to float64, so convert the integers with `astype` first.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tercet.storage.tensors import map_tensors

float32, int64 = np.float32, np.int64
arange, asarray, eye, full, ones, zeros = np.arange, np.asarray, np.eye, np.full, np.ones, np.zeros
full_like, ones_like, zeros_like = np.full_like, np.ones_like, np.zeros_like
broadcast_to, concat, stack, where = np.broadcast_to, np.concat, np.stack, np.where
cos, log, sin, sqrt = np.cos, np.log, np.sin, np.sqrt
astype, take_along_axis, unique_inverse = np.astype, np.take_along_axis, np.unique_inverse
copy_array, split_evenly, to_numpy = np.copy, np.split, np.asarray


def pad_axis(x: np.ndarray, axis: int, before: int, after: int) -> np.ndarray:
    padded = np.zeros((*x.shape[:axis], before + x.shape[axis] + after, *x.shape[axis + 1 :]), x.dtype)
    padded.swapaxes(0, axis)[before : before + x.shape[axis]] = x.swapaxes(0, axis)
    return padded


def embed_indices(indices: np.ndarray, table: np.ndarray) -> np.ndarray:
    return table[indices]


def select_columns(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return x.take(indices, 1)  # unlike indexing, this keeps the rows contiguous


def multiply_rows(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return `x @ matrix` by one matrix product. NumPy's operator computes one per index of the leading axes."""
    return (x.reshape(-1, len(matrix)) @ matrix).reshape(*x.shape[:-1], matrix.shape[1])


def multiply_add(addend: np.ndarray, left: np.ndarray, right: np.ndarray, scale: float) -> np.ndarray:
    """Return `addend + scale * left @ right`, in float32 even under torch's autocast."""
    product = (scale * left) @ right
    product += addend
    return product


def add_scaled_rows(target: np.ndarray, table: np.ndarray, indices: list[int], scales: np.ndarray) -> None:
    """Add `scales[i] * table[indices[i]]` to row i of `target`, in place. `scales` has the shape [rows, 1]."""
    for row, index, scale in zip(target, indices, scales, strict=True):  # one row fits in the CPU cache
        row += scale * table[index]


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)  # unlike exp, tanh cannot overflow


def silu(x: np.ndarray) -> np.ndarray:
    return x * sigmoid(x)


def softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def logsumexp(x: np.ndarray) -> np.ndarray:
    maxima = x.max(-1)
    return maxima + np.log(np.exp(x - maxima[..., None]).sum(-1))


def compute_cross_entropy(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:  # [n, classes] and [n] to [n]
    return logsumexp(logits) - logits[np.arange(len(logits)), targets]


def apply_layer_norm(x: np.ndarray) -> np.ndarray:
    centered = x - x.mean(-1, keepdims=True)
    centered /= np.sqrt(np.vecdot(centered, centered)[..., None] / x.shape[-1] + 1e-5)
    return centered


def normalize_rows(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt(np.vecdot(x, x)[..., None]).clip(min=1e-12)


def select_top_k(x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `k` largest values in descending order, and their indices."""
    indices = np.sort(np.argpartition(x, -k)[..., -k:])
    indices = np.take_along_axis(indices, np.argsort(-np.take_along_axis(x, indices, -1), stable=True), -1)
    return np.take_along_axis(x, indices, -1), indices


def initialize_constant(weight: np.ndarray, value: float) -> None:
    """Do nothing: the weights of a NumPy network are always loaded."""


def initialize_normal(weight: np.ndarray, deviation: float) -> None:
    """Do nothing: the weights of a NumPy network are always loaded."""


@dataclass(frozen=True)
class Buffer:
    """Assigned to an attribute of a `Module`, it sets that to `values`. If `persistent`, the name is a tensor key."""

    values: np.ndarray
    persistent: bool = True


Parameter = Buffer


class Module:
    training = False

    def __init__(self) -> None:
        self._tensor_names: set[str] = set()

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Buffer) and value.persistent:
            self._tensor_names.add(name)
        super().__setattr__(name, value.values if isinstance(value, Buffer) else value)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.forward(*arguments, **keywords)  # type: ignore[attr-defined]


class Linear(Module):
    def __init__(self, input_size: int, output_size: int, bias: bool = True) -> None:
        super().__init__()
        self.weight: Any = Parameter(np.zeros((output_size, input_size), float32))
        self.bias: Any = Parameter(np.zeros(output_size, float32)) if bias else None

    def forward(self, x: np.ndarray) -> np.ndarray:
        output = multiply_rows(x, self.weight.T)
        if self.bias is not None:
            output += self.bias
        return output


class Embedding(Module):
    def __init__(self, row_count: int, dimension: int) -> None:
        super().__init__()
        self.weight: Any = Parameter(np.zeros((row_count, dimension), float32))

    def forward(self, indices: np.ndarray) -> np.ndarray:
        return self.weight[indices]


class SiLU(Module):
    forward = staticmethod(silu)


class ModuleList(list[Module]):
    pass


class Sequential(ModuleList):
    def __init__(self, *layers: Module) -> None:
        super().__init__(layers)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        for layer in self:
            x = layer(x)
        return x


def read_tensors(file: Path, device: Any) -> dict[str, np.ndarray]:
    return map_tensors(file)


def get_tensors(module: Module) -> dict[str, np.ndarray]:
    """Return the tensors of `module` by their stored keys."""
    return {key: getattr(owner, name) for key, owner, name in _iter_tensor_attributes(module)}


def assign_tensors(module: Module, tensors: Mapping[str, np.ndarray], device: Any) -> None:
    """Replace every tensor of `module`, for inference."""
    for key, owner, name in _iter_tensor_attributes(module):
        setattr(owner, name, tensors[key])


def _iter_tensor_attributes(module: Module | ModuleList, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Yield each tensor's key, the module that holds it, and its attribute name."""
    for name, value in list(enumerate(module) if isinstance(module, ModuleList) else vars(module).items()):
        if isinstance(value, Module | ModuleList):
            yield from _iter_tensor_attributes(value, f"{prefix}{name}.")
        elif isinstance(module, Module) and name in module._tensor_names:
            yield f"{prefix}{name}", module, str(name)
