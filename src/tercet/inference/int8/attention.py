"""Attention over a paged KV cache. A sequence is a list of slots, so sequences share a prefix without copying it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tercet.inference.int8.packing import HEAD_SIZE_MULTIPLE, KV_DTYPE
from tercet.inference.int8.program import Operation, Program, check_array, check_matrix, load_kernels
from tercet.inference.int8.records import ATTENTION, QUERY_TILE_SIZE, Buffer, Opcode
from tercet.native.library import get_address
from tercet.native.target import LANES, allocate_aligned_zeros


@dataclass(frozen=True)
class TokenLayout:
    """The sequence and the cache slots of each token of a forward pass."""

    slot_table: np.ndarray  # [sequences, length]: the cache slot of each position
    sequence_indices: np.ndarray  # [tokens]
    positions: np.ndarray  # [tokens]
    attention_lengths: np.ndarray  # [tokens]: each token attends to this many positions from its sequence's start

    def select_tokens(self, indices: np.ndarray) -> Self:
        return replace(
            self,
            sequence_indices=self.sequence_indices[indices],
            positions=self.positions[indices],
            attention_lengths=self.attention_lengths[indices],
        )


class HeadNorm(NamedTuple):
    """An RMS norm of each query head and key head, before the rotary embedding."""

    gains: np.ndarray  # float32 [2, head size]: of queries, and of keys
    epsilon: float


def allocate_kv_cache(layer_count: int, kv_head_count: int, slot_count: int, head_size: int) -> np.ndarray:
    """Return zeros of `packing.KV_DTYPE` with shape [layers, KV heads, 2, slots, head size]."""
    shape = layer_count, kv_head_count, 2, slot_count, head_size
    size = math.prod(shape)
    return allocate_aligned_zeros(1, size * KV_DTYPE.itemsize // 4)[0].view(KV_DTYPE)[:size].reshape(shape)


def compute_attention(
    qkv: np.ndarray,  # [tokens, (heads + 2·KV heads)·head size]
    kv_cache: np.ndarray,  # one layer of `allocate_kv_cache`
    layout: TokenLayout,
    outputs: np.ndarray,  # [tokens, heads·head size]
    rotary_table: np.ndarray | None = None,  # [positions, 2, head size / 2]: cosines and sines
    head_norm: HeadNorm | None = None,
) -> None:
    """Store the tokens' keys and values in `kv_cache`, and then write each token's attention result to `outputs`."""
    kv_head_count, _, _, head_size = kv_cache.shape
    check_matrix("qkv", qkv, len(layout.positions), outputs.shape[1] + 2 * kv_head_count * head_size)
    check_matrix("outputs", outputs, len(qkv), head_size, is_output=True)
    program = Program(list_attention_operations(0, head_size, head_norm))
    buffers = {Buffer.QKV: qkv, Buffer.ATTENDED: outputs}
    run_with_attention(program, buffers, layout, kv_cache[None], outputs.shape[1] // head_size, rotary_table)


def list_attention_operations(layer_index: int, head_size: int, head_norm: HeadNorm | None) -> list[Operation]:
    fields: Operation = {"source": Buffer.QKV, "target": Buffer.ATTENDED, "layer_index": layer_index}
    if head_norm is not None:
        check_array("head_norm.gains", head_norm.gains, np.float32, (2, head_size))
        fields = {**fields, "affine": head_norm.gains, "epsilon": head_norm.epsilon}
    return [{"opcode": Opcode.STORE_KV, **fields}, {"opcode": Opcode.ATTEND, **fields}]


def run_with_attention(
    program: Program,
    buffers: Mapping[Buffer, np.ndarray],
    layout: TokenLayout,
    kv_cache: np.ndarray,
    head_count: int,
    rotary_table: np.ndarray | None,
    plane_count: int = 1,
) -> None:
    """Check the arguments of attention, and run `program` with a row for each token of `layout`."""
    layer_count, kv_head_count, _, slot_count, head_size = kv_cache.shape
    if head_size % HEAD_SIZE_MULTIPLE or head_count % kv_head_count:
        raise ValueError(
            f"head_size ({head_size}) must be a multiple of {HEAD_SIZE_MULTIPLE}, "
            f"and head_count ({head_count}) of kv_head_count ({kv_head_count})."
        )
    check_array("kv_cache", kv_cache, KV_DTYPE, (max(1, layer_count), kv_head_count, 2, slot_count, head_size))
    token_count, (sequence_count, max_length) = len(layout.positions), layout.slot_table.shape
    slot_table = np.ascontiguousarray(layout.slot_table, np.int64)
    token_arrays = np.array([layout.sequence_indices, layout.positions, layout.attention_lengths], np.int64)
    rotary_fields = 0, max_length
    if rotary_table is not None and len(rotary_table):
        check_array("rotary_table", rotary_table, np.float32, (len(rotary_table), 2, head_size // 2))
        rotary_fields = get_address(rotary_table), len(rotary_table)
    table_fields = get_address(slot_table), sequence_count, max_length
    cache_fields = get_address(kv_cache), layer_count, kv_head_count, slot_count, head_size, head_count
    attention = np.array((*table_fields, *map(get_address, token_arrays), *rotary_fields, *cache_fields), ATTENTION)
    if (token := load_kernels().call_function("find_invalid_token", attention, token_count)) >= 0:
        raise IndexError(
            f"Token {token}, with sequence index, position and attention length {token_arrays[:, token].tolist()}, is "
            f"outside the slot table {slot_table.shape}, the {rotary_fields[1]} positions or the {slot_count} slots."
        )
    scratch_size = QUERY_TILE_SIZE * (head_size + max_length + 2 * LANES)
    program.run_operations(token_count, buffers, plane_count, scratch_size, attention)
