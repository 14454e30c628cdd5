"""Choosing a base, and training from it."""

import signal

import msgspec
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tercet
from tercet.chat.train import base_selection, finetune, stages
from tercet.chat.train.calibration import fit_backward_weight
from tercet.lm import names
from tercet.training.checkpoint import load_checkpoint, save_checkpoint

KOREAN = {"오늘 날씨 어때?": "비가 와요.", "밥 먹었어?": "아직이요.", "어디 가?": "집에 가요."}


@pytest.fixture
def korean_file(tmp_path, write_jsonl):
    return write_jsonl(tmp_path / "korean.jsonl", [{"turns": pair} for pair in list(KOREAN.items()) * 30])


@pytest.mark.parametrize(
    ("text", "device_type", "minutes", "expected"),
    [
        ("How are you? It is late.", "cpu", None, names.ENGLISH_BASE),
        ("lol yeah same, see u tmrw", "mps", 5, names.ENGLISH_BASE),
        ("How are you? It is late.", "cpu", 60, names.LARGE_ENGLISH_BASE),
        ("How are you? It is late.", "cuda", 1, names.LARGE_ENGLISH_BASE),
        ("¿Cómo estás? No me gusta.", "cpu", 1, names.MULTILINGUAL_BASE),
        ("오늘 날씨 어때?", "cpu", None, names.MULTILINGUAL_BASE),
    ],
)
def test_default_base_depends_on_language_device_and_budget(text, device_type, minutes, expected):
    assert base_selection.choose_pretrained_base([text], device_type, minutes) == expected


def test_korean_default_trains_and_matches_transformers(save_base, korean_file, tmp_path, monkeypatch):
    base = save_base("qwen3", tie_word_embeddings=True)
    monkeypatch.setattr(base_selection, "MULTILINGUAL_BASE", str(base))
    manifest = tercet.train_chat(korean_file, tmp_path / "m", epochs=4, learning_rate=1e-2, device="cpu")
    assert (manifest.settings["base"], manifest.settings["lora"]) == (str(base), 8)
    chat = tercet.load(tmp_path / "m", precision="float32")
    tercet.export_chat(tmp_path / "m", tmp_path / "merged", format="transformers")
    tokenizer, network = (
        loader.from_pretrained(tmp_path / "merged/forward") for loader in (AutoTokenizer, AutoModelForCausalLM)
    )
    for question, answer in KOREAN.items():
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert tokenizer.decode(prompt) == f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
        actual = chat.engine.prefill_batch([chat.layout.build_prompt([question], 200)[0]]).device_logits.cpu()
        torch.testing.assert_close(actual, network(torch.tensor([prompt])).logits[:, -1], atol=1e-4, rtol=0)
        generated = network.generate(torch.tensor([prompt]), max_new_tokens=40)[0, len(prompt) :]
        assert tercet.load(tmp_path / "m", device="cpu", precision="int8").reply([question]).text == answer
        assert chat.reply([question]).text + "<|im_end|>" == answer + "<|im_end|>" == tokenizer.decode(generated)


def test_unavailable_korean_default_falls_back_to_a_new_model(
    run_cli, korean_file, encoder_directory, tmp_path, monkeypatch
):
    (tmp_path / "empty").mkdir()
    monkeypatch.setattr(base_selection, "MULTILINGUAL_BASE", str(tmp_path / "empty"))
    monkeypatch.setattr(finetune, "MULTILINGUAL_ENCODER", str(encoder_directory))
    messages = run_cli("chat", "train", korean_file, "-o", tmp_path / "m", "--epochs", 1).stderr
    assert "could not be loaded" in messages and "a new model (scratch-small)" in messages


@pytest.mark.parametrize("lora", [0, 8])
def test_harmful_training_returns_the_untuned_base(save_base, korean_file, write_jsonl, tmp_path, lora):
    base, valid = save_base(), write_jsonl(tmp_path / "valid.jsonl", [{"turns": ["hi", "the quick brown fox"]}])
    tercet.train_chat(korean_file, tmp_path / "m", base=base, valid=valid, lora=lora, learning_rate=0.3, epochs=1)
    actual, expected = (tercet.ChatModel.load(name).score_replies(["hi"], ["yes"]) for name in (tmp_path / "m", base))
    assert actual == expected and tercet.load(tmp_path / "m").backward_layout.prefix == []


def test_new_model_with_chance_level_loss_raises_an_error(korean_file, write_jsonl, tmp_path):
    valid = write_jsonl(tmp_path / "valid.jsonl", [{"turns": ["hi", "the quick brown fox jumps over a lazy dog" * 3]}])
    with pytest.raises(tercet.TercetError, match=r"no better than guessing.*Train on more text"):
        tercet.train_chat(korean_file, tmp_path / "m", base="scratch-tiny", valid=valid, epochs=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["korean.jsonl", "valid.jsonl"]


@pytest.mark.parametrize("scale", [1, 2, 4])
def test_backward_weight_inverts_overconfidence(scale):
    """Log-likelihood ratios of unit Gaussians are calibrated: variance 1, and a mean higher by 1 for the true reply."""
    scores = np.random.default_rng(0).normal(size=(5000, 4)) + np.array([1, 0, 0, 0])
    assert fit_backward_weight(scale * scores) == pytest.approx(1 / scale, abs=0.06)


def test_backward_weight_is_zero_for_noise_and_enters_the_score(chat_directory):
    assert fit_backward_weight(np.random.default_rng(1).normal(size=(64, 4))) == 0
    chat = tercet.load(chat_directory)
    assert chat.backward_weight > 0
    chat.backward_weight = 0.25
    for candidate in chat.reply(["where is the hammer?"], pruning=False).candidates:
        assert candidate.score == 0.25 * candidate.backward + candidate.forward


def interrupt_training(monkeypatch, *arguments, **options):
    compute_loss, call_counter = stages._compute_loss, iter(range(10_000))

    def compute_or_interrupt(softmax, batch):
        if next(call_counter) == 9:
            signal.raise_signal(signal.SIGINT)
        return compute_loss(softmax, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stages, "_compute_loss", compute_or_interrupt)
        tercet.train_chat(*arguments, **options)


def test_resumed_lora_run_ends_with_the_same_weights(save_base, korean_file, tmp_path, monkeypatch):
    options = {"base": save_base(), "epochs": 1, "device": "cpu", "precision": "bfloat16"}
    tercet.train_chat(korean_file, tmp_path / "expected", **options)
    interrupt_training(monkeypatch, korean_file, tmp_path / "actual", **options)
    with pytest.raises(tercet.TercetError, match="has --lora 8"):
        tercet.train_chat(korean_file, tmp_path / "actual", resume=True, lora=0, **options)
    tercet.train_chat(korean_file, tmp_path / "actual", resume=True, **options)
    for file in ("base.safetensors", "forward/changes.safetensors", "backward/changes.safetensors"):
        assert (tmp_path / "actual" / file).read_bytes() == (tmp_path / "expected" / file).read_bytes()


@pytest.mark.parametrize("lora", [0, 4])
def test_format_3_checkpoint_resumes_in_its_own_layout(save_base, korean_file, tmp_path, monkeypatch, lora):
    options, file = {"base": save_base(), "epochs": 1}, tmp_path / "m.checkpoint/forward.safetensors"
    interrupt_training(monkeypatch, korean_file, tmp_path / "m", lora=lora, **options)
    state, groups = load_checkpoint(file)
    suffix = ".default.weight" if lora else ""
    groups = {
        g: {name + suffix: t for name, t in groups[g].items()} for g in ("model", "step", "exp_avg", "exp_avg_sq")
    }
    save_checkpoint(file, msgspec.structs.replace(state, choices={}, initial_loss=None, best_loss=None), groups)
    manifest = tercet.train_chat(korean_file, tmp_path / "m", resume=True, lora=lora or None, **options)
    assert manifest.settings["lora"] == lora and tercet.load(tmp_path / "m").layout.reply_header == []
