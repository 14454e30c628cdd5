"""Tables in memory give the same model as a list of their texts."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tercet import TercetError, TextVectorizer, WordVectors

OPTIONS = {"sample": 0, "workers": 1, "epochs": 1}


@pytest.fixture(scope="module")
def texts(topic_lines):
    return [None, *topic_lines[:60], None, *topic_lines[60:100]]


@pytest.fixture(scope="module")
def assert_same_model(texts):
    expected = WordVectors.train([text or "" for text in texts], **OPTIONS)

    def compare_model(corpus, **options):
        actual = WordVectors.train(corpus, **OPTIONS, **options)
        assert actual.words == expected.words and np.array_equal(actual.vectors, expected.vectors)

    return compare_model


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, dict])
def test_frame_trains_on_its_text_column(create_frame, texts, assert_same_model):
    tokens = [text and text.split() for text in texts]
    frame = create_frame({"id": list(range(len(texts))), "Text": texts, "tokens": tokens})
    assert_same_model(frame)
    assert_same_model(frame, column="tokens")
    assert_same_model(create_frame({"review": texts}))
    with pytest.raises(TercetError, match=r"no column 'body'.*id, Text, tokens"):
        WordVectors.train(frame, column="body")


def test_missing_values_are_skipped(texts, assert_same_model):
    for dtype in ("str", "string", "category", object):
        assert_same_model(pd.Series(texts, dtype=dtype))
    assert_same_model(pl.Series(texts))
    assert_same_model(pd.Series(texts).str.split())
    assert_same_model(pd.DataFrame({"text": texts}).to_numpy())
    assert_same_model([{"text": text} for text in texts])


def test_hugging_face_dataset_trains_on_its_text_column(texts, assert_same_model):
    datasets = pytest.importorskip("datasets")
    dataset = datasets.Dataset.from_dict({"label": [0] * len(texts), "text": texts})
    for corpus in (dataset, dataset.with_format("numpy"), dataset.to_iterable_dataset(), dataset["text"]):
        assert_same_model(corpus)
    assert_same_model(dataset.data.table)
    assert_same_model(dataset.data.table["text"])
    with pytest.raises(TercetError, match="splits train"):
        WordVectors.train(datasets.DatasetDict(train=dataset))


def test_frame_of_a_chat_is_masked_like_its_file(tmp_path):
    frame = pd.DataFrame({"speaker": ["Ann", "Bo"] * 3, "text": ["call me on 010-2345-6789 soon", "will do"] * 3})
    frame.to_csv(tmp_path / "chat.csv")
    expected = WordVectors.train(tmp_path / "chat.csv", column="text", min_count=1).words
    assert WordVectors.train(frame, min_count=1).words == expected and "010-2345-6789" not in expected
    assert "010-2345-6789" in WordVectors.train(frame, min_count=1, masking=False).words


@pytest.mark.parametrize("context_key", ["speaker", "prompt"])
def test_chat_records_are_masked_like_their_file(context_key, tmp_path, write_jsonl):
    records = [{context_key: "Ann", "text": "call me on 010-2345-6789 soon"}] * 5
    expected = WordVectors.train(write_jsonl(tmp_path / "chat.jsonl", records), column="text").words
    assert WordVectors.train(records).words == expected and "010-2345-6789" not in expected
    for corpus in (records, iter(records), pd.DataFrame(records).to_dict("list")):
        assert TextVectorizer().fit(corpus).model_.words == expected


def test_turns_are_not_read_as_tokens():
    with pytest.raises(TercetError, match="holds dialogues"):
        WordVectors.train([{"turns": ["call me on 010-2345-6789", "will do"]}] * 5)


def test_sequence_without_iter_method_is_a_corpus(texts, assert_same_model):
    class TextDataset:
        def __len__(self):
            return len(texts)

        def __getitem__(self, index):
            return texts[index]

    assert_same_model(TextDataset())


def test_queries_read_the_rows_of_a_frame_and_not_its_column_names():
    vectors = WordVectors(["a", "b", "c", "text"], [[1, 0], [1, 0.1], [0, 1], [1, 1]])
    assert vectors[pd.DataFrame({"text": ["c", "a"]})].tolist() == [[0, 1], [1, 0]]
    assert vectors.odd_one_out_batch(pd.DataFrame([["a", "c", "b"], ["a", None, "b"]])) == ["c", None]


def test_queries_accept_columns_with_missing_values():
    vectors = WordVectors(["a", "b", "c"], np.eye(3))
    frame = pd.DataFrame({"id": [1, 2, 3], "text": ["a b", None, "c"]})
    for texts in (frame, frame["text"], frame["text"].str.split(), pl.Series([["a", "b"], None, ["c"]])):
        assert vectors.sentence_vector_batch(texts).tolist() == [[0.5, 0.5, 0], [0, 0, 0], [0, 0, 1]]
    assert list(map(len, vectors.similar_batch(frame["text"]))) == [0, 0, 2]
    pairs = pd.DataFrame({"first": ["a", None, "a"], "second": ["a", "b", "b"]})
    np.testing.assert_array_equal(vectors.similarity_batch(pairs), [1, np.nan, 0])


def test_queries_and_training_import_no_optional_library(run_python):
    script = """
import sys, tercet
vectors = tercet.WordVectors.train({"text": ["a b c"] * 9})
vectors.sentence_vector("a", "sif"), vectors.find_all_neighbours(), vectors.align_to(vectors), tercet.DocumentVectors
print(*{"torch", "pandas", "polars", "datasets", "sklearn", "faiss", "duckdb"} & sys.modules.keys())"""
    assert run_python("-c", script).strip() == ""
