"""Low-rank adaptation (Hu et al., 2021): y = x·Wᵀ + x·Aᵀ·Bᵀ, with W frozen."""

import functools
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from tercet.errors import SettingError
from tercet.inference.weights import StoredTensor
from tercet.lm.model import LanguageModel
from tercet.training.frozen import FrozenProducts, pack_products


class _PackedLora(torch.autograd.Function):
    """The low-rank term is accumulated in place, which saves a pass over the outputs in each direction."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, a: torch.Tensor, b: torch.Tensor, products: FrozenProducts) -> torch.Tensor:
        with torch.autocast("cpu", enabled=False):
            outputs = products.forward(x)
            x, a, b = (tensor.to(outputs.dtype) for tensor in (x, a, b))
            ctx.save_for_backward(x, a, b, projected := x @ a.T)
            ctx.products = products
            return outputs.addmm_(projected, b.T)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x, a, b, projected), gradient = ctx.saved_tensors, gradients[0].contiguous()
        projected_gradient, x_gradient = gradient @ b, None
        if ctx.needs_input_grad[0]:
            x_gradient = ctx.products.backward(gradient).addmm_(projected_gradient, a)
        return x_gradient, projected_gradient.T @ x, gradient.T @ projected, None


class LoraLinear(nn.Module):
    def __init__(self, base: Any, rank: int) -> None:
        """`base` is a `Linear`, or GPT-2's `Conv1D`, which stores its weight transposed."""
        super().__init__()
        self.base = base
        self.products: FrozenProducts | None = None
        (output_size, input_size), device = self.frozen_weight.shape, base.weight.device
        bound = 1 / math.sqrt(input_size)
        self.lora_A = nn.Parameter(torch.empty(rank, input_size).uniform_(-bound, bound).to(device))
        self.lora_B = nn.Parameter(torch.zeros(output_size, rank, device=device))

    @property
    def frozen_weight(self) -> torch.Tensor:  # [out, in]
        weight = self.base.weight.detach()
        return weight if isinstance(self.base, nn.Linear) else weight.T

    @property
    def weight(self) -> torch.Tensor:
        """The merged weight, for the architectures that read a layer's weight instead of calling the layer."""
        update = self.lora_B @ self.lora_A
        return self.base.weight + (update if isinstance(self.base, nn.Linear) else update.T)

    @property
    def bias(self) -> torch.Tensor | None:
        return self.base.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.products is None:
            return self.base(x) + functional.linear(functional.linear(x, self.lora_A), self.lora_B)
        outputs = _PackedLora.apply(x.flatten(0, -2), self.lora_A, self.lora_B, self.products)
        outputs = outputs if torch.is_autocast_enabled("cpu") else outputs.to(x.dtype)
        return (outputs if self.bias is None else outputs + self.bias).unflatten(0, x.shape[:-1])


class LoraAdapter:
    """Freezes `model`, and adapts each linear layer other than the output layer."""

    def __init__(self, model: LanguageModel, rank: int) -> None:
        self.network = model.network.requires_grad_(False)
        self.layers = {
            name: LoraLinear(module, rank)
            for name, module in self.network.named_modules()
            if type(module).__name__ in ("Linear", "Conv1D") and module is not self.network.get_output_embeddings()
        }
        if not self.layers:
            raise SettingError(f"{self.network.name_or_path} has no linear layer to adapt. Pass --lora 0.")
        for name, layer in self.layers.items():
            self.network.set_submodule(name, layer)

    def pack_weights(self, kernel: str, compute_loss: Callable[[], torch.Tensor]) -> None:
        """Run the frozen products on one of `frozen.KERNELS`, calibrated on the one sequence of `compute_loss`."""

        def capture_inputs(layer: LoraLinear, inputs: tuple[torch.Tensor, ...], outputs: torch.Tensor) -> None:
            outputs.register_hook(functools.partial(pack_layer, layer, inputs[0].detach()))

        def pack_layer(layer: LoraLinear, inputs: torch.Tensor, gradients: torch.Tensor) -> None:
            # Position 0 is omitted: it is an attention sink, whose activations are unlike all others.
            samples = [values.flatten(0, -2)[1:].float() for values in (inputs, gradients)]
            if len(samples[0]):
                layer.products = pack_products(kernel, layer.frozen_weight, *samples)

        with ExitStack() as hooks:
            for layer in self.layers.values():
                hooks.enter_context(layer.register_forward_hook(capture_inputs))
            compute_loss().backward()
        self.network.zero_grad()

    def extract_updates(self, state: Mapping[str, torch.Tensor]) -> dict[str, StoredTensor]:
        """Return the adapted network's `state` under the original names, each frozen weight with its two factors."""
        arrays, tensors = {name: tensor.numpy() for name, tensor in state.items()}, {}
        for name, layer in self.layers.items():
            a, b = arrays.pop(f"{name}.lora_A"), arrays.pop(f"{name}.lora_B")
            update = (b, a) if isinstance(layer.base, nn.Linear) else (a.T, b.T)
            tensors[f"{name}.weight"] = StoredTensor(arrays.pop(f"{name}.base.weight"), update)
            if layer.bias is not None:
                tensors[f"{name}.bias"] = StoredTensor(arrays.pop(f"{name}.base.bias"))
        return tensors | {name: StoredTensor(values) for name, values in arrays.items()}
