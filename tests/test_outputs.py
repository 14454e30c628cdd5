"""What the commands do to output files: `--force`, standard output, failed writes and termination."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tercet
from tercet.words.record import build_imported_record

TERCET = [sys.executable, "-m", "tercet"]
DIALOGUE = {"turns": ["where is the hammer?", "it is in the shed."]}
WRITING_COMMANDS = [
    ("chat prepare chat.jsonl -o out", "out"),
    ("chat prepare chat.jsonl -o new --valid out", "out"),
    ("words export words -o out", "out"),
    ("words export words -o new.tsv --format projector", "new_metadata.tsv"),
    ("words plot words -o out.svg", "out.svg"),
]
# The model is missing, so these pass only if the output is checked before the model is loaded.
EARLY_CHECKS = [
    ("words export missing -o new.tsv --format projector", "new_metadata.tsv"),
    ("words plot missing -o out.svg", "out.svg"),
    ("concepts encode missing chat.jsonl -o out", "out"),
    ("concepts inspect missing chat.jsonl --plot out.png", "out.png"),
    ("think generate thinker Hi --save-plan out", "out"),
    ("think speak missing plan.json --save-plan plan.json", "plan.json"),
]


def list_tree():
    return sorted(Path().rglob("*"))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, write_jsonl):
    monkeypatch.chdir(tmp_path)
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    write_jsonl(Path("chat.jsonl"), [DIALOGUE])
    table = np.random.default_rng(0).standard_normal((4, 300), np.float32)
    tercet.WordVectors(build_imported_record(list("abcd"), table)).save("words")
    Path("thinker").mkdir()
    Path("thinker/tercet.json").write_text('{"kind": "thinking"}')


@pytest.mark.parametrize(("command", "output"), WRITING_COMMANDS + EARLY_CHECKS)
def test_existing_output_is_rejected_and_nothing_is_written(run_cli, command, output):
    Path(output).write_text(content := '{"context": [], "slots": []}')
    files = list_tree()
    assert f"{output} already exists. Pass --force" in run_cli(*command.split(), should_succeed=False).stderr
    assert Path(output).read_text() == content and list_tree() == files


@pytest.mark.parametrize(("command", "output"), WRITING_COMMANDS)
def test_force_replaces_the_output(run_cli, command, output):
    Path(output).write_text("old")
    run_cli(*command.split(), "--force")
    assert Path(output).read_text() != "old"


def test_python_functions_require_force():
    for write_output in (
        tercet.Plan([], []).save,
        tercet.load("words").export,
        lambda file, **options: tercet.prepare_dialogues("chat.jsonl", file, **options),
    ):
        Path("out").write_text("old")
        with pytest.raises(tercet.TercetError, match="--force"):
            write_output("out")
        write_output("out", force=True)
        assert Path("out").read_text() != "old"


def test_redirected_standard_output_receives_only_the_dialogues():
    with Path("out").open("wb") as output:
        command = [*TERCET, "chat", "prepare", "chat.jsonl", "-o", "/dev/stdout", "--json"]
        process = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, check=True)
    assert json.loads(Path("out").read_text())["turns"] == DIALOGUE["turns"]
    assert json.loads(process.stderr.splitlines()[-1])["dialogues"] == 1


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("words export words -o out --force", "Cannot write out: File too large"),
        ("words export words -o out.gz", "Cannot write out.gz: File too large"),
        ("words vector words a", "Cannot write standard output: File too large"),
        ("chat prepare - -o new", "Cannot write a temporary file in"),
    ],
)
def test_failed_write_names_its_file(command, expected):
    Path("out").write_text("old")
    with Path("stdout").open("wb") as output:
        files = list_tree()
        process = subprocess.run(
            [*TERCET, *command.split()],
            input=Path("chat.jsonl").read_text() * 100,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": ""},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        )
    assert process.returncode == 1 and process.stderr.startswith(f"Error: {expected}")
    assert Path("out").read_text() == "old" and list_tree() == files


@pytest.mark.parametrize("command", ["chat prepare", "words train"])
def test_sigterm_removes_temporary_files_and_exits_with_143(command):
    os.mkfifo("pipe")
    files = list_tree()
    process = subprocess.Popen([*TERCET, *command.split(), "pipe", "-o", "out"], stderr=subprocess.PIPE)
    with Path("pipe").open("wb"):  # returns when the command has opened its input
        assert list_tree() != files
        process.send_signal(signal.SIGTERM)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 143 and list_tree() == files
