"""A job, and the inputs that all jobs are built from."""

import functools
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass

import tercet
from benchmarks.harness import SCRATCH_DIRECTORY
from tercet.corpus.documents import iter_documents
from tercet.corpus.files import iter_text

SOURCES = {  # by language: the prose file and the dialogue file
    "english": ("words/wiki-prose.txt.gz", "dialogue/valid.jsonl.gz"),
    "korean": ("korean/kowiki.txt.gz", "korean/ChatbotData.csv"),
}
OUTPUT_DIRECTORY = SCRATCH_DIRECTORY / "features"
TRAINED_DIRECTORY = OUTPUT_DIRECTORY / "trained"

load_model = functools.cache(tercet.load)


@dataclass(frozen=True)
class Job:
    size: str
    command: list | None
    python: Callable | None = None
    http: tuple | None = None  # the model directory, the URL path, and the bodies that eight clients send
    peer: tuple | list | None = None  # a tuple of arguments for `benchmarks.peers`, or a list with a complete command


class JobBuilder:
    """In a subclass, `build_FEATURE_job(scale)` returns the job of a feature. `scale` is 1 or 10."""

    def __init__(self, options, language):
        self.options, self.language, self.is_korean = options, language, language == "korean"
        self.prose_file, self.dialogue_file = (options.data / name for name in SOURCES[language])

    @functools.cached_property
    def prose(self):
        return [line.strip() for line in iter_text(self.prose_file) if len(line) > 80]

    @functools.cached_property
    def dialogues(self):
        return [document.turns for document in iter_documents(self.dialogue_file)]

    @functools.cached_property
    def turns(self):
        turns = itertools.chain(*self.dialogues)
        return list(dict.fromkeys(turn for turn in turns if len(turn) < 150 and "\n" not in turn))

    def write_dialogues(self, scale):
        """Return the size's description and the file. A Korean dialogue has only two turns."""
        dialogues = self.dialogues[: (60 if self.is_korean else 6) * scale]
        return f"{len(dialogues)} dialogues", write_records({"turns": turns} for turns in dialogues)


def build_training_job(size, command, train_model, file, **options):
    """Return a job of one epoch. `options` are both the keywords of `train_model` and the flags of `command`."""
    options |= {"epochs": 1}
    flags = [item for name, value in options.items() for item in (f"--{name.replace('_', '-')}", value)]
    return Job(
        size,
        [*command, file, "-o", TRAINED_DIRECTORY, "--force", *flags],
        lambda: train_model(file, TRAINED_DIRECTORY, force=True, **options),
    )


def write_records(records):
    return write_input(map(json.dumps, records), "jsonl")


def iter_repeated_lines(lines, character_count):
    for line in itertools.cycle(lines):
        yield line
        character_count -= len(line)
        if character_count <= 0:
            return


def write_input(lines, suffix):
    file = OUTPUT_DIRECTORY / f"input.{suffix}"
    file.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return file
