"""Read-only access to a model's files that never prevents replacing its directory.

Windows renames no directory that contains an open file, and a memory map keeps its file open until its last view is
freed. So a file is read into memory there, and memory-mapped elsewhere.
"""

import sys
import weakref
from pathlib import Path

import numpy as np

CAN_RENAME_MAPPED_FILES = sys.platform != "win32"

_contents_by_identity: weakref.WeakValueDictionary[tuple[object, ...], np.ndarray] = weakref.WeakValueDictionary()


def map_bytes(file: Path) -> np.ndarray:
    """Return the content of `file` as a read-only array of bytes. Concurrent results share their memory."""
    if CAN_RENAME_MAPPED_FILES:
        return np.memmap(file, np.uint8, "r").view(np.ndarray)
    status = file.stat()
    identity = file.resolve(), status.st_ino, status.st_size, status.st_mtime_ns
    if (content := _contents_by_identity.get(identity)) is None:
        content = _contents_by_identity[identity] = np.fromfile(file, np.uint8)
        content.flags.writeable = False
    return content


def map_array(file: Path) -> np.ndarray:
    """Return the read-only array of the `.npy` file `file`."""
    array = np.asarray(np.load(file, mmap_mode="r" if CAN_RENAME_MAPPED_FILES else None))
    array.flags.writeable = False
    return array


def get_transformers_options() -> dict[str, bool]:
    """Return the keywords of `from_pretrained` for a network, whose parameters otherwise stay memory-mapped."""
    return {} if CAN_RENAME_MAPPED_FILES else {"disable_mmap": True}
