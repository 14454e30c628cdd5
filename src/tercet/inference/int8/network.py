"""A causal language model whose linear layers are packed for the int8 kernels."""

import functools
from dataclasses import dataclass

import numpy as np

from tercet.inference.int8.attention import TokenLayout
from tercet.inference.int8.forward import BlockStack, Int8Block
from tercet.inference.int8.linear import Int8Linear


@dataclass(frozen=True)
class Norm:
    """A layer norm, or an RMS norm if `bias` is None."""

    gain: np.ndarray
    bias: np.ndarray | None
    epsilon: float

    def __call__(self, inputs: np.ndarray) -> np.ndarray:  # [rows, hidden]
        outputs = inputs.copy() if self.bias is None else inputs - inputs.mean(1, keepdims=True)
        outputs /= np.sqrt(np.einsum("ij,ij->i", outputs, outputs) / outputs.shape[1] + self.epsilon)[:, None]
        outputs *= self.gain
        return outputs if self.bias is None else np.add(outputs, self.bias, out=outputs)


@dataclass(frozen=True)
class Int8Network:
    token_embeddings: np.ndarray  # float16 [vocabulary, hidden]
    position_embeddings: np.ndarray | None  # [context length, hidden], if they are learned
    rotary_table: np.ndarray | None  # see `compute_attention`
    blocks: list[Int8Block]
    final_norm: Norm  # also fused into `lm_head`
    lm_head: Int8Linear
    kv_head_count: int
    head_size: int

    @functools.cached_property
    def stack(self) -> BlockStack:
        return BlockStack(self.blocks, self.kv_head_count, self.head_size, self.rotary_table)

    def embed_tokens(self, tokens: np.ndarray, positions: np.ndarray) -> np.ndarray:  # float32 [tokens, hidden]
        embeddings = self.token_embeddings[tokens].astype(np.float32)
        return embeddings if self.position_embeddings is None else embeddings + self.position_embeddings[positions]

    def apply_final_norm(self, residuals: np.ndarray) -> np.ndarray:
        return self.final_norm(residuals)


def build_token_layout(lengths: list[int], is_causal: bool = True) -> TokenLayout:
    """Return the layout of complete sequences of `lengths`, in consecutive slots of a KV cache."""
    starts = np.cumsum([0, *lengths[:-1]])
    sequence_indices = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(len(sequence_indices)) - starts[sequence_indices]
    slot_table = np.minimum(starts[:, None] + np.arange(max(lengths)), len(positions) - 1)
    attention_lengths = positions + 1 if is_causal else np.repeat(lengths, lengths)
    return TokenLayout(slot_table, sequence_indices, positions, attention_lengths)
