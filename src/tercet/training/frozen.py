"""Matrix products with a frozen weight. The weight never changes, so it is repacked once for the fastest kernel."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from tercet.lm.precision import MIN_SPEEDUP, measure_seconds

type Product = Callable[[torch.Tensor], torch.Tensor]  # inputs [rows, in] to inputs·weightᵀ [rows, out]

_TYPICAL_ROWS = 192
# int8 adds rounding noise. With only AVX2 it is 1.4 to 1.9 times as fast, by the load on the core's other thread.
_MIN_INT8_SPEEDUP = 1.25


def pack_float32(weight: torch.Tensor, sample: torch.Tensor) -> Product:
    """Pack `weight` in oneDNN's blocked layout, which the default BLAS would rebuild in every call."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs.float(), packed, None, "none", [], "")


def pack_bfloat16(weight: torch.Tensor, sample: torch.Tensor) -> Product:
    packed = weight.bfloat16().contiguous()
    return lambda inputs: functional.linear(inputs.bfloat16(), packed)


def pack_int8(weight: torch.Tensor, sample: torch.Tensor) -> Product:
    """`sample` [rows, in] holds typical inputs, from which the quantizer takes each channel's mean and scale."""
    from tercet.inference.int8.linear import quantize_linear
    from tercet.native.threads import use_openmp_threads

    layer = quantize_linear(weight.contiguous().numpy(), None, sample.numpy())

    def compute_product(inputs: torch.Tensor) -> torch.Tensor:
        outputs = np.empty((len(inputs), layer.padded_output_size), np.float32)
        with use_openmp_threads():
            layer(inputs.detach().float().contiguous().numpy(), outputs)
        return torch.from_numpy(outputs)[:, : layer.output_size].contiguous()

    return compute_product


def keep_unpacked(weight: torch.Tensor, sample: torch.Tensor) -> Product:
    return lambda inputs: functional.linear(inputs.float(), weight)


KERNELS = {"unpacked": keep_unpacked, "float32": pack_float32, "bfloat16": pack_bfloat16, "int8": pack_int8}


@dataclass(frozen=True)
class FrozenProducts:
    forward: Product  # x·Wᵀ
    backward: Product  # gradient·W


def pack_products(kernel: str, weight: torch.Tensor, inputs: torch.Tensor, gradients: torch.Tensor) -> FrozenProducts:
    """`inputs` [rows, in] and `gradients` [rows, out] are samples of what the layer receives in each direction."""
    # A gradient's scale varies by orders of magnitude between tokens, so normalize the sample's mean and scale.
    gradients = torch.cat([gradients, -gradients]) / gradients.square().mean().sqrt().clamp(min=1e-20)
    return FrozenProducts(KERNELS[kernel](weight, inputs), KERNELS[kernel](weight.T, gradients))


def list_kernels(weights: list[torch.Tensor], precision: str) -> list[str]:
    """Return the kernels that this CPU can run on `weights`, within the `--precision` setting."""
    if precision == "bfloat16":
        return ["bfloat16"]
    # The two float32 kernels are too close for a measurement to choose repeatably, and they round differently.
    kernels = ["float32" if torch.backends.mkldnn.is_available() else "unpacked"]
    if precision == "float32":
        return kernels
    from tercet.inference.int8.packing import INPUT_SIZE_MULTIPLE

    has_int8 = all(size % INPUT_SIZE_MULTIPLE == 0 for weight in weights for size in weight.shape)
    return [*kernels, "bfloat16"] + ["int8"] * has_int8


def choose_kernel(kernels: list[str], weight: torch.Tensor) -> str:
    """Return the kernel that is measured fastest on `weight`. A lower precision must be faster by a margin."""
    if len(kernels) == 1:
        return kernels[0]
    inputs = torch.randn(_TYPICAL_ROWS, weight.shape[1], generator=torch.Generator().manual_seed(0))
    margins = {"unpacked": 1.0, "float32": 1.0, "bfloat16": MIN_SPEEDUP, "int8": _MIN_INT8_SPEEDUP}
    durations = measure_seconds([functools.partial(KERNELS[kernel](weight, inputs), inputs) for kernel in kernels])
    return min(kernels, key=lambda kernel: margins[kernel] * durations[kernels.index(kernel)])
