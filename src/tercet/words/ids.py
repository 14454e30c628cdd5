"""A corpus as int32 ids in a temporary file, memory-mapped in blocks so that it may exceed memory."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from tercet.storage import report_disk_full

_BLOCK_SIZE = 1 << 20


class IdFile:
    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (`__del__` closes it)
        self.size = 0
        with report_disk_full(f"The corpus could not be written to {tempfile.gettempdir()}"):
            for block in blocks:
                self.file.write(block.data)
                self.size += len(block)
            self.file.flush()

    def __del__(self) -> None:
        self.file.close()

    def map_ids(self) -> np.ndarray:
        """Return all ids. The pages that are read stay resident only until the array is released."""
        return np.frombuffer(mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ) if self.size else b"", np.int32)

    def iter_blocks(self, size: int = _BLOCK_SIZE) -> Iterator[np.ndarray]:
        for start in range(0, self.size, size):
            yield self.map_ids()[start : start + size]
