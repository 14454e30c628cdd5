"""A space trained with the defaults on 90% of ChatbotData's distinct sentences, and evaluated on the rest."""

import csv
import functools
import json
import random
from pathlib import Path

import tercet
from benchmarks.harness import SCRATCH_DIRECTORY, parse_arguments
from tercet.corpus.document_record import Document
from tercet.corpus.sentences import split_document
from tercet.corpus.settings import SplitSettings
from tercet.metrics.texts import compute_chrf


def read_korean_data(data_directory):
    """Return the question-answer pairs, and a held-out 10% of their distinct sentences."""
    with (data_directory / "korean/ChatbotData.csv").open(encoding="utf-8-sig", newline="") as file:
        pairs = [(row["Q"].strip(), row["A"].strip()) for row in csv.DictReader(file)]
    sentences = sorted({sentence for pair in pairs for sentence in split_pair(pair)})
    return pairs, random.Random(0).sample(sentences, len(sentences) // 10)


@functools.cache
def split_pair(pair):
    return split_document(Document(turns=list(pair)), SplitSettings())


def main():
    options = parse_arguments(__doc__, space=Path("models/space-korean"), samples=500, minutes=45.0)
    pairs, held_out = read_korean_data(options.data)
    held_out_set, training_file = set(held_out), SCRATCH_DIRECTORY / "korean-sentences.jsonl"
    documents = ([sentence for sentence in split_pair(pair) if sentence not in held_out_set] for pair in pairs)
    training_file.write_text("".join(json.dumps({"sentences": document}) + "\n" for document in documents))
    print(tercet.train_space(training_file, options.space, minutes=options.minutes, resume=True).results)
    space, sentences = tercet.ConceptSpace.load(options.space), held_out[: options.samples]
    decoded = space.decode(space.encode(sentences))
    print(f"chrF {compute_chrf(decoded, sentences):.1f}")
    for row in list(zip(sentences, decoded, strict=True))[:20]:
        print("  " + " | ".join(row))


if __name__ == "__main__":
    main()
