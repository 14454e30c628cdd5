import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet.storage.leases import lease_file

HOLDER_SCRIPT = """
import pathlib, sys
from tercet.storage.leases import lease_file
lease_file(pathlib.Path(sys.argv[1]), sys, 10**9)
print(flush=True)
input()
"""


class Encoder:
    """Also an owner of leases."""

    dimension = 250

    def encode_sentences(self, sentences):
        return np.ones((len(sentences), self.dimension))


def list_names(directory):
    return {path.name for path in directory.iterdir()}


@settings(max_examples=20)
@given(st.lists(st.sampled_from("abcdef"), min_size=1, max_size=12), st.integers(1, 4))
def test_cache_keeps_the_most_recently_used_files(tmp_path_factory, names, capacity):
    directory = tmp_path_factory.mktemp("cache") / "entries"
    for time, name in enumerate(names):
        lease_file(directory / name, Encoder(), 10 * capacity)
        (directory / name).write_bytes(bytes(10))
        lease_file(directory / name, Encoder(), 10 * capacity)
        os.utime(directory / name, (time, time))  # the file system's clock is too coarse
    assert list_names(directory) == set(list(dict.fromkeys(reversed(names)))[:capacity])


def test_file_of_another_process_is_evicted_only_after_that_is_killed(tmp_path):
    directory = tmp_path / "entries"
    command = [sys.executable, "-c", HOLDER_SCRIPT, directory / "used"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for name in ("used", "unused"):
            (directory / name).write_bytes(bytes(10))
        lease_file(directory / "new", Encoder(), 0)
        process.kill()
    assert list_names(directory) == {"used", "new"}
    lease_file(directory / "new", Encoder(), 0)
    assert list_names(directory) == {"new"} and len(list((tmp_path / "entries.leases").glob("*.names"))) == 1


def test_corpus_cache_exceeds_its_limit_only_while_the_encoder_is_in_use(tmp_path, monkeypatch):
    from tercet.concepts.train.encoded_dataset import encode_documents, get_cache_directory

    monkeypatch.setenv("TERCET_CACHE", str(tmp_path))
    monkeypatch.setenv("TERCET_CORPUS_CACHE_GB", "1.2e-6")  # two entries of 500 bytes
    encoder = Encoder()
    for sentence in "abcd":
        encode_documents(encoder, "key", [[sentence]], 100)
    assert len(list_names(get_cache_directory())) == 4
    encoder = Encoder()
    encode_documents(encoder, "key", [["e"]], 100)
    assert len(list_names(get_cache_directory())) == 2
    monkeypatch.setenv("TERCET_CORPUS_CACHE_GB", "10G")
    with pytest.raises(ValueError, match="TERCET_CORPUS_CACHE_GB must be"):
        encode_documents(encoder, "key", [["e"]], 100)
