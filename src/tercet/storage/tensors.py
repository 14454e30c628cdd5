"""Safetensors files as NumPy arrays. The library's own NumPy interface copies each tensor, and rejects bfloat16."""

import math
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np
import safetensors

from tercet.errors import ModelError
from tercet.storage.mapping import map_bytes

BFLOAT16 = np.dtype([("bfloat16", "<u2")])  # NumPy has no such type; a record prevents arithmetic on the raw bits

_DTYPES = {"BF16": BFLOAT16, "BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}
_LENGTH_BYTES = 8  # of the integer that precedes the header
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit


class _TensorEntry(msgspec.Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


def map_tensors(file: Path) -> dict[str, np.ndarray]:
    """Return read-only views of the tensors in `file`, each in its stored dtype. See `map_bytes`."""
    try:
        content = map_bytes(file)
        header_size = int.from_bytes(content[:_LENGTH_BYTES].tobytes(), "little")
        if header_size > min(_MAX_HEADER_BYTES, len(content) - _LENGTH_BYTES):
            raise ValueError("the header exceeds the file")
        header, data = np.split(content[_LENGTH_BYTES:], [header_size])
        entries = msgspec.json.decode(header.tobytes(), type=dict[str, msgspec.Raw])
        return {
            name: _map_tensor(name, msgspec.json.decode(entry, type=_TensorEntry), data)
            for name, entry in entries.items()
            if name != "__metadata__"
        }
    except (OSError, ValueError, msgspec.DecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ModelError(f"Cannot read {file}: {reason}. Copy or download the complete model again.") from None


def write_tensors(file: Path, tensors: Mapping[str, np.ndarray]) -> None:
    """Write each tensor in its own dtype, which may be `BFLOAT16`."""
    arrays = {name: np.asarray(values, order="C") for name, values in tensors.items()}  # must outlive the pointers
    specifications = {
        name: safetensors.TensorSpec(
            dtype="bfloat16" if values.dtype == BFLOAT16 else values.dtype.name,
            shape=values.shape,
            data_ptr=values.ctypes.data,
            data_len=values.nbytes,
        )
        for name, values in arrays.items()
    }
    safetensors.serialize_file(specifications, file, metadata={"format": "pt"})  # transformers checks this value


def narrow_dtype(values: np.ndarray) -> np.ndarray:
    """Return float32 `values` in bfloat16 or float16 if that is lossless. Otherwise return `values` itself."""
    if values.dtype != np.float32 or not values.ndim:
        return values
    bits = values.view(np.uint32)
    used_bits = np.bitwise_or.reduce(bits, axis=None)
    if not used_bits & 0xFFFF:
        return (bits >> 16).astype("<u2").view(BFLOAT16)
    if used_bits & 0x1FFF:  # the 13 bits of the significand that float16 lacks
        return values
    with np.errstate(over="ignore"):
        narrowed = values.astype(np.float16)
    return narrowed if np.array_equal(narrowed, values) else values


def copy_as_float32(values: np.ndarray) -> np.ndarray:
    """Return a writable, contiguous copy of `values`. Integers and booleans keep their dtype."""
    if values.dtype == BFLOAT16:
        bits = values.view("<u2").astype(np.uint32, order="C")
        bits <<= 16
        return bits.view(np.float32)
    return values.astype(np.float32 if values.dtype.kind == "f" else values.dtype, order="C")


def _map_tensor(name: str, entry: _TensorEntry, data: np.ndarray) -> np.ndarray:
    if (dtype := _DTYPES.get(entry.dtype)) is None:
        raise ValueError(f"tensor {name} has the unsupported dtype {entry.dtype}")
    start, end = entry.data_offsets
    if not 0 <= start <= end <= len(data) or end - start != math.prod(entry.shape) * dtype.itemsize:
        raise ValueError(f"tensor {name} is truncated")
    return data[start:end].view(dtype).reshape(entry.shape)
