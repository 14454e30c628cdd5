"""An int8 linear layer, fused with the norm or activation that precedes it.

Plain rounding destroys a language model's accuracy, since a few outlier channels are 100 times larger than the rest.
So the input is centered, each channel's scale is balanced between input and weight (SmoothQuant, Xiao et al., 2023),
and both are rotated by a Hadamard matrix, which distributes the remaining outliers over many channels (QuaRot,
Ashkboos et al., 2024). None of the three changes the exact product.
"""

import functools
from dataclasses import dataclass

import numpy as np

from tercet.inference.int8.packing import INPUT_SIZE_MULTIPLE, PANEL_COLUMNS, InputTransform
from tercet.inference.int8.program import Operation, Program, check_array, check_matrix
from tercet.inference.int8.records import MAX_BLOCK_ROWS, SOFTMAX_PART_COUNT, SOFTMAX_STEP_COLUMNS, Buffer, Opcode
from tercet.native.target import LANES, allocate_aligned_zeros


@dataclass(frozen=True, eq=False)
class Int8Linear:
    """A layer in the layout `packing.PACKING_LAYOUT`. Its arrays may be read-only memory maps."""

    affine: np.ndarray  # [2, inputs]: the scale and the offset of each channel, after `transform`
    panels: np.ndarray  # [panels, inputs / 4, PANEL_COLUMNS]: four int8 weights in each int32
    column_terms: np.ndarray  # [planes, panels, 3, PANEL_COLUMNS]: see `kernels.tiles.store_tile`
    output_size: int
    transform: int  # an `InputTransform`
    epsilon: float  # of the norm

    def __post_init__(self) -> None:
        if self.input_size % INPUT_SIZE_MULTIPLE:
            raise ValueError(f"input_size must be a multiple of {INPUT_SIZE_MULTIPLE}, but is {self.input_size}.")
        panel_count = self.padded_output_size // PANEL_COLUMNS
        check_array("affine", self.affine, np.float32, (2, self.input_size))
        check_array("panels", self.panels, np.int32, (panel_count, self.input_size // 4, PANEL_COLUMNS))
        check_array("column_terms", self.column_terms, np.float32, (2, panel_count, 3, PANEL_COLUMNS))

    @property
    def input_size(self) -> int:
        return self.affine.shape[-1]

    @property
    def padded_output_size(self) -> int:
        return -(-self.output_size // PANEL_COLUMNS) * PANEL_COLUMNS

    @property
    def source_size(self) -> int:
        """The number of columns that `transform` reads."""
        return self.input_size * (2 if self.transform == InputTransform.SWIGLU else 1)

    def __call__(
        self, inputs: np.ndarray, outputs: np.ndarray, should_accumulate: bool = False, plane_count: int = 1
    ) -> None:
        """Write or add the result for `inputs` [rows, inputs] to `outputs` [rows, `padded_output_size`].

        With `plane_count` 2, a second plane of bytes holds the rounding errors of the first, at twice the cost.
        """
        check_matrix("inputs", inputs, len(inputs), self.source_size)
        check_matrix("outputs", outputs, len(inputs), self.padded_output_size, is_output=True)
        buffers = {Buffer.INPUTS: inputs, Buffer.OUTPUTS: outputs}
        self._programs[should_accumulate].run_operations(len(inputs), buffers, plane_count)

    def compute_log_probs(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the log-softmax of each row's outputs at its target. The outputs never leave the CPU cache."""
        check_matrix("inputs", inputs, len(targets), self.source_size)
        if len(targets) and not 0 <= targets.min() <= targets.max() < self.output_size:
            raise IndexError(f"targets must be in [0, {self.output_size}), not [{targets.min()}, {targets.max()}].")
        results = np.empty((len(inputs), 2 * SOFTMAX_PART_COUNT + 1), np.float32)
        quantization, product = self.list_operations(Buffer.INPUTS, Buffer.OUTPUTS)
        Program([quantization, {**product, "opcode": Opcode.SOFTMAX}]).run_operations(
            len(inputs),
            {Buffer.INPUTS: inputs, Buffer.OUTPUTS: results, Buffer.TARGETS: targets.astype(np.int64)[None]},
            scratch_size=max(2 * self.input_size, MAX_BLOCK_ROWS * (SOFTMAX_STEP_COLUMNS + 2 * LANES)),
        )
        maxima, sums, target_logits = results[:, :-1:2], results[:, 1::2], results[:, -1]
        maximum = maxima.max(1)
        return target_logits - maximum - np.log((sums * np.exp(maxima - maximum[:, None])).sum(1))

    def list_operations(self, source: Buffer, target: Buffer, should_accumulate: bool = False) -> list[Operation]:
        transform: Operation = {"affine": self.affine, "transform": self.transform, "epsilon": self.epsilon}
        weights: Operation = {"panels": self.panels, "panel_count": len(self.panels), "column_terms": self.column_terms}
        output = {"target": target, "should_accumulate": should_accumulate}
        return [
            {"opcode": Opcode.QUANTIZE, "source": source, "size": self.input_size, **transform},
            {"opcode": Opcode.MULTIPLY, "size": self.input_size, **weights, **output},
        ]

    @functools.cached_property
    def _programs(self) -> dict[bool, Program]:  # by `should_accumulate`
        return {flag: Program(self.list_operations(Buffer.INPUTS, Buffer.OUTPUTS, flag)) for flag in (False, True)}


def quantize_linear(
    weight: np.ndarray,  # [outputs, inputs]
    bias: np.ndarray | None,
    calibration_inputs: np.ndarray,  # [tokens, inputs]: typical inputs, after `transform` and `norm`
    transform: InputTransform = InputTransform.IDENTITY,
    norm: tuple[np.ndarray, np.ndarray | float, float] | None = None,  # its gain, bias and epsilon
) -> Int8Linear:
    output_size, input_size = weight.shape
    norm_gain, norm_bias, epsilon = norm or (1.0, 0.0, 0.0)
    input_mean = calibration_inputs.mean(0)
    channel_scales = _compute_channel_scales(weight, calibration_inputs)
    affine = np.array([norm_gain / channel_scales, (norm_bias - input_mean) / channel_scales], np.float32)

    panel_count = -(-output_size // PANEL_COLUMNS)
    panels = allocate_aligned_zeros(panel_count, PANEL_COLUMNS * input_size // 4).view(np.int32)
    column_terms = allocate_aligned_zeros(6 * panel_count, PANEL_COLUMNS).reshape(2, panel_count, 3, PANEL_COLUMNS)
    biases = np.full(panel_count * PANEL_COLUMNS, -1e30, np.float32)  # padding columns have probability 0
    biases[:output_size] = 0 if bias is None else bias
    column_terms[0, :, 2] = biases.reshape(panel_count, -1)
    layer = Int8Linear(
        affine, panels.reshape(panel_count, -1, PANEL_COLUMNS), column_terms, output_size, int(transform), epsilon
    )
    weight_affine = np.array([channel_scales, np.zeros(input_size)], np.float32)
    product = layer.list_operations(Buffer.INPUTS, Buffer.OUTPUTS)[1]
    Program([{**product, "opcode": Opcode.PACK, "source": Buffer.INPUTS, "affine": weight_affine}]).run_operations(
        output_size,
        {Buffer.INPUTS: np.ascontiguousarray(weight, np.float32), Buffer.OUTPUTS: input_mean.astype(np.float32)[None]},
    )
    column_terms[1, :, :2] = column_terms[0, :, :2]  # the second plane adds no bias
    return layer


def _compute_channel_scales(weight: np.ndarray, calibration_inputs: np.ndarray) -> np.ndarray:
    """Return SmoothQuant's divisor of each input channel, with the random sign of a randomized Hadamard transform."""
    weight_sample = weight[:: max(1, len(weight) // 512)]
    # A channel that is small on the calibration text can be large on other text, so both magnitudes have a floor.
    input_magnitudes, weight_magnitudes = (
        np.maximum(magnitudes, 0.5 * np.median(magnitudes) + 1e-8)
        for magnitudes in (calibration_inputs.std(0), np.sqrt((weight_sample**2).mean(0)))
    )
    return np.sqrt(input_magnitudes / weight_magnitudes) * np.random.default_rng(0).choice([-1, 1], weight.shape[1])
