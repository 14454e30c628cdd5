"""Inference with spaces, concept models and thinking models imports neither torch nor transformers."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file
from transformers import BertConfig, BertModel

import tercet
from tercet.concepts.backends import torch_backend
from tercet.concepts.methods import METHODS
from tercet.storage import Manifest, write_directory_atomically
from tercet.thinking.guides import GUIDE_FILE, LearnedGuide

SCRIPT = """
import json, sys
import tercet.engines
from tercet.cli import main
from tercet.serve.adapters import SpaceEmbedder

tercet.engines.convert_network = lambda *_: sys.exit("Training did not fill the int8 cache.")
space_directory, commands = json.load(sys.stdin)
for command in commands:
    main([*command, "--device", "cpu"], standalone_mode=False)
SpaceEmbedder(tercet.load(space_directory, device="cpu")).embed_texts(["Ann ran."])
print(sorted({"torch", "transformers", "faiss", "kiwipiepy", "matplotlib", "nltk"} & sys.modules.keys()))
"""


@pytest.fixture
def training_file(write_jsonl, stories, tmp_path):
    """Too few documents for a validation split, so that one epoch is accepted."""
    return write_jsonl(tmp_path / "stories.jsonl", [{"sentences": story} for story in stories * 2])


@pytest.fixture
def int8_space_directory(encoder_directory, training_file, tmp_path):
    """The encoder of `space_directory` is too narrow for the int8 kernels, and so runs in torch."""
    directory = shutil.copytree(encoder_directory, tmp_path / "encoder")
    torch.manual_seed(0)
    config = BertConfig.from_pretrained(directory, hidden_size=64, intermediate_size=64)
    BertModel(config).save_pretrained(directory)
    options = {"encoder": directory, "decoder": "scratch-tiny", "epochs": 1, "wording": True}
    tercet.train_space(training_file, tmp_path / "space", **options)
    return tmp_path / "space"


def test_commands_run_without_torch_or_conversion(run_python, int8_space_directory, training_file, stories, tmp_path):
    space_directory, model_directory = int8_space_directory, tmp_path / "thinker"
    options = {"space": space_directory, "width": 64, "epochs": 1}
    tercet.train_thinker(training_file, model_directory, **options)
    thinker = tercet.load(model_directory)
    manifest = Manifest("guide", data={"planner": thinker.sampler.guide_loader.planner_identity})
    with write_directory_atomically(model_directory / "guides/neutral", manifest) as directory:
        save_file(LearnedGuide(torch_backend, 64, thinker.space.meaning_width).state_dict(), directory / GUIDE_FILE)
    text_file, array_file, plan_file = tmp_path / "a.txt", tmp_path / "a.npy", tmp_path / "plan.json"
    text_file.write_text("Zed sold a plum.")
    prompt = stories[0][0]
    steering_flags = (
        "--guide",
        "neutral",
        "--toward",
        "A goat.",
        "--sentences",
        2,
        "--evenness",
        0.5,
        "--pin",
        -1,
        "The end.",
    )
    commands = [
        ["concepts", "encode", space_directory, text_file, "-o", array_file, "--wording"],
        ["concepts", "decode", space_directory, array_file],
        ["think", "generate", model_directory, prompt, "--show-plan", "--save-plan", plan_file, *steering_flags],
        ["think", "speak", model_directory, plan_file, "--replan", 1],
        ["chat", "reply", model_directory, prompt, "--max-tokens", 8],
    ]
    for method in METHODS:
        tercet.train_concepts(training_file, directory := tmp_path / method, method=method, **options)
        commands += [["concepts", "generate", directory, prompt], ["concepts", "score", directory, prompt, "Bo sat."]]
    arguments = [str(space_directory), [list(map(str, command)) for command in commands]]
    lines = run_python("-c", SCRIPT, input=json.dumps(arguments)).splitlines()
    assert lines[-1] == "[]"
    assert {"Zed sold a plum.", "The end."} <= set(lines)
    assert sum(line.endswith("  Bo sat.") for line in lines) == len(METHODS)
