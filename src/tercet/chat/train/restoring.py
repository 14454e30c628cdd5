"""Loading a saved direction into a network in training, so that its low-rank updates stay separate from the base."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from tercet.inference.weights import StoredTensor
from tercet.storage.tensors import copy_as_float32
from tercet.training.checkpoint import Weights
from tercet.training.lora import LoraAdapter


@torch.no_grad()
def unmerge_updates(adapter: LoraAdapter, tensors: Mapping[str, StoredTensor]) -> None:
    """The adapted network holds `tensors` merged. If their updates have the adapter's rank, move those into it."""
    if factors := _read_factors(adapter, tensors):
        adapter.network.load_state_dict(factors, strict=False)
        for name, layer in adapter.layers.items():
            layer.base.weight.copy_(torch.from_numpy(copy_as_float32(tensors[f"{name}.weight"].values)))


def read_trainable_weights(
    network: nn.Module, adapter: LoraAdapter | None, tensors: Mapping[str, StoredTensor]
) -> Weights | None:
    """Return the trainable weights with which `network` equals `tensors`, or None if its frozen ones prevent that."""
    if adapter is None:
        names = [name for name, parameter in network.named_parameters() if parameter.requires_grad]
        if not set(names) <= tensors.keys():
            return None
        return {name: torch.from_numpy(tensors[name].merge_update()) for name in names}
    factors = _read_factors(adapter, tensors)
    has_same_base = factors and all(
        np.array_equal(layer.base.weight.detach().cpu().numpy(), copy_as_float32(tensors[f"{name}.weight"].values))
        for name, layer in adapter.layers.items()
    )
    return factors if has_same_base else None


def _read_factors(adapter: LoraAdapter, tensors: Mapping[str, StoredTensor]) -> Weights | None:
    """Invert `LoraAdapter.extract_updates`. Return None unless each layer has an update of the adapter's rank."""
    factors: Weights = {}
    for name, layer in adapter.layers.items():
        stored = tensors.get(f"{name}.weight")
        if stored is None or stored.update is None or len(stored.update[1]) != len(layer.lora_A):
            return None
        left, right = stored.update
        a, b = (right, left) if isinstance(layer.base, nn.Linear) else (left.T, right.T)
        factors |= {f"{name}.lora_A": torch.tensor(a), f"{name}.lora_B": torch.tensor(b)}
    return factors
