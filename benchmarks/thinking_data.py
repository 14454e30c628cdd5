"""Training and evaluation files for the thinking models, derived from the public data."""

import itertools
import json
import random

from benchmarks.harness import SCRATCH_DIRECTORY, parse_arguments
from benchmarks.space_korean import read_korean_data
from tercet.corpus.documents import iter_documents


def write_records(file_name, records):
    text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    (SCRATCH_DIRECTORY / file_name).write_text(text, "utf-8")


def main():
    data_directory, rng = parse_arguments(__doc__).data, random.Random(0)
    pairs, held_out_sentences = read_korean_data(data_directory)
    answers = dict(pairs)
    held_out = rng.sample(sorted(answers.keys() & held_out_sentences), 300)  # questions not in the space's training
    write_records(
        "korean-train.jsonl",
        ({"prompt": question, "response": answer} for question, answer in pairs if question not in held_out),
    )
    write_records("korean-unseen.jsonl", ({"turns": [question, answers[question]]} for question in held_out))
    stories = itertools.islice(iter_documents(data_directory / "stories/train.jsonl.gz"), 4000)
    write_records("stories-sentence.jsonl", ({"sentences": story.sentences} for story in stories))


if __name__ == "__main__":
    main()
