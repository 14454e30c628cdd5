"""Export to transformers' format: a merged directory for each direction, and a model card."""

import shutil
from pathlib import Path
from typing import Any

import msgspec

from tercet.chat.layout import ChatLayout
from tercet.errors import ModelError
from tercet.export.model_card import render_model_card
from tercet.export.source import ExportSource
from tercet.inference.weights import WEIGHTS_FILE, Weights
from tercet.storage import Manifest, PathLike, check_destination, is_model, read_manifest, write_directory_atomically
from tercet.storage.manifest import EXPORT_KIND
from tercet.storage.tensors import write_tensors

# Other files in a model's directory may be the user's own, and are not copied.
_CONFIG_FILES = ("config.json", "generation_config.json", "tokenizer_config.json")
_TOKENIZER_FILES = (
    *("tokenizer.json", "special_tokens_map.json", "added_tokens.json"),
    *("tokenizer.model", "spiece.model", "vocab.json", "vocab.txt", "merges.txt"),
)
_PATH_KEY_SUFFIXES = ("name_or_path", "_file")


def check_output_directory(output: PathLike, force: bool) -> None:
    if is_model(output) and (manifest := read_manifest(output)).kind != EXPORT_KIND:
        raise ModelError(
            f"{output} holds a {manifest.display_kind} model, which an export never replaces. Choose another directory."
        )
    check_destination(output, force)


def write_merged_directories(source: ExportSource, output: PathLike, force: bool) -> None:
    """The manifest lists the exported files, so that `force` replaces only those."""
    with write_directory_atomically(output, Manifest(EXPORT_KIND), force) as directory:
        for direction, source_directory in source.directories.items():
            _write_direction(Weights(source_directory), source.load_layout(direction), directory / direction)
        (directory / "README.md").write_text(render_model_card(source), "utf-8")


def _write_direction(weights: Weights, layout: ChatLayout, directory: Path) -> None:
    directory.mkdir()
    overrides: dict[str, dict[str, Any]] = {
        "config.json": {"dtype": "float32"},
        "generation_config.json": {"eos_token_id": layout.end_token},
    }
    for name in _CONFIG_FILES:
        file = weights.directory / name
        fields = _remove_paths(msgspec.json.decode(file.read_bytes())) if file.is_file() else {}
        for key in ("torch_dtype", "chat_template"):  # the older locations of what is written below
            fields.pop(key, None)
        (directory / name).write_bytes(msgspec.json.format(msgspec.json.encode(fields | overrides.get(name, {}))))
    for name in _TOKENIZER_FILES:
        if (weights.directory / name).is_file():
            shutil.copyfile(weights.directory / name, directory / name)
    (directory / "chat_template.jinja").write_text(layout.template.render_jinja(), "utf-8")
    write_tensors(directory / WEIGHTS_FILE, {name: tensor.merge_update() for name, tensor in weights.tensors.items()})


def _remove_paths(value: Any) -> Any:
    """transformers records where a model was loaded from, in nested configs too."""
    if not isinstance(value, dict):
        return value
    return {key: _remove_paths(child) for key, child in value.items() if not key.endswith(_PATH_KEY_SUFFIXES)}
