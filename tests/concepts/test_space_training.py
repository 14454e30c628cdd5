"""Training a space, and reading and encoding the training text."""

import json
import signal

import numpy as np
import pytest
import torch

import tercet
from tercet.concepts.train.encoded_dataset import encode_documents, get_cache_directory
from tercet.lm.encoder import load_encoder
from tercet.training.run import TrainingRun

EMAIL_ADDRESS = "ann@example.com"


@pytest.fixture(scope="module")
def space(space_directory):
    return tercet.load(space_directory)


@pytest.fixture(scope="module")
def email_dialogues_file(tmp_path_factory, write_jsonl):
    dialogues = [{"turns": [f"Who has goat {index}?", f"Write to {EMAIL_ADDRESS} today."]} for index in range(30)]
    return write_jsonl(tmp_path_factory.mktemp("data") / "dialogues.jsonl", dialogues * 8)


def test_resumed_run_keeps_its_encoded_sentence_count(space_directory, tmp_path, write_jsonl, monkeypatch):
    documents = [{"sentences": [f"Goat {index}.", f"Plum {index}."]} for index in range(1500)]
    file = write_jsonl(tmp_path / "a.jsonl", documents)
    options = {"space": space_directory, "method": "mse", "width": 64, "layers": 1, "epochs": 1, "resume": True}

    def send_sigint(progress_fraction):
        signal.raise_signal(signal.SIGINT)
        return 1.0

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tercet.training.trainer.compute_learning_rate_factor", send_sigint)
        tercet.train_concepts(file, tmp_path / "model", minutes=1e-4, **options)
    assert tercet.train_concepts(file, tmp_path / "model", **options).data["sentences_encoded"] == 2048


def test_too_few_sentences_are_rejected(tmp_path):
    (tmp_path / "a.txt").write_text("One.\n\nTwo.\n")
    with pytest.raises(tercet.TercetError, match="needs at least 20"):
        tercet.train_space(tmp_path / "a.txt", tmp_path / "space")


def test_cache_encodes_each_sentence_once(space, monkeypatch, tmp_path):
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path))
    documents = [[f"Goat {index}.", f"Plum {index}."] for index in range(1500)]
    encoded_sentences, encode_sentences = [], space.encoder.encode_sentences
    monkeypatch.setattr(
        space.encoder, "encode_sentences", lambda texts: encoded_sentences.extend(texts) or encode_sentences(texts)
    )
    partial = encode_documents(space.encoder, "key", documents, 0)
    [file] = get_cache_directory().iterdir()
    file.write_bytes(file.read_bytes() + b"junk")  # an incomplete row
    complete, cached = (encode_documents(space.encoder, "key", documents, 100) for _ in range(2))
    assert 0 < len(partial.sentences) < len(encoded_sentences) == 3000
    assert len(cached.spans) == 1500
    np.testing.assert_allclose(cached.vectors[complete.spans[7]], encode_sentences(documents[7]), atol=1e-3)
    np.testing.assert_allclose(cached.vectors[-1:], encode_sentences(cached.sentences[-1:]), atol=1e-3)
    encode_documents(space.encoder, "key", documents[1:], 0)
    assert len(list(get_cache_directory().iterdir())) == 2


def test_encoder_changes_only_if_tuned(tmp_path, stories_file, encoder_directory, space, stories):
    sentences = sorted({sentence for story in stories for sentence in story})
    options = {"encoder": encoder_directory, "decoder": "scratch-tiny", "epochs": 2}
    tercet.train_space(stories_file, tmp_path / "space", tune_encoder=True, wording=False, **options)
    tuned_space = tercet.load(tmp_path / "space")
    original_embeddings = load_encoder(encoder_directory, torch.device("cpu")).encode_sentences(sentences)
    assert tuned_space.dimension == 32
    assert np.abs(tuned_space.backbone.encode_sentences(sentences) - original_embeddings).max() > 1e-3
    np.testing.assert_allclose(space.backbone.encode_sentences(sentences), original_embeddings, atol=1e-6)


def test_adapter_and_tuned_encoder_have_separate_learning_rates(
    tmp_path, stories_file, encoder_directory, space_directory, monkeypatch
):
    stages, fit_stage = [], TrainingRun.fit_stage
    monkeypatch.setattr(
        TrainingRun,
        "fit_stage",
        lambda run, stage, *arguments: stages.append(stage) or fit_stage(run, stage, *arguments),
    )
    options = {"encoder": encoder_directory, "decoder": space_directory / "decoder", "epochs": 1, "wording": False}
    tercet.train_space(stories_file, tmp_path / "space", tune_encoder=True, **options)
    [_, stage] = stages
    scales = {
        id(parameter): group.learning_rate_scale for group in stage.parameter_groups for parameter in group.parameters
    }
    expected_scales = {
        "decoder.adapter.gate.": 3.0,
        "decoder.adapter.offset_projection.": 0.7,
        "decoder.network.": 1.0,
        "encoder.": 1e-4 / stage.learning_rate,
    }
    for name, parameter in stage.model.named_parameters():
        [expected] = (scale for prefix, scale in expected_scales.items() if name.startswith(prefix))
        assert scales.get(id(parameter), 1.0) == expected


@pytest.mark.parametrize("kind", ["space", "concepts"])
def test_training_masks_dialogues(
    kind, email_dialogues_file, encoder_directory, space_directory, tmp_path, monkeypatch
):
    sentences = []

    def record_documents(encoder, fingerprint, documents, *arguments, **keywords):
        sentences.extend(sentence for document in documents for sentence in document)
        return encode_documents(encoder, fingerprint, documents, *arguments, **keywords)

    monkeypatch.setattr("tercet.concepts.train.encoded_dataset.encode_documents", record_documents)
    output = tmp_path / "model"
    if kind == "space":
        options = {"encoder": encoder_directory, "decoder": "scratch-tiny", "wording": False}
        tercet.train_space(email_dialogues_file, output, epochs=3, **options)
    else:
        tercet.train_concepts(email_dialogues_file, output, space=space_directory, method="mse", width=64, epochs=1)
    assert any(sentence.startswith("Write to") for sentence in sentences)
    assert not any(EMAIL_ADDRESS in sentence for sentence in sentences)


@pytest.mark.parametrize(("flags", "expected"), [([], "<email>"), (["--no-masking"], EMAIL_ADDRESS)])
def test_split_command_masks_dialogues_by_default(run_cli, email_dialogues_file, flags, expected):
    first_line = run_cli("concepts", "split", email_dialogues_file, *flags).stdout.splitlines()[0]
    assert json.loads(first_line)["sentences"][1] == f"Write to {expected} today."


def test_encode_command_does_not_mask_dialogues(run_cli, email_dialogues_file, space_directory, tmp_path):
    run_cli("concepts", "encode", space_directory, email_dialogues_file, "-o", tmp_path / "a.npy", "--wording")
    assert EMAIL_ADDRESS in run_cli("concepts", "decode", space_directory, tmp_path / "a.npy").stdout


def test_long_document_is_partitioned_across_shards(tmp_path, encoder_directory, stories, monkeypatch):
    monkeypatch.setattr("tercet.training.dataset._SHARD_CHARACTERS", 5000)
    monkeypatch.setattr("tercet.training.dataset._RECORD_SENTENCES", 20)
    (tmp_path / "a.txt").write_text("A title\n\n" + "\n".join(sentence for story in stories * 20 for sentence in story))
    options = {"encoder": encoder_directory, "decoder": "scratch-tiny", "epochs": 1, "batches_per_step": 2}
    data = tercet.train_space(tmp_path / "a.txt", tmp_path / "space", **options).data
    assert (data["documents"], data["sentences"], data["sentences_encoded"]) == (2, 541, 541)
    assert abs(tercet.load(tmp_path / "space").encode_concepts(stories[0])).mean() < 2
