"""The layouts of packed weights and of the KV cache, which depend on the CPU's instruction set."""

import enum

import numpy as np

from tercet.native.target import IS_ARM64, IS_X86, LANES, has_feature

INPUT_SIZE_MULTIPLE = 64
HEAD_SIZE_MULTIPLE = 2 * LANES


class InputTransform(enum.IntEnum):
    IDENTITY = 0
    LAYER_NORM = 1
    RMS_NORM = 2
    GELU = 3
    SWIGLU = 4  # a row holds the gates, followed by the values


def _select_dot_product() -> str:
    if has_feature("avx512vnni") or (LANES == 8 and has_feature("avxvnni")):
        return "vnni"
    if has_feature("avx512bw" if LANES == 16 else "avx2"):
        return "pmaddubsw"
    return "sdot" if IS_ARM64 and has_feature("dotprod") else "portable"


DOT_PRODUCT = _select_dot_product()
# x86 multiplies unsigned activations with signed weights; elsewhere both are signed. `pmaddubsw` sums in 16 bits, which
# a second multiplication widens. Widening only once every `GROUP_STEPS` steps saves most of those. 7-bit activations
# and `kernels.quantization._compute_weight_limit` prevent overflow.
ZERO_POINT, ACTIVATION_LIMIT, GROUP_STEPS = {"vnni": (128, 127, 1), "pmaddubsw": (64, 63, 4)}.get(
    DOT_PRODUCT, (0, 127, 1)
)
# A tile's accumulators fill most of the registers.
COLUMN_VECTORS, TILE_ROWS = (4, 6) if LANES == 16 else (2, 6) if DOT_PRODUCT == "sdot" else (2, 4)
PANEL_COLUMNS = COLUMN_VECTORS * LANES  # a panel holds the packed weights of this many output columns
PACKING_LAYOUT = f"v1-panel{PANEL_COLUMNS}-zero{ZERO_POINT}-group{GROUP_STEPS}"  # "v1" changes with `pack_panel`

KV_DTYPE = np.dtype(np.float16 if IS_ARM64 or (IS_X86 and has_feature("f16c")) else np.float32)
