"""Training under torchrun, on the CPU."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
TRAINING_SCRIPT = """
import json, sys, torch, tercet, tercet.training.dataset
tercet.training.dataset._SHARD_CHARACTERS = 5000
for name, (function, arguments, options) in json.loads(sys.argv[2]).items():
    # In bfloat16, rounding errors soon grow as large as an optimizer step.
    getattr(tercet, function)(*arguments, f"{sys.argv[1]}/{name}", device="cpu", precision="float32", **options)
"""
# Initializing Numba resets the OpenMP thread count to its own, which would oversubscribe the cores.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_commands(*commands):
    """Run `commands` concurrently, and return the first one's standard output."""
    processes = [
        subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=os.environ | ENVIRONMENT
        )
        for command in commands
    ]
    outputs = [process.communicate(timeout=400) for process in processes]
    assert not any(process.returncode for process in processes), b"".join(stderr for _, stderr in outputs).decode()
    return outputs[0][0].decode()


def load_flat_weights(directory):
    files = [file for file in sorted(directory.rglob("*.safetensors")) if file.stem not in ("noise", "codebooks")]
    return torch.cat([weight.flatten().float() for file in files for weight in load_file(file).values()])


def add_options(jobs, suffix="", **extra_options):
    return {
        name + suffix: (function, arguments, options | extra_options)
        for name, (function, arguments, options) in jobs.items()
    }


@pytest.fixture(scope="module")
def models_directory(
    tmp_path_factory, dialogues_file, stories_file, space_directory, encoder_directory, chat_directory
):
    """Each model as trained by one process with two batches per step, and by two launchers of one process each."""
    directory, dialogues, stories = tmp_path_factory.mktemp("distributed"), [str(dialogues_file)], [str(stories_file)]
    scratch_options = {"base": "scratch-tiny", "epochs": 1}
    space_options = {"encoder": str(encoder_directory), "decoder": "scratch-tiny", "epochs": 1}
    network_options = {"space": str(space_directory), "width": 64, "epochs": 1}
    network_options |= {"context_layers": 1, "denoiser_layers": 1}
    jobs = {
        "chat": ("train_chat", dialogues, scratch_options),
        "lora": ("train_chat", dialogues, {"base": str(chat_directory / "forward"), "lora": 4, "epochs": 1}),
        "space": ("train_space", stories, space_options),
        "concepts": ("train_concepts", stories, network_options),
        "thinker": ("train_thinker", stories, network_options | {"end_to_end": True}),
        "baseline": ("train_baseline", stories, scratch_options),
    }
    script = directory / "train.py"
    script.write_text(TRAINING_SCRIPT)
    run_commands([sys.executable, script, directory / "one", json.dumps(add_options(jobs, batches_per_step=2))])
    launcher = [*TORCHRUN, "--master-port", find_free_port(), "--nnodes", 2]
    arguments = [script, directory / "two", json.dumps(jobs | add_options(jobs, "-fsdp", fsdp=True))]
    run_commands(*([*launcher, "--node-rank", rank, *arguments] for rank in (0, 1)))
    return directory


@pytest.mark.parametrize("name", ["chat", "lora", "space", "concepts", "thinker", "baseline"])
def test_two_launchers_match_the_weights_of_one_process(models_directory, name):
    expected, replicated, sharded = (
        load_flat_weights(models_directory / path) for path in (f"one/{name}", f"two/{name}", f"two/{name}-fsdp")
    )
    # One step changes a weight by about 1e-3.
    assert (replicated - expected).abs().mean() < 1e-6 and (sharded - expected).abs().mean() < 1e-6
    assert name == "space" or torch.equal(replicated, expected)  # its vocabulary projection is summed in another order


def test_command_runs_under_torchrun_and_reports_once(tmp_path, dialogues_file, chat_directory):
    command = ["-m", "tercet", "chat", "reinforce", chat_directory, dialogues_file, "-o", tmp_path / "m", "--json"]
    launcher = [*TORCHRUN, "--master-port", find_free_port(), "--nproc-per-node", 2]
    report = json.loads(run_commands([*launcher, *command, "--minutes", 0.01, "--device", "cpu"]))
    assert report["settings"]["batches_per_step"] == 2 and report["results"]["policy"]["steps"] > 0
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
