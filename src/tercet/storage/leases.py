"""A cache directory with a size limit, which evicts the least recently used files that no process has leased.

A lease is a lock file, which the operating system releases if the process is killed, and a list of file names.
"""

import os
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

import filelock

_leases_by_owner: dict[tuple[int, Path], "_Lease"] = {}


class _Lease:
    def __init__(self, lease_directory: Path) -> None:
        self.list_file = lease_directory / f"{uuid.uuid4().hex}.names"
        self.names: set[str] = set()
        self.lock = filelock.FileLock(self.list_file.with_suffix(".lock"), thread_local=False)
        self.lock.acquire()

    def add_name(self, name: str) -> None:
        if name not in self.names:
            with self.list_file.open("a") as stream:
                stream.write(f"{name}\n")
            self.names.add(name)


def lease_file(file: Path, owner: object, max_bytes: int) -> None:
    """Create `file` or mark it as used, and exempt it from eviction until `owner` is freed or this process ends.

    Then evict other files of its directory until it is within `max_bytes`, or only leased files remain.
    """
    lease_directory = file.parent.with_name(f"{file.parent.name}.leases")
    for directory in (file.parent, lease_directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(lease_directory / "eviction"):  # so that no file is leased and evicted at once
        if (key := (id(owner), file.parent)) not in _leases_by_owner:
            _leases_by_owner[key] = _Lease(lease_directory)
            weakref.finalize(owner, lambda: _leases_by_owner.pop(key).lock.release())
        _leases_by_owner[key].add_name(file.name)
        file.touch()
        _evict_files(file.parent, _collect_leased_names(lease_directory), max_bytes)


def _collect_leased_names(lease_directory: Path) -> set[str]:
    """Return the names in the leases that are held, and delete the other leases."""
    names: set[str] = set()
    for list_file in lease_directory.glob("*.names"):
        try:
            with filelock.FileLock(lock_file := list_file.with_suffix(".lock"), blocking=False):
                list_file.unlink()
        except filelock.Timeout:
            names.update(list_file.read_text().split())
        else:
            with suppress(OSError):
                lock_file.unlink()
    return names


def _evict_files(directory: Path, leased_names: set[str], max_bytes: int) -> None:
    with os.scandir(directory) as entries:
        statuses = {entry.name: entry.stat() for entry in entries if entry.is_file()}
    total_bytes = sum(status.st_size for status in statuses.values())
    for name in sorted(statuses.keys() - leased_names, key=lambda name: statuses[name].st_mtime_ns):
        if total_bytes > max_bytes:
            with suppress(OSError):  # on Windows, if it is still memory-mapped
                (directory / name).unlink()
                total_bytes -= statuses[name].st_size
