"""Exact comparison of JSON outputs, and comparison of weight files."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tercet.inference.weights import BASE_FILE, CHANGES_FILE, WEIGHTS_FILE, Weights

_MAX_LISTED_KEYS = 4
_MERGE_TOLERANCE = 1e-6  # NumPy and torch round the product of LoRA's factors differently


@dataclass(frozen=True)
class _Tensor:
    name: str
    values: np.ndarray
    signature: tuple[tuple[int, ...], str, str]  # shape, dtype and SHA-256 of the bytes


def compare_outputs(expected: dict[str, Any], actual: dict[str, Any]) -> list[str]:
    """Return a description of the differences, or an empty list if there are none."""
    if expected.keys() != actual.keys():
        return [f"keys on one side only: {sorted(expected.keys() ^ actual.keys())}"]
    differences = {key: list(_iter_differences(expected[key], actual[key])) for key in expected}
    descriptions = []
    if text_keys := [key for key, values in differences.items() if None in values]:
        descriptions.append(f"text or structure differs in {_format_keys(text_keys)}")
    maxima = {key: max(filter(None, values), default=0) for key, values in differences.items()}
    if number_keys := sorted(filter(maxima.get, maxima), key=maxima.get, reverse=True):
        descriptions.append(f"max abs difference {maxima[number_keys[0]]:.2g} in {_format_keys(number_keys)}")
    return descriptions


def compare_weights(expected_directory: Path, actual_directory: Path) -> list[str]:
    """Compare each weight file as a multiset of tensors, so that renamed keys are not a difference."""
    expected_paths, actual_paths = _list_weight_files(expected_directory), _list_weight_files(actual_directory)
    descriptions = [f"{path} is missing" for path in sorted(expected_paths - actual_paths)]
    descriptions += [f"{path} is unexpected" for path in sorted(actual_paths - expected_paths)]
    for path in sorted(expected_paths & actual_paths):
        expected, actual = _load_tensors(expected_directory / path), _load_tensors(actual_directory / path)
        missing, unexpected = _subtract_tensors(expected, actual), _subtract_tensors(actual, expected)
        if len(expected) != len(actual):
            descriptions.append(f"{path} has {len(actual)} tensors, expected {len(expected)}")
        elif missing:
            maximum = max(_compute_distance(tensor, unexpected) for tensor in missing)
            if maximum > _MERGE_TOLERANCE or not (actual_directory / path).with_name(CHANGES_FILE).exists():
                descriptions.append(
                    f"{path}: {len(missing)} of {len(expected)} tensors differ, max abs difference {maximum:.2g}"
                )
    return descriptions


def _iter_differences(expected: Any, actual: Any) -> Iterator[float | None]:
    """Yield the absolute difference of each pair of unequal numbers, and None for any other mismatch."""
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        for key in expected:
            yield from _iter_differences(expected[key], actual[key])
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for pair in zip(expected, actual, strict=True):
            yield from _iter_differences(*pair)
    elif expected != actual:
        is_numeric = isinstance(expected, int | float) and isinstance(actual, int | float)
        yield abs(expected - actual) if is_numeric and not math.isnan(expected - actual) else None


def _format_keys(keys: list[str]) -> str:
    remainder = len(keys) - _MAX_LISTED_KEYS
    return ", ".join(keys[:_MAX_LISTED_KEYS]) + (f" and {remainder} more" if remainder > 0 else "")


def _list_weight_files(directory: Path) -> set[Path]:
    """A chat model's direction is listed as one file of merged tensors, however it is stored."""
    paths = {path.relative_to(directory) for path in directory.rglob("*") if path.suffix in (".safetensors", ".npy")}
    return {path.with_name(WEIGHTS_FILE) if path.name == CHANGES_FILE else path for path in paths - {Path(BASE_FILE)}}


def _load_tensors(path: Path) -> list[_Tensor]:
    if path.suffix == ".npy":
        arrays = {path.stem: np.load(path)}
    elif path.name == WEIGHTS_FILE and path.parent.name in ("forward", "backward"):
        arrays = {name: tensor.merge_update() for name, tensor in Weights(path.parent).tensors.items()}
    else:
        arrays = safetensors.numpy.load_file(path)
    return [
        _Tensor(name, array, (array.shape, array.dtype.name, hashlib.sha256(array.tobytes()).hexdigest()))
        for name, array in arrays.items()
    ]


def _subtract_tensors(tensors: list[_Tensor], others: list[_Tensor]) -> list[_Tensor]:
    counts, remainder = Counter(tensor.signature for tensor in others), []
    for tensor in tensors:
        counts[tensor.signature] -= 1
        if counts[tensor.signature] < 0:
            remainder.append(tensor)
    return remainder


def _compute_distance(tensor: _Tensor, candidates: list[_Tensor]) -> float:
    """Return the max abs difference to the candidate of the same name, or else to the nearest of the same shape."""
    candidates = [other for other in candidates if other.values.shape == tensor.values.shape]
    candidates = [other for other in candidates if other.name == tensor.name] or candidates
    distances = (np.abs(tensor.values.astype(np.float64) - other.values).max(initial=0) for other in candidates)
    return min(distances, default=math.inf)
