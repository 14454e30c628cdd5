"""Checkpoints of older formats."""

import json

import pytest
import torch
from safetensors.torch import save_file

from tercet.errors import ModelError
from tercet.training.checkpoint import TrainerState, load_checkpoint, save_checkpoint
from tercet.training.history import MetricsRecord
from tercet.training.run import TrainingRun
from tercet.training.settings import TrainSettings

FORMAT_4_STATE = {
    "fingerprint": "abc",
    "extent": 70,
    "rounds": 5,
    "sampled": True,
    "choices": {"lora": 8},
    "epoch": 1,
    "round": 2,
    "batch": 3,
    "epochs": 1.45,
    "steps": 90,
    "seconds": 6.5,
    "done": 0.75,
    "validated": 0.5,
    "best_loss": 2.5,
    "initial_loss": 4.5,
    "validation_batches": 7,
    "validation_seconds": 0.25,
    "stale": 2,
    "history": [{"stage": "toy", "step": 9, "epoch": 0.1, "seconds": 0.5, "learning_rate": 0.01, "loss": 3.5}],
}


def write_old_checkpoint(file, state, tensors):
    file.parent.mkdir(exist_ok=True)
    save_file(tensors, file, {"position": json.dumps(state)})


def test_format_4_fields_and_tensor_keys_are_migrated(tmp_path):
    tensors = {
        "model/speaker.adapter.into_layers.weight": torch.tensor(1.0),
        "model/h.0.lora_A.default.weight": torch.tensor(2.0),
        "exp_avg/places": torch.tensor(3.0),
        "averages/0": torch.tensor(4.0),
    }
    expected_state = TrainerState(
        fingerprint="abc",
        round_count=5,
        sentence_limit=70,
        is_sample_limited=True,
        choices={"lora": 8},
        epoch_index=1,
        round_index=2,
        batch_index=3,
        epochs=1.45,
        steps=90,
        seconds=6.5,
        progress_fraction=0.75,
        validated_fraction=0.5,
        best_loss=2.5,
        initial_loss=4.5,
        validation_batches=7,
        validation_seconds=0.25,
        validations_without_improvement=2,
        history=[MetricsRecord("toy", 9, 0.1, 0.5, 0.01, 3.5)],
    )
    expected_groups = {
        "model": {"decoder.adapter.offset_projection.weight": 1.0, "h.0.lora_A": 2.0},
        "exp_avg": {"position_embeddings": 3.0},
        "averages": {"0": 4.0},
    }
    write_old_checkpoint(tmp_path / "old", FORMAT_4_STATE, tensors)
    assert load_checkpoint(tmp_path / "old") == (expected_state, expected_groups)
    save_checkpoint(tmp_path / "new", *load_checkpoint(tmp_path / "old"))
    assert load_checkpoint(tmp_path / "new") == (expected_state, expected_groups)


def test_format_3_checkpoint_revalidates_its_best_weights(train_line, tmp_path):
    """Its `best_loss` of 0 is not comparable. Training continues from the weights of the group "model"."""
    train_line(tmp_path / "reference", epochs=1)
    fingerprint = json.loads((tmp_path / "reference/tercet.json").read_text())["data"]["fingerprint"]
    state = {"fingerprint": fingerprint, "rounds": 1, "sampled": True, "batch": 49, "steps": 49, "done": 0.98}
    tensors = {
        f"{group}/{name}": torch.full(shape, value)
        for group, value in (("model", 2.0), ("best", 1.0))
        for name, shape in (("weight", (1, 1)), ("bias", (1,)))
    }
    write_old_checkpoint(tmp_path / "m.checkpoint/toy.safetensors", state | {"best_loss": 0.0}, tensors)
    slope, result = train_line(tmp_path / "m", validate=lambda model: 3 - model.weight.item(), epochs=1, resume=True)
    assert slope == pytest.approx(2, abs=0.01) and result.steps == 50 and result.validation_loss == 3 - slope


@pytest.mark.parametrize(("characters", "is_resumed"), [(1, True), (10**7, False)], ids=["one round", "many rounds"])
def test_checkpoint_without_shards_keeps_its_tokenizer_sample(tmp_path, characters, is_resumed):
    """Its fingerprint is only comparable if no document is split into several records."""

    def prepare_run(split_document):
        with TrainingRun(tmp_path / "m", "toy", TrainSettings(device="cpu", resume=True), False) as run:
            dataset = run.prepare_dataset(lambda: range(10), int, lambda _: {"characters": characters}, split_document)
            return run.is_resumed, len(dataset.read_sample())

    write_old_checkpoint(tmp_path / "m.checkpoint/toy.safetensors", {"fingerprint": "other"}, {})
    assert prepare_run(lambda document: [document] * 2) == (is_resumed, 20)
    with pytest.raises(ModelError, match="other data"):
        prepare_run(None)
