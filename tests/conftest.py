import gc
import hashlib
import importlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import filelock
import numba
import pytest
from click.testing import CliRunner
from hypothesis import settings

from tercet.inference.devices import is_gpu_possible

pytest_plugins = ["tests.random_models"]

if not is_gpu_possible() or not importlib.import_module("torch").cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported

gc.set_threshold(100_000)  # as in the command: at the default, collections slow down the import of torch

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

TOPICS = {
    "animal": ["cat", "dog", "horse", "sheep", "goat", "rabbit"],
    "fruit": ["apple", "pear", "plum", "grape", "peach", "melon"],
    "tool": ["hammer", "saw", "drill", "wrench", "chisel", "pliers"],
    "colour": ["red", "green", "blue", "yellow", "purple", "brown"],
}


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    os.environ["TERCET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def default_sigint_handler():
    """A shell's background job starts with Ctrl-C ignored, and some tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def uniform_thread_count():
    """Initializing Numba resets OpenMP's thread count in the calling thread only, which changes its rounding."""
    torch = sys.modules.get("torch")  # which is slow to import, and absent from gensim's environment
    count = torch and torch.get_num_threads()
    numba.get_num_threads()
    if torch:
        torch.set_num_threads(count)


@pytest.fixture(scope="session")
def build_shared(tmp_path_factory):
    """Return a path that `build_path` has written, once for all workers. Tests must not modify it.

    TERCET_TEST_FIXTURES names a directory that keeps these between runs. Empty it after a change to training.
    """
    base = tmp_path_factory.getbasetemp()
    root = Path(
        os.environ.get("TERCET_TEST_FIXTURES") or (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base)
    )

    def build_once(name, build_path, *key):
        directory = root / "shared" / hashlib.sha256(repr((name, key)).encode()).hexdigest()[:12]
        with filelock.FileLock(f"{directory}.lock"):
            if not (marker := directory.with_suffix(".complete")).exists():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                build_path(directory / name)
                marker.touch()
        return directory / name

    return build_once


@pytest.fixture(scope="session")
def topics():
    return TOPICS


@pytest.fixture(scope="session")
def topic_lines():
    """Lines whose words all come from one topic, so that the expected neighbours are known."""
    rng = random.Random(0)
    return [" ".join(rng.choices(words, k=8)) for words in rng.choices(list(TOPICS.values()), k=3000)]


@pytest.fixture(scope="session")
def write_jsonl():
    def write_records(path, records):
        path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")
        return path

    return write_records


@pytest.fixture(scope="session")
def run_cli():
    """Run the command in this process. Any exception but a clean exit fails the test."""
    from tercet.cli import main

    def invoke_command(*arguments, input=None, should_succeed=True):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert (result.exit_code == 0) == should_succeed, result.output
        return result

    return invoke_command


@pytest.fixture(scope="session")
def run_python():
    """Run a new interpreter, and return its standard output."""

    def run_interpreter(*arguments, input=None, **environment):
        command, env = [sys.executable, *map(str, arguments)], os.environ | environment
        result = subprocess.run(command, input=input, capture_output=True, text=True, env=env)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_interpreter


ANSWERS = {
    "what is the cat doing?": "the cat is asleep.",
    "where is the hammer?": "it is in the shed.",
    "do you like plums?": "yes, very much.",
    "오늘 날씨 어때?": "비가 와요.",
}
STORIES = [
    [f"{name} went to the {location}.", f"{name} bought a {thing}.", f"The {thing} was {colour}."]
    for name in ("Ann", "Bo", "Cy")
    for location, thing, colour in (("farm", "goat", "brown"), ("market", "plum", "purple"), ("store", "drill", "red"))
]


@pytest.fixture(scope="session")
def answers():
    return ANSWERS


@pytest.fixture(scope="session")
def stories():
    return STORIES


@pytest.fixture(scope="session")
def dialogues_file(build_shared, write_jsonl):
    rng = random.Random(0)
    dialogues = [
        [turn for pair in rng.choices(list(ANSWERS.items()), k=rng.randint(1, 5)) for turn in pair] for _ in range(200)
    ]
    return build_shared("chats.jsonl", lambda file: write_jsonl(file, [{"turns": turns} for turns in dialogues]))


@pytest.fixture(scope="session")
def chat_directory(build_shared, dialogues_file, run_cli):
    """A tiny chat model that is overfitted to `ANSWERS`."""
    options = "--base", "scratch-tiny", "--epochs", 14, "--window", 96
    return build_shared("chat", lambda directory: run_cli("chat", "train", dialogues_file, "-o", directory, *options))


@pytest.fixture(scope="session")
def stories_file(build_shared, write_jsonl):
    return build_shared("stories.jsonl", lambda file: write_jsonl(file, [{"text": " ".join(s)} for s in STORIES * 30]))


def save_random_encoder(directory):
    """A random BERT, whose vectors depend on a sentence's words."""
    import torch
    from transformers import BertConfig, BertModel

    from tercet.training.bases import train_tokenizer

    tokenizer = train_tokenizer([s for story in STORIES * 3 for s in story], 300)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    BertModel(BertConfig(vocab_size=len(tokenizer), max_position_embeddings=1024, **sizes)).save_pretrained(directory)
    tokenizer.save_pretrained(directory)


@pytest.fixture(scope="session")
def encoder_directory(build_shared):
    return build_shared("encoder", save_random_encoder)


@pytest.fixture(scope="session")
def space_directory(build_shared, stories_file, encoder_directory, run_cli):
    options = "--encoder", encoder_directory, "--decoder", "scratch-tiny", "--epochs", 8, "--wording"
    return build_shared("space", lambda path: run_cli("concepts", "space", stories_file, "-o", path, *options))


@pytest.fixture(scope="session")
def train_tiny_concepts(build_shared, stories_file, space_directory):
    """Return the directory of a tiny concept model, which is trained once for each set of arguments."""
    import tercet

    def train_model(method, file=stories_file, epochs=20, learning_rate=4e-3, **options):
        sizes = {"width": 64, "layers": 2, "context_layers": 1, "denoiser_layers": 1, "codebooks": 4}
        options = sizes | options | {"method": method, "epochs": epochs, "learning_rate": learning_rate}
        return build_shared(
            method, lambda path: tercet.train_concepts(file, path, space=space_directory, **options), file, options
        )

    return train_model


@pytest.fixture(scope="session")
def concepts_directory(train_tiny_concepts):
    return train_tiny_concepts("two-tower")


@pytest.fixture(scope="session")
def train_tiny_thinker(tmp_path_factory, space_directory):
    import tercet

    def train_model(file, directory=None, **options):
        directory = directory or tmp_path_factory.mktemp("models") / "thinker"
        sizes = {"width": 64, "context_layers": 1, "denoiser_layers": 2, "epochs": 20, "learning_rate": 4e-3}
        tercet.train_thinker(file, directory, **{"space": space_directory} | sizes | options)
        return directory

    return train_model


@pytest.fixture(scope="session")
def thinker_directory(build_shared, train_tiny_thinker, stories_file):
    """A tiny thinking model that is overfitted to `STORIES`."""
    return build_shared("thinker", lambda directory: train_tiny_thinker(stories_file, directory))


@pytest.fixture(scope="session")
def reasoner_directory(build_shared, write_jsonl):
    """A tiny reasoning model that follows a shuffled chain of one to three links, such as `Bo calls Cy.`"""
    import tercet

    rng, names = random.Random(0), ["Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"]
    records = []
    for _ in range(3000):
        chain = rng.sample(names, rng.randint(2, 4))
        links = [f"{a} calls {b}." for a, b in itertools.pairwise(chain)]
        question = f"Connect {chain[0]} to {chain[-1]}."
        records.append({"prompt": " ".join([*rng.sample(links, len(links)), question]), "response": " ".join(links)})
    file = build_shared("chains.jsonl", lambda file: write_jsonl(file, records))
    return build_shared(
        "reasoner", lambda path: tercet.train_thinker(file, path, denoiser_layers=2, batch=160, epochs=5)
    )
