"""Queries and scores against gensim on the same vectors."""

import json

import numpy as np
import pytest
from gensim.models import KeyedVectors

from tercet import WordVectors
from tercet.words.evaluate import evaluate_analogies, evaluate_pairs
from tercet.words.record import build_imported_record

WORDS = [f"w{number}" for number in range(400)] + ["W3", "W7", "학교", "$x_1$"]


@pytest.fixture(scope="module")
def vectors_and_reference():
    table = np.random.default_rng(0).normal(size=(len(WORDS), 12)).astype(np.float32)
    reference = KeyedVectors(12)
    reference.add_vectors(WORDS, table)
    return WordVectors(build_imported_record(WORDS, table)), reference


def are_neighbours_equal(actual, expected):
    return [w for w, _ in actual] == [w for w, _ in expected] and np.allclose(
        [s for _, s in actual], [s for _, s in expected], atol=1e-5
    )


def test_queries_match_gensim(vectors_and_reference):
    vectors, reference = vectors_and_reference
    assert all(
        are_neighbours_equal(actual, reference.most_similar(word))
        for word, actual in zip(WORDS, vectors.similar_batch(WORDS), strict=True)
    )
    assert are_neighbours_equal(vectors.similar(vectors["w1"], 3), reference.similar_by_vector(reference["w1"], 3))
    assert are_neighbours_equal(vectors.analogy("w1", "w2", "w3"), reference.most_similar(["w2", "w3"], ["w1"]))
    assert are_neighbours_equal(
        vectors.combine(["w1", "w5", "w6"], ["w2"]), reference.most_similar(["w1", "w5", "w6"], ["w2"])
    )
    assert vectors.similarity("w1", "w2") == pytest.approx(reference.similarity("w1", "w2"), abs=1e-6)
    assert vectors.odd_one_out_batch([WORDS[:5], WORDS[5:9]]) == [
        reference.doesnt_match(WORDS[:5]),
        reference.doesnt_match(WORDS[5:9]),
    ]
    np.testing.assert_allclose(
        vectors.sentence_vector_batch(["w1 what w2"])[0], reference.get_mean_vector(["w1", "w2"]), atol=1e-6
    )
    assert len(vectors.similar("w1", top=10_000)) == len(WORDS) - 1


@pytest.mark.parametrize("restrict", [300, 300_000])
def test_evaluation_scores_match_gensim(vectors_and_reference, tmp_path, restrict):
    (vectors, reference), rng, lines = vectors_and_reference, np.random.default_rng(1), []
    for number in range(300):
        a, b, c = rng.choice(WORDS[:20] + WORDS[290:310], 3, replace=False)
        lines += [f": part{number}"] * (number % 100 == 0)
        lines.append(
            f"{a} {b.upper()} {c} {reference.most_similar([b, c], [a])[number % 2][0] if number % 9 else 'unknown'}"
        )
    (tmp_path / "q.txt").write_text("\n".join(lines), "utf-8")
    pairs = [f"w{rng.integers(450)}\tW{rng.integers(9)}\t{rng.integers(10)}" for _ in range(200)]
    (tmp_path / "p.tsv").write_text("\n".join(["# a comment", *pairs]))
    accuracy, sections = reference.evaluate_word_analogies(tmp_path / "q.txt", restrict)
    score = evaluate_analogies(vectors, tmp_path / "q.txt", restrict)
    assert 0.1 < score.accuracy == accuracy
    assert [s.correct for s in score.sections] == [len(s["correct"]) for s in sections[:-1]]
    pearson, spearman, unknown = reference.evaluate_word_pairs(tmp_path / "p.tsv", restrict_vocab=restrict)
    pair_score = evaluate_pairs(vectors, tmp_path / "p.tsv", restrict)
    assert [pair_score.pearson, pair_score.spearman, pair_score.coverage] == pytest.approx(
        [pearson[0], spearman[0], 1 - unknown / 100], abs=1e-4
    )
    (tmp_path / "p.csv").write_text(
        "\n".join(["My pairs 2024", "Word 1;Word 2;Score", ";;", *(p.replace("\t", ";") + ",0" for p in pairs)])
    )
    assert evaluate_pairs(vectors, tmp_path / "p.csv", restrict) == pair_score


def test_list_queries_and_restrict_vocab_match_gensim(vectors_and_reference):
    vectors, reference = vectors_and_reference
    for actual, expected in [
        (vectors.similar(["w1", "w2"]), reference.most_similar(["w1", "w2"])),
        (vectors.similar(np.array(["w1", "w2"])), reference.most_similar(["w1", "w2"])),
        (vectors.similar(reference["w1"].tolist()), reference.similar_by_vector(reference["w1"])),
        (vectors.similar("w200", restrict_vocab=50), reference.most_similar("w200", restrict_vocab=50)),
        (vectors.analogy("w1", "w2", "w99", 10, 50), reference.most_similar(["w2", "w99"], "w1", restrict_vocab=50)),
    ]:
        assert dict(actual) == pytest.approx(dict(expected), abs=1e-5)
    tokens = ["w1", "unknown", "w2"]
    np.testing.assert_allclose(vectors.sentence_vector(tokens), reference.get_mean_vector(tokens), atol=1e-6)
    subset, expected = vectors.select_words(tokens), reference.vectors_for_all(tokens)
    assert subset.words == expected.index_to_key and np.array_equal(subset.vectors, expected.vectors)


def test_all_neighbours_of_a_small_vocabulary_match_gensim(vectors_and_reference, tmp_path, run_cli):
    vectors, reference = vectors_and_reference
    vectors.save(tmp_path / "m")
    run_cli("words", "neighbours", tmp_path / "m", "-o", tmp_path / "n.jsonl", "--top", 3)
    records = list(map(json.loads, (tmp_path / "n.jsonl").read_text("utf-8").splitlines()))
    assert [record["word"] for record in records] == WORDS
    for record in records:
        actual = dict(zip(record["neighbours"], record["similarities"], strict=True))
        assert actual == pytest.approx(dict(reference.most_similar(record["word"], topn=3)), abs=1e-5)
