import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tercet import TercetError, WordVectors
from tercet.words.record import build_imported_record

WORDS = ["</s>", "King", "학교", "a\u00a0b", "3.14", '"', "#"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 5)).astype(np.float32)
FORMATS = ["word2vec", "word2vec-binary", "glove"]


def read_vectors(path, content, **options):
    path.write_bytes(content)
    vectors = WordVectors.load(path, **options)
    return dict(zip(vectors.words, vectors.vectors.tolist(), strict=True))


@given(
    arrays(np.float32, (3, 4), elements=st.floats(allow_nan=False, allow_infinity=False, width=32)),
    st.sampled_from(FORMATS),
)
def test_float32_values_round_trip_exactly(tmp_path_factory, table, format):
    [file] = WordVectors(build_imported_record(list("abc"), table)).export(tmp_path_factory.mktemp("v") / "v", format)
    assert np.array_equal(WordVectors.load(file).vectors, table)


def test_word2vec_c_and_glove_variants_are_parsed(tmp_path):
    assert read_vectors(tmp_path / "v", b"2 2\r\n</s> 0.5 1 \r\n\r\na 2 -3e0 \r\n") == {"</s>": [0.5, 1], "a": [2, -3]}
    record = np.float32([1, 2]).tobytes() + b"\n"
    assert read_vectors(tmp_path / "v", b"2 2\na " + record + "학교".encode()[:-1] + b" " + record) == {
        "a": [1, 2],
        "학\ufffd": [1, 2],
    }
    assert read_vectors(tmp_path / "v", b"a 1 2\n. . . 3 4\nat name@domain.com 5 6\n")[". . ."] == [3, 4]


@pytest.mark.parametrize("format", FORMATS)
def test_word_with_space_is_escaped_or_rejected(tmp_path, format):
    trained = WordVectors.train([["new york", "is", "big"]] * 9, sample=0)
    trained.export(tmp_path / "v", format)
    assert np.array_equal(WordVectors.load(tmp_path / "v")["new_york"], trained["new york"])
    with pytest.raises(TercetError, match="another word"):
        WordVectors(build_imported_record(["a b", "a_b"], TABLE[:2])).export(tmp_path / "v", format, force=True)
    assert len(WordVectors.load(tmp_path / "v")) == 3


@pytest.mark.parametrize(
    ("content", "format", "message"),
    [
        (b"1 2\na 0.123 0.456\n", "word2vec-binary", "line 2: this is not binary"),
        (b"2 2\na 1 2\nb 1\n", None, "line 3: expected a word and 2"),
        (b"2 2\na 1 2\nb 0.1234 0.2345 0.3456\n", None, "line 3"),
        (b"2 2\na 1 2\nb 1 nan\n", None, "line 3"),
        (b"3 2\na 1 2\nb 1 2\n", None, "line 1: the header declares 3"),
        (b"1 2\na 1 2\nb 1 2\n", None, "line 1: the header declares 1"),
        (b"2 2\na " + bytes(8) + b"b " + bytes(5), None, "truncated"),
        (b"", None, "no vectors"),
        (b"just some prose\n", None, "line 1"),
    ],
)
def test_invalid_file_error_names_the_line(tmp_path, content, format, message):
    with pytest.raises(TercetError, match=message):
        read_vectors(tmp_path / "v", content, format=format)


def test_projector_export_writes_vectors_and_labels(tmp_path):
    numbers, labels = WordVectors(build_imported_record(WORDS, TABLE)).export(tmp_path / "v.tsv", "projector")
    assert np.array_equal(np.loadtxt(numbers, np.float32, delimiter="\t"), TABLE)
    assert labels.read_text("utf-8").split("\n") == [*(word.replace('"', "'\"") for word in WORDS), ""]


def test_projector_labels_stay_text_and_keep_one_line_each(tmp_path):
    escaped = ["=1+1", "+1", "-a", "@bo", "＝1", '"', '"hi"', "\u3000", "\ufeff"]
    unchanged = ['5"', "a=b", "it's", "학교"]
    vectors = WordVectors(build_imported_record(escaped + unchanged, np.ones((13, 2), np.float32)))
    text = vectors.export(tmp_path / "v.tsv", "projector")[1].read_text("utf-8")
    expected = [f"'{word}" for word in escaped] + unchanged
    assert text.split("\n") == [*expected, ""]  # as TensorBoard parses it
    assert list(csv.reader(io.StringIO(text), "excel-tab")) == [[label] for label in expected]
