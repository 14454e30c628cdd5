"""Sharding a model's weights across the processes during training, with torch's FSDP2.

Each linear layer inside a `ModuleList` is one FSDP unit, because concept networks call a block's submodules directly.
Copies of the layers are sharded, so that the original modules can be restored afterwards.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from tercet.training.distributed import DistributedContext


def is_sharded(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "device_mesh")  # a DTensor, whose module takes a second to import


def gather_full_tensor(tensor: Any) -> torch.Tensor:
    """Return `tensor` unsharded. Every process must call this."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def distribute_like(tensor: torch.Tensor, reference: Any) -> torch.Tensor:
    """Return the full `tensor` with the device and the sharding of `reference`. A scalar is never sharded."""
    if not is_sharded(reference) or not tensor.ndim:
        return tensor.to(reference.device)
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor, reference.device_mesh, reference.placements, src_data_rank=None)


@contextmanager
def shard_model(model: nn.Module, distributed: DistributedContext, precision: str) -> Iterator[None]:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = init_device_mesh(distributed.device.type, (distributed.world_size,))
    policy = MixedPrecisionPolicy(torch.bfloat16 if precision == "bfloat16" else None, torch.float32)
    prefixes = tuple(f"{name}." for name, module in model.named_modules() if isinstance(module, nn.ModuleList))
    layers = {
        name: module
        for name, module in model.named_modules()
        if name.startswith(prefixes) and type(module).__name__ in ("Linear", "Conv1D")
    }
    for name, layer in layers.items():
        sharded_layer = copy.deepcopy(layer.cpu())
        fully_shard(sharded_layer, mesh=mesh, reshard_after_forward=True, mp_policy=policy)
        model.set_submodule(name, sharded_layer)
    yield
    for name, layer in layers.items():
        layer.load_state_dict(
            {key: gather_full_tensor(tensor) for key, tensor in model.get_submodule(name).state_dict().items()}
        )
        model.set_submodule(name, layer.to(distributed.device))
