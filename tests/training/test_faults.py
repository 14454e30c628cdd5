"""A killed process, a full disk, and two runs with one output directory."""

import errno
import json
import os
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tercet
from tercet.errors import ModelError
from tercet.storage import lock_directory, read_manifest

# Each run is forked from a process that has trained once, and so has loaded the modules, fonts and kernels. Half are
# killed after a random delay, and half at a random file operation of a save.
KILL_SCRIPT = """
import gc, itertools, json, os, random, signal, sys, time
from pathlib import Path
gc.set_threshold(100_000)
import tercet, tercet.training.dataset

tercet.training.dataset._SHARD_CHARACTERS = 4000
data_file, directory, rng = sys.argv[1], Path(sys.argv[2]), random.Random(0)

def run_forked(function, kill_delay=None):
    if not (child := os.fork()):
        function()
        os._exit(0)
    if kill_delay is not None:
        time.sleep(kill_delay)
        os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def train_model(name, kill_index=None, **options):
    call_indices = itertools.count()
    def audit_call(event, arguments):
        is_save = event in ("open", "os.rename", "os.remove", "shutil.rmtree") and f".{name}." in str(arguments[0])
        if (is_save or event == "os.rename") and next(call_indices) == kill_index:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(audit_call)
    tercet.train_chat(data_file, directory / name, base="scratch-tiny", epochs=1, device="cpu", resume=True, **options)

def read_weights(name):
    return [file.read_bytes() for file in sorted((directory / name).rglob("*.safetensors"))]

warmup = directory.with_name("warmup")
tercet.train_chat(data_file, warmup, base="scratch-tiny", epochs=1, device="cpu")
tercet.load(warmup, precision="float32")
gc.freeze()  # a collection in a child would copy every page of the parent's objects
start_time = time.monotonic()
run_forked(lambda: train_model("expected"))
seconds, outcomes = time.monotonic() - start_time, []
for name in map(str, range(20)):
    if int(name) % 2:
        kill_index = rng.randrange(45)
        exit_code = run_forked(lambda: train_model(name, kill_index))
    else:
        exit_code = run_forked(lambda: train_model(name, checkpoint_minutes=1e-9), rng.uniform(0, seconds))
    output = directory / name
    is_loadable = not output.exists() or not run_forked(lambda: tercet.load(output, precision="float32"))
    is_resumable = not run_forked(lambda: train_model(name))
    is_identical = read_weights(name) == read_weights("expected") != []
    outcomes.append([exit_code == -signal.SIGKILL, is_loadable, is_resumable, is_identical])
print(json.dumps(outcomes))
"""


def test_killed_run_resumes_to_the_weights_of_an_uninterrupted_run(run_python, tmp_path, write_jsonl, answers):
    data_file = write_jsonl(tmp_path / "a.jsonl", [{"turns": pair} for pair in list(answers.items()) * 40])
    environment = {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}  # a fork keeps no thread
    outcomes = json.loads(run_python("-c", KILL_SCRIPT, data_file, tmp_path / "models", **environment))
    assert [outcome[1:] for outcome in outcomes] == [[True] * 3] * 20
    assert sum(outcome[0] for outcome in outcomes) >= 12
    assert sorted(path.name for path in (tmp_path / "models").iterdir()) == sorted(["expected", *map(str, range(20))])


@pytest.mark.parametrize("max_file_bytes", [1000, 100_000])
@pytest.mark.parametrize("kind", ["chat", "words"])
def test_full_disk_leaves_the_old_model_intact(run_cli, tmp_path, chat_directory, dialogues_file, kind, max_file_bytes):
    directory, limits = shutil.copytree(chat_directory, tmp_path / "m"), resource.getrlimit(resource.RLIMIT_FSIZE)
    options = {"chat": ("--base", "scratch-tiny", "--checkpoint-minutes", 0.001), "words": ("--dim", 2000)}[kind]
    command = [kind, "train", dialogues_file, "--epochs", 1, *options]
    run_cli(*command, "-o", tmp_path / "warmup")  # fills the libraries' caches
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        result = run_cli(*command, "-o", directory, "--force", should_succeed=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Free disk space" in result.stderr.splitlines()[-1]
    assert read_manifest(directory, "chat") == read_manifest(chat_directory, "chat")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "warmup"]


def test_concurrent_run_with_the_same_directory_is_rejected(tmp_path, dialogues_file, chat_directory, topic_lines):
    directory = shutil.copytree(chat_directory, tmp_path / "m")
    word_vectors = tercet.WordVectors.train(topic_lines, epochs=1)
    with lock_directory(directory), ThreadPoolExecutor(1) as executor:
        for write_model in (
            lambda: tercet.train_chat(dialogues_file, directory, force=True),
            lambda: word_vectors.save(directory, True),
        ):
            with pytest.raises(ModelError, match="Another run is writing"):
                executor.submit(write_model).result()
    assert read_manifest(directory, "chat") == read_manifest(chat_directory, "chat")


@pytest.mark.parametrize("fixture", ["chat_directory", "concepts_directory", "thinker_directory"])
def test_error_names_a_truncated_or_edited_file(request, tmp_path, fixture):
    directory = shutil.copytree(request.getfixturevalue(fixture), tmp_path / "m")
    for name in [*read_manifest(directory).required_files, "tercet.json"]:
        original = (directory / name).read_bytes()
        for modified in () if name.endswith("_config.json") else (original[:-9], original.replace(b"1", b"2", 1)):
            (directory / name).write_bytes(modified)
            if modified != original:
                with pytest.raises(ModelError, match=name):
                    tercet.load(directory)
        (directory / name).write_bytes(original)


def test_failed_save_keeps_every_stage_for_resume(dialogues_file, tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    options = {"base": "scratch-tiny", "epochs": 1, "device": "cpu"}
    tercet.train_chat(dialogues_file, tmp_path / "expected", **options)
    with monkeypatch.context() as patch, pytest.raises(ModelError, match=r"Free disk space.*--resume"):
        patch.setattr("tercet.chat.train.saving.write_tensors", raise_disk_full)
        tercet.train_chat(dialogues_file, tmp_path / "actual", **options)
    monkeypatch.delattr("tercet.training.optimizer.ModelOptimizer.accumulate_gradients")
    tercet.train_chat(dialogues_file, tmp_path / "actual", resume=True, **options)
    for file in ("forward/model.safetensors", "backward/model.safetensors"):
        assert (tmp_path / "actual" / file).read_bytes() == (tmp_path / "expected" / file).read_bytes()


def test_out_of_memory_error_names_a_remedy(run_cli, dialogues_file, chat_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "tercet.lm.model.LanguageModel.compute_logits", lambda *_: torch.empty(2**60, dtype=torch.uint8)
    )
    with pytest.raises(tercet.TercetError, match=r"ran out of memory.*smaller model"):
        tercet.train_chat(dialogues_file, tmp_path / "m", base="scratch-tiny")
    result = run_cli("chat", "reply", chat_directory, "hi", "--precision", "float32", should_succeed=False)
    assert "Out of memory" in result.stderr


def test_training_runs_on_a_device_without_foreach_kernels(dialogues_file, tmp_path, monkeypatch):
    """As on `mps`."""
    for name in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(torch.nn.utils.clip_grad, name, lambda *_: False)
    assert tercet.train_chat(dialogues_file, tmp_path / "m", base="scratch-tiny", epochs=1).results["forward"]["steps"]
