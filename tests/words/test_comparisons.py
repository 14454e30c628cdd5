"""List queries, sentence vectors, alignment and all-pairs neighbours, against SciPy and plain NumPy."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group

from tercet import TercetError, WordVectors
from tercet.words import neighbour_graph
from tercet.words.search import normalize_rows

WORDS = [f"w{number}" for number in range(300)]
TABLE = np.random.default_rng(0).normal(0.3, 1, (len(WORDS), 12)).astype(np.float32)
COUNTS = 30_000 // np.arange(1, len(WORDS) + 1)
VECTORS = WordVectors(WORDS, TABLE, COUNTS)


def test_tensor_is_queried_as_an_array():
    expected = pytest.approx(dict(VECTORS.similar(TABLE[1])), abs=1e-5)
    assert dict(VECTORS.similar(torch.tensor(TABLE[1]))) == expected
    assert dict(VECTORS.similar_batch(torch.tensor(TABLE[:2]))[1]) == expected


def test_unknown_word_affects_only_its_own_query(caplog, tmp_path, run_cli):
    assert VECTORS.similar_batch(["w1", "unknown", None]) == [VECTORS.similar("w1"), [], []] and "2 of 3" in caplog.text
    assert VECTORS.analogy_batch([("x", "w2", "w3"), WORDS[:3]]) == [[], VECTORS.analogy(*WORDS[:3])]
    assert VECTORS.odd_one_out_batch([["x", "w2", "w3"], WORDS[:3]]) == [None, VECTORS.odd_one_out(WORDS[:3])]
    assert np.isnan(VECTORS.similarity_batch([("w1", "x"), ("w1", "w2")])).tolist() == [True, False]
    for run_query in (lambda: VECTORS.similar(["w1", "x"]), lambda: VECTORS.similarity("w1", "x")):
        with pytest.raises(KeyError, match="'x' is not"):
            run_query()
    VECTORS.save(tmp_path / "m")
    result = run_cli("words", "similar", tmp_path / "m", "x", "w1", "--top", 2, should_succeed=False)
    assert [line.split("\t")[0] for line in result.stdout.splitlines()] == [
        "w1",
        "w1",
    ] and "'x' is not" in result.stderr


def test_sif_matches_the_published_formula(tmp_path, run_cli):
    probabilities = COUNTS / COUNTS.sum()
    sentences = np.random.default_rng(1).choice(len(WORDS), (3000, 20), p=probabilities)
    means = ((1e-3 / (1e-3 + probabilities))[sentences, None] * TABLE[sentences]).mean(1)
    component = np.linalg.svd(means, full_matrices=False).Vh[0]  # which the model estimates from its counts
    texts = [" ".join(WORDS[row] for row in sentence) for sentence in sentences[:50]]
    actual = VECTORS.sentence_vector_batch(texts, "sif")
    np.testing.assert_allclose(actual, (means - np.outer(means @ component, component))[:50], atol=0.01)
    assert np.abs(actual - means[:50]).max() > 0.1
    VECTORS.save(tmp_path / "m")
    output = run_cli("words", "vector", tmp_path / "m", texts[0], "--weighting", "sif", "--json").stdout
    np.testing.assert_allclose(json.loads(output), actual[:1], atol=1e-6)


def test_alignment_matches_scipy_and_finds_the_swapped_words(tmp_path, run_cli):
    rng = np.random.default_rng(2)
    table = (TABLE + rng.normal(0, 0.1, TABLE.shape)) @ ortho_group.rvs(12, random_state=rng)
    table[[5, 9]] = table[[9, 5]]
    other = WordVectors([*WORDS[::-1], "extra"], [*table[::-1], table[0]], [*COUNTS[::-1], 99])
    rotation = orthogonal_procrustes(normalize_rows(table), normalize_rows(TABLE))[0]
    VECTORS.save(tmp_path / "first")
    other.save(tmp_path / "second")
    run_cli("words", "align", tmp_path / "second", tmp_path / "first", "-o", tmp_path / "aligned")
    np.testing.assert_allclose(WordVectors.load(tmp_path / "aligned")[WORDS], table @ rotation, atol=1e-4)
    changes = json.loads(run_cli("words", "changes", tmp_path / "first", tmp_path / "second", "--json").stdout)
    assert {change["word"] for change in changes[:2]} == {"w5", "w9"} and changes[2]["similarity"] > 0.9

    translated = WordVectors([word.upper() for word in WORDS], table)
    pairs = [(word.upper(), word) for word in WORDS[10:100]]
    for anchors in (pairs, dict(pairs), pd.DataFrame([*pairs, ("W0", None)])):
        assert VECTORS.similar(translated.align_to(VECTORS, anchors)["W200"])[0].word == "w200"
    with pytest.raises(TercetError, match="Anchor 2"):
        translated.align_to(VECTORS, [pairs[0], (1, 2)])
    with pytest.raises(TercetError, match="share no anchor"):
        translated.align_to(VECTORS)


def test_alignment_rotates_subwords_and_output_weights(topic_lines):
    first, second = (WordVectors.train(topic_lines[:300], subwords=True, seed=seed, workers=1) for seed in (0, 1))
    aligned = second.align_to(first)
    assert aligned.similarity("cats", "dog") == pytest.approx(second.similarity("cats", "dog"), abs=1e-5)
    expected = second.vectors @ second.record.outputs.T
    np.testing.assert_allclose(aligned.vectors @ aligned.record.outputs.T, expected, atol=1e-4)


def test_approximate_neighbours_reach_the_requested_recall(monkeypatch):
    monkeypatch.setattr(neighbour_graph, "_MAX_EXACT_WORDS", 0)
    monkeypatch.setattr(neighbour_graph, "_SAMPLE_QUERIES", 300)
    table = normalize_rows(np.random.default_rng(3).normal(size=(2000, 15)))
    graph = WordVectors(list(map(str, range(len(table)))), table).find_all_neighbours(10, recall=0.9)
    cosines = table @ table.T - 9 * np.eye(len(table))
    recall = (graph.indices[:, :, None] == np.argsort(-cosines)[:, None, :10]).sum() / graph.indices.size
    assert 0.9 <= recall < 0.99 and graph.recall == pytest.approx(recall, abs=0.02)
    np.testing.assert_allclose(graph.similarities, np.take_along_axis(cosines, graph.indices, 1), atol=1e-5)
    assert (np.diff(graph.similarities) <= 0).all()
