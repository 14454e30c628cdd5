"""Both kernels against a plain NumPy version of the negative-sampling gradient."""

import numpy as np
import pytest
import torch

from tercet.native.target import allocate_aligned_zeros
from tercet.words.kernel import EmbeddingTables, create_workspace, train_windows
from tercet.words.sampling import build_noise_table, compute_keep_probabilities, sample_noise, subsample_ids
from tercet.words.settings import WordSettings
from tercet.words.update import create_cache_lines, create_target_slots

WORD_COUNT, RATE, SEED = 60, 0.05, 11
NO_FROZEN_ROWS = np.zeros(0, bool)
CASES = [(100, 5, 5, "skip-gram"), (7, 2, 16, "skip-gram"), (100, 5, 5, "cbow")]


def apply_reference_sgns(inputs, outputs, ids, radii, noise, is_cbow, group_size=1000):
    """Per window and group of targets, take a gradient step on log σ(u_o·v) + Σ log σ(−u_k·v). Return the mean loss."""
    losses = []
    for centre, word in enumerate(ids):
        positions = range(max(0, centre - radii[centre]), min(len(ids), centre + radii[centre] + 1))
        context = [ids[p] for p in positions if p != centre and -1 not in ids[min(p, centre) : max(p, centre) + 1]]
        if not context:
            continue
        candidates = np.array([word, *noise[centre]])
        for start in range(0, len(candidates), group_size):
            slots = [k for k in range(len(candidates))[start : start + group_size] if k == 0 or candidates[k] != word]
            targets = candidates[slots]
            v, u = inputs[context].mean(0, keepdims=True) if is_cbow else inputs[context], outputs[targets]
            error = (targets == word) - 1 / (1 + np.exp(-v @ u.T))
            np.add.at(inputs, context, RATE * error @ u)
            np.add.at(outputs, targets, RATE * error.T @ v)
            losses += list(-np.log(1 - np.abs(error)).sum(1))
    return np.mean(losses)


def build_problem(dim, window, negative):
    rng = np.random.default_rng(dim)
    tables = [allocate_aligned_zeros(WORD_COUNT, dim) for _ in range(2)]
    for table in tables:
        table[:, :dim] = rng.normal(0, 1.2 * dim**-0.25, (WORD_COUNT, dim))
    ids = rng.permutation(WORD_COUNT)[:30].astype(np.int32)
    ids[[9, 11, 20]] = -1
    noise = rng.integers(WORD_COUNT, size=(len(ids), negative), dtype=np.int32)
    noise[3, 0], noise[4, 1] = ids[3], noise[4, 0]  # the centre itself, and one word sampled twice
    radii = (1 + (SEED + np.cumsum(ids >= 0)) % window).astype(np.int32)
    return *tables, ids, radii, noise


def run_cpu_kernel(tables, ids, noise, window, is_cbow):
    cache_lines, targets = create_cache_lines(tables.inputs), create_target_slots(noise.shape[1])
    train_windows(
        tables,
        create_workspace(tables.inputs.shape[1], window, noise.shape[1], max_subword_count=2),
        ids,
        noise,
        window,
        is_cbow,
        RATE,
        SEED,
        cache_lines,
        targets,
    )


@pytest.mark.parametrize(("dim", "window", "negative", "method"), CASES)
def test_cpu_update_matches_reference(dim, window, negative, method):
    inputs, outputs, ids, radii, noise = build_problem(dim, window, negative)
    expected, initial_inputs = [inputs.astype(float), outputs.astype(float)], inputs.copy()
    apply_reference_sgns(*expected, ids, radii, noise, method == "cbow", len(create_target_slots(negative)[0]))
    run_cpu_kernel(
        EmbeddingTables(inputs, outputs, np.zeros(0, np.int64), np.zeros(0, np.int32), NO_FROZEN_ROWS),
        ids,
        noise,
        window,
        method == "cbow",
    )
    assert np.abs(inputs - initial_inputs).max() > 0.05
    np.testing.assert_allclose([inputs, outputs], expected, atol=1e-4)


def test_subword_receives_the_full_word_gradient():
    inputs, outputs, ids, radii, noise = build_problem(100, 5, 5)
    table = allocate_aligned_zeros(2 * WORD_COUNT, 100)
    offset = np.random.default_rng(0).normal(size=inputs.shape).astype(np.float32) * (inputs != 0)
    table[:] = np.concatenate([inputs + offset, inputs - offset])  # each word is the mean of two rows
    subword_rows = np.arange(2 * WORD_COUNT, dtype=np.int32).reshape(2, -1).T.ravel()
    means, expected_outputs = inputs.astype(float), outputs.astype(float)
    apply_reference_sgns(means, expected_outputs, ids, radii, noise, is_cbow=False)
    run_cpu_kernel(
        EmbeddingTables(table, outputs, np.arange(0, 2 * WORD_COUNT + 1, 2), subword_rows, NO_FROZEN_ROWS),
        ids,
        noise,
        5,
        False,
    )
    np.testing.assert_allclose(table, np.concatenate([means + offset, means - offset]), atol=1e-4)
    np.testing.assert_allclose(outputs, expected_outputs, atol=1e-4)


@pytest.mark.parametrize(("dim", "window", "negative", "method"), CASES)
def test_triton_update_matches_reference(dim, window, negative, method):
    pytest.importorskip("triton")
    from tercet.words.gpu import WindowBatch, launch_kernel

    inputs, outputs, ids, radii, noise = build_problem(dim, window, negative)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    v, u, *window_tensors = (torch.tensor(a, device=device) for a in (inputs, outputs, ids, radii, noise))
    settings = WordSettings(window=window, negative=negative, method=method)
    loss, predictions = launch_kernel(
        v, u, WindowBatch(*window_tensors, torch.full((len(ids),), RATE, device=device)), settings, 1, "ieee"
    )
    expected_loss = apply_reference_sgns(inputs, outputs, ids, radii, noise, method == "cbow")
    np.testing.assert_allclose([v.cpu(), u.cpu()], [inputs, outputs], atol=1e-4)
    assert (loss / predictions).item() == pytest.approx(expected_loss, rel=1e-3)


@pytest.mark.parametrize("features", ["+avx2,+fma", ""], ids=["avx2", "generic"])
def test_kernel_matches_reference_without_avx512(run_python, features):
    if features and not torch.cpu._is_avx2_supported():
        pytest.skip("this CPU has no AVX2")
    check = f"import runpy; t = runpy.run_path({__file__!r}); t['test_cpu_update_matches_reference'](*t['CASES'][0])"
    check += "; from tercet.native.target import LANES; print(LANES)"
    lanes = run_python("-c", check, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features)
    assert lanes.strip() == "8"


@pytest.mark.parametrize("exponent", [0.75, 0.0, 1.0, -0.5])
def test_noise_distribution_is_count_to_the_exponent(exponent):
    counts = (100_000 / np.arange(1, 201) ** 1.1).astype(np.int64)
    noise = np.empty(2_000_000, np.int32)
    sample_noise(build_noise_table(counts, exponent), 5, noise, 80, 1)
    expected = len(noise) * counts**exponent / (counts**exponent).sum()
    chi_squared = ((np.bincount(noise, minlength=200) - expected) ** 2 / expected).sum()
    assert chi_squared < 199 + 4 * np.sqrt(2 * 199)


def test_subsampling_matches_the_published_rate():
    counts = np.array([900_000, 99_000, 1000])
    ids = np.concatenate([np.repeat(np.arange(3), counts), [-1] * 10]).astype(np.int32)
    retained_ids = np.empty_like(ids)
    retained_ids = retained_ids[: subsample_ids(ids, compute_keep_probabilities(counts, 1e-3), 3, retained_ids)]
    ratio = 1e-3 / (counts / counts.sum())
    np.testing.assert_allclose(
        np.bincount(retained_ids + 1), [10, *counts * np.minimum(1, ratio**0.5 + ratio)], rtol=0.03
    )
