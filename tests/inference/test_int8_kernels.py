"""The int8 kernels against NumPy. This file imports no torch, so that `benchmarks.arm64` can run it under emulation."""

import copy
import dataclasses

import numpy as np
import pytest

from tercet.inference.int8 import program
from tercet.inference.int8.attention import HeadNorm, TokenLayout, allocate_kv_cache, compute_attention
from tercet.inference.int8.forward import BlockStack, Int8Block, PostNorms
from tercet.inference.int8.linear import quantize_linear
from tercet.inference.int8.packing import InputTransform

HIDDEN_SIZE, HEAD_SIZE = 128, 32


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    monkeypatch.setattr(program, "_MIN_PRODUCTS_PER_THREAD", 1)


def draw_normal(rng, *shape, std=1.0):
    return rng.normal(0, std, shape).astype(np.float32)


def compute_log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def apply_norm(x, is_centered=False):
    x = x - is_centered * x.mean(-1, keepdims=True)
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)


def apply_transform(transform, x):
    if transform == InputTransform.GELU:
        return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    if transform == InputTransform.SWIGLU:
        gates, values = np.split(x, 2, axis=1)
        return gates / (1 + np.exp(-gates)) * values
    return x if transform == InputTransform.IDENTITY else apply_norm(x, transform == InputTransform.LAYER_NORM)


def compute_reference_attention(qkv, kv_head_count, head_size, rotary_table=None, head_norm=None):
    heads = qkv.reshape(len(qkv), -1, head_size).transpose(1, 0, 2).astype(np.float64)
    queries, keys, values = np.split(heads, [-2 * kv_head_count, -kv_head_count])
    if head_norm is not None:
        queries, keys = apply_norm(queries) * head_norm.gains[0], apply_norm(keys) * head_norm.gains[1]
    if rotary_table is not None:
        rotation = rotary_table[: len(qkv), 0] + 1j * rotary_table[: len(qkv), 1]
        pairs = ((x[..., : head_size // 2] + 1j * x[..., head_size // 2 :]) * rotation for x in (queries, keys))
        queries, keys = (np.concatenate([x.real, x.imag], -1) for x in pairs)
    keys, values = (np.repeat(x, len(queries) // kv_head_count, 0) for x in (keys, values))
    scores = np.where(np.tri(len(qkv)), queries @ keys.mT / np.sqrt(head_size), -np.inf)
    return np.hstack(np.exp(compute_log_softmax(scores)) @ values)


def build_causal_layout(slots):
    positions = np.arange(len(slots))
    return TokenLayout(np.array([slots]), np.zeros_like(positions), positions, positions + 1)


def build_rotary_table(length, head_size):
    angles = np.arange(length)[:, None] * 100.0 ** -np.linspace(0, 1, head_size // 2)
    return np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)


def build_stack(rng, kv_head_count=2, has_post_norms=False):
    """Return a stack of two blocks, and a NumPy function of embeddings and offsets that computes the same."""
    norm = InputTransform.IDENTITY if has_post_norms else InputTransform.RMS_NORM
    shapes = [(HIDDEN_SIZE + 2 * kv_head_count * HEAD_SIZE, HIDDEN_SIZE), (HIDDEN_SIZE,) * 2, (384, 128), (128, 192)]
    transforms = [norm, InputTransform.IDENTITY, norm, InputTransform.SWIGLU]
    weights = [[draw_normal(rng, *shape, std=0.06) for shape in shapes] for _ in range(2)]
    post_norms = PostNorms(1 + draw_normal(rng, 2, 2, HIDDEN_SIZE, std=0.1), 1e-5) if has_post_norms else None
    rotary_table = build_rotary_table(64, HEAD_SIZE)

    def quantize_weight(weight, transform):
        return quantize_linear(weight, None, draw_normal(rng, 200, weight.shape[1]), transform, (1.0, 0.0, 1e-5))

    def apply_post_norm(x, index):
        return apply_norm(x, True) * post_norms.affines[index, 0] + post_norms.affines[index, 1] if post_norms else x

    def compute_reference(x, offsets):
        for (qkv, output, up, down), offset in zip(weights, offsets, strict=True):
            x = x + offset
            heads = apply_transform(norm, x) @ qkv.T
            x = apply_post_norm(x + compute_reference_attention(heads, kv_head_count, 32, rotary_table) @ output.T, 0)
            x = apply_post_norm(x + apply_transform(InputTransform.SWIGLU, apply_transform(norm, x) @ up.T) @ down.T, 1)
        return x

    blocks = [Int8Block(*map(quantize_weight, block, transforms), post_norms=post_norms) for block in weights]
    return BlockStack(blocks, kv_head_count, HEAD_SIZE, rotary_table), compute_reference


@pytest.mark.parametrize("row_count", [1, 7, 403])
def test_linear_layer_matches_numpy_with_outlier_channels(row_count):
    rng = np.random.default_rng(0)
    weight, bias = draw_normal(rng, 300, 128, std=0.1), draw_normal(rng, 300)
    samples = draw_normal(rng, 100 + row_count, 128)
    samples[:, 5] += 100  # removed by centering
    weight[:, 9] /= 100
    samples[:, 9] *= 100  # balanced by the channel scales
    layer, inputs = quantize_linear(weight, bias, samples[:100]), samples[100:]
    outputs = np.empty((row_count, layer.padded_output_size), np.float32)
    layer(inputs, outputs)
    actual = outputs[:, :300].copy()
    error = (actual - (inputs @ weight.T + bias)).std()
    assert error < 0.06
    layer(inputs, outputs, should_accumulate=True)
    np.testing.assert_allclose(outputs[:, :300], 2 * actual, atol=1e-4)
    layer(inputs, outputs, plane_count=2)
    assert (outputs[:, :300] - (inputs @ weight.T + bias)).std() < error


@pytest.mark.parametrize(("row_count", "output_size"), [(1, 20), (203, 4500)])
def test_log_probs_match_the_log_softmax_of_the_outputs(row_count, output_size):
    rng = np.random.default_rng(0)
    layer = quantize_linear(draw_normal(rng, output_size, 64), None, draw_normal(rng, 100, 64))
    inputs, targets = draw_normal(rng, row_count, 64), rng.integers(output_size, size=row_count)
    outputs = np.empty((row_count, layer.padded_output_size), np.float32)
    layer(inputs, outputs)
    expected = compute_log_softmax(outputs[:, :output_size].astype(np.float64))[range(row_count), targets]
    np.testing.assert_allclose(layer.compute_log_probs(inputs, targets), expected, atol=1e-3)


@pytest.mark.parametrize("transform", InputTransform)
def test_read_only_layer_applies_its_transform(transform, tmp_path):
    rng = np.random.default_rng(0)
    weight, inputs = draw_normal(rng, 64, 192), 0.5 + draw_normal(rng, 50, 384 if transform.name == "SWIGLU" else 192)
    transformed = apply_transform(transform, inputs)
    layer, arrays = quantize_linear(weight, None, transformed, transform, (1.0, 0.0, 1e-5)), {}
    for name in ("affine", "panels", "column_terms"):
        np.save(tmp_path / name, getattr(layer, name))
        arrays[name] = np.load(tmp_path / f"{name}.npy", mmap_mode="r")
    outputs, expected = np.empty((50, 64), np.float32), transformed @ weight.T
    dataclasses.replace(layer, **arrays)(inputs, outputs)
    assert (outputs - expected).std() < 0.04 * expected.std()


@pytest.mark.parametrize(("head_count", "kv_head_count", "head_size"), [(2, 2, 32), (6, 2, 64), (4, 1, 96)])
@pytest.mark.parametrize("has_head_norm", [False, True])
def test_causal_attention_matches_numpy(head_count, kv_head_count, head_size, has_head_norm):
    rng, length = np.random.default_rng(0), 23
    qkv = draw_normal(rng, length, (head_count + 2 * kv_head_count) * head_size)
    rotary_table = build_rotary_table(length, head_size) if head_count > kv_head_count else None
    head_norm = HeadNorm(1 + draw_normal(rng, 2, head_size, std=0.3), 1e-5) if has_head_norm else None
    outputs = np.empty((length, head_count * head_size), np.float32)
    kv_cache = allocate_kv_cache(1, kv_head_count, length, head_size)[0]
    compute_attention(qkv, kv_cache, build_causal_layout(rng.permutation(length)), outputs, rotary_table, head_norm)
    expected = compute_reference_attention(qkv, kv_head_count, head_size, rotary_table, head_norm)
    np.testing.assert_allclose(outputs, expected, atol=3e-3)  # the KV cache is float16


@pytest.mark.parametrize("has_post_norms", [False, True])
def test_forward_pass_matches_numpy(has_post_norms):
    rng = np.random.default_rng(0)
    stack, compute_reference = build_stack(rng, has_post_norms=has_post_norms)
    embeddings, offsets = draw_normal(rng, 21, HIDDEN_SIZE), draw_normal(rng, 2, 21, HIDDEN_SIZE, std=0.3)
    arguments = embeddings, build_causal_layout(range(21)), allocate_kv_cache(1, 2, 21, HEAD_SIZE), 1, offsets
    actual = stack.compute_residuals(*arguments)
    assert (actual - compute_reference(embeddings, offsets)).std() < 0.03
    stack = copy.deepcopy(stack)
    for indices in ([], [20], [7, 3]):
        np.testing.assert_array_equal(stack.compute_residuals(*arguments, np.array(indices, int)), actual[indices])


@pytest.mark.parametrize("kv_head_count", [1, 4])
def test_result_is_independent_of_batch_and_thread_count(kv_head_count, monkeypatch):
    rng = np.random.default_rng(0)
    stack, kv_cache = build_stack(rng, kv_head_count)[0], allocate_kv_cache(2, kv_head_count, 64, HEAD_SIZE)
    slot_table = np.array([[*range(13), *range(start, start + 3)] for start in (13, 16, 19, 22)])  # a shared prefix
    embeddings = draw_normal(rng, 25, HIDDEN_SIZE)  # by slot
    expected = [stack.compute_residuals(embeddings[row], build_causal_layout(row), kv_cache) for row in slot_table]
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    kv_cache[:] = 0
    for position in range(16):
        rows = np.arange(1 if position < 13 else 4)
        layout = TokenLayout(slot_table, rows, np.full(len(rows), position), np.full(len(rows), position + 1))
        actual = stack.compute_residuals(embeddings[slot_table[rows, position]], layout, kv_cache)
        np.testing.assert_array_equal(actual, np.array(expected)[rows, position])


@pytest.mark.parametrize(
    "change",
    [
        {"slot_table": np.array([[0, 2]])},
        {"slot_table": np.array([[0, -1]])},
        {"sequence_indices": np.array([0, 1])},
        {"positions": np.array([0, 2])},
        {"attention_lengths": np.array([1, 3])},
    ],
)
def test_index_out_of_bounds_is_rejected(change):
    layout = dataclasses.replace(build_causal_layout([0, 1]), **change)
    qkv, outputs = np.zeros((2, 96), np.float32), np.zeros((2, 32), np.float32)
    with pytest.raises(IndexError, match="Token 1"):
        compute_attention(qkv, allocate_kv_cache(1, 1, 2, 32)[0], layout, outputs)


def test_invalid_arrays_are_rejected():
    inputs = draw_normal(np.random.default_rng(0), 64, 64)
    layer = quantize_linear(inputs, None, inputs)
    with pytest.raises(ValueError, match="inputs must be float32"):
        layer(inputs.T, inputs.copy())
    with pytest.raises(ValueError, match="outputs must be float32 with 64 contiguous rows"):
        layer(inputs, inputs[:3].copy())
    with pytest.raises(ValueError, match="panels must be int32"):
        dataclasses.replace(layer, panels=layer.panels[:, :1])
    with pytest.raises(IndexError, match="targets must be in"):
        layer.compute_log_probs(inputs[:1], np.array([64]))
