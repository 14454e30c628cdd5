"""Wikipedia's prose as one document per article, in a training file and a held-out file."""

import gzip
import itertools

from benchmarks.harness import parse_arguments
from benchmarks.thinking_data import write_records
from tercet.corpus.document_record import Document
from tercet.corpus.sentences import split_document
from tercet.corpus.settings import SplitSettings

LONG_SENTENCE_COUNT = 31  # an opening, and the 30 sentences to generate
_HELD_OUT_COUNT = 32


def is_title(line):
    return len(line.split()) <= 8 and not line.endswith(tuple('.:;"!?)'))


def main():
    with gzip.open(parse_arguments(__doc__).data / "words/wiki-prose.txt.gz", "rt", encoding="utf-8") as stream:
        groups = itertools.groupby(map(str.strip, stream), is_title)
        texts = ["\n".join(lines) for are_titles, lines in groups if not are_titles]
    articles = [split_document(Document(text), SplitSettings()) for text in texts]
    # The shortest of the long articles, so that most of the text remains for training.
    held_out = sorted((article for article in articles if len(article) >= LONG_SENTENCE_COUNT), key=len)
    held_out = held_out[:_HELD_OUT_COUNT]
    write_records("articles-train.jsonl", ({"sentences": article} for article in articles if article not in held_out))
    write_records("articles-unseen.jsonl", ({"sentences": article} for article in held_out))


if __name__ == "__main__":
    main()
