"""Rare counts, the vocabulary's cap, frozen vectors, and the epoch callback."""

import pickle
from collections import Counter

import numpy as np
import pytest

from tercet import TercetError, WordVectors

DETERMINISTIC = {"sample": 0, "workers": 1}


def get_count(vectors, word):
    return vectors.counts[vectors.word_index[word]] if word in vectors.words else None


def test_rare_word_joins_when_its_total_reaches_min_count(topic_lines, tmp_path):
    batch = [*topic_lines[:100], "cat zebra dog", "zebra horse zebra"]
    vectors, counts = WordVectors.train([*batch, "cat okapi"], **DETERMINISTIC), []
    for index in range(5):
        vectors.save(tmp_path / str(index))
        vectors = WordVectors.load(tmp_path / str(index)).train_further([*batch, "okapi cat" * (index != 1)])
        counts.append((get_count(vectors, "zebra"), get_count(vectors, "okapi")))
    assert counts == [(6, None), (9, None), (12, None), (15, None), (18, 5)]
    assert len(vectors.record.rare_counts) == 1  # the row that identifies the key


def test_saved_model_reveals_no_rare_word_without_the_key(topic_lines, tmp_path, monkeypatch, caplog):
    batch = [*topic_lines[:100], *["cat sunflower22"] * 3]
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))
    vectors = WordVectors.train(batch, **DETERMINISTIC)
    vectors.save(tmp_path / "m")
    files = [*(tmp_path / "m").iterdir(), *vectors.export(tmp_path / "v.txt")]
    key_file = tmp_path / "cache/rare-words.key"
    content = b"".join(file.read_bytes() for file in files) + pickle.dumps(vectors)
    assert b"sunflower" not in content and key_file.read_bytes() not in content and key_file.stat().st_mode & 0o77 == 0

    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "other-cache"))
    other = WordVectors.load(tmp_path / "m").train_further(batch)
    assert "sunflower22" not in other and "restart their counts" in caplog.text
    assert set(other.record.rare_counts[:, 0]).isdisjoint(vectors.record.rare_counts[:, 0])


def test_max_vocab_keeps_the_most_frequent_words_and_all_previous_ones(topic_lines):
    counts = Counter(" ".join(topic_lines).split())
    vectors = WordVectors.train(topic_lines, max_vocab=7, epochs=1)
    expected = sorted(counts, key=lambda word: (-counts[word], word))
    assert vectors.words == expected[:7]
    more = [f"zebra okapi zebra {expected[0]} {expected[1]}"] * 2000
    assert set(vectors.train_further(more).words) == set(expected[:7])
    assert set(vectors.train_further(more, max_vocab=8).words) == {*expected[:7], "zebra"}


@pytest.mark.parametrize("options", [{}, {"method": "cbow"}, {"subwords": True}], ids=str)
def test_frozen_vectors_stay_while_new_words_learn(topic_lines, topics, options):
    first = WordVectors.train(topic_lines, **DETERMINISTIC, **options)
    more = [line.replace("cat", "zebra") for line in topic_lines]
    second = first.train_further(more, freeze=True, workers=1)
    assert np.array_equal(second[first.words], first.vectors) and second.similar("zebra")[0].word in topics["animal"]
    assert np.array_equal(second.record.ngram_vectors[: len(first.record.ngram_vectors)], first.record.ngram_vectors)
    assert not np.allclose(second.train_further(more)["dog"], first["dog"], atol=1e-3)  # `freeze` is not inherited


@pytest.mark.parametrize("options", [{}, {"method": "cbow"}], ids=str)
def test_kernel_leaves_frozen_rows_unchanged(topic_lines, monkeypatch, options):
    from tercet.words import train

    first, train_on_cpu = WordVectors.train(topic_lines[:200], **DETERMINISTIC, **options), train.train_on_cpu
    changed_rows = []

    def record_changed_rows(tables, *arguments):
        initial_inputs = tables.inputs.copy()
        yield from train_on_cpu(tables, *arguments)
        changed_rows.extend(np.flatnonzero((tables.inputs != initial_inputs).any(1)))

    monkeypatch.setattr(train, "train_on_cpu", record_changed_rows)
    assert [first.train_further(["cat zebra dog"] * 9, freeze=True).word_index["zebra"]] == changed_rows
    with pytest.raises(TercetError, match="--from"):
        WordVectors.train(topic_lines, freeze=True)


def test_callback_receives_each_epoch_and_can_stop_training(topic_lines):
    options, snapshots = DETERMINISTIC | {"epochs": 3, "dim": 16}, {}
    vectors = WordVectors.train(topic_lines, callback=snapshots.setdefault, **options)
    assert np.array_equal(vectors.vectors, WordVectors.train(topic_lines, **options).vectors)
    assert {epoch: model.losses for epoch, model in snapshots.items()} == {n: vectors.losses[:n] for n in (1, 2, 3)}
    assert np.array_equal(snapshots[3].vectors, vectors.vectors) and not np.allclose(
        snapshots[1].vectors, vectors.vectors
    )
    stopped = WordVectors.train(topic_lines, callback=lambda epoch, _: epoch == 2, **options)
    assert np.array_equal(stopped.vectors, snapshots[2].vectors) and len(stopped.losses) == 2
