"""The architectures that the int8 kernels run: their sizes from a transformers config, and their tensor names.

Sliding-window attention, rotary embeddings other than `default`, `linear` and `llama3`, and layer sizes that are not
multiples of 64 are not supported, and run through transformers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tercet.inference.int8.packing import HEAD_SIZE_MULTIPLE, INPUT_SIZE_MULTIPLE, InputTransform

type Config = dict[str, Any]

_TANH_GELUS = ("gelu_new", "gelu_pytorch_tanh")


@dataclass(frozen=True)
class ModuleNames:
    """Names in transformers' base model. Those of a block follow `block_prefix`; a tuple's layers are fused."""

    token_embeddings: str
    position_embeddings: str | None
    outer_norm: str  # after the last block; in BERT, before the first
    block_prefix: str
    qkv: tuple[str, ...]
    attention_output: str
    up: tuple[str, ...]
    down: str
    norms: tuple[str, str]  # of the attention and of the MLP
    head_norms: tuple[str, ...] = ()  # of the queries and of the keys


@dataclass(frozen=True)
class Architecture:
    names: ModuleNames
    vocabulary_size: int
    context_length: int
    layer_count: int
    hidden_size: int
    intermediate_size: int
    head_count: int
    kv_head_count: int
    head_size: int
    norm_epsilon: float
    norm: InputTransform = InputTransform.LAYER_NORM
    activation: InputTransform = InputTransform.GELU
    rotary_frequencies: np.ndarray | None = None  # [head size / 2], in radians per position
    is_transposed: bool = False  # whether a block's weights are stored as [inputs, outputs]
    is_causal: bool = True  # otherwise BERT, in which attention is bidirectional and a norm follows each residual sum


_GPT2_NAMES = ModuleNames(
    "wte", "wpe", "ln_f", "h", ("attn.c_attn",), "attn.c_proj", ("mlp.c_fc",), "mlp.c_proj", ("ln_1", "ln_2")
)
_LLAMA_NAMES = ModuleNames(
    "embed_tokens",
    None,
    "norm",
    "layers",
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "self_attn.o_proj",
    ("mlp.gate_proj", "mlp.up_proj"),
    "mlp.down_proj",
    ("input_layernorm", "post_attention_layernorm"),
)
_BERT_NAMES = ModuleNames(
    "embeddings.word_embeddings",
    "embeddings.position_embeddings",
    "embeddings.LayerNorm",
    "encoder.layer",
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention.output.dense",
    ("intermediate.dense",),
    "output.dense",
    ("attention.output.LayerNorm", "output.LayerNorm"),
)


def parse_architecture(config: Config, is_causal: bool = True) -> Architecture | None:
    """Return None if the kernels do not implement `config`. transformers then runs it, or reports what is invalid."""
    if not (architecture := read_architecture(config)) or architecture.is_causal != is_causal:
        return None
    head_count, kv_head_count, head_size = architecture.head_count, architecture.kv_head_count, architecture.head_size
    sizes = architecture.vocabulary_size, architecture.context_length, architecture.layer_count
    input_sizes = architecture.hidden_size, architecture.intermediate_size
    is_supported = (
        all(type(size) is int and size > 0 for size in (*sizes, *input_sizes, head_count, kv_head_count, head_size))
        and all(size % INPUT_SIZE_MULTIPLE == 0 for size in (*input_sizes, head_count * head_size))
        and head_size % HEAD_SIZE_MULTIPLE == 0
        and head_count % kv_head_count == 0
    )
    return architecture if is_supported else None


def read_architecture(config: Config) -> Architecture | None:
    """Like `parse_architecture`, but accept sizes that the kernels do not."""
    try:
        return None if config.get("quantization_config") else _PARSERS[config["model_type"]](config)
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError):
        return None


def get_rotary_base(config: Config) -> float:
    return float(_get_rotary_parameters(config).get("rope_theta", 10_000))


def _get_rotary_parameters(config: Config) -> Config:
    return config | (config.get("rope_scaling") or config.get("rope_parameters") or {})


def _parse_gpt2(config: Config) -> Architecture | None:
    if (
        config.get("activation_function", "gelu_new") not in _TANH_GELUS
        or not config.get("scale_attn_weights", True)
        or config.get("scale_attn_by_inverse_layer_idx")
    ):
        return None
    hidden_size, head_count = config["n_embd"], config["n_head"]
    return Architecture(
        _GPT2_NAMES,
        config["vocab_size"],
        config["n_positions"],
        config["n_layer"],
        hidden_size,
        config.get("n_inner") or 4 * hidden_size,
        head_count,
        head_count,
        hidden_size // head_count,
        float(config.get("layer_norm_epsilon", 1e-5)),
        is_transposed=True,
    )


def _parse_llama(config: Config) -> Architecture | None:
    """Also Qwen2, which adds biases, and Qwen3, which normalizes each query and key."""
    has_sliding_window = config.get("use_sliding_window") or set(config.get("layer_types") or ()) - {"full_attention"}
    is_qwen3, head_count = config["model_type"] == "qwen3", config["num_attention_heads"]
    head_size = config.get("head_dim") or (128 if is_qwen3 else config["hidden_size"] // head_count)
    frequencies = _compute_rotary_frequencies(config, head_size)
    if config.get("hidden_act", "silu") != "silu" or has_sliding_window or frequencies is None:
        return None
    return Architecture(
        replace(_LLAMA_NAMES, head_norms=("self_attn.q_norm", "self_attn.k_norm")) if is_qwen3 else _LLAMA_NAMES,
        *_get_sizes(config),
        head_count,
        config.get("num_key_value_heads") or head_count,
        head_size,
        float(config.get("rms_norm_eps", 1e-6)),
        InputTransform.RMS_NORM,
        InputTransform.SWIGLU,
        frequencies,
    )


def _parse_bert(config: Config) -> Architecture | None:
    has_absolute_positions = config.get("position_embedding_type", "absolute") == "absolute"
    if config.get("hidden_act", "gelu") != "gelu" or config.get("is_decoder") or not has_absolute_positions:
        return None
    head_count, epsilon = config["num_attention_heads"], float(config.get("layer_norm_eps", 1e-12))
    head_size = config["hidden_size"] // head_count
    return Architecture(_BERT_NAMES, *_get_sizes(config), head_count, head_count, head_size, epsilon, is_causal=False)


def _get_sizes(config: Config) -> tuple[int, int, int, int, int]:
    return (
        config["vocab_size"],
        config["max_position_embeddings"],
        config["num_hidden_layers"],
        config["hidden_size"],
        config["intermediate_size"],
    )


def _compute_rotary_frequencies(config: Config, head_size: int) -> np.ndarray | None:
    """Return None for a type whose frequencies depend on the length, or that scales the attention scores."""
    parameters = _get_rotary_parameters(config)
    rope_type = parameters.get("rope_type") or parameters.get("type") or "default"
    if rope_type not in ("default", "linear", "llama3") or parameters.get("partial_rotary_factor") not in (None, 1):
        return None
    frequencies = get_rotary_base(config) ** -(np.arange(0, head_size, 2) / head_size)
    if rope_type == "default":
        return frequencies
    if rope_type == "llama3":  # high frequencies are not scaled, and medium ones are interpolated
        original_length = parameters.get("original_max_position_embeddings") or config["max_position_embeddings"]
        cycle_counts = original_length * frequencies / (2 * math.pi)
        limits = parameters["low_freq_factor"], parameters["high_freq_factor"]
        return frequencies * np.interp(cycle_counts, limits, (1 / parameters["factor"], 1))
    return frequencies / parameters["factor"]


_PARSERS: dict[str, Callable[[Config], Architecture | None]] = {
    "gpt2": _parse_gpt2,
    "llama": _parse_llama,
    "qwen2": _parse_llama,
    "qwen3": _parse_llama,
    "bert": _parse_bert,
}
