"""The records through which Python describes work to the kernels. An array is stored as its address."""

import enum

import numpy as np

QUERY_TILE_SIZE = 3  # queries that attention processes together
MAX_BLOCK_ROWS = 192  # quantized rows that are multiplied with each panel in turn
SOFTMAX_PART_COUNT = 16  # of the vocabulary; constant, so that the result does not depend on the thread count
SOFTMAX_STEP_COLUMNS = 256  # logits per row and step of the online softmax
ROW_PADDING_BYTES = 64  # of a quantized row, which keeps a tile's rows in different cache sets


class Opcode(enum.IntEnum):
    QUANTIZE = 0  # transform the rows of `source`, and write them to `QUANTIZED` and `ROW_SCALES`
    MULTIPLY = 1  # multiply the quantized rows with `panels`, and write or add the result to `target`
    SOFTMAX = 2  # like `MULTIPLY`, but write only each part's maximum and sum of exponentials, and the target's logit
    NORMALIZE = 3  # apply a layer norm to `target`
    ADD_OFFSETS = 4  # add this layer's rows of `source`, if that buffer exists, to `target`
    STORE_KV = 5  # write the keys and values in `source` to the KV cache
    ATTEND = 6  # write the attention result of the queries in `source` to `target`
    PACK = 7  # quantize the weight in `source` to `panels`; `target` is the mean input


class Buffer(enum.IntEnum):
    """An index into a call's table of matrices."""

    INPUTS = 0  # in a forward pass, the residual stream
    OUTPUTS = 1  # in a forward pass, the MLP's hidden layer
    QKV = 2
    ATTENDED = 3
    RESIDUAL_OFFSETS = 4  # [layers·rows, hidden]
    TARGETS = 5  # int64 [1, rows]
    QUANTIZED = 6  # bytes [planes·rows, inputs + padding]
    ROW_SCALES = 7  # [planes, rows]
    SCRATCH = 8  # a row for each thread
    COUNTERS = 9  # a cache line for each operation: int64 counts of its claimed jobs and its completed jobs


def _define_record(field_names: str, *other_fields: tuple[str, type]) -> np.dtype:
    return np.dtype([*((name, np.int64) for name in field_names.split()), *other_fields], align=True)


# One step of a program. `size` is the number of input channels; `affine` is float32 [2, size], or a `HeadNorm`'s gains.
OPERATION = _define_record(
    "opcode source target size affine transform panels panel_count column_terms should_accumulate layer_index",
    ("epsilon", np.float64),
)
# One execution of a program. `buffers` is int64 [len(Buffer), 2]: each matrix's address and its bytes per row.
CALL = _define_record("started_count operations operation_count buffers attention row_count plane_count thread_count")
# The arguments of attention; see `TokenLayout`. `rotary_table` is 0 without rotary embeddings.
ATTENTION = _define_record(
    "slot_table sequence_count max_length sequence_indices positions attention_lengths rotary_table position_count "
    "kv_cache layer_count kv_head_count slot_count head_size head_count"
)
