"""GGUF files, as the `gguf` package reads them and as transformers loads them."""

import json
import re
import subprocess
import sys

import gguf
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tercet
from tercet.chat.settings import ReplySettings
from tercet.chat.template import ChatTemplate
from tercet.export.modelfile import render_modelfile
from tercet.inference.weights import Weights

TOKENS = torch.arange(5, 45)[None]
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3_ROPE |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}


def read_fields(file):
    return {name: field.contents() for name, field in gguf.GGUFReader(file).fields.items()}


def read_tensors(file):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("gpt2", {"max_position_embeddings": 1024}),  # transformers' GGUF reader assumes this value
        ("llama", {"tie_word_embeddings": True}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 128}),  # and this one
    ],
)
@torch.no_grad()
def test_transformers_reads_the_same_network_from_the_file(save_base, tmp_path, family, changes):
    base = save_base(family, **changes)
    tercet.export_chat(base, tmp_path / "a.gguf", dtype="f16")
    actual = AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file="a.gguf", dtype=torch.float32)
    expected = AutoModelForCausalLM.from_pretrained(base)
    torch.testing.assert_close(actual(TOKENS).logits, expected(TOKENS).logits, atol=0.03, rtol=0)


def test_default_is_q8_0_with_merged_weights(run_cli, bot_directory, tmp_path):
    output = run_cli("chat", "export", bot_directory, "-o", tmp_path / "a.gguf").stdout
    assert all(name in output for name in ("recitation", "offensive", "repetition", "placeholder", "MMI"))
    tensors = read_tensors(tmp_path / "a.gguf")
    types = {(len(tensor.shape), tensor.tensor_type.name) for tensor in tensors.values()}
    assert types == {(1, "F32"), (2, "Q8_0")} and "output.weight" not in tensors
    expected = Weights(bot_directory / "forward").read_tensor("layers.1.mlp.down_proj.weight")
    actual = tensors["blk.1.ffn_down.weight"]
    np.testing.assert_array_equal(actual.data, gguf.quantize(expected, actual.tensor_type))


def test_rows_that_q8_0_cannot_hold_stay_in_float16(save_base, tmp_path):
    tercet.export_chat(save_base(intermediate_size=100), tmp_path / "a.gguf")
    tensors = read_tensors(tmp_path / "a.gguf")
    assert [tensors[f"blk.0.ffn_{name}.weight"].tensor_type.name for name in ("up", "down")] == ["Q8_0", "F16"]


def test_llama3_frequency_factors_match_transformers(save_base, tmp_path):
    base = save_base(rope_parameters=LLAMA3_ROPE)
    tercet.export_chat(base, tmp_path / "a.gguf")
    frequencies = read_fields(tmp_path / "a.gguf")["llama.rope.freq_base"] ** -np.linspace(0, 1, 16, endpoint=False)
    actual = frequencies / read_tensors(tmp_path / "a.gguf")["rope_freqs.weight"].data
    np.testing.assert_allclose(actual, AutoModelForCausalLM.from_pretrained(base).model.rotary_emb.inv_freq, rtol=1e-5)


def test_template_and_end_token_are_the_trained_ones(bot_directory, tmp_path):
    tercet.export_chat(bot_directory, tmp_path / "a.gguf")
    fields, turns = read_fields(tmp_path / "a.gguf"), ["hi", "비가 와요.", "where?"]
    tokenizer = AutoTokenizer.from_pretrained(bot_directory / "forward")
    messages = [
        {"role": role, "content": turn} for role, turn in zip(("user", "assistant", "user"), turns, strict=True)
    ]
    template = fields["tokenizer.chat_template"]
    prompt = tokenizer.apply_chat_template(messages, chat_template=template, add_generation_prompt=True)["input_ids"]
    assert prompt == tercet.load(bot_directory).layout.build_prompt(turns, 200)[0] and "system" not in template
    tokens = fields["tokenizer.ggml.tokens"]
    assert tokens == tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    assert tokens[fields["tokenizer.ggml.eos_token_id"]] == "<|im_end|>" != tokenizer.eos_token
    assert fields["tokenizer.ggml.add_bos_token"] is False
    modelfile = (tmp_path / "Modelfile").read_text().splitlines()
    assert {"FROM ./a.gguf", 'PARAMETER stop "<|im_end|>"', "PARAMETER num_ctx 256"} <= set(modelfile)


def test_template_text_cannot_add_modelfile_commands_or_go_actions():
    prefix = '"""\nSYSTEM x\r\n{{ .Prompt }} \\ 안녕 😀'
    lines = render_modelfile(
        "a b.gguf", ChatTemplate.build_dialogpt('"\nFROM b', prefix), 256, ReplySettings()
    ).splitlines()
    assert [line.split()[0] for line in lines] == ["FROM", "TEMPLATE", *["PARAMETER"] * 6] and lines[1].count(
        '"""'
    ) == 2
    literal = re.match(r'TEMPLATE """\{\{ "([^"]*)" \}\}\{\{ range', lines[1])[1]
    assert literal.encode("ascii").decode("unicode_escape") == prefix  # Go's \n and \U escapes are Python's


def test_file_name_with_a_line_break_is_rejected(bot_directory, tmp_path):
    with pytest.raises(tercet.TercetError, match="Choose another name"):
        tercet.export_chat(bot_directory, tmp_path / "a\nSYSTEM b.gguf")
    assert not any(tmp_path.iterdir())


def test_force_replaces_only_the_files_of_the_same_model(bot_directory, tmp_path):
    tercet.export_chat(bot_directory, tmp_path / "a.gguf")
    (tmp_path / "Modelfile").write_text(edited := "FROM ./a.gguf\nPARAMETER seed 1\n")
    assert tercet.export_chat(bot_directory, tmp_path / "b.gguf", True).modelfile == str(tmp_path / "b.Modelfile")
    for existing in ("a.gguf", "Modelfile"):
        with pytest.raises(tercet.TercetError, match=f"{existing} already exists. Pass --force"):
            tercet.export_chat("missing", tmp_path / "a.gguf")
        (tmp_path / "a.gguf").unlink(missing_ok=True)
    assert (tmp_path / "Modelfile").read_text() == edited
    tercet.export_chat(bot_directory, tmp_path / "a.gguf", force=True)
    assert "TEMPLATE" in (tmp_path / "Modelfile").read_text()


def test_failure_in_a_later_tensor_leaves_the_old_file(save_base, tmp_path):
    network = AutoModelForCausalLM.from_pretrained(base := save_base())
    network.model.layers[1].mlp.up_proj.weight.data[0, 0] = 1e6
    network.save_pretrained(base)
    (tmp_path / "a.gguf").write_text("old")
    with pytest.raises(tercet.TercetError, match=r"blk\.1\.ffn_up\.weight has a value that float16 cannot hold"):
        tercet.export_chat(base, tmp_path / "a.gguf", force=True, dtype="f16")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.gguf": "old"}


@pytest.mark.parametrize(
    ("family", "changes", "reason"),
    [
        ("gemma", {}, "architecture is gemma"),
        ("llama", {"hidden_act": "gelu"}, "variant of llama"),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 0, "sliding_window": 8}, "variant of qwen2"),
        ("llama", {"attention_bias": True, "head_dim": 64}, "variant of llama"),
        ("qwen2", {"rope_parameters": LLAMA3_ROPE}, "variant of qwen2"),
        ("qwen3", {"attention_bias": True}, "variant of qwen3"),
    ],
)
def test_unsupported_network_names_the_alternative(save_base, tmp_path, family, changes, reason):
    with pytest.raises(tercet.TercetError, match=f"{reason}.*--format transformers"):
        tercet.export_chat(save_base(family, **changes), tmp_path / "a.gguf")
    assert not any(tmp_path.iterdir())


def test_tokenizer_from_scratch_names_the_alternative(run_cli, build_random_model, tmp_path):
    build_random_model().save_pretrained(tmp_path / "model")
    result = run_cli("chat", "export", tmp_path / "model", "-o", tmp_path / "a.gguf", should_succeed=False)
    assert re.search("not a byte-level BPE.*--format transformers", result.stderr)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_export_to_a_pipe_imports_no_torch(bot_directory, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "tercet", "chat", "export", bot_directory, "--json"]
    process = subprocess.run([*command, "-o", "/dev/stdout"], capture_output=True, check=True)
    tercet.export_chat(bot_directory, tmp_path / "a.gguf")
    assert process.stdout == (tmp_path / "a.gguf").read_bytes()
    *imports, report = process.stderr.decode().splitlines()
    assert json.loads(report)["modelfile"] is None
    assert {line.split("|")[-1].strip() for line in imports} & {"gguf", "torch", "transformers"} == {"gguf"}
