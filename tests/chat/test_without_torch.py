"""Replying in a new process, which must not import the libraries that take long to load."""

import json

import pytest

import tercet

QUESTION = "where is the hammer?"
SLOW_MODULES = {"torch", "transformers", "numba", "huggingface_hub", "jinja2"}
PROGRAM = """
import json, sys
from tercet.cli import main
main(sys.argv[1:], standalone_mode=False)
print(json.dumps(list(sys.modules)))
"""


@pytest.fixture
def run_chat(run_python):
    def run_command(*arguments, input=None):
        output = run_python("-c", PROGRAM, "chat", *arguments, input=input, CUDA_VISIBLE_DEVICES="")
        text, _, modules = output.rstrip("\n").rpartition("\n")
        return text, SLOW_MODULES.intersection(json.loads(modules))

    return run_command


def test_reply_and_talk_import_no_slow_module(chat_directory, run_chat, answers):
    assert run_chat("reply", chat_directory, QUESTION) == (answers[QUESTION], set())
    text, modules = run_chat("talk", chat_directory, "--decode", "greedy", input=f"{QUESTION}\n")
    assert answers[QUESTION] in text and not modules


def test_third_party_model_imports_only_jinja(save_base, run_chat):
    directory = save_base("qwen3")
    text, modules = run_chat("reply", directory, QUESTION, "--decode", "greedy", "--max-tokens", 5)
    expected = tercet.ChatModel.load(directory, device="cpu").reply([QUESTION], decode="greedy", max_tokens=5).text
    assert text.split() == expected.split() and modules == {"jinja2"}


@pytest.mark.parametrize(
    ("family", "options", "subject"),
    [
        ("mistral", {}, "The model"),
        ("llama", {"precision": "float32"}, "float32"),
        ("llama", {"device": "cuda"}, "cuda"),
    ],
)
def test_job_that_needs_torch_names_the_install_command(save_base, monkeypatch, family, options, subject):
    monkeypatch.setattr("tercet.inference.devices.is_torch_installed", lambda: False)
    with pytest.raises(tercet.TercetError, match=f"{subject}.* needs the Python package 'torch'.*pip install"):
        tercet.ChatModel.load(save_base(family), **options)
