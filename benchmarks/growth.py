"""CPU time and memory for one epoch over an input, and over ten times that input.

The networks are tiny, so that data processing dominates. The input is `dialogue/train`. `--scale` divides both its
size and the shard size, so that complete epochs are short.
"""

import json
import re
import sys
import tempfile

import torch
from transformers import BertConfig, BertModel

import tercet
from benchmarks.harness import SCRATCH_DIRECTORY, measure_process, parse_arguments
from tercet.corpus.documents import iter_documents
from tercet.training.bases import train_tokenizer

OUTPUT_DIRECTORY = SCRATCH_DIRECTORY / "growth"
ENCODER, SPACE = OUTPUT_DIRECTORY / "encoder", OUTPUT_DIRECTORY / "space"
SMALL_SHARDS_SCRIPT = (
    "from tercet.training import dataset; dataset._SHARD_CHARACTERS //= {0}; dataset._SAMPLE_CHARACTERS //= {0}; "
    "from tercet.cli import main; main()"
)


def train_tiny_space(file):
    tokenizer = train_tokenizer([turn for document in iter_documents(file) for turn in document.turns], 2000)
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 64}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(ENCODER)
    tokenizer.save_pretrained(ENCODER)
    tercet.train_space(file, SPACE, minutes=0.3, encoder=ENCODER, decoder="scratch-tiny", epochs=1)


def main():
    options = parse_arguments(__doc__, scale=16, minutes=0.0, only="")
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    documents = iter_documents(options.data / "dialogue/train.jsonl.gz")
    dialogues = [document.turns for document in documents][:: options.scale]
    files = [OUTPUT_DIRECTORY / "once.jsonl", OUTPUT_DIRECTORY / "tenfold.jsonl"]
    for file, copy_count in zip(files, (1, 10), strict=True):
        copies = ([f"{index} {turn}" for turn in turns] for index in range(copy_count) for turns in dialogues)
        file.write_text("".join(json.dumps({"turns": turns}) + "\n" for turns in copies))
    epoch_flags = ["-o", OUTPUT_DIRECTORY / "model", "--force", "--epochs", 1]
    training_flags = [*epoch_flags, "--minutes", options.minutes] if options.minutes else epoch_flags
    network_flags = ["--space", SPACE, "--width", 64]
    commands = {
        "words train": epoch_flags,
        "words documents train": epoch_flags,
        "chat prepare": ["-o", OUTPUT_DIRECTORY / "prepared.jsonl", "--force"],
        "chat train": [*training_flags, "--base", "scratch-tiny"],
        "concepts split": [],
        "concepts space": [*training_flags, "--encoder", ENCODER, "--decoder", "scratch-tiny"],
        f"concepts encode {SPACE}": ["-o", OUTPUT_DIRECTORY / "vectors.npy", "--force"],
        "concepts train": [*training_flags, *network_flags],
        "think train": [*training_flags, *network_flags],
        "think baseline": [*training_flags, "--base", "scratch-tiny"],
        "think train, problems": training_flags,
        "think baseline, problems": training_flags,
    }
    problem_files = [file.with_suffix(".problems.jsonl") for file in files]
    for file, copy_count in zip(problem_files, (1, 10), strict=True):
        tercet.write_task("stars", file, force=True, count=copy_count * 16_000 // options.scale)
    for name, flags in commands.items():
        if not re.search(options.only, name):
            continue
        if not SPACE.exists() and (SPACE in flags or ENCODER in flags or str(SPACE) in name):
            train_tiny_space(options.data / "dialogue/valid.jsonl.gz")
        arguments, _, input_kind = name.partition(", ")
        command = [sys.executable, "-c", SMALL_SHARDS_SCRIPT.format(options.scale), *arguments.split()]
        inputs = problem_files if input_kind else files
        with tempfile.TemporaryDirectory() as cache:
            once, tenfold = (measure_process([*command, file, *flags], TERCET_CACHE=cache) for file in inputs)
        print(
            f"{name.removesuffix(f' {SPACE}')}: {once.cpu_seconds:.1f} s and {once.peak_mb:.0f} MB; "
            f"{tenfold.cpu_seconds:.1f} s and {tenfold.peak_mb:.0f} MB"
        )


if __name__ == "__main__":
    main()
