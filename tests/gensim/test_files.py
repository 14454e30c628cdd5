"""Files that gensim writes or reads: word2vec's formats, fastText's `.bin`, and zip archives of them."""

import gzip
import pickle
import struct
import zipfile

import numpy as np
import pytest
from gensim.models import FastText, KeyedVectors
from gensim.models.fasttext import save_facebook_model

from tercet import TercetError, WordVectors
from tercet.words.record import build_imported_record

WORDS = ["</s>", "King", "학교", "a\u00a0b", "3.14", '"', "#"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 5)).astype(np.float32)
UNSEEN_WORDS = ["cats", "Hammering", "학교까지", "naïve", "😀x", "q"]
KOREAN_LINES = ["학교에서 공부를 했다 café 😀"] * 20
GENSIM_OPTIONS = {"word2vec": {}, "word2vec-binary": {"binary": True}, "glove": {"no_header": True}}


@pytest.mark.parametrize("name", ["v", "v.gz"])
@pytest.mark.parametrize("format", GENSIM_OPTIONS)
def test_files_round_trip_through_gensim(tmp_path, format, name):
    WordVectors(build_imported_record(WORDS, TABLE)).export(tmp_path / name, format)
    gensim_vectors = KeyedVectors.load_word2vec_format(str(tmp_path / name), **GENSIM_OPTIONS[format])
    assert gensim_vectors.index_to_key == WORDS and np.array_equal(gensim_vectors.vectors, TABLE)
    gensim_vectors.save_word2vec_format(str(tmp_path / name), binary="binary" in format, write_header=format != "glove")
    actual = WordVectors.load(tmp_path / name)
    assert actual.words == WORDS and np.array_equal(actual.vectors, TABLE)


@pytest.fixture(scope="module")
def fasttext_file_and_reference(topic_lines, tmp_path_factory):
    sentences = [line.split() for line in topic_lines[:300] + KOREAN_LINES]
    model = FastText(sentences, sg=1, vector_size=16, bucket=997, min_n=2, max_n=5, sample=0, workers=1)
    save_facebook_model(model, str(path := tmp_path_factory.mktemp("fasttext") / "model.bin"))
    return path, model.wv


def test_fasttext_vectors_match_gensim(fasttext_file_and_reference, tmp_path, run_cli):
    path, reference = fasttext_file_and_reference
    (tmp_path / "model.bin.gz").write_bytes(gzip.compress(path.read_bytes()))
    run_cli("words", "import", tmp_path / "model.bin.gz", "-o", tmp_path / "m")
    words = reference.index_to_key + UNSEEN_WORDS
    for vectors in (WordVectors.load(path), WordVectors.load(tmp_path / "m")):
        assert vectors.counts.tolist() == [reference.get_vecattr(word, "count") for word in vectors.words]
        np.testing.assert_allclose(vectors[words], reference[words], atol=1e-6)
    limited = WordVectors.load(path, limit=3)
    assert limited.words == words[:3]
    np.testing.assert_allclose(limited[words[:3] + UNSEEN_WORDS], reference[words[:3] + UNSEEN_WORDS], atol=1e-6)


def test_fasttext_model_trains_further(fasttext_file_and_reference, topics):
    vectors, lines = WordVectors.load(fasttext_file_and_reference[0]), ["cat zebra dog horse zebra sheep"] * 300
    unchanged = vectors.train_further(lines, learning_rate=1e-9)
    np.testing.assert_allclose(
        unchanged[vectors.words + UNSEEN_WORDS], vectors[vectors.words + UNSEEN_WORDS], atol=1e-5
    )
    assert vectors.train_further(lines, sample=0).similar("zebra")[0].word in topics["animal"]


def test_invalid_fasttext_file_is_rejected(fasttext_file_and_reference, tmp_path):
    content = fasttext_file_and_reference[0].read_bytes()
    matrix_start = content.index(struct.pack("<2q", len(fasttext_file_and_reference[1]) + 997, 16))
    cases = [(content[:size], "ends early") for size in (10, 100, matrix_start + 99, len(content) - 1)]
    cases += [
        (content[: matrix_start - 1] + b"\1" + content[matrix_start:], "quantized"),
        (content[:4] + struct.pack("<i", 13) + content[8:], "format 13"),
        (content[:8] + struct.pack("<i", 17) + content[12:], "shape"),
        (content[:-4] + np.float32("nan").tobytes(), "not finite"),
        (pickle.dumps(KeyedVectors(3)), "save_word2vec_format"),
    ]
    for data, message in cases:
        (tmp_path / "v.bin").write_bytes(data)
        with pytest.raises(TercetError, match=rf"v\.bin.*{message}"):
            WordVectors.load(tmp_path / "v.bin")


def test_zip_member_is_read(tmp_path, fasttext_file_and_reference):
    with zipfile.ZipFile(tmp_path / "v.vec.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("v.vec", "README", "__MACOSX/._v.vec"):
            archive.writestr(name, "2 2\ncat 1 0\n개 0.5 2\n")
    assert WordVectors.load(tmp_path / "v.vec.zip")["개"].tolist() == [0.5, 2]
    with zipfile.ZipFile(tmp_path / "v.vec.zip", "a") as archive:
        archive.write(fasttext_file_and_reference[0], "models/v.bin")
    with pytest.raises(TercetError, match=r"holds v\.vec, models/v\.bin\. Pass one"):
        WordVectors.load(tmp_path / "v.vec.zip")
    assert "cats" in WordVectors.load(tmp_path / "v.vec.zip/models/v.bin")
    (tmp_path / "truncated.zip").write_bytes((tmp_path / "v.vec.zip").read_bytes()[:200])
    with pytest.raises(TercetError, match="truncated or corrupt"):
        WordVectors.load(tmp_path / "truncated.zip")
