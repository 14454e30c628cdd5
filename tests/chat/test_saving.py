"""The files of a chat model: one base, and what training changed for each direction."""

import itertools
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM

import tercet
from tercet.chat.train import finetune, stages
from tercet.chat.train.reinforce import PolicyObjective
from tercet.inference.weights import Weights
from tercet.lm.model import LanguageModel

TOKENS = torch.arange(5, 45)[None]
CPU = torch.device("cpu")
OPTIONS = {"epochs": 1, "learning_rate": 3e-3, "device": "cpu", "precision": "float32"}


@pytest.fixture(scope="module")
def pairs_file(tmp_path_factory, write_jsonl, answers):
    return write_jsonl(tmp_path_factory.mktemp("data") / "a.jsonl", [{"turns": p} for p in list(answers.items()) * 4])


@pytest.fixture(scope="module")
def save_bfloat16_base(save_base):
    def save_model(family, **changes):
        directory = save_base(family, **changes)
        AutoModelForCausalLM.from_pretrained(directory).bfloat16().save_pretrained(directory)
        return directory

    return save_model


@pytest.fixture(scope="module")
def lora_directory(tmp_path_factory, save_bfloat16_base, pairs_file):
    directory = tmp_path_factory.mktemp("models") / "lora"
    tercet.train_chat(pairs_file, directory, base=save_bfloat16_base("llama", tie_word_embeddings=True), **OPTIONS)
    return directory


@torch.no_grad()
def compute_logits(directory):
    return LanguageModel.load_pretrained(directory, CPU).network(TOKENS).logits


@pytest.mark.parametrize(
    ("family", "lora", "changes"),
    [
        ("gpt2", 8, {}),
        ("qwen2", 8, {"tie_word_embeddings": False}),
        ("llama", 0, {"tie_word_embeddings": True}),
        ("mixtral", 8, {"num_local_experts": 2}),  # transformers renames and fuses its tensors when it loads them
    ],
)
def test_saved_directions_match_the_trained_network(
    save_bfloat16_base, pairs_file, tmp_path, monkeypatch, family, lora, changes
):
    fit_forward, save_directions, expected = stages.ChatStageBuilder.fit_forward, finetune.save_directions, {}

    def fit_and_record(builder, time_fraction):
        result, weight = fit_forward(builder, time_fraction), builder.base.model.output_weight
        if lora:  # as after a run of less than one epoch
            builder._add_output_update(torch.randn(len(weight)), 0.01 * torch.randn(weight.shape[1]))
        expected["forward"] = builder.base.model.network.eval()(TOKENS).logits.detach()
        return result

    def record_and_save(directory, model, directions):
        expected["backward"] = model.network.eval()(TOKENS).logits.detach()
        save_directions(directory, model, directions)

    monkeypatch.setattr(stages.ChatStageBuilder, "fit_forward", fit_and_record)
    monkeypatch.setattr(finetune, "save_directions", record_and_save)
    base = save_bfloat16_base(family, **changes)
    tercet.train_chat(pairs_file, tmp_path / "m", base=base, lora=lora, **OPTIONS)
    tercet.export_chat(tmp_path / "m", tmp_path / "merged", format="transformers")
    assert (expected["forward"] - expected["backward"]).abs().max() > 0.01
    for direction, logits in expected.items():
        torch.testing.assert_close(compute_logits(tmp_path / "m" / direction), logits, atol=2e-4, rtol=0)
        merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged" / direction)
        torch.testing.assert_close(merged(TOKENS).logits, logits, atol=2e-4, rtol=0)
    stored = safetensors.torch.load_file(tmp_path / "m/base.safetensors")
    assert {tensor.dtype for tensor in stored.values()} == {torch.bfloat16}


def test_lora_model_stores_its_base_unchanged_and_only_factors_per_direction(lora_directory):
    base = tercet.storage.read_manifest(lora_directory).settings["base"]
    expected = safetensors.torch.load_file(f"{base}/model.safetensors")
    actual = safetensors.torch.load_file(lora_directory / "base.safetensors")
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    for direction in ("forward", "backward"):
        changes = safetensors.torch.load_file(lora_directory / direction / "changes.safetensors")
        assert len(changes) == 2 * 7 * 2 and all(8 in factor.shape for factor in changes.values())


def test_lora_model_is_a_backward_model_and_a_base(lora_directory, pairs_file, tmp_path):
    expected = tercet.load(lora_directory, precision="float32").backward_scores(["hi"], ["yes", "no"])
    combined = tercet.ChatModel.load(lora_directory / "forward", backward=lora_directory, precision="float32")
    assert combined.backward_scores(["hi"], ["yes", "no"]) == expected
    tercet.train_chat(pairs_file, tmp_path / "m", base=lora_directory / "forward", **OPTIONS)
    name = "model.layers.0.mlp.up_proj.weight"
    expected_values = Weights(lora_directory / "forward").read_tensor(name)
    np.testing.assert_array_equal(Weights(tmp_path / "m/forward").tensors[name].values, expected_values)


def test_reinforcing_keeps_the_backward_model_and_shares_the_embeddings(
    lora_directory, write_jsonl, tmp_path, monkeypatch
):
    losses = itertools.count(0, -1)  # decreasing, so that the trained weights are kept
    monkeypatch.setattr(PolicyObjective, "iter_validation_losses", lambda *_: [(next(losses), 1)])
    file = write_jsonl(tmp_path / "a.jsonl", [{"turns": ["where is the hammer?", "it is in the shed."]}])
    tercet.reinforce_chat(lora_directory, file, tmp_path / "m", group=4, device="cpu")
    assert torch.equal(compute_logits(tmp_path / "m/backward"), compute_logits(lora_directory / "backward"))
    assert not torch.equal(compute_logits(tmp_path / "m/forward"), compute_logits(lora_directory / "forward"))
    assert list(safetensors.torch.load_file(tmp_path / "m/base.safetensors")) == ["model.embed_tokens.weight"]


def test_direction_without_its_base_names_the_remedy(lora_directory, tmp_path):
    shutil.copytree(lora_directory / "forward", tmp_path / "forward")
    with pytest.raises(tercet.TercetError, match=r"base\.safetensors, which is missing.*--format transformers"):
        tercet.ChatModel.load(tmp_path / "forward")


def test_training_fills_the_int8_cache(save_base, pairs_file, tmp_path, monkeypatch):
    tercet.train_chat(pairs_file, tmp_path / "m", base=save_base(), **OPTIONS)
    monkeypatch.setattr("tercet.engines.convert_network", lambda *_: pytest.fail("converted again"))
    assert tercet.load(tmp_path / "m", device="cpu", precision="int8").reply(["hi"], max_tokens=2).candidates


@pytest.mark.parametrize(("minutes", "is_attempted"), [(None, True), (0.5, False)])
def test_model_is_saved_if_the_int8_cache_fails_or_is_skipped(
    save_base, pairs_file, tmp_path, monkeypatch, caplog, minutes, is_attempted
):
    def raise_memory_error(directory):
        raise MemoryError

    monkeypatch.setattr("tercet.training.int8_cache.prepare_int8_cache", raise_memory_error)
    tercet.train_chat(pairs_file, tmp_path / "m", base=save_base(), minutes=minutes, **OPTIONS)
    assert ("int8 cache could not be prepared" in caplog.text) == is_attempted
    assert tercet.load(tmp_path / "m", device="cpu").reply(["hi"], max_tokens=2).candidates
