"""Atomic writes of single files, and the errors of failed writes."""

import errno
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from tercet.errors import ModelError, SettingError, TercetError

PathLike = str | os.PathLike[str]

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STANDARD_DESCRIPTORS = {"/dev/stdout": 1, "/dev/stderr": 2}
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/self)/fd/(\d{1,9})")
_NUMPY_SHORT_WRITE = re.compile(r"\d+ requested and \d+ written")


@contextmanager
def report_disk_full(message_prefix: str) -> Iterator[None]:
    """Convert a disk-full error to `ModelError`. The libraries that write files share no exception class."""
    try:
        yield
    except Exception as error:
        for code in DISK_FULL_ERRNOS:
            if os.strerror(code) in str(error) or _NUMPY_SHORT_WRITE.search(str(error)):
                raise ModelError(f"{message_prefix}: {os.strerror(code)}. Free disk space, and run again.") from None
        raise


def is_stream(file: PathLike) -> bool:
    """Return whether `file` is a pipe, a device or an open descriptor, so that writing to it replaces nothing."""
    path = Path(file)
    return get_descriptor(path) is not None or (path.exists() and not path.is_file() and not path.is_dir())


def get_descriptor(file: PathLike) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout names. It may be redirected to a regular file."""
    name = Path(file).as_posix()
    return int(match[1]) if (match := _DESCRIPTOR_PATH.fullmatch(name)) else _STANDARD_DESCRIPTORS.get(name)


def check_output_file(file: PathLike, force: bool) -> None:
    """Raise `TercetError` if `file` must not or cannot be written. Call it before any long work."""
    if is_stream(file):
        return
    path = Path(file).resolve()
    if path.is_dir():
        raise TercetError(f"{file} is a directory. Pass the path of a file to write.")
    if path.exists() and not force:
        raise SettingError(f"{file} already exists. Pass --force to replace it, or choose another path.", "force")
    parent = next(parent for parent in path.parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise TercetError(f"Cannot write {file}: {parent} is not a writable directory. Choose another path.")


@contextmanager
def write_file_atomically(file: PathLike, force: bool = False) -> Iterator[IO[bytes]]:
    """Yield a stream whose content becomes `file` if the block raises no exception. `force` allows replacing it."""
    check_output_file(file, force)
    if is_stream(file):
        descriptor = get_descriptor(file)  # reopening it by path would truncate a file that `>>` appends to
        with io.BufferedWriter(_OutputFile(file if descriptor is None else descriptor, file)) as stream:
            yield stream
        return
    path = Path(file).resolve()
    with _report_write_error(file):
        path.parent.mkdir(parents=True, exist_ok=True)
        staging_directory = tempfile.TemporaryDirectory(prefix=".tercet-", dir=path.parent)
    with staging_directory:
        staging_path = Path(staging_directory.name, path.name)
        with io.BufferedWriter(_OutputFile(staging_path, file)) as stream:
            yield stream
        with _report_write_error(file):
            _publish_file(staging_path, path, file, force)


def _publish_file(staging_path: Path, path: Path, display_name: PathLike, force: bool) -> None:
    try:
        path.hardlink_to(staging_path)  # unlike a rename, this fails atomically if `path` exists
    except OSError:  # or if the file system has no hard links
        check_output_file(display_name, force)
        with suppress(OSError):
            shutil.copymode(path, staging_path)  # a private file stays private
        staging_path.replace(path)


@contextmanager
def _report_write_error(file: PathLike) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        remedy = "Free disk space, and run again" if error.errno in DISK_FULL_ERRNOS else "Choose another path"
        raise TercetError(f"Cannot write {file}: {error.strerror}. {remedy}.") from error


class _OutputFile(io.FileIO):
    """A file whose errors name `display_name`. The `OSError` of a failed write has no file name."""

    def __init__(self, target: PathLike | int, display_name: PathLike) -> None:
        self.display_name = display_name
        with _report_write_error(display_name):
            super().__init__(os.dup(target) if isinstance(target, int) else target, "wb")

    def write(self, data: Any, /) -> int:
        with _report_write_error(self.display_name):
            return super().write(data)

    def close(self) -> None:
        with _report_write_error(self.display_name):
            super().close()
