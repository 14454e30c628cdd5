"""Boundary F1 against the treebanks' sentences without the length limit, and the longest segment with that limit."""

import gzip
import itertools
import json

import sentencex

from benchmarks.harness import parse_arguments, time_call
from tercet.corpus.sentences import split_sentences


def find_boundaries(segments):
    """Return the interior boundaries, as offsets that count only non-whitespace characters."""
    ends = list(itertools.accumulate(len("".join(segment.split())) for segment in segments))
    return set(ends) - {0, ends[-1]}


def compute_f1(segmentations, records):
    pairs = [
        (find_boundaries(segments), find_boundaries(record["sentences"]))
        for segments, record in zip(segmentations, records, strict=True)
    ]
    match_count = sum(len(actual & expected) for actual, expected in pairs)
    return 2 * match_count / sum(len(actual) + len(expected) for actual, expected in pairs)


def main():
    options = parse_arguments(__doc__)
    for name, language in (("english-web", "en"), ("korean-gsd", "ko")):
        with gzip.open(options.data / f"segmentation/{name}.jsonl.gz") as file:
            records = list(map(json.loads, file))
        texts = [record["text"] for record in records]
        max_length = max(len(segment) for text in texts for segment in split_sentences(text))
        seconds, segmentations = time_call(list, (split_sentences(text, 10**9) for text in texts))
        peer_f1 = compute_f1([sentencex.segment(language, text) for text in texts], records)
        print(
            f"{name}: F1 {compute_f1(segmentations, records):.3f}, sentencex alone {peer_f1:.3f}; "
            f"longest segment with the limit {max_length}; {sum(map(len, texts)) / seconds:,.0f} characters per second"
        )


if __name__ == "__main__":
    main()
