"""The cache of converted networks, from which they are memory-mapped.

An entry is a directory with two files. `source` holds the path of the network's directory, and its modification time
is the entry's last use. The other is named by its checksum, and holds the arrays, a header and the header's length.
"""

import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash

from tercet.errors import ModelError
from tercet.inference.int8.packing import PACKING_LAYOUT
from tercet.inference.weights import Weights
from tercet.progress import logger
from tercet.storage.cache import get_cache_root
from tercet.storage.checksums import is_checksum_match

MAX_CACHE_BYTES = 8 << 30  # the least recently used entries beyond this are deleted

_FORMAT_VERSION = 1  # increment it whenever conversion or a stored record changes
_HEX_DIGIT = "[0-9a-f]"
_ENTRY_PATTERN, _DATA_PATTERN = f"{_HEX_DIGIT * 32}-{_HEX_DIGIT * 16}", f"{_HEX_DIGIT * 16}.int8"
_SOURCE_FILE = "source"
_ALIGNMENT = 64  # of each array, in bytes
_LENGTH_BYTES = 8
_STAGING_TIMEOUT_SECONDS = 60  # since the last write to a temporary file
_MIN_LOGGED_BYTES = 1 << 25  # a smaller network is converted in a fraction of a second


def load_converted[Network](
    weights: Weights, calibration: object, network_type: type[Network], convert_weights: Callable[[], Network]
) -> Network:
    """Map the cached result of `convert_weights`, which is called if there is none or it is corrupt.

    `network_type` is a dataclass of arrays and scalars. `calibration` holds the tokens that the result depends on.
    """
    variant = msgspec.json.encode([_FORMAT_VERSION, PACKING_LAYOUT, network_type.__name__, calibration])
    entry = get_cache_root() / "int8" / f"{weights.identity}-{xxhash.xxh3_64_hexdigest(variant)}"
    network = _map_entry(entry, network_type)
    is_converted = network is None
    if network is None:
        if sum(tensor.values.nbytes for tensor in weights.tensors.values()) >= _MIN_LOGGED_BYTES:
            logger.info(f"Converting {weights.directory} to int8. The result is cached.")
        network = convert_weights()
    try:
        _record_source(entry, weights.directory)
        if is_converted:
            _delete_entries(entry, should_check_identity=True)
            network = _map_file(_write_network(entry, network), network_type)
        _delete_entries(entry)
    except OSError as error:
        if is_converted:
            logger.warning(
                f"Cannot write to {entry.parent}: {error.strerror}. The model is converted at every start, until "
                "TERCET_CACHE names a writable directory with free space."
            )
    return network


def _map_entry[Network](entry: Path, network_type: type[Network]) -> Network | None:
    with suppress(OSError):
        for file in entry.glob(_DATA_PATTERN):
            with suppress(TypeError, ValueError, msgspec.DecodeError):
                if is_checksum_match(None, file, int(file.stem, 16)):
                    return _map_file(file, network_type)
            file.unlink()
    return None


def _map_file[Network](file: Path, network_type: type[Network]) -> Network:
    with file.open("rb") as stream:
        content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)

    def map_array(_: type, reference: tuple[str, list[int], int]) -> np.ndarray:
        dtype, shape, offset = reference
        return np.ndarray(shape, dtype, content, offset)

    header_start = -_LENGTH_BYTES - int.from_bytes(content[-_LENGTH_BYTES:], "little")
    return msgspec.msgpack.decode(content[header_start:-_LENGTH_BYTES], type=network_type, dec_hook=map_array)


def _write_network(entry: Path, network: object) -> Path:
    for file in entry.glob("tmp*"):  # of a process that was killed
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > _STAGING_TIMEOUT_SECONDS:
                file.unlink()
    hasher = xxhash.xxh3_64()
    descriptor, staging_name = tempfile.mkstemp(dir=entry)  # readable by its owner only
    try:
        with os.fdopen(descriptor, "wb") as stream:

            def write_bytes(content: Any) -> None:
                stream.write(content)
                hasher.update(content)

            def write_array(array: np.ndarray) -> tuple[str, tuple[int, ...], int]:
                write_bytes(bytes(-stream.tell() % _ALIGNMENT))
                offset = stream.tell()
                write_bytes(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
                return array.dtype.str, array.shape, offset

            header = msgspec.msgpack.encode(network, enc_hook=write_array)
            write_bytes(header + len(header).to_bytes(_LENGTH_BYTES, "little"))
        return Path(staging_name).replace(entry / f"{hasher.hexdigest()}.int8")
    finally:
        Path(staging_name).unlink(missing_ok=True)


def _record_source(entry: Path, directory: Path) -> None:
    entry.parent.mkdir(0o700, parents=True, exist_ok=True)
    entry.mkdir(0o700, exist_ok=True)
    descriptor, staging_name = tempfile.mkstemp(dir=entry)
    with os.fdopen(descriptor, "wb") as stream:
        stream.write(os.fsencode(directory.resolve()))
    Path(staging_name).replace(entry / _SOURCE_FILE)


def _delete_entries(current_entry: Path, should_check_identity: bool = False) -> None:
    """Delete the entries whose source is gone or has been replaced, and then those beyond `MAX_CACHE_BYTES`."""
    entries: list[tuple[int, int, Path]] = []  # the time of its last use, its bytes, and the entry
    for entry in current_entry.parent.glob(_ENTRY_PATTERN):
        with suppress(OSError):  # another process is creating or deleting the entry
            source_file = entry / _SOURCE_FILE
            source = Path(os.fsdecode(source_file.read_bytes()))
            if entry != current_entry and not _has_source(entry, source, should_check_identity):
                shutil.rmtree(entry)
            else:
                entries.append(
                    (source_file.stat().st_mtime_ns, sum(file.stat().st_size for file in entry.iterdir()), entry)
                )
    total_bytes = sum(size for _, size, _ in entries)
    for _, size, entry in sorted(entries):
        if total_bytes > MAX_CACHE_BYTES and entry != current_entry:
            shutil.rmtree(entry, ignore_errors=True)
            total_bytes -= size


def _has_source(entry: Path, source: Path, should_check_identity: bool) -> bool:
    try:
        return source.is_dir() and (not should_check_identity or entry.name.startswith(Weights(source).identity))
    except ModelError:
        return False
