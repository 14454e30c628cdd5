"""The metadata and tensors of each architecture, in llama.cpp's names and layouts."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import gguf
import numpy as np

from tercet.export.errors import UnsupportedExportError
from tercet.inference.int8.architectures import Architecture, get_rotary_base, read_architecture
from tercet.inference.weights import OUTPUT_WEIGHT, Weights

# GGUF's name of an architecture is transformers' model type.
_MODEL_TYPES = {
    "gpt2": gguf.MODEL_ARCH.GPT2,
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}


@dataclass(frozen=True)
class GgufTensor:
    name: str
    shape: tuple[int, ...]
    read_values: Callable[[], np.ndarray]  # in float32


class GgufNetwork:
    def __init__(self, weights: Weights) -> None:
        """Raise `UnsupportedExportError` if llama.cpp would not compute the same function."""
        self.weights, self.model_type = weights, weights.config.get("model_type", "unknown")
        if self.model_type not in _MODEL_TYPES:
            raise UnsupportedExportError(f"its architecture is {self.model_type}")
        architecture = read_architecture(weights.config)
        if not architecture or not self._is_implemented(architecture):
            raise UnsupportedExportError(f"its config.json describes an unsupported variant of {self.model_type}")
        self.architecture = architecture

    def add_metadata(self, writer: gguf.GGUFWriter) -> None:
        architecture = self.architecture
        writer.add_vocab_size(architecture.vocabulary_size)
        writer.add_context_length(architecture.context_length)
        writer.add_block_count(architecture.layer_count)
        writer.add_embedding_length(architecture.hidden_size)
        writer.add_feed_forward_length(architecture.intermediate_size)
        writer.add_head_count(architecture.head_count)
        writer.add_head_count_kv(architecture.kv_head_count)
        if self.model_type == "gpt2":
            writer.add_layer_norm_eps(architecture.norm_epsilon)
            return
        writer.add_layer_norm_rms_eps(architecture.norm_epsilon)
        writer.add_key_length(architecture.head_size)
        writer.add_value_length(architecture.head_size)
        writer.add_rope_dimension_count(architecture.head_size)
        writer.add_rope_freq_base(get_rotary_base(self.weights.config))

    def iter_tensors(self) -> Iterator[GgufTensor]:
        architecture, names = self.architecture, self.architecture.names
        name_map = gguf.get_tensor_name_map(_MODEL_TYPES[self.model_type], architecture.layer_count)
        block_modules = (*names.norms, *names.head_norms, *names.qkv, names.attention_output, *names.up, names.down)
        modules = [names.token_embeddings, names.position_embeddings, names.outer_norm]
        modules += [
            f"{names.block_prefix}.{i}.{name}" for i in range(architecture.layer_count) for name in block_modules
        ]
        prefix = "transformer." if self.model_type == "gpt2" else "model."
        for module in filter(None, modules):
            for suffix in (".weight", ".bias")[: 1 + self.weights.has_tensor(f"{module}.bias")]:
                yield self._describe_tensor(module + suffix, name_map[prefix + module] + suffix)
        if not self.weights.has_tied_embeddings:  # otherwise llama.cpp reuses the token embeddings
            yield self._describe_tensor(OUTPUT_WEIGHT, "output.weight")
        if (divisors := self._compute_frequency_divisors(architecture)) is not None:
            yield GgufTensor("rope_freqs.weight", divisors.shape, divisors.copy)

    def _describe_tensor(self, name: str, gguf_name: str) -> GgufTensor:
        shape, read_values = self.weights.get_shape(name), functools.partial(self.weights.read_tensor, name)
        if self.architecture.is_transposed and gguf_name.startswith("blk."):
            return GgufTensor(gguf_name, shape[::-1], lambda: np.ascontiguousarray(read_values().T))
        if self.model_type == "llama" and gguf_name.split(".")[-2] in ("attn_q", "attn_k"):
            return GgufTensor(gguf_name, shape, lambda: _interleave_halves(read_values(), self.architecture.head_size))
        return GgufTensor(gguf_name, shape, read_values)

    def _is_implemented(self, architecture: Architecture) -> bool:
        """Ollama expects a query bias of the hidden size. llama.cpp reads frequency divisors only for Llama."""
        has_bias = self.weights.has_tensor("layers.0.self_attn.q_proj.bias")
        query_size = architecture.head_count * architecture.head_size
        if has_bias and (self.model_type == "qwen3" or query_size != architecture.hidden_size):
            return False
        return self.model_type == "llama" or self._compute_frequency_divisors(architecture) is None

    def _compute_frequency_divisors(self, architecture: Architecture) -> np.ndarray | None:
        """Return the ratio of each default rotary frequency to the scaled one, or None if there is no scaling."""
        if (frequencies := architecture.rotary_frequencies) is None:
            return None
        exponents = np.linspace(0, 1, len(frequencies), endpoint=False)
        divisors = get_rotary_base(self.weights.config) ** -exponents / frequencies
        return None if np.allclose(divisors, 1) else divisors.astype(np.float32)


def _interleave_halves(values: np.ndarray, head_size: int) -> np.ndarray:
    """transformers rotates the pairs of rows (i, i + head_size / 2) of a head, and llama.cpp's Llama (2i, 2i + 1)."""
    return values.reshape(-1, 2, head_size // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
