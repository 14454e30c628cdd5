"""The tensors of a torch network in memory, for conversion to int8."""

import functools
from typing import Any

import numpy as np
import torch


class TorchWeights:
    """Implements `TensorSource`. It reads attributes and not the state dict, so that parametrizations are applied."""

    def __init__(self, network: Any) -> None:
        self.network, self.config = network, network.config.to_dict()

    def has_tensor(self, name: str) -> bool:
        return self._get_tensor(name) is not None

    def read_tensor(self, name: str) -> np.ndarray:
        return self._get_tensor(name).float().numpy(force=True)

    @torch.no_grad()
    def _get_tensor(self, name: str) -> Any:
        root = self.network if name.startswith("lm_head.") else self.network.base_model
        with torch.autocast("cpu", enabled=False):
            return functools.reduce(lambda parent, attribute: getattr(parent, attribute, None), name.split("."), root)
