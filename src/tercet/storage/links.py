"""Sharing large files between model directories by hard links, so that each directory stays complete and movable.

This is safe because a stored file is never modified: a save writes a new directory, and replaces the old one.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def link_or_copy_files(source_directory: Path, names: Iterable[str], directory: Path) -> None:
    """Give `directory` the files `names` of `source_directory`. A file that cannot be linked is copied."""
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        if not _link_file(source_directory / name, directory / name):
            shutil.copyfile(source_directory / name, directory / name)


def link_identical_files(source_directory: Path, directory: Path) -> None:
    """Replace each file in the staging `directory` by a link, if `source_directory` has an identical one."""
    for file in list(directory.rglob("*.safetensors")):
        source, link = source_directory / file.relative_to(directory), file.with_suffix(".link")
        is_identical = source.is_file() and not source.samefile(file) and filecmp.cmp(source, file, shallow=False)
        if is_identical and _link_file(source, link):
            link.replace(file)


def _link_file(source: Path, link: Path) -> bool:
    """Return whether `link` was created. Only weights are linked, since a user may edit a config in place."""
    if source.suffix == ".safetensors" and os.access(source, os.W_OK):  # flushing a file needs write access
        with suppress(OSError):  # another file system, or one without hard links
            link.hardlink_to(source.resolve())
            return True
    return False
