"""Checksums of complete files, and a cache of the large files that were verified recently."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

import xxhash

from tercet.storage.cache import get_cache_root
from tercet.storage.manifest import Manifest
from tercet.storage.migrations import compute_legacy_checksum

_MIN_CACHED_BYTES = 1 << 24  # a smaller file is hashed in a few milliseconds
_MARKER_LIFETIME_SECONDS = 24 * 3600  # a failing disk changes no timestamp, so every file is eventually hashed again
_TIMESTAMP_RESOLUTION_SECONDS = 2  # of FAT, the coarsest file system


def compute_file_checksum(manifest: Manifest | None, file: Path) -> int:
    """Return the checksum of `file` in the format of `manifest`, by default the XXH3-64 of its complete content."""
    if manifest and (legacy_checksum := compute_legacy_checksum(manifest, file)) is not None:
        return legacy_checksum
    with file.open("rb") as stream:
        return int.from_bytes(hashlib.file_digest(stream, xxhash.xxh3_64).digest())


def is_checksum_match(manifest: Manifest | None, file: Path, expected_checksum: int) -> bool:
    """Return whether `file` has `expected_checksum`. A large file is not read if it is unchanged since it matched."""
    status = file.stat()
    # A write within the resolution of the last one could leave the timestamps unchanged.
    is_recently_changed = time.time() - status.st_ctime < _TIMESTAMP_RESOLUTION_SECONDS
    if status.st_size < _MIN_CACHED_BYTES or is_recently_changed:
        return compute_file_checksum(manifest, file) == expected_checksum
    marker = _get_marker_path(status, expected_checksum)
    if _is_marker_valid(marker):
        return True
    is_match = compute_file_checksum(manifest, file) == expected_checksum
    if is_match:
        _create_marker(marker)
    return is_match


def _get_marker_path(status: os.stat_result, checksum: int) -> Path:
    """Return the path of an empty file whose existence records a match. Any write changes `st_ctime_ns`."""
    identity = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, checksum
    return get_cache_root() / "verified" / xxhash.xxh3_128_hexdigest(repr(identity).encode())


def _is_marker_valid(marker: Path) -> bool:
    try:
        return abs(time.time() - marker.stat().st_mtime) < _MARKER_LIFETIME_SECONDS
    except OSError:
        return False


def _create_marker(marker: Path) -> None:
    """Create `marker` and delete the expired ones. An unwritable cache only makes the next load slower."""
    with suppress(OSError):
        marker.parent.mkdir(0o700, parents=True, exist_ok=True)
        marker.touch()
        for other_marker in marker.parent.glob("[0-9a-f]" * len(marker.name)):
            if not _is_marker_valid(other_marker):
                other_marker.unlink(missing_ok=True)
