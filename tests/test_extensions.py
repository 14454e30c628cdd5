"""A head, an encoder and a task of the user's own, from files outside the repository."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import tercet
from tercet.concepts.methods import METHOD_EXTENSIONS
from tercet.errors import ModelError, SettingError
from tercet.extensions import import_object
from tercet.storage import Manifest, write_directory_atomically

EXAMPLE_FILE = Path(__file__).parents[1] / "examples/mixture_head.py"
ENCODER_SOURCE = """
import torch

class ByteBag(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = torch.nn.EmbeddingBag(256, 16)

    def forward(self, sentences):
        return torch.cat([self.bag(torch.tensor([[32, *sentence.encode()]])) for sentence in sentences])
"""
TASK_SOURCE = """
import tercet

def generate_instance(size, rng, wording):
    digits = " ".join(rng.choices("0123456789", k=size[0]))
    return [f"Name one of {digits}."], [f"{digits[0]}."], digits

def verify_answer(prompt, answer):
    return answer.rstrip(".") in prompt.rstrip(".").split()[3:]

TASK = tercet.Task(name="pick", generate_instance=generate_instance, verify_answer=verify_answer, default_size="4")
"""


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, stories_file, space_directory):
    """Run a copy of the example, and return the directory with that copy and its two models."""
    directory = tmp_path_factory.mktemp("example")
    file = shutil.copy(EXAMPLE_FILE, directory)
    arguments = [file, stories_file, stories_file, "--space", space_directory, "-o", directory]
    with pytest.MonkeyPatch.context() as patch, (directory / "output.txt").open("w") as output:
        patch.setattr("sys.argv", [*map(str, arguments), "--base", "scratch-tiny", "--max-steps", "30"])
        patch.setattr("sys.stdout", output)
        runpy.run_path(file, run_name="__main__")
    return directory


def test_example_trains_compares_and_loads_a_head(example_directory):
    *rows, generation = (example_directory / "output.txt").read_text().splitlines()
    assert [Path(row.split()[0]).name for row in rows] == ["mixture", "tokens", "reference"]
    assert all("compute_name_recall=" in row for row in rows) and rows[-1].endswith("compute_name_recall=1.000")
    assert generation.partition("->")[2].strip()


def test_a_custom_head_loads_only_if_it_is_passed_again(example_directory, run_cli, concepts_directory, stories):
    head, reference = example_directory / "mixture", f"{example_directory}/mixture_head.py:MixtureHead"
    with pytest.raises(ModelError, match="custom method 'MixtureHead'"):
        tercet.load(head)
    arguments = "concepts", "score", head, " ".join(stories[0][:2]), stories[0][2], stories[0][0], "--json"
    assert "--extension" in run_cli(*arguments, should_succeed=False).output
    actual = json.loads(run_cli(*arguments, "--extension", reference).stdout)["scores"]
    model = tercet.load(head, extensions=reference)
    assert actual == model.score(stories[0][:2], [stories[0][2], stories[0][0]]) and actual[0] > actual[1]
    built_in = tercet.load(concepts_directory)  # in NumPy
    assert built_in.generate(stories[0][:1], ranker=model) and model.generate(stories[0][:1], ranker=built_in)


def test_a_file_that_a_model_names_is_never_run(tmp_path, example_directory):
    (tmp_path / "head.py").write_text(f"open({str(tmp_path / 'was-run')!r}, 'w')")
    settings = json.loads((example_directory / "mixture/tercet.json").read_text())["settings"]
    manifest = Manifest("concepts", settings=settings | {"method": f"{tmp_path}/head.py:Head"})
    with write_directory_atomically(tmp_path / "model", manifest):
        pass
    with pytest.raises(ModelError, match="never runs code"):
        tercet.load(tmp_path / "model")
    with pytest.raises(ModelError, match="never runs code"):
        tercet.train_concepts(["One. Two."], tmp_path / "new", from_model=tmp_path / "model")
    assert not (tmp_path / "was-run").exists()


def test_an_entry_point_needs_no_passing(tmp_path, example_directory, monkeypatch):
    shutil.copy(EXAMPLE_FILE, tmp_path / "installed_head.py")
    (metadata := tmp_path / "heads-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: heads\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[tercet.methods]\nmixture = installed_head:MixtureHead\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert type(tercet.load(example_directory / "mixture").method).__module__ == "installed_head"
    with METHOD_EXTENSIONS.bind_keyword(keywords := {"method": "mixture"}):
        assert keywords == {"method": "MixtureHead"}


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("typo", "must be one of mse, .* not 'typo'"),
        ("missing.py:Head", r"missing\.py:Head cannot be loaded \(FileNotFoundError"),
        (dict, "must be a subclass of"),
        (type("Empty", (tercet.Method,), {}), "Empty must define compute_losses, iter_sampling_steps, score_"),
    ],
)
def test_an_invalid_method_is_rejected_before_training(method, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        tercet.train_concepts("absent.txt", tmp_path / "model", space="absent", method=method)


def test_a_custom_encoder_is_tuned_stored_and_verified(tmp_path, stories, run_cli, stories_file):
    (file := tmp_path / "encoder.py").write_text(ENCODER_SOURCE)
    space, reference = tmp_path / "space", f"{file}:ByteBag"
    options = "--decoder", "scratch-tiny", "--no-wording", "--tune-encoder", "--max-steps", 12
    run_cli("concepts", "space", stories_file, "-o", space, "--encoder", reference, *options)
    with pytest.raises(ModelError, match="custom encoder 'ByteBag'"):
        tercet.load(space)
    loaded = tercet.load(space, extensions=[reference])
    expected = loaded.backbone.network.bag.weight.detach().numpy()[list(b" Hi")].mean(0)
    np.testing.assert_allclose(
        loaded.backbone.encode_sentences(["Hi"])[0], expected / np.linalg.norm(expected), atol=1e-6
    )
    with tercet.use_extensions(reference):
        tercet.train_concepts(stories, tmp_path / "model", space=space, method="mse", width=64, layers=1, max_steps=1)
    assert tercet.load(tmp_path / "model", extensions=reference).generate(stories[0][:1])
    (edited := tmp_path / "edited.py").write_text(ENCODER_SOURCE.replace("sentence.encode", "sentence.upper().encode"))
    with pytest.raises(ModelError, match="computes other vectors"):
        tercet.load(space, extensions=import_object(f"{edited}:ByteBag", "--extension"))


def test_a_custom_task_writes_problems_and_verifies_answers(tmp_path, run_cli, example_directory, monkeypatch):
    (tmp_path / "task.py").write_text(TASK_SOURCE)
    reference, data = f"{tmp_path}/task.py:TASK", tmp_path / "problems.jsonl"
    run_cli("think", "task", reference, "-o", data, "--count", 20, "--held-out")
    digit_lists = [json.loads(line)["prompt"][-8:-1].split() for line in data.read_text().splitlines()]
    monkeypatch.setattr(tercet.Baseline, "generate_batch", lambda _, prompts, **__: [[p[0][-2:]] for p in prompts])
    arguments = "think", "evaluate", example_directory / "tokens", "--data", data, "--json"
    [row] = json.loads(run_cli(*arguments, "--extension", reference).stdout)["rows"]
    assert (row["task"], row["solved"]) == ("pick", 20)
    result = run_cli(*arguments)
    assert json.loads(result.stdout)["rows"][0]["solved"] == sum(digits[0] == digits[-1] for digits in digit_lists) < 20
    assert "The task 'pick' is unknown" in result.stderr
