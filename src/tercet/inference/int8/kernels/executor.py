"""The exported kernels: the execution of a program's operations by several threads.

Each operation is divided into jobs, which threads claim with an atomic counter. A thread waits for the completion of
jobs, never for another thread's arrival, so one that starts late or is preempted between jobs delays no other.
"""

from typing import Any

import numpy as np

from tercet.inference.int8.kernels.attention import count_query_tiles, get_slots, run_attention, store_keys_and_values
from tercet.inference.int8.kernels.buffers import get_row
from tercet.inference.int8.kernels.instructions import (
    increment_counter,
    load_counter,
    load_integer,
    pause_core,
    sleep_thread,
)
from tercet.inference.int8.kernels.matmul import count_row_blocks, run_online_softmax, run_product
from tercet.inference.int8.kernels.quantization import add_offsets, normalize_row, pack_panel, quantize_row
from tercet.inference.int8.records import ATTENTION, CALL, OPERATION, SOFTMAX_PART_COUNT, Buffer, Opcode
from tercet.simd import native_function, view_array

__all__ = ["find_invalid_token", "run_program"]

_MAX_SPIN_COUNT = 10_000  # about 0.2 ms; a longer wait suggests that the thread with the missing job was preempted


def run_program(call_address: int) -> int:
    """Run jobs until every operation is complete."""
    call = view_array(call_address, 1, CALL)[0]
    thread_index = increment_counter(call_address)  # its first field, `started_count`
    if thread_index >= call.thread_count:  # OpenMP's pool can be larger
        return 0
    operations = view_array(call.operations, call.operation_count, OPERATION)
    attention = view_array(call.attention, 1, ATTENTION)[0]
    scratch = get_row(call, Buffer.SCRATCH.value, thread_index)
    for index in range(call.operation_count):
        job_count = _count_jobs(call, operations[index], attention)
        if job_count == 0:
            continue
        claimed_count = get_row(call, Buffer.COUNTERS.value, index)
        completed_count = claimed_count + 8
        job = increment_counter(claimed_count)
        while job < job_count:
            _run_job(call, operations[index], attention, job, job_count, scratch)
            increment_counter(completed_count)
            job = increment_counter(claimed_count)
        spin_count = 0
        while load_counter(completed_count) < job_count:
            spin_count += 1
            if spin_count < _MAX_SPIN_COUNT:
                pause_core()
            else:
                sleep_thread()
    return 0


@native_function
def _count_jobs(call: Any, operation: Any, attention: Any) -> int:
    # With few rows, more jobs than threads would cost more in synchronization than they save by balancing the load.
    part_count = call.thread_count * min(1 + call.row_count // 16, 8)
    if operation.opcode == Opcode.MULTIPLY.value:
        return count_row_blocks(call, operation) * min(part_count, operation.panel_count)
    if operation.opcode == Opcode.SOFTMAX.value:
        return count_row_blocks(call, operation) * SOFTMAX_PART_COUNT
    if operation.opcode == Opcode.ATTEND.value:
        return attention.kv_head_count * min(part_count, count_query_tiles(call, attention))
    if operation.opcode == Opcode.PACK.value:
        return operation.panel_count
    if operation.opcode == Opcode.ADD_OFFSETS.value and get_row(call, operation.source, 0) == 0:
        return 0
    return min(part_count, call.row_count)


@native_function
def _run_job(call: Any, operation: Any, attention: Any, job: int, job_count: int, scratch: int) -> None:
    opcode = operation.opcode
    if opcode == Opcode.MULTIPLY.value:
        run_product(call, operation, job, job_count)
    elif opcode == Opcode.SOFTMAX.value:
        run_online_softmax(call, operation, job, scratch)
    elif opcode == Opcode.ATTEND.value:
        run_attention(call, operation, attention, job, job_count, scratch)
    elif opcode == Opcode.PACK.value:
        pack_panel(call, operation, job, scratch)
    else:
        for row in range(call.row_count * job // job_count, call.row_count * (job + 1) // job_count):
            if opcode == Opcode.QUANTIZE.value:
                quantize_row(call, operation, row, scratch)
            elif opcode == Opcode.STORE_KV.value:
                store_keys_and_values(call, operation, attention, row, scratch)
            elif opcode == Opcode.NORMALIZE.value:
                normalize_row(call, operation, row)
            else:
                add_offsets(call, operation, row)


def find_invalid_token(attention_address: int, token_count: int) -> int:
    """Return the index of the first token for which attention would access memory out of bounds, or −1."""
    attention = view_array(attention_address, 1, ATTENTION)[0]
    for token in range(token_count):
        position, length = load_integer(attention.positions, token), load_integer(attention.attention_lengths, token)
        if not (
            0 <= load_integer(attention.sequence_indices, token) < attention.sequence_count
            and 0 <= position < min(attention.max_length, attention.position_count)
            and 0 < length <= attention.max_length
        ):
            return token
        slots = get_slots(attention, token)
        max_slot = np.uint64(load_integer(slots, position))  # unsigned, so that a negative slot is too large
        for index in range(length):
            max_slot = max(max_slot, np.uint64(load_integer(slots, index)))
        if max_slot >= np.uint64(attention.slot_count):
            return token
    return -1
