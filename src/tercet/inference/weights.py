"""The tensors of a network on disk: a transformers directory, or one direction of a chat model.

A direction's directory has transformers' config and tokenizer files, and `changes.safetensors`. That file holds the
tensors that differ between the directions, and low-rank updates. All other tensors are in `../base.safetensors`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash

from tercet.errors import ModelError
from tercet.storage import PathLike
from tercet.storage.tensors import copy_as_float32, map_tensors

BASE_FILE, CHANGES_FILE, WEIGHTS_FILE = "base.safetensors", "changes.safetensors", "model.safetensors"
UPDATE_SUFFIXES = (".update_left", ".update_right")  # of the keys of a tensor's two factors
OUTPUT_WEIGHT = "lm_head.weight"

_INDEX_FILE = "model.safetensors.index.json"
_BASE_MODEL_PREFIXES = {"gpt2": "transformer.", "bert": "bert."}  # by model type; "model." for any other
_EMBEDDING_NAMES = ("wte.weight", "embed_tokens.weight")
_LAYER_NORM_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}  # of early BERTs
_MAX_HASHED_BYTES = 1 << 25  # a larger file is identified by its metadata


@dataclass(frozen=True)
class StoredTensor:
    """The tensor `values + left @ right`."""

    values: np.ndarray  # in its stored dtype
    update: tuple[np.ndarray, np.ndarray] | None = None  # left [rows, rank] and right [rank, columns], in float32

    def merge_update(self) -> np.ndarray:
        merged = copy_as_float32(self.values)
        if self.update:
            merged += np.dot(*self.update)
        return merged


class Weights:
    """Construction reads only `config.json`. Tensors are memory-mapped, and are read one at a time."""

    def __init__(self, directory: PathLike) -> None:
        self.directory = Path(directory)  # also of the tokenizer
        self.config: dict[str, Any] = _read_json(self.directory / "config.json", dict[str, Any])
        self.files = _list_weight_files(self.directory)

    @functools.cached_property
    def identity(self) -> str:
        """A hash that changes with the config or any tensor. Directions with equal changes have equal identities."""
        hasher = xxhash.xxh3_128(msgspec.json.encode(self.config, order="sorted"))
        for file in self.files:
            status = file.stat()
            change_time = status.st_ctime_ns if status.st_nlink == 1 else 0  # which each new hard link would update
            metadata = status.st_ino, status.st_size, status.st_mtime_ns, change_time
            hasher.update(file.read_bytes() if status.st_size <= _MAX_HASHED_BYTES else repr(metadata).encode())
        return hasher.hexdigest()

    @functools.cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        """By stored name. Of tied tensors, usually only the input embedding is stored."""
        arrays = {name: values for file in self.files for name, values in map_tensors(file).items()}
        return {
            name: StoredTensor(values, _find_update(arrays, name))
            for name, values in arrays.items()
            if not name.endswith(UPDATE_SUFFIXES)
        }

    @property
    def has_tied_embeddings(self) -> bool:
        """Whether the output layer and the input embedding are one stored tensor."""
        return any(
            self._stored_names.get(name, "") == self._stored_names.get(OUTPUT_WEIGHT) for name in _EMBEDDING_NAMES
        )

    def has_tensor(self, name: str) -> bool:
        return self._normalize_name(name) in self._stored_names

    def get_shape(self, name: str) -> tuple[int, ...]:
        return self._get_tensor(name).values.shape

    def read_tensor(self, name: str) -> np.ndarray:
        """Return a new float32 array with any update merged. `name` may have or omit the base model's prefix."""
        return self._get_tensor(name).merge_update()

    def _get_tensor(self, name: str) -> StoredTensor:
        if not self.has_tensor(name):
            raise ModelError(f"{self.directory} has no tensor {name}. Copy or download the complete model again.")
        return self.tensors[self._stored_names[self._normalize_name(name)]]

    @functools.cached_property
    def _stored_names(self) -> dict[str, str]:
        """By normalized name, with both names of a tied tensor."""
        names = {self._normalize_name(name): name for name in self.tensors}
        is_gpt2 = self.config.get("model_type") == "gpt2"
        tied_names = _EMBEDDING_NAMES[0 if is_gpt2 else 1], OUTPUT_WEIGHT
        stored_name = names.get(tied_names[0]) or names.get(OUTPUT_WEIGHT)
        if stored_name and self.config.get("tie_word_embeddings", is_gpt2):
            return dict.fromkeys(tied_names, stored_name) | names
        return names

    def _normalize_name(self, name: str) -> str:
        for old_suffix, suffix in _LAYER_NORM_NAMES.items():
            name = name.replace(old_suffix, suffix)
        return name.removeprefix(_BASE_MODEL_PREFIXES.get(self.config.get("model_type", ""), "model."))


def has_weights(directory: PathLike) -> bool:
    """Return whether `Weights` reads `directory`. It does not read pickled checkpoints."""
    return any(Path(directory, name).is_file() for name in (CHANGES_FILE, WEIGHTS_FILE, _INDEX_FILE))


def has_shared_base(directory: PathLike) -> bool:
    """Return whether `directory` is a direction whose tensors only `Weights` reads, and transformers does not."""
    return Path(directory, CHANGES_FILE).is_file()


class _ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]  # file name by tensor name


def _list_weight_files(directory: Path) -> Sequence[Path]:
    if has_shared_base(directory):
        if not (base_file := directory.resolve().parent / BASE_FILE).is_file():
            raise ModelError(
                f"{directory} holds only changes to {base_file}, which is missing. Copy the complete chat model, "
                "or merge it with `tercet chat export MODEL -o DIRECTORY --format transformers`."
            )
        return [base_file, directory / CHANGES_FILE]
    if (directory / WEIGHTS_FILE).is_file():
        return [directory / WEIGHTS_FILE]
    if not (directory / _INDEX_FILE).is_file():
        raise ModelError(f"{directory} has no {WEIGHTS_FILE}. Load it in transformers, and call `save_pretrained`.")
    names = sorted(set(_read_json(directory / _INDEX_FILE, _ShardIndex).weight_map.values()))
    for name in names:
        if Path(name).name != name or not (directory / name).is_file():
            raise ModelError(f"{directory} has no shard {name}. Copy or download the complete model again.")
    return [directory / name for name in names]


def _find_update(arrays: dict[str, np.ndarray], name: str) -> tuple[np.ndarray, np.ndarray] | None:
    left_key, right_key = (name + suffix for suffix in UPDATE_SUFFIXES)
    return (arrays[left_key], arrays[right_key]) if left_key in arrays else None


def _read_json(file: Path, expected_type: Any) -> Any:
    try:
        return msgspec.json.decode(file.read_bytes(), type=expected_type)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ModelError(f"Cannot read {file}: {reason}. Copy or download the complete model again.") from None
