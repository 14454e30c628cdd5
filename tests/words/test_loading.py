"""fastText's `.bin`, Parquet, `limit`, and vectors from a matrix."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tercet import TercetError, WordVectors

WORDS = ["King", "학교", "new york", "3.14", "é"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 5)).astype(np.float32)
UNSEEN_WORDS = ["cats", "Hammering", "학교까지", "naïve", "😀x", "q"]
KOREAN_LINES = ["학교에서 공부를 했다 café 😀"] * 20


@pytest.mark.parametrize(
    "options", [{}, {"minn": 1, "maxn": 2, "model": "cbow", "loss": "hs"}, {"maxn": 0}, {"supervised": True}], ids=str
)
def test_fasttext_vectors_match_fasttext(topic_lines, tmp_path, options):
    fasttext = pytest.importorskip("fasttext")
    (tmp_path / "a.txt").write_text(
        "".join(f"__label__a {line}\n" for line in topic_lines[:300] + KOREAN_LINES), "utf-8"
    )
    # With fewer than 11 threads, fastText leaves part of its input matrix uninitialized.
    arguments = {"input": str(tmp_path / "a.txt"), "dim": 16, "bucket": 997, "thread": 12, "verbose": 0}
    if "supervised" in options:
        reference = fasttext.train_supervised(**arguments, minn=2, maxn=4, wordNgrams=2)
    else:
        reference = fasttext.train_unsupervised(**arguments, **options, t=1)
    reference.save_model(str(tmp_path / "model.bin"))
    vectors = WordVectors.load(tmp_path / "model.bin")
    words = reference.words + (UNSEEN_WORDS if options.get("maxn") != 0 else [])
    assert vectors.words == reference.words
    np.testing.assert_allclose(vectors[words], [reference[word] for word in words], atol=1e-6)


@pytest.mark.parametrize(
    "columns",
    [
        {"language": ["en"] * 5, "word": WORDS, "count": range(5), "embedding": TABLE.astype(float).tolist()},
        {"embedding": TABLE, "name": WORDS},
        {"token": WORDS, "frequency": [0.5] * 5} | {f"d{index}": column for index, column in enumerate(TABLE.T)},
    ],
    ids=["list", "array", "columns"],
)
def test_parquet_vectors_are_read(tmp_path, columns):
    pl.DataFrame(columns).write_parquet(tmp_path / "v[1].parquet")
    for limit in (None, 2):
        vectors = WordVectors.load(tmp_path / "v[1].parquet", limit=limit)
        assert vectors.words == WORDS[:limit] and np.array_equal(vectors.vectors, TABLE[:limit])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": ["a b"]}, "has the columns text"),
        ({"word": ["a", "b"], "v": [[1.0, 2], [1.0]]}, "row 2"),
        ({"word": ["a", "b"], "v": [[1.0, 2], None]}, "row 2"),
        ({"word": ["a", "b"], "x": [1.0, 2], "y": [1.0, None]}, "row 2"),
        ({"word": [None, "b"], "x": [1.0, 2]}, "row 1"),
    ],
)
def test_invalid_parquet_error_names_the_row(tmp_path, columns, message):
    pl.DataFrame(columns).write_parquet(tmp_path / "v.parquet")
    with pytest.raises(TercetError, match=message):
        WordVectors.load(tmp_path / "v.parquet")


@pytest.mark.parametrize("limit", [2, 5, 9])
def test_limit_keeps_the_first_words(tmp_path, limit):
    vectors = WordVectors(list("abcde"), TABLE)
    vectors.save(tmp_path / "m")
    files = [vectors.export(tmp_path / format, format)[0] for format in ("word2vec", "word2vec-binary", "glove")]
    for path in (tmp_path / "m", *files):
        actual = WordVectors.load(path, limit=limit)
        assert actual.words == list("abcde")[:limit] and np.array_equal(actual.vectors, TABLE[:limit])


def test_vectors_are_built_from_words_and_a_matrix():
    frame = pd.DataFrame(TABLE.astype(float), WORDS)
    vectors = WordVectors(frame.index, frame, counts=[9, 8, 7, 6, 5])
    assert vectors.word_index["학교"] == 1 and np.array_equal(vectors["학교"], TABLE[1]) and vectors.counts[1] == 8
    assert "A," in WordVectors(["a"], [[1]], tokens="prose") and "A," not in WordVectors(["a"], [[1]])
    for arguments, message in [
        ((WORDS, TABLE[:2]), "shape"),
        ((WORDS,), "shape"),
        ((["a", None], TABLE[:2]), "strings"),
        ((["a", "b"], [[1], [np.nan]]), "'b'"),
        ((WORDS, TABLE, [1]), "counts"),
    ]:
        with pytest.raises(TercetError, match=message):
            WordVectors(*arguments)
