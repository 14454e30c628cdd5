"""Conversion of a transformers network to int8, one layer at a time.

Each linear layer is quantized for its inputs on a calibration text, which is passed through the float32 layers.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tercet.errors import ModelError
from tercet.inference.examples import Tokens
from tercet.inference.int8.architectures import Architecture
from tercet.inference.int8.attention import HeadNorm, allocate_kv_cache, compute_attention
from tercet.inference.int8.forward import Int8Block, PostNorms
from tercet.inference.int8.linear import Int8Linear, quantize_linear
from tercet.inference.int8.network import Int8Network, Norm, build_token_layout
from tercet.inference.int8.packing import InputTransform
from tercet.inference.model import TextModel
from tercet.native.target import allocate_aligned_zeros

CALIBRATION_TEXTS = [
    "Hi! How was your weekend?",
    "Pretty good, thanks. We drove 3 hours to the coast, but it rained and I forgot my coat.",
    "oh no lol... what did you do then",
    "The museum was open, so Anna bought tickets for $12. Have you ever been there?",
    "응, 작년에 가 봤어. 정말 좋더라!",
    "No, I don't think so. Is the work there mostly modern art?",
]


class TensorSource(Protocol):
    """`tercet.inference.weights.Weights`, or a torch network in memory."""

    config: dict[str, Any]

    def has_tensor(self, name: str) -> bool: ...

    def read_tensor(self, name: str) -> np.ndarray:
        """Return a float32 tensor, which the caller does not modify."""


def build_calibration_tokens(model: TextModel) -> Tokens:
    tokens = [token for turn in model.encode_texts(CALIBRATION_TEXTS) for token in (*turn, model.eos_token)]
    return [token for token in tokens if token < model.vocabulary_size][: model.context_length]


def convert_network(source: TensorSource, architecture: Architecture, calibration_tokens: Tokens) -> Int8Network:
    """Convert a causal language model."""
    converter = Converter(source, architecture, [calibration_tokens])
    token_embeddings, position_embeddings = converter.read_embeddings()
    residuals = token_embeddings[calibration_tokens].astype(np.float32)
    if position_embeddings is not None:
        residuals += position_embeddings[: len(residuals)]
    blocks, residuals = converter.convert_blocks(residuals)
    final_norm = converter.read_norm(architecture.names.outer_norm)
    weight = converter.read_tensor("lm_head.weight", architecture.vocabulary_size, architecture.hidden_size)
    lm_head = converter.quantize_layer(weight, None, final_norm(residuals), architecture.norm, final_norm)
    shape = architecture.kv_head_count, architecture.head_size
    return Int8Network(
        token_embeddings, position_embeddings, converter.rotary_table, blocks, final_norm, lm_head, *shape
    )


class Converter:
    """Runs `sequences` through the float32 blocks while it quantizes them. The first sequence calibrates them."""

    def __init__(self, source: TensorSource, architecture: Architecture, sequences: Sequence[Tokens]) -> None:
        self.source, self.architecture = source, architecture
        self._layout = build_token_layout(list(map(len, sequences)), architecture.is_causal)
        self._calibration_rows = slice(1, len(sequences[0]))  # the first token's activations are outliers
        self.rotary_table = None
        if architecture.rotary_frequencies is not None:
            positions = np.arange(architecture.context_length, dtype=np.float32)
            angles = positions[:, None] * architecture.rotary_frequencies.astype(np.float32)
            self.rotary_table = np.stack([np.cos(angles), np.sin(angles)], 1)

    def read_tensor(self, name: str, *expected_shape: int) -> np.ndarray:
        tensor = self.source.read_tensor(name)
        if tensor.shape != expected_shape or tensor.dtype != np.float32:
            raise ModelError(
                f"The model's tensor {name} is {tensor.dtype} {tensor.shape}, and its config.json requires floats "
                f"{expected_shape}. Copy or download the complete model again."
            )
        return tensor

    def read_embeddings(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the token embeddings in float16, and any position embeddings in float32."""
        architecture, names = self.architecture, self.architecture.names
        tokens = self.read_tensor(
            f"{names.token_embeddings}.weight", architecture.vocabulary_size, architecture.hidden_size
        )
        if not names.position_embeddings:
            return tokens.astype(np.float16), None
        shape = architecture.context_length, architecture.hidden_size
        return tokens.astype(np.float16), self.read_tensor(f"{names.position_embeddings}.weight", *shape).copy()

    def read_norm(self, name: str) -> Norm:
        size, has_bias = self.architecture.hidden_size, self.architecture.norm == InputTransform.LAYER_NORM
        bias = self.read_tensor(f"{name}.bias", size).copy() if has_bias else None
        return Norm(self.read_tensor(f"{name}.weight", size).copy(), bias, self.architecture.norm_epsilon)

    def convert_blocks(self, residuals: np.ndarray) -> tuple[list[Int8Block], np.ndarray]:
        """Return the blocks, and their float32 result for the embeddings `residuals` [tokens, hidden]."""
        blocks = []
        for index in range(self.architecture.layer_count):
            block, residuals = self._convert_block(f"{self.architecture.names.block_prefix}.{index}.", residuals)
            blocks.append(block)
        return blocks, residuals

    def quantize_layer(
        self,
        weight: np.ndarray,
        bias: np.ndarray | None,
        inputs: np.ndarray,
        transform: InputTransform,
        norm: Norm | None,
    ) -> Int8Linear:
        """`inputs` [tokens, inputs] are the result of `transform` and `norm`, which are fused into the layer."""
        norm_parameters = (norm.gain, 0.0 if norm.bias is None else norm.bias, norm.epsilon) if norm else None
        return quantize_linear(weight, bias, inputs[self._calibration_rows], transform, norm_parameters)

    def _convert_block(self, prefix: str, residuals: np.ndarray) -> tuple[Int8Block, np.ndarray]:
        architecture, names = self.architecture, self.architecture.names
        attention_norm, mlp_norm = (self.read_norm(prefix + name) for name in names.norms)
        head_norm = post_norms = None
        if names.head_norms:
            gains = [self.read_tensor(f"{prefix}{name}.weight", architecture.head_size) for name in names.head_norms]
            head_norm = HeadNorm(np.stack(gains), architecture.norm_epsilon)
        if not architecture.is_causal:
            affines = np.array([[norm.gain, norm.bias] for norm in (attention_norm, mlp_norm)])
            post_norms = PostNorms(affines, architecture.norm_epsilon)

        def convert_layer(
            layer_names: Sequence[str],
            output_size: int,
            inputs: np.ndarray,
            transform: InputTransform,
            norm: Norm | None = None,
        ) -> tuple[Int8Linear, np.ndarray]:
            if post_norms and norm:
                transform, norm = InputTransform.IDENTITY, None
            inputs = norm(inputs) if norm else _apply_activation(inputs, transform)
            weight, bias = self._read_linear([prefix + name for name in layer_names], output_size, inputs.shape[1])
            outputs = inputs @ weight.T + (0 if bias is None else bias)
            return self.quantize_layer(weight, bias, inputs, transform, norm), outputs

        qkv_size = (architecture.head_count + 2 * architecture.kv_head_count) * architecture.head_size
        qkv, projections = convert_layer(names.qkv, qkv_size, residuals, architecture.norm, attention_norm)
        attended, size = self._compute_attention(projections, head_norm), architecture.hidden_size
        output, update = convert_layer([names.attention_output], size, attended, InputTransform.IDENTITY)
        residuals = attention_norm(residuals + update) if post_norms else residuals + update
        up_size = len(names.up) * architecture.intermediate_size
        up, intermediate = convert_layer(names.up, up_size, residuals, architecture.norm, mlp_norm)
        down, update = convert_layer([names.down], size, intermediate, architecture.activation)
        residuals = mlp_norm(residuals + update) if post_norms else residuals + update
        return Int8Block(qkv, output, up, down, head_norm, post_norms), residuals

    def _read_linear(self, names: list[str], output_size: int, input_size: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the concatenated weights [outputs, inputs] and biases of the layers `names`."""
        architecture = self.architecture
        sizes = [output_size // len(names)] * len(names)
        if len(names) == 3:
            sizes = [
                count * architecture.head_size for count in (architecture.head_count, *[architecture.kv_head_count] * 2)
            ]
        weights = [
            self.read_tensor(f"{name}.weight", input_size, size).T
            if architecture.is_transposed
            else self.read_tensor(f"{name}.weight", size, input_size)
            for name, size in zip(names, sizes, strict=True)
        ]
        bias = None
        if self.source.has_tensor(f"{names[0]}.bias"):
            bias = np.concatenate(
                [self.read_tensor(f"{name}.bias", size) for name, size in zip(names, sizes, strict=True)]
            )
        return np.concatenate(weights) if len(weights) > 1 else weights[0], bias

    def _compute_attention(self, projections: np.ndarray, head_norm: HeadNorm | None) -> np.ndarray:
        architecture, token_count = self.architecture, len(projections)
        kv_cache = allocate_kv_cache(1, architecture.kv_head_count, token_count, architecture.head_size)
        attended = allocate_aligned_zeros(token_count, architecture.head_count * architecture.head_size)
        compute_attention(projections, kv_cache[0], self._layout, attended, self.rotary_table, head_norm)
        return attended


def _apply_activation(inputs: np.ndarray, activation: InputTransform) -> np.ndarray:
    if activation == InputTransform.GELU:
        return 0.5 * inputs * (1 + np.tanh(0.7978845608 * inputs * (1 + 0.044715 * inputs * inputs)))
    if activation == InputTransform.SWIGLU:
        gates, values = np.split(inputs, 2, axis=1)
        return 0.5 * gates * (1 + np.tanh(0.5 * gates)) * values  # the sigmoid through tanh, which cannot overflow
    return inputs
