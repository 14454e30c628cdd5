import importlib
import sys
from pathlib import Path

from benchmarks import llama
from benchmarks.harness import parse_arguments, restart_without_openblas_variables, time_call
from benchmarks.llama.inputs import THREAD_COUNT
from tercet.chat.train.settings import ChatSettings
from tercet.corpus.training_data import iter_training_dialogues

PARTS = ["process", "engine", "mmi", "fidelity", "server"]  # each is a module with `run_benchmark`


def main():
    options = parse_arguments(
        llama.__doc__,
        bot=Path("models/chat15"),
        llama=Path("llama.cpp/build/bin"),
        thinker="",  # if set, one of its plans is also a long request
        parts=PARTS,
        models=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"],
        lengths=[20, 95, 500],
        runs=3,
        transformers_runs=0,
        histories=4,
        dialogues=20,
        replies=96,
    )
    if unknown_parts := set(options.parts) - set(PARTS):
        sys.exit(f"--parts must be among {', '.join(PARTS)}, not {', '.join(unknown_parts)}.")
    dialogues = list(iter_training_dialogues(options.data / "dialogue/valid.jsonl.gz", ChatSettings()))
    print(f"Threads: {THREAD_COUNT}")
    for part in options.parts:
        module = importlib.import_module(f"benchmarks.llama.{part}")
        print(f"\n{module.__doc__}")
        print(f"({time_call(module.run_benchmark, options, dialogues)[0]:.0f} s)")


if __name__ == "__main__":
    restart_without_openblas_variables()
    main()
