"""Muon (Jordan et al., 2024): orthogonalized momentum. A new transformer converges in far fewer steps than with AdamW.

`torch.optim.Muon` computes in bfloat16 only, which many CPUs have to emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch

from tercet.lm.precision import use_mixed_precision
from tercet.training.fsdp import distribute_like, gather_full_tensor

_MOMENTUM = 0.95
_ADAMW_UPDATE_RMS = 0.2  # updates are scaled to it, so that learning rates and weight decays are comparable


def orthogonalize_matrix(matrix: torch.Tensor, precision: str) -> torch.Tensor:
    """Return `matrix` with its singular values near 1, after five Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T, precision).T
    x = matrix / matrix.norm().clamp(min=1e-7)
    with use_mixed_precision(matrix.device, precision):
        for _ in range(5):
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[dict[str, Any]], precision: str = "auto") -> None:
        super().__init__(groups, {})
        self.precision = precision

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if "momentum" not in (state := self.state[weight]):  # a resumed state may be AdamW's
                    state["momentum"] = torch.zeros_like(weight)
                nesterov_gradient = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
                update = distribute_like(
                    orthogonalize_matrix(gather_full_tensor(nesterov_gradient), self.precision), weight
                )
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update, alpha=-group["lr"] * _ADAMW_UPDATE_RMS * max(weight.shape) ** 0.5)
