"""The cache of object code: like Numba's, in `__pycache__`, or in the user's cache if that is not writable."""

import hashlib
import importlib.util
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import llvmlite

from tercet.errors import TercetError
from tercet.native.target import CPU_FEATURES, CPU_NAME, TRIPLE
from tercet.progress import logger
from tercet.storage.cache import get_cache_root
from tercet.storage.files import write_file_atomically

_SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (tercet\.[\w.]+) import", re.MULTILINE)
_DIGEST_BYTES = 32


class CachedObject:
    """The cache entry of one module for this CPU. Its file is a SHA-256 digest, followed by the object code.

    The digest covers the sources, the compiler's version and the object code, so it detects both a stale file and a
    corrupt one.
    """

    def __init__(self, module_name: str) -> None:
        target_digest = hashlib.sha256(repr((TRIPLE, CPU_NAME, CPU_FEATURES)).encode()).hexdigest()
        self.file_name = f"{module_name}-{target_digest[:16]}.o"
        self.source_digest = hashlib.sha256(_read_compiler_version() + target_digest.encode())
        for _, source in sorted(read_sources([module_name, "tercet.native.compiler"]).items()):
            self.source_digest.update(source)

    def read_code(self) -> bytes | None:
        for path in self._iter_paths():
            with suppress(OSError):
                content = path.read_bytes()
                if content[:_DIGEST_BYTES] == self._compute_digest(content[_DIGEST_BYTES:]):
                    return content[_DIGEST_BYTES:]
        return None

    def write_code(self, code: bytes) -> None:
        for path in self._iter_paths():
            with suppress(OSError, TercetError):
                with write_file_atomically(path, force=True) as stream:
                    stream.write(self._compute_digest(code) + code)
                return
        logger.warning(
            f"Cannot write {path}, so the next process compiles it again. Set TERCET_CACHE to a writable directory."
        )

    def _compute_digest(self, code: bytes) -> bytes:
        digest = self.source_digest.copy()
        digest.update(code)
        return digest.digest()

    def _iter_paths(self) -> Iterator[Path]:
        yield Path(__file__).with_name("__pycache__") / self.file_name
        installation_digest = hashlib.sha256(bytes(_SOURCE_ROOT)).hexdigest()[:16]
        yield get_cache_root() / "kernels" / installation_digest / self.file_name


def read_sources(module_names: list[str]) -> dict[str, bytes]:
    """Return the source of each of `module_names`, and of the modules that those import with `from tercet.…`."""
    sources, pending_names = {}, list(module_names)
    while pending_names:
        if (name := pending_names.pop()) not in sources:
            sources[name] = _SOURCE_ROOT.joinpath(*name.split(".")).with_suffix(".py").read_bytes()
            pending_names += map(bytes.decode, _IMPORT.findall(sources[name]))
    return sources


def _read_compiler_version() -> bytes:
    """Identify Numba by its version file, since importing it or `importlib.metadata` takes longer than a load."""
    spec = importlib.util.find_spec("numba")
    version_file = Path(spec.origin).with_name("_version.py") if spec and spec.origin else None
    return llvmlite.__version__.encode() + (
        version_file.read_bytes() if version_file and version_file.exists() else b""
    )
