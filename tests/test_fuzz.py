"""Seeded mutations of every kind of file that Tercet parses: each is accepted, or rejected with a message.

`FUZZ_ROUNDS` sets the number of mutated copies of each sample.
"""

import contextlib
import os
import random
import signal
import struct
from pathlib import Path

import numpy as np
import pytest

import tercet
from tercet.chat.evaluate import read_cases
from tercet.corpus.documents import iter_documents
from tercet.corpus.labels import read_labelled_texts
from tercet.corpus.readers.formats import find_exports
from tercet.corpus.sentences import split_sentences
from tercet.privacy.masking import Masker
from tercet.serve import requests
from tercet.serve.errors import ApiError
from tercet.words.evaluate import evaluate_analogies, evaluate_pairs
from tercet.words.record import build_imported_record

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 100))
EXPORTS = sorted(path for path in (Path(__file__).parent / "corpus/readers/samples").rglob("*") if path.is_file())
FRAGMENTS = [
    *"\0\n\r\t \"',:;[]{}\\<>-/0.",
    *("null", "true", "[]", "{}", '""', "-1", "1e999", "nan", "9" * 30, "9" * 5000),
    *("\\ud800", "\ufeff", "\u2028", "가", "²", "٣", "😀"),
    *("[" * 3000, "```", "$$", " EOS ", "오후", "From ", "=?x?b?"),
]


def mutate_bytes(data, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(data) + 1)
        stop, copy_start = start + rng.choice([0, 1, 2, 8, 60]), rng.randrange(len(data) + 1)
        words = data.split(b'"' if rng.random() < 0.5 else b" ")
        replacements = [rng.choice(FRAGMENTS).encode()] * 3
        replacements += [b"", rng.randbytes(1), data[copy_start : copy_start + 30], rng.choice(words)]
        data = data[:start] if rng.random() < 0.05 else data[:start] + rng.choice(replacements) + data[stop:]
    return data


def fuzz_reader(read_file, file, data, rounds=ROUNDS):
    def fail_on_timeout(*_):
        pytest.fail(f"timed out on {file.read_bytes()!r}")

    file.write_bytes(data)
    with contextlib.suppress(tercet.TercetError):
        read_file(file)
    rng, outcomes = random.Random(file.name), set()
    previous_handler = signal.signal(signal.SIGALRM, fail_on_timeout)
    try:
        for _ in range(rounds):
            file.write_bytes(mutate_bytes(data, rng))
            signal.alarm(60)
            try:
                read_file(file)
                outcomes.add("accepted")
            except (tercet.TercetError, ApiError) as error:
                outcomes.add("rejected" if str(error) else "no message")
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous_handler)
    assert outcomes and outcomes <= {"accepted", "rejected"}


@pytest.mark.parametrize("sample", EXPORTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_mutated_export_is_accepted_or_rejected(sample, tmp_path):
    file, data = tmp_path / sample.name, sample.read_bytes()
    fuzz_reader(lambda path: list(find_exports(path).iter_messages()), file, data)
    fuzz_reader(
        lambda path: tercet.prepare_dialogues(path, tmp_path / "out.jsonl", force=True), file, data, ROUNDS // 20
    )


MASKER = Masker()


def split_and_mask_documents(path):
    for document in iter_documents(path):
        for part in document.parts:
            assert "".join(split_sentences(part, 30)) == part and isinstance(MASKER.mask_text(part), str)


def parse_chat_request(path):
    request, _ = requests.parse_request(path.read_bytes(), requests.ChatRequest)
    return request.turns, request.seeds, request.stops


VECTORS = tercet.WordVectors(build_imported_record(list("abcd"), np.eye(4, dtype=np.float32)))
ROW = np.arange(3, dtype="<f4").tobytes()
READERS = {
    "a.txt": (
        split_and_mask_documents,
        "Dr. Kim paid $3.50 at www.a.com. Why?\n\n```\nx\n```\n\n비가 와요 010-1234-5678",
    ),
    "a.jsonl": (
        split_and_mask_documents,
        '{"text": "A. B."}\n{"turns": ["a", "b"], "weights": [0, 1]}\n{"sentences": ["a"]}\n',
    ),
    "labels.csv": (read_labelled_texts, 'text,label\n"Fine, thanks",glad\nOh no,sad\n'),
    "labels.jsonl": (read_labelled_texts, '{"text": "Fine", "label": 1}\n'),
    "cases.jsonl": (read_cases, '{"context": ["Hi"], "references": ["Hello"]}\n{"turns": ["a", "b"]}\n'),
    "plan.json": (tercet.Plan.load, '{"context": ["A."], "slots": [{"concept": [0.5], "pin": "B."}, {}], "format": 1}'),
    "vectors.vec": (tercet.WordVectors.load, "2 3\ncat 1 0.5 -2e-1\n개 0 1 0\n"),
    "glove.txt": (tercet.WordVectors.load, "cat 1 0.5 -2e-1\n개 0 1 0\n"),
    "vectors.bin": (tercet.WordVectors.load, b"2 3\ncat " + ROW + b"\ndog " + ROW + b"\n"),
    "fasttext.bin": (
        lambda path: tercet.WordVectors.load(path).similar_batch(["cat", "cats"]),
        struct.pack("<14id3i2q", 793712314, 12, 3, 5, 5, 5, 5, 1, 2, 2, 2, 3, 6, 100, 1e-4, 1, 1, 0, 9, -1)
        + struct.pack("<4sqb?2q36s?2q12s", b"cat", 9, 0, False, 3, 3, 3 * ROW, False, 1, 3, ROW),
    ),
    "questions.txt": (lambda path: evaluate_analogies(VECTORS, path), ": one\na b c d\nb a d c\n"),
    "pairs.tsv": (lambda path: evaluate_pairs(VECTORS, path), "Word 1\tWord 2\tScore\na\tb\t1.5\nc\td\t7\na\tc\t2\n"),
    "request.json": (
        parse_chat_request,
        '{"model": "m", "messages": [{"role": "user", "content": "Hi"}], "n": 2, "seed": 1}',
    ),
}


@pytest.mark.parametrize("name", READERS)
def test_mutated_file_is_accepted_or_rejected(name, tmp_path):
    read_file, data = READERS[name]
    fuzz_reader(read_file, tmp_path / name, data.encode() if isinstance(data, str) else data, 3 * ROUNDS)
