"""The peer of `chat prepare`: a script that applies the standard filters to one message at a time, in memory.

It has Tercet's JSON parser and masker, and a worker process on each core.
"""

import functools
import itertools
import multiprocessing
import os
import re
import sys
from collections import defaultdict

import msgspec
import numpy as np
from xopen import xopen

from tercet.corpus import blocklist, filters
from tercet.corpus.readers.reddit import unescape_entities
from tercet.privacy.masking import Masker

BATCH_SIZE = 2048
WORD_PATTERN = re.compile(r"[^\W_]+(?:'[^\W_]+)*")
ENTRIES = [" ".join(WORD_PATTERN.findall(entry)) for entry in blocklist._read_bundled_entries()]
BLOCKED_WORDS = {entry + suffix for entry in ENTRIES if " " not in entry for suffix in ("", "s" * (len(entry) > 3))}
BLOCKED_PHRASES = defaultdict(list)  # by first word
for entry in ENTRIES:
    if " " in entry:
        BLOCKED_PHRASES[entry.split()[0]].append(f" {entry} ")


class Comment(msgspec.Struct):
    id: str
    parent_id: str
    author: str
    body: str


def is_filtered(text, words, frequent_trigrams):
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return (
        filters._LINK.search(text)
        or ("www" in words and filters._WWW.search(text))
        or any(a == b == c == d for (a, b, c), d in zip(trigrams, words[3:], strict=False))
        or (len(text) > 40 and 4 * sum(map(len, words)) < len(text))
        or (any(character in text for character in "[]<>{`|") and filters._MARKUP.search(text))
        or len(text.split()) > 200
        or not BLOCKED_WORDS.isdisjoint(words)
        or any(
            phrase in f" {' '.join(words)} "
            for word in BLOCKED_PHRASES.keys() & words
            for phrase in BLOCKED_PHRASES[word]
        )
        or (trigrams and sum(hash(trigram) in frequent_trigrams for trigram in trigrams) >= 0.9 * len(trigrams))
    )


def read_comments(path):
    """Return the parent id, author and text of each comment, by id."""
    with xopen(path, "rb", threads=0) as lines:
        return {
            "t1_" + record.id: (
                record.parent_id,
                record.author,
                unescape_entities(record.body.replace("\r\n", "\n")).strip(),
            )
            for record in map(msgspec.json.Decoder(Comment).decode, lines)
            if record.body not in ("[deleted]", "[removed]") and record.body.strip()
        }


def iter_dialogues(comments):
    """Return an iterator of root-to-leaf paths, found by recursion, with an author's consecutive comments joined."""
    children = defaultdict(list)
    for comment_id, (parent_id, _, _) in comments.items():
        children[parent_id if parent_id in comments else None].append(comment_id)

    def list_paths(comment_id, turns, previous_author):
        _, author, text = comments[comment_id]
        turns = [*turns[:-1], f"{turns[-1]}\n{text}"] if author == previous_author != "[deleted]" else [*turns, text]
        return [path for child_id in children[comment_id] for path in list_paths(child_id, turns, author)] or [turns]

    return (path for root_id in children[None] for path in list_paths(root_id, [], None) if len(path) > 1)


def map_batches(function, texts):
    """Return the result of `function` for each batch of `texts`. Forked workers share the seed of `hash`."""
    batches = itertools.batched(texts, BATCH_SIZE)
    if os.process_cpu_count() == 1:
        return list(map(function, batches))
    with multiprocessing.get_context("fork").Pool() as pool:
        return pool.map(function, batches)


def hash_trigrams(texts):
    word_lists = (WORD_PATTERN.findall(text.lower()) for text in texts)
    trigrams = itertools.chain.from_iterable(zip(w, w[1:], w[2:], strict=False) for w in word_lists)
    return np.fromiter(map(hash, trigrams), np.int64)


@functools.cache
def create_masker():
    return Masker()


def clean_texts(frequent_trigrams, texts):
    """Return each text masked, or None if a filter removes it."""
    is_retained = [not is_filtered(text, WORD_PATTERN.findall(text.lower()), frequent_trigrams) for text in texts]
    masked_texts = iter(create_masker().mask_texts(list(itertools.compress(texts, is_retained))))
    return [next(masked_texts) if flag else None for flag in is_retained]


def main(input_file, output_file):
    comments = read_comments(input_file)
    hashes = np.concatenate(map_batches(hash_trigrams, [text for _, _, text in comments.values()]))
    hashes, counts = np.unique(hashes, return_counts=True)
    clean_batch = functools.partial(clean_texts, set(hashes[counts > 1000].tolist()))
    parent_ids = {parent_id for parent_id, _, _ in comments.values()}
    linked = {key: comment for key, comment in comments.items() if key in parent_ids or comment[0] in comments}
    texts = itertools.chain.from_iterable(map_batches(clean_batch, [text for _, _, text in linked.values()]))
    retained_comments = {
        comment_id: (parent_id, author, text)
        for (comment_id, (parent_id, author, _)), text in zip(linked.items(), texts, strict=True)
        if text is not None
    }
    with xopen(output_file, "wb") as output:
        output.writelines(msgspec.json.encode({"turns": turns}) + b"\n" for turns in iter_dialogues(retained_comments))


if __name__ == "__main__":
    main(*sys.argv[1:])
