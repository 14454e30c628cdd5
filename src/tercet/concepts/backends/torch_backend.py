"""The operations and layers of `numpy_backend` in torch: for training, for GPUs, and for `--precision float32`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

float32, int64 = torch.float32, torch.int64
arange, eye, full, ones, zeros = torch.arange, torch.eye, torch.full, torch.ones, torch.zeros
full_like, ones_like, zeros_like = torch.full_like, torch.ones_like, torch.zeros_like
broadcast_to, concat, stack, where = torch.broadcast_to, torch.cat, torch.stack, torch.where
cos, log, sin, sqrt = torch.cos, torch.log, torch.sin, torch.sqrt
astype, take_along_axis = torch.Tensor.to, torch.take_along_dim
copy_array, split_evenly, select_top_k = torch.clone, torch.chunk, torch.topk
embed_indices, multiply_rows, sigmoid, silu = functional.embedding, torch.matmul, torch.sigmoid, functional.silu

Module, ModuleList, Sequential = nn.Module, nn.ModuleList, nn.Sequential
Buffer, Parameter = nn.Buffer, nn.Parameter
Embedding, Linear, SiLU = nn.Embedding, nn.Linear, nn.SiLU
initialize_constant = nn.init.constant_


def asarray(values: Any, dtype: torch.dtype | None = None, device: Any = None) -> torch.Tensor:
    """Convert `values`. A tensor keeps its gradient. An array is copied, since it may be read-only."""
    if isinstance(values, torch.Tensor):
        return values.to(device, dtype)
    return torch.tensor(values, dtype=dtype, device=device)


def to_numpy(x: torch.Tensor) -> np.ndarray:
    return x.numpy(force=True)


def unique_inverse(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x.unique(return_inverse=True)


def pad_axis(x: torch.Tensor, axis: int, before: int, after: int) -> torch.Tensor:
    return functional.pad(x, (0, 0) * (x.ndim - 1 - axis) + (before, after))


def select_columns(x: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    return x.index_select(1, indices)


def multiply_add(addend: torch.Tensor, left: torch.Tensor, right: torch.Tensor, scale: float) -> torch.Tensor:
    with torch.autocast(left.device.type, enabled=False):
        return torch.addmm(addend, left, right, alpha=scale)


def add_scaled_rows(target: torch.Tensor, table: torch.Tensor, indices: list[int], scales: torch.Tensor) -> None:
    target.addcmul_(table[indices], scales)


def softmax(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(-1)


def logsumexp(x: torch.Tensor) -> torch.Tensor:
    return x.logsumexp(-1)


def compute_cross_entropy(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(logits.float(), targets, reduction="none")


def apply_layer_norm(x: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, x.shape[-1:])


def normalize_rows(x: torch.Tensor) -> torch.Tensor:
    return functional.normalize(x, dim=-1)


def initialize_normal(weight: torch.Tensor, deviation: float) -> None:
    nn.init.normal_(weight, std=deviation)


def read_tensors(file: Path, device: Any) -> dict[str, torch.Tensor]:
    tensors = safetensors.torch.load_file(file, str(device))
    return {name: tensor.clone() for name, tensor in tensors.items()}  # a view would keep `file` memory-mapped


def get_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    return module.state_dict()


def assign_tensors(module: nn.Module, tensors: Mapping[str, torch.Tensor], device: Any) -> None:
    for key, tensor in module.state_dict(keep_vars=True).items():
        tensor.data = tensors[key].to(tensor.device, copy=True)  # the stored shape and dtype may differ
    module.to(device).requires_grad_(False).eval()
