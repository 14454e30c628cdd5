"""Document vectors: the kernel against NumPy, and each document's identity through every kind of input."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tercet
from tercet import DocumentVectors, TercetError
from tercet.native.target import allocate_aligned_zeros
from tercet.words.document_kernel import train_documents
from tercet.words.kernel import create_workspace

OPTIONS = {"sample": 0, "workers": 1}


@pytest.fixture(scope="module")
def lines(topic_lines):
    return topic_lines[:600]


@pytest.fixture(scope="module")
def model(lines):
    return DocumentVectors.train(lines, **OPTIONS)


def get_topic(line, topics):
    return next(name for name, words in topics.items() if line.split()[0] in words)


@pytest.mark.parametrize("updates_outputs", [True, False])
def test_update_matches_reference(updates_outputs):
    rng, rate = np.random.default_rng(0), 0.05
    documents, outputs = allocate_aligned_zeros(3, 100), allocate_aligned_zeros(20, 100)
    for table in (documents, outputs):
        table[:, :100] = rng.normal(0, 0.3, (len(table), 100))
    ids = np.array([3, 1, 4, 1, -1, -1, 5, 9, 2], np.int32)
    noise = rng.integers(20, size=(len(ids), 5), dtype=np.int32)
    noise[0, 2] = ids[0]
    v, u = documents.astype(float), outputs.astype(float)
    for word, document, noise_words in zip(ids, np.cumsum(ids < 0), noise, strict=True):
        if word >= 0:
            targets = [word, *noise_words[noise_words != word]]
            g = rate * ((np.arange(len(targets)) == 0) - 1 / (1 + np.exp(-u[targets] @ v[document])))
            document_update = g @ u[targets]
            np.add.at(u, targets, updates_outputs * np.outer(g, v[document]))
            v[document] += document_update
    train_documents(
        documents, outputs, create_workspace(100, 1, 5), ids, noise, rate, updates_outputs, (0,) * 7, ((0,) * 6,)
    )
    np.testing.assert_allclose(np.concatenate([documents, outputs]), np.concatenate([v, u]), atol=1e-4)


def test_trained_and_inferred_neighbours_share_a_topic(model, lines, topic_lines, topics):
    for query, line in [*enumerate(lines)][::20] + [(line, line) for line in topic_lines[-20:]]:
        neighbours = model.similar(query, 5)
        assert {get_topic(lines[n.document], topics) for n in neighbours} == {get_topic(line, topics)}
        assert query not in [n.document for n in neighbours]


def test_inference_is_independent_of_its_batch_and_leaves_the_model_unchanged(model, lines):
    batch = model.infer_vector_batch([None, lines[0].upper(), "unknown", *lines[:300]])
    assert not batch[[0, 2]].any() and np.array_equal(batch[1], batch[3])
    assert np.array_equal(pickle.loads(pickle.dumps(model)).infer_vector(lines[299].split()), batch[-1])
    assert model.infer_vector_batch([]).shape == (0, 100)
    with pytest.raises(TercetError, match="No word"):
        model.similar("unknown")


@pytest.mark.parametrize("tokens", ["prose", "morphemes"])
def test_each_item_keeps_its_index(tmp_path, tokens):
    texts = [None, "학교 project", "falcon 학교", "", "학교\n\n학교", "rare", "학교 " * 1500, None]
    (tmp_path / "terms.txt").write_text("project falcon\n")
    (tmp_path / "a.txt").write_text("".join((text or "").replace("\n", " ") + "\n" for text in texts), "utf-8")
    for corpus in (pd.DataFrame({"text": texts}), tmp_path / "a.txt", [text and text.split() for text in texts]):
        vectors = DocumentVectors.train(corpus, tokens=tokens, mask=tmp_path / "terms.txt", epochs=1).vectors
        assert vectors.any(1).tolist() == ["학교" in (text or "") for text in texts]


def test_commands_match_the_python_api(model, lines, tmp_path, run_cli, write_jsonl):
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": line} for line in lines])
    run_cli("words", "documents", "train", file, "-o", tmp_path / "m", "--sample", 0, "--workers", 1)
    assert np.array_equal(tercet.load(tmp_path / "m").vectors, model.vectors)
    for arguments, query in [(["--index", 0], 0), (["cat dog"], "cat dog")]:
        output = run_cli("words", "documents", "similar", tmp_path / "m", *arguments, "--json").stdout
        assert json.loads(output) == [neighbour._asdict() for neighbour in model.similar(query)]
    output = run_cli("words", "documents", "vector", tmp_path / "m", "cat dog").stdout
    assert np.array_equal(np.array(output.split(), np.float32), model.infer_vector("cat dog"))


def test_server_rejects_document_vectors(model, tmp_path):
    model.save(tmp_path / "m")
    with pytest.raises(TercetError, match="holds document vectors"):
        tercet.Server(tmp_path / "m", port=0)


@pytest.mark.parametrize(
    ("name", "header", "row", "skipped_rows"),
    [
        ("a.csv", "id,text\n", "1,{}", ["", ",", "1,too,many", '1,"bad" quote', "id,text"]),
        ("a.csv", "text\n", "{}", ["", '""', " ", "", ""]),
        ("a.tsv", "id\ttext\n", "1\t{}", ["", "\t", "1\ttoo\tmany", "", ""]),
        ("a.jsonl", "", '{{"text": "{}"}}', ['{"text": 1}', '{"text": "cut', "[]", '{"text": null}', "{}"]),
    ],
)
def test_skipped_rows_keep_their_indices(name, header, row, skipped_rows, lines, tmp_path):
    rows, texts = [row.format(line) for line in lines[:60]], lines[:60]
    for index, skipped_row in zip((1, 7, 8, 30, 64), skipped_rows, strict=True):
        rows.insert(index, skipped_row)
        texts.insert(index, "")
    (tmp_path / name).write_text(header + "".join(f"{row}\n" for row in rows))
    actual, expected = (DocumentVectors.train(corpus, **OPTIONS) for corpus in (tmp_path / name, texts))
    np.testing.assert_array_equal(actual.vectors, expected.vectors)


def test_null_rows_of_parquet_keep_their_indices(lines, tmp_path):
    texts = [None, *lines[:30], "", *lines[30:60]]
    pl.DataFrame({"text": texts}).write_parquet(tmp_path / "a.parquet")
    actual, expected = (DocumentVectors.train(corpus, **OPTIONS) for corpus in (tmp_path / "a.parquet", texts))
    np.testing.assert_array_equal(actual.vectors, expected.vectors)
