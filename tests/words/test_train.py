import gzip
import json
import random
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tercet import TercetError, WordVectors
from tercet.words import phrases, sources
from tercet.words.encoding import count_tokens
from tercet.words.settings import WordSettings
from tercet.words.tokens import tokenize_text

DETERMINISTIC = {"sample": 0, "workers": 1}


def get_word_counts(vectors):
    return dict(zip(vectors.words, vectors.counts.tolist(), strict=True))


def has_topic_neighbours(vectors, topics):
    return all({n.word for n in vectors.similar(words[0], 5)} == set(words[1:]) for words in topics.values())


def encode_corpus(corpus, style="prose", threads=2):
    token_counts = count_tokens(sources.open_source(corpus, WordSettings(tokens=style)), style, threads)
    return token_counts, decode_corpus(token_counts)


def decode_corpus(token_counts):
    ids = np.arange(len(token_counts.counts))
    words = [*token_counts.decode_ids(ids), "\n"]
    return [words[i] for block in token_counts.iter_blocks(ids) for i in block]


@pytest.mark.parametrize("options", [{}, {"method": "cbow"}, {"subwords": True}, {"workers": 2}], ids=str)
def test_words_of_one_topic_become_neighbours(topic_lines, topics, options):
    assert has_topic_neighbours(WordVectors.train(topic_lines, **DETERMINISTIC | options), topics)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ["skip-gram", "cbow"])
def test_words_of_one_topic_become_neighbours_on_cuda(topic_lines, topics, method):
    assert has_topic_neighbours(WordVectors.train(topic_lines, sample=0, device="cuda", method=method), topics)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU itself is tested")
@pytest.mark.parametrize("resident", [True, False])
def test_gpu_windows_do_not_cross_line_ends(monkeypatch, resident):
    gpu = pytest.importorskip("tercet.words.gpu")
    monkeypatch.setattr(gpu, "_CHUNK_SIZE", 16)
    monkeypatch.setattr(
        "tercet.words.train.train_on_cpu", lambda *a: gpu.train_on_device(torch.device("cpu"), resident, *a)
    )
    vectors = WordVectors.train(["a b", "c", "a b"], min_count=1, epochs=1, dim=16, **DETERMINISTIC)
    is_changed = (
        WordVectors.train(["a b", "c", "a b"], min_count=1, epochs=1, dim=16, learning_rate=1, **DETERMINISTIC).vectors
        != vectors.vectors
    )
    assert is_changed.any(1).tolist() == [True, True, False]


def test_one_worker_is_deterministic(topic_lines):
    first, again, other = (WordVectors.train(topic_lines, seed=seed, workers=1).vectors for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@given(
    st.lists(st.text("abKé가. ,'\t\u3000\u00a0😀-1", max_size=40), min_size=1, max_size=6),
    st.sampled_from(["prose", "spaces"]),
)
def test_corpus_encoding_matches_query_tokenisation(lines, style):
    token_counts, tokens = encode_corpus(iter(lines), style)
    assert tokens == [token for line in lines for token in (*tokenize_text(line, style), "\n")]
    assert Counter(tokens) - Counter("\n" * len(lines)) == dict(
        zip(token_counts.decode_ids(np.arange(len(token_counts.counts))), token_counts.counts, strict=True)
    )


def test_long_tokens_are_preserved_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_CHUNK_CHARS", 999)
    rng = random.Random(0)
    words = [f"{'x' * rng.randrange(20)}{rng.randrange(3000)}" for _ in range(40_000)]
    (tmp_path / "a.txt").write_text(" ".join(words))
    assert encode_corpus(tmp_path / "a.txt")[1] == [*words, "\n"]


def test_prose_tokenisation():
    text = "The King, “don’t”—well-known (3.14) U.S. new_york हिन्दी 학교에!😀"
    assert tokenize_text(text, "prose") == [
        "the",
        "king",
        "don't",
        "well-known",
        "3.14",
        "u",
        "s",
        "new_york",
        "हिन्दी",
        "학교에",
        "😀",
    ]


def test_all_input_types_produce_the_same_model(tmp_path, topic_lines, write_jsonl, run_python):
    lines, text = topic_lines[:200], "\n".join(topic_lines[:200])
    (tmp_path / "directory").mkdir()
    (tmp_path / "directory/a.txt").write_text("\n".join(lines[:80]))
    (tmp_path / "directory/b.txt.gz").write_bytes(gzip.compress("\r\n".join(lines[80:]).encode()))
    (tmp_path / "bom.txt").write_text(text, "utf-8-sig")
    (tmp_path / "wide.txt").write_text(text, "utf-16")
    (tmp_path / "spaces.txt").write_text(text.replace(" c", "\u00a0c").replace(" p", "\u3000p"), "utf-8")
    (tmp_path / "a.csv").write_text(
        "My notes\n\nId;Body\n" + "".join(f"{i};{line}\n;\n" for i, line in enumerate(lines))
    )
    inputs = [
        (str(tmp_path / "bom.txt"), {}),
        ([str(tmp_path / "bom.txt")], {}),
        (tmp_path / "directory", {}),
        (tmp_path / "wide.txt", {"encoding": "utf-16"}),
        (tmp_path / "spaces.txt", {"tokens": "spaces"}),
        (tmp_path / "a.csv", {"column": "body"}),
        (write_jsonl(tmp_path / "a.jsonl", [{"text": line} for line in lines]), {}),
        (write_jsonl(tmp_path / "b.jsonl", [{"body": line} for line in lines]), {"column": "body"}),
        (map(str.split, lines), {}),
        (iter(lines), {}),
        ((np.array(line.split()) for line in lines), {}),
    ]
    expected = WordVectors.train(lines, **DETERMINISTIC)
    assert get_word_counts(expected) == Counter(text.split())
    for corpus, options in inputs:
        actual = WordVectors.train(corpus, **DETERMINISTIC, **options)
        assert get_word_counts(actual) == get_word_counts(expected) and np.allclose(actual.vectors, expected.vectors), (
            corpus
        )
    run_python("-m", "tercet", "words", "train", "-", "-o", tmp_path / "piped", input=text)
    assert get_word_counts(WordVectors.load(tmp_path / "piped")) == get_word_counts(expected)


def test_chat_export_yields_only_message_text(tmp_path):
    (tmp_path / "chat.txt").write_text("3/9/24, 7:02 PM - Ann: red plums\n3/9/24, 7:03 PM - Bo: red pears\n")
    assert get_word_counts(WordVectors.train(tmp_path / "chat.txt", min_count=1, **DETERMINISTIC)) == {
        "red": 2,
        "pears": 1,
        "plums": 1,
    }
    (tmp_path / "IMG-1.jpg").write_bytes(bytes(range(256)))
    assert len(WordVectors.train(tmp_path, min_count=1)) == 3


def test_piped_export_is_rejected_and_context_turn_counts_once(tmp_path, run_cli, write_jsonl):
    export = "3/9/24, 7:02 PM - Ann: red plums\n3/9/24, 7:03 PM - Bo: red pears\n"
    assert (
        "as a file" in run_cli("words", "train", "-", "-o", tmp_path / "m", input=export, should_succeed=False).stderr
    )
    file = write_jsonl(tmp_path / "a.jsonl", [{"turns": ["a b", "c"]}, {"turns": ["a b", "d"], "weights": [0, 1]}])
    assert get_word_counts(WordVectors.train(file, min_count=1)) == dict.fromkeys("abcd", 1)


def test_defaults_learn_a_small_corpus(topic_lines, topics):
    assert has_topic_neighbours(WordVectors.train(topic_lines[:400]), topics)


@pytest.mark.parametrize("convert", [str, str.split])
def test_end_of_a_long_line_is_trained(topic_lines, topics, convert):
    line = "filler " * 25_000 + " ".join(
        sorted(topic_lines, key=lambda line: [line.split()[0] in t for t in topics.values()])
    )
    assert has_topic_neighbours(WordVectors.train([convert(line)], **DETERMINISTIC), topics)


@pytest.mark.parametrize("workers", [0, -1])
def test_nonpositive_workers_use_all_cores(topic_lines, topics, workers):
    assert has_topic_neighbours(WordVectors.train(topic_lines, sample=0, workers=workers), topics)


@pytest.mark.parametrize("encoding", ["cp949", "utf-16"])
def test_encoding_error_names_the_file_and_flag(tmp_path, encoding):
    (tmp_path / "옛날.txt").write_text("ok\n한국어 문장\n" * 9, encoding)
    with pytest.raises(TercetError, match=r"옛날\.txt, line [12].*--encoding"):
        WordVectors.train(tmp_path / "옛날.txt")


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        (["few words here"], "--min-count"),
        ([], "no words"),
        (["a"] * 9, "line ends"),
        (["a b", ["a"]], "Item 2"),
        ([[1, 2]], "Item 1"),
    ],
)
def test_untrainable_corpus_error_names_the_cause(corpus, message):
    with pytest.raises(TercetError, match=message):
        WordVectors.train(corpus)


def test_epoch_losses_are_independent_of_worker_count(topic_lines):
    untrained_losses = WordVectors.train(topic_lines, sample=0, epochs=2, learning_rate=1e-9).losses
    assert untrained_losses == pytest.approx(
        [(1 + 5 * 23 / 24) * np.log(2)] * 2, rel=0.02
    )  # every predicted probability is 0.5
    one, two = (WordVectors.train(topic_lines * 10, sample=0, epochs=3, workers=n).losses for n in (1, 2))
    assert two == pytest.approx(one, rel=0.05) and one[-1] < 0.6 * untrained_losses[0]


@pytest.mark.parametrize("subwords", [False, True])
def test_further_training_adds_counts_and_words_and_preserves_vectors(tmp_path, topic_lines, topics, run_cli, subwords):
    first = WordVectors.train(topic_lines, subwords=subwords, **DETERMINISTIC)
    first.save(tmp_path / "first")
    more = ["cat zebra dog horse zebra sheep"] * 300 + ["plum rare"]
    (tmp_path / "more.txt").write_text("\n".join(more))
    run_cli("words", "train", tmp_path / "more.txt", "--from", tmp_path / "first", "-o", tmp_path / "second")
    second = WordVectors.load(tmp_path / "second")
    assert get_word_counts(second) == Counter(" ".join(topic_lines + more).replace("rare", "").split())
    assert second.similar("zebra")[0].word in topics["animal"]
    np.testing.assert_allclose(second["drill"], first["drill"], atol=1e-4)
    with pytest.raises(TercetError, match="dim = 100"):
        first.train_further(more, dim=50)


def test_collocations_become_phrases(topic_lines, run_cli, tmp_path):
    lines = [line.replace(" ", " New York ", number % 5 == 0) for number, line in enumerate(topic_lines)]
    (tmp_path / "a.txt").write_text("\n".join([*lines, "new_york"]))
    report = json.loads(
        run_cli("words", "train", tmp_path / "a.txt", "-o", tmp_path / "m", "--phrases", "--json").stdout
    )
    vectors = WordVectors.load(tmp_path / "m")
    assert get_word_counts(vectors)["new_york"] == 601 and report["data"]["vocabulary"] == 25
    assert np.array_equal(vectors["New York"], vectors["new_york"])
    assert get_word_counts(vectors.train_further(["cat new york dog"], sample=0))["new_york"] == 602


@given(st.lists(st.integers(-1, 2), max_size=30), st.integers(1, 7))
def test_phrases_are_joined_left_to_right_across_blocks(ids, block):
    pairs, expected = {(0, 0): 3, (0, 1): 4, (1, 2): 5}, []
    for word in ids:
        if expected and (expected[-1], word) in pairs:
            expected[-1] = pairs[expected[-1], word]
        else:
            expected.append(word)
    blocks = [np.array(ids[i : i + block], np.int32) for i in range(0, len(ids), block)]
    assert (
        np.concatenate(list(phrases._iter_joined_blocks(blocks, np.array([0, 1, 5]), np.array([3, 4, 5]), 3))).tolist()
        == expected
    )


def test_unseen_korean_inflection_is_near_its_stem():
    lines = ["학교에서 공부를 했다", "학교가 공부를 시킨다", "사과를 맛있게 먹었다", "바나나를 맛있게 먹는다"] * 200
    by_subwords = WordVectors.train(lines, subwords=True, **DETERMINISTIC)
    assert "학교까지" not in by_subwords.words and by_subwords.similar("학교까지")[0].word.startswith("학교")
    by_morphemes = WordVectors.train(lines, tokens="morphemes", **DETERMINISTIC)
    assert get_word_counts(by_morphemes)["먹다"] == get_word_counts(by_morphemes)["학교"] == 400
    assert np.array_equal(by_morphemes["먹었어요"], by_morphemes["먹다"])


def test_epochs_of_a_short_corpus_run_sequentially(topic_lines):
    one, many = (WordVectors.train(topic_lines, sample=0, workers=workers) for workers in (1, 8))
    assert np.array_equal(one.record.vectors, many.record.vectors)
