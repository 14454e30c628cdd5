"""Guarantees of every command: lazy imports, one clear message for invalid input, and relocatable models."""

import json
import shutil
import subprocess
import sys

import pytest

import tercet

TRAINING_COMMANDS = [("words", "train"), ("chat", "train"), ("concepts", "space")]
INVALID_FILES = {
    "missing.jsonl": (None, "does not exist"),
    "empty.jsonl": (b"\n\n", "empty"),
    "binary.jsonl": (bytes(range(256)), "a binary file"),
    "malformed.jsonl": (b'{"turns": ["a", "b"]}\n{"turns": ["a", \n{"turns"\n', "line 2"),
    "wrong-type.jsonl": (b'{"turns": ["a", "b"]}\n{"turns": "a"}\n{"turns": 1}\n', "line 2"),
    "nested.jsonl": (b'{"turns": [], "a": ' + b"[" * 2_000_000 + b"\n", "line 1"),
    "truncated.jsonl.gz": (b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\xabV*", "truncated or corrupt"),
}


def test_help_and_word_vectors_do_not_import_torch(run_python, tmp_path, topic_lines):
    (tmp_path / "a.txt").write_text("\n".join(topic_lines))
    script = f"""
import sys
from tercet.cli import main
for group in main.commands:
    for command in getattr(main.commands[group], "commands", ["--help"]):
        main([group, command, "--help"], standalone_mode=False)
assert not {{"torch", "numba", "numpy"}} & set(sys.modules)
main(["words", "train", r"{tmp_path}/a.txt", "-o", r"{tmp_path}/m"], standalone_mode=False)
main(["words", "similar", r"{tmp_path}/m", "cat"], standalone_mode=False)
print("torch" in sys.modules)"""
    assert run_python("-c", script).split()[-1] == "False"


@pytest.mark.parametrize("command", TRAINING_COMMANDS, ids=" ".join)
@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_prints_one_error_and_writes_nothing(run_cli, tmp_path, command, name):
    content, expected = INVALID_FILES[name]
    if content is not None:
        (tmp_path / name).write_bytes(content)
    message = run_cli(*command, tmp_path / name, "-o", tmp_path / "model", should_succeed=False).stderr
    assert name in message and expected in message
    assert {path.name for path in tmp_path.iterdir()} <= {name}


@pytest.mark.parametrize(
    "arguments",
    [
        ("words", "train", "--dim", 0),
        ("words", "train", "--sample", "nan"),
        ("words", "train", "--encoding", "klingon"),
        ("chat", "train", "--minutes", -1),
        ("chat", "train", "--device", "cuda:9"),
        ("concepts", "space", "--epochs", 0),
    ],
    ids=str,
)
def test_invalid_setting_error_names_the_flag(run_cli, tmp_path, dialogues_file, arguments):
    assert arguments[2] in run_cli(*arguments, dialogues_file, "-o", tmp_path / "model", should_succeed=False).stderr


def test_unavailable_base_error_explains_how_to_pass_a_directory(run_cli, tmp_path):
    message = run_cli(
        "demo", "-o", tmp_path / "demo", "--base", tmp_path / "no-such-model", should_succeed=False
    ).stderr
    assert "no-such-model" in message and "--base DIRECTORY" in message
    assert not (tmp_path / "demo").exists()


def test_process_exits_with_complete_output_and_exit_code(chat_directory):
    def run_reply(directory):
        command = [sys.executable, "-m", "tercet", "chat", "reply", directory, "where is the hammer?"]
        process = subprocess.run(command, capture_output=True, text=True)
        return process.returncode, process.stdout, process.stderr

    assert run_reply(chat_directory) == (0, "it is in the shed.\n", "")
    exit_code, output, message = run_reply(chat_directory.parent)
    assert (exit_code, output) == (1, "") and str(chat_directory.parent) in message and "could not be loaded" in message


def test_moved_models_return_the_same_results_in_a_new_process(
    run_python, tmp_path, topic_lines, chat_directory, concepts_directory
):
    words = tercet.WordVectors.train(topic_lines, sample=0)
    words.save(tmp_path / "words")
    (tmp_path / "words").rename(tmp_path / "a")
    shutil.copytree(chat_directory, tmp_path / "b")
    shutil.copytree(concepts_directory, tmp_path / "c")
    expression = (
        "[a.similar('cat'), str(b.reply(['hm?'], temperature=2.0)), c.generate(['Bo went to the farm.'], sentences=3)]"
    )
    expected = eval(expression, {"a": words, "b": tercet.load(chat_directory), "c": tercet.load(concepts_directory)})
    actual = run_python(
        "-c",
        f"import json, tercet; a, b, c = (tercet.load(r'{tmp_path}/' + n) for n in 'abc')\n"
        f"print(json.dumps({expression}))",
    )
    assert json.loads(actual) == json.loads(json.dumps(expected))
