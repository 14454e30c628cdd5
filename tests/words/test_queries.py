"""Queries, scores and plots. `tests/gensim` compares the results with gensim's."""

import json
import unicodedata
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet import TercetError, WordVectors
from tercet.words import search
from tercet.words.evaluate import evaluate_analogies, evaluate_pairs
from tercet.words.record import build_imported_record

WORDS = [f"w{number}" for number in range(400)] + ["W3", "W7", "학교", "$x_1$"]


@pytest.fixture(scope="module")
def vectors():
    table = np.random.default_rng(0).normal(size=(len(WORDS), 12)).astype(np.float32)
    return WordVectors(build_imported_record(WORDS, table))


@given(st.integers(1, 200), st.integers(1, 12), st.integers(1, 30), st.integers(0, 9))
def test_tiled_search_finds_the_highest_cosines(rows, queries, top, seed):
    rng = np.random.default_rng(seed)
    table, query_vectors = (
        rng.integers(-2, 3, (count, 4)).astype(np.float32) for count in (rows, queries)
    )  # ties and zeros
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "_MAX_BLOCK_SCORES", 64)
        patch.setattr(search, "_MIN_KERNEL_SCORES", 0)
        patch.setattr(search, "_MIN_KERNEL_QUERIES", 1 if rows % 2 else 10**9)
        actual, scores = search.find_nearest(table, np.linalg.norm(table, axis=1), query_vectors, top)
    cosines = search.normalize_rows(query_vectors) @ search.normalize_rows(table).T
    np.testing.assert_allclose(scores, -np.sort(-cosines)[:, :top], atol=1e-5)
    np.testing.assert_allclose(scores, np.take_along_axis(cosines, actual, 1), atol=1e-5)
    assert all(len(set(row)) == len(row) for row in actual.tolist())


def test_query_is_tokenised_and_unknown_word_lists_close_spellings(topic_lines):
    vectors = WordVectors.train(topic_lines)
    assert "Cat," in vectors and np.array_equal(vectors["Cat,"], vectors["cat"]) and "hamer" not in vectors
    with pytest.raises(KeyError, match="Close spellings: hammer"):
        vectors.similar("hamer")


def test_invalid_analogy_error_names_the_line(vectors, tmp_path):
    (tmp_path / "q.txt").write_text(": a\nw1 w2 w3 w4\nw1 w2 w3\n")
    with pytest.raises(TercetError, match=r"q\.txt, line 3"):
        evaluate_analogies(vectors, tmp_path / "q.txt")


def test_commands_match_the_python_api(vectors, tmp_path, run_cli):
    vectors.save(tmp_path / "m")
    assert json.loads(run_cli("words", "similar", tmp_path / "m", "w1", "--json").stdout) == [
        n._asdict() for n in vectors.similar("w1")
    ]
    assert (
        run_cli("words", "analogy", tmp_path / "m", "w1", "w2", "w3").stdout.split()[0]
        == vectors.analogy("w1", "w2", "w3")[0].word
    )
    assert isinstance(WordVectors.load(tmp_path / "m").vectors.base, np.memmap)


def test_plot_renders_hangul_and_treats_labels_as_text(vectors, tmp_path, run_cli):
    vectors.save(tmp_path / "m")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        run_cli("words", "plot", tmp_path / "m", "학교", "$x_1$", "--neighbours", 2, "-o", tmp_path / "map.svg")
    svg = (tmp_path / "map.svg").read_text("utf-8")
    assert "NanumGothic" in svg and "<!-- $x_1$ -->" in svg and "Oblique" not in svg


def test_pairs_match_in_any_normal_form_and_invalid_first_rating_is_rejected(tmp_path):
    (tmp_path / "v.txt").write_text("3 2\n학교 1 0\n교실 1 1\n바다 0 1\n", "utf-8")
    vectors, pairs = WordVectors.load(tmp_path / "v.txt"), tmp_path / "pairs.csv"
    pairs.write_text(unicodedata.normalize("NFD", "a,b,score\n학교,교실,8\n학교,바다,1\n"), "utf-8")
    assert evaluate_pairs(vectors, pairs).coverage == 1
    pairs.write_text("a,b,score\n학교,교실,high\n학교,바다,1\n", "utf-8")
    with pytest.raises(TercetError, match="line 2"):
        evaluate_pairs(vectors, pairs)


def test_analogies_are_scored_with_compatibility_characters_in_the_vocabulary(tmp_path):
    table = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 1, 1], [-1, -1, -1]], np.float32)
    (tmp_path / "q.txt").write_text(": s\na b c d\n")
    assert (
        evaluate_analogies(WordVectors(build_imported_record([*"abcd", "ㅋㅋ"], table)), tmp_path / "q.txt").accuracy
        == 1
    )


def test_vectors_are_imported_from_a_pipe(run_python, tmp_path):
    run_python("-m", "tercet", "words", "import", "-", "-o", tmp_path / "m", input="2 2\ncat 1 0\ndog 0.5 2\n")
    assert WordVectors.load(tmp_path / "m")["dog"].tolist() == [0.5, 2]
