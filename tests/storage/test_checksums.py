import json
import os
import shutil
import time
import zlib

import pytest
import xxhash

from tercet import storage
from tercet.errors import ModelError
from tercet.storage import checksums
from tercet.storage.manifest import MODEL_FORMAT

CONTENT = bytes(range(256)) * (5 << 12)  # 5 MiB


def save_model(directory, **manifest_fields):
    with storage.write_directory_atomically(directory, storage.Manifest("words", **manifest_fields)) as staging:
        (staging / "weights").write_bytes(CONTENT)
    return directory


def corrupt_byte(file, offset):
    """Change one byte in place, and restore the modification time."""
    status = file.stat()
    while file.stat().st_ctime_ns == status.st_ctime_ns:
        with file.open("r+b") as stream:
            stream.seek(offset)
            stream.write(bytes([CONTENT[offset] ^ 1]))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def hashed_files(monkeypatch, tmp_path):
    """Enable the cache for small and new files, and return the list of the files that are hashed."""
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(checksums, "_MIN_CACHED_BYTES", 0)
    monkeypatch.setattr(checksums, "_TIMESTAMP_RESOLUTION_SECONDS", -1)
    files, compute_checksum = [], checksums.compute_file_checksum
    monkeypatch.setattr(
        checksums, "compute_file_checksum", lambda *args: files.append(args[1]) or compute_checksum(*args)
    )
    return files


def test_checksum_is_the_xxh3_of_the_file(tmp_path):
    assert storage.read_manifest(save_model(tmp_path / "m")).checks["weights"] == xxhash.xxh3_64_intdigest(CONTENT)


@pytest.mark.parametrize("offset", [0, 1 << 22, len(CONTENT) - 1])
def test_corruption_is_detected_after_a_cached_verification(tmp_path, hashed_files, offset):
    directory = save_model(tmp_path / "m")
    for _ in range(3):
        storage.read_manifest(directory, "words")
    assert hashed_files == [directory / "weights"]
    corrupt_byte(directory / "weights", offset)
    for _ in range(2):
        with pytest.raises(ModelError, match="weights was edited or is corrupt"):
            storage.read_manifest(directory, "words")


def test_recently_changed_file_is_not_cached(tmp_path, hashed_files, monkeypatch):
    monkeypatch.setattr(checksums, "_TIMESTAMP_RESOLUTION_SECONDS", 3600)
    storage.read_manifest(save_model(tmp_path / "m"), "words")
    assert len(hashed_files) == 1 and not (tmp_path / "cache").exists()


def test_expired_markers_are_ignored_and_deleted(tmp_path, hashed_files):
    for name in "ab":
        storage.read_manifest(save_model(tmp_path / name), "words")
    for marker in (tmp_path / "cache/verified").iterdir():
        os.utime(marker, (0, time.time() - 25 * 3600))
    storage.read_manifest(tmp_path / "a", "words")
    assert len(hashed_files) == 3 and len(list((tmp_path / "cache/verified").iterdir())) == 1


def test_unwritable_cache_verifies_on_every_load(tmp_path, hashed_files):
    (tmp_path / "cache").touch()
    directory = save_model(tmp_path / "m")
    assert [storage.read_manifest(directory, "words").kind for _ in range(2)] == ["words"] * 2
    assert len(hashed_files) == 2


@pytest.mark.parametrize("format_number", [3, 4])
def test_older_model_keeps_its_checksums_when_nested_in_a_new_one(tmp_path, format_number):
    inner = save_model(tmp_path / "old", format=format_number)
    assert json.loads((inner / "tercet.json").read_text())["checks"]["weights"] == zlib.crc32(CONTENT[: 1 << 22])
    with storage.write_directory_atomically(tmp_path / "new", storage.Manifest("concepts")) as staging:
        shutil.copytree(inner, staging / "space")
    assert storage.read_manifest(tmp_path / "new", "concepts").format == MODEL_FORMAT
    assert storage.read_manifest(tmp_path / "new/space", "words").format == format_number
    corrupt_byte(tmp_path / "new/space/weights", len(CONTENT) - 1)
    with pytest.raises(ModelError, match="space/weights"):
        storage.read_manifest(tmp_path / "new", "concepts")
    corrupt_byte(inner / "weights", 0)
    with pytest.raises(ModelError, match="old/weights"):
        storage.read_manifest(inner, "words")
