"""The light install, simulated by a process that can import only the `core` group and its dependencies."""

import importlib.metadata
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
CORE = PROJECT["dependency-groups"]["core"]


def iter_distributions(requirements, extras=()):
    for requirement in map(Requirement, requirements):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield canonicalize_name(requirement.name)
            yield from iter_distributions(importlib.metadata.requires(requirement.name) or (), requirement.extras)


@pytest.fixture(scope="module")
def run_light_python(run_python):
    installed = {"tercet", *iter_distributions(CORE)}
    missing_modules = [
        module
        for module, distributions in importlib.metadata.packages_distributions().items()
        if installed.isdisjoint(map(canonicalize_name, distributions))
    ]
    assert {"torch", "transformers", "duckdb"} <= set(missing_modules)
    # `None` in `sys.modules` makes an import raise `ModuleNotFoundError`.
    prelude = f"import sys\nsys.modules.update(dict.fromkeys({missing_modules} - sys.modules.keys()))\n"
    return lambda script: run_python("-c", prelude + script)


def test_core_group_has_the_bounds_of_the_dependencies():
    assert set(CORE) <= set(PROJECT["project"]["dependencies"])


def test_light_install_trains_words(run_light_python, topic_lines, topics, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(topic_lines))
    script = f"import tercet\nprint(tercet.WordVectors.train(r'{tmp_path}/a.txt').similar('cat')[0][0])"
    assert run_light_python(script).strip() in topics["animal"]


def test_light_install_replies_and_serves(run_light_python, chat_directory, answers):
    question, answer = next(iter(answers.items()))
    script = f"""
import json, urllib.request, tercet
print(tercet.load(r"{chat_directory}").reply([{question!r}], decode="greedy").text)
with tercet.Server(r"{chat_directory}", port=0) as server:
    messages = [{{"role": "user", "content": {question!r}}}]
    body = json.dumps({{"model": "chat", "messages": messages, "temperature": 0}}).encode()
    request = urllib.request.Request(server.url + "/v1/chat/completions", body, {{"Content-Type": "application/json"}})
    print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])"""
    assert run_light_python(script).splitlines() == [answer, answer]


def test_job_that_needs_more_names_the_install_command(run_light_python, chat_directory, dialogues_file, tmp_path):
    script = f"""
import click, tercet
from tercet.cli import main
for run_job in (
    lambda: main(["chat", "train", r"{dialogues_file}", "-o", r"{tmp_path}/m"], standalone_mode=False),
    lambda: tercet.train_space,
    lambda: tercet.ChatModel.load(r"{chat_directory}", precision="float32"),
):
    try:
        run_job()
    except (click.ClickException, tercet.TercetError) as error:
        print(error)"""
    assert ["pip install ." in line for line in run_light_python(script).splitlines()] == [True] * 3
