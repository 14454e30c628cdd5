"""The forward pass through a transformer's blocks, as one native call."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tercet.inference.int8.attention import HeadNorm, TokenLayout, list_attention_operations, run_with_attention
from tercet.inference.int8.linear import Int8Linear
from tercet.inference.int8.program import Operation, Program, check_array, check_matrix
from tercet.inference.int8.records import Buffer, Opcode
from tercet.native.target import allocate_aligned_empty


class PostNorms(NamedTuple):
    """The layer norms of a post-norm block, such as BERT's."""

    affines: np.ndarray  # float32 [2, 2, hidden]: after attention and after the MLP, the gains and the biases
    epsilon: float


@dataclass(frozen=True)
class Int8Block:
    qkv: Int8Linear
    attention_output: Int8Linear
    up: Int8Linear
    down: Int8Linear
    head_norm: HeadNorm | None = None
    post_norms: PostNorms | None = None


class BlockStack:
    def __init__(
        self, blocks: Sequence[Int8Block], kv_head_count: int, head_size: int, rotary_table: np.ndarray | None = None
    ) -> None:
        self.blocks, self.kv_head_count, self.head_size = blocks, kv_head_count, head_size
        self.rotary_table = rotary_table  # see `compute_attention`
        self.hidden_size, attended_size = blocks[0].qkv.source_size, blocks[0].attention_output.source_size
        self.head_count = attended_size // head_size
        self.buffer_sizes = {
            Buffer.INPUTS: self.hidden_size,
            Buffer.QKV: max(block.qkv.padded_output_size for block in blocks),
            Buffer.ATTENDED: attended_size,
            Buffer.OUTPUTS: max(block.up.padded_output_size for block in blocks),
        }
        for index, block in enumerate(blocks):
            self._check_block(index, block)
        self.program = Program([item for index in range(len(blocks)) for item in self._list_operations(index)])

    def compute_residuals(
        self,
        embeddings: np.ndarray,  # [tokens, hidden]
        layout: TokenLayout,
        kv_cache: np.ndarray,  # if it has one layer, every layer overwrites that one
        plane_count: int = 1,  # see `Int8Linear`
        residual_offsets: np.ndarray | None = None,  # [layers, tokens, hidden]: added to each layer's input
        output_indices: np.ndarray | None = None,  # of the tokens to return; by default, all
    ) -> np.ndarray:
        """Return the residual stream [outputs, hidden] after the last block."""
        token_count = len(layout.positions)
        if len(kv_cache) not in (1, len(self.blocks)) or kv_cache.shape[1::3] != (self.kv_head_count, self.head_size):
            raise ValueError(
                f"kv_cache must have {len(self.blocks)} layers or 1, and {self.kv_head_count} KV heads of size "
                f"{self.head_size}, but has shape {kv_cache.shape}."
            )
        buffers = {name: allocate_aligned_empty(token_count, size) for name, size in self.buffer_sizes.items()}
        buffers[Buffer.INPUTS][:] = embeddings
        if residual_offsets is not None:
            offsets = np.ascontiguousarray(residual_offsets, np.float32).reshape(-1, self.hidden_size)
            check_matrix("residual_offsets", offsets, len(self.blocks) * token_count, self.hidden_size)
            buffers[Buffer.RESIDUAL_OFFSETS] = offsets
        arguments = kv_cache, self.head_count, self.rotary_table, plane_count
        if output_indices is None or len(output_indices) >= token_count:
            run_with_attention(self.program, buffers, layout, *arguments)
            return buffers[Buffer.INPUTS] if output_indices is None else buffers[Buffer.INPUTS][output_indices]
        # Once the last block has stored its keys and values, only the output tokens affect the result.
        first_program, second_program = self._split_programs
        run_with_attention(first_program, buffers, layout, *arguments)
        output_indices = np.asarray(output_indices, np.int64)
        buffers = {name: buffers[name][output_indices] for name in self.buffer_sizes}
        run_with_attention(second_program, buffers, layout.select_tokens(output_indices), *arguments)
        return buffers[Buffer.INPUTS]

    @functools.cached_property
    def _split_programs(self) -> tuple[Program, Program]:
        """The operations before the last block's `ATTEND`, and the remaining ones."""
        index = np.flatnonzero(self.program.records["opcode"] == Opcode.ATTEND)[-1]
        return Program(self.program.operations[:index]), Program(self.program.operations[index:])

    def _list_operations(self, index: int) -> list[Operation]:
        block, residuals = self.blocks[index], Buffer.INPUTS
        in_place = {"target": residuals, "size": self.hidden_size}
        norms: list[list[Operation]] = [[], []]
        if block.post_norms is not None:
            affines, epsilon = block.post_norms
            norms = [[{"opcode": Opcode.NORMALIZE, "affine": a, "epsilon": epsilon, **in_place}] for a in affines]
        return [
            {"opcode": Opcode.ADD_OFFSETS, "source": Buffer.RESIDUAL_OFFSETS, "layer_index": index, **in_place},
            *block.qkv.list_operations(residuals, Buffer.QKV),
            *list_attention_operations(index, self.head_size, block.head_norm),
            *block.attention_output.list_operations(Buffer.ATTENDED, residuals, should_accumulate=True),
            *norms[0],
            *block.up.list_operations(residuals, Buffer.OUTPUTS),
            *block.down.list_operations(Buffer.OUTPUTS, residuals, should_accumulate=True),
            *norms[1],
        ]

    def _check_block(self, index: int, block: Int8Block) -> None:
        hidden_size, attended_size = self.hidden_size, self.head_count * self.head_size
        expected_sizes = [
            (hidden_size, attended_size + 2 * self.kv_head_count * self.head_size),
            (attended_size, hidden_size),
            (hidden_size, block.down.source_size),
            (block.up.output_size, hidden_size),
        ]
        layers = block.qkv, block.attention_output, block.up, block.down
        if (sizes := [(layer.source_size, layer.output_size) for layer in layers]) != expected_sizes:
            raise ValueError(f"The layers of block {index} must have the sizes {expected_sizes}, but have {sizes}.")
        if block.post_norms is not None:
            check_array("post_norms.affines", block.post_norms.affines, np.float32, (2, 2, hidden_size))
