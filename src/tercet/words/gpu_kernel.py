"""The window update of `update.py` as a Triton kernel. Programs run concurrently, and add their updates atomically."""

import triton
import triton.language as tl


@triton.jit
def train_windows(  # type: ignore[no-untyped-def]
    inputs,  # [words, dim]
    outputs,  # [words, dim]
    ids,  # [count]: the subsampled words, with -1 for a line end
    line_numbers,  # [count]: each id's line number
    radii,  # [count]
    noise,  # [count, NEGATIVE]
    rates,  # [count]
    losses,  # [programs, 2]: a sum, and the number of predictions in it
    count,
    DIM: tl.constexpr,
    WINDOW: tl.constexpr,
    NEGATIVE: tl.constexpr,
    IS_CBOW: tl.constexpr,
    CONTEXT_BLOCK: tl.constexpr,  # 2·WINDOW, 1 + NEGATIVE and DIM, rounded up to powers of two of at least 16
    TARGET_BLOCK: tl.constexpr,
    DIM_BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
):
    program = tl.program_id(0)
    ids_per_program = tl.cdiv(count, tl.num_programs(0))
    slot, k, d = tl.arange(0, CONTEXT_BLOCK), tl.arange(0, TARGET_BLOCK), tl.arange(0, DIM_BLOCK)[None, :]
    offset = slot - WINDOW + (slot >= WINDOW)
    label = tl.where(k == 0, 1.0, 0.0)[None, :]
    loss, predictions = tl.zeros((CONTEXT_BLOCK, TARGET_BLOCK), tl.float32), tl.zeros((CONTEXT_BLOCK,), tl.float32)
    for centre in range(program * ids_per_program, tl.minimum((program + 1) * ids_per_program, count)):
        word, position = tl.load(ids + centre), centre + offset
        radius = tl.where(word < 0, 0, tl.load(radii + centre))
        is_context = (tl.abs(offset) <= radius) & (position >= 0) & (position < count)
        context = tl.load(ids + position, is_context, -1)
        is_context &= (context >= 0) & (
            tl.load(line_numbers + position, is_context, -1) == tl.load(line_numbers + centre)
        )
        noise_word = tl.load(noise + centre * NEGATIVE + k - 1, (k > 0) & (k <= NEGATIVE), -1)
        target = tl.where(k == 0, word, tl.where(noise_word == word, -1, noise_word))
        v_pointers, v_mask = inputs + context.to(tl.int64)[:, None] * DIM + d, is_context[:, None] & (d < DIM)
        u_pointers, u_mask = outputs + target.to(tl.int64)[:, None] * DIM + d, (target >= 0)[:, None] & (d < DIM)
        v = tl.load(
            v_pointers, v_mask, 0.0, cache_modifier=".cg"
        )  # bypass L1, which does not see other programs' atomic adds
        u = tl.load(u_pointers, u_mask, 0.0, cache_modifier=".cg")
        weight = 1.0
        if IS_CBOW:  # every row becomes the mean, and so receives the mean's full update
            weight = 1.0 / tl.maximum(tl.sum(is_context.to(tl.float32)), 1.0)
            v = tl.broadcast_to(tl.sum(v, 0)[None, :] * weight, (CONTEXT_BLOCK, DIM_BLOCK))
        error = label - tl.sigmoid(tl.dot(v, tl.trans(u), input_precision=PRECISION))
        error = tl.where(is_context[:, None] & (target >= 0)[None, :], error, 0.0)
        g = tl.load(rates + centre) * error
        tl.atomic_add(v_pointers, tl.dot(g, u, input_precision=PRECISION), v_mask, sem="relaxed")
        tl.atomic_add(u_pointers, tl.dot(tl.trans(g * weight), v, input_precision=PRECISION), u_mask, sem="relaxed")
        loss -= weight * tl.log(tl.maximum(1 - tl.abs(error), 1e-4))
        predictions += weight * is_context
    tl.store(losses + 2 * program, tl.sum(loss))
    tl.store(losses + 2 * program + 1, tl.sum(predictions))
