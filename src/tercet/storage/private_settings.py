"""Settings that hold a local path or a person's name. They are stored in `PRIVATE_FILE`, which an upload omits."""

import re
from pathlib import Path
from typing import Any

import msgspec

from tercet.errors import ModelError
from tercet.storage.hub import is_downloaded
from tercet.storage.manifest import PRIVATE_FILE, Manifest

REDACTED = "<private>"  # the value in `tercet.json`, and in a loaded manifest if `PRIVATE_FILE` is absent

_PRIVATE_SETTINGS = ("speaker", "mask", "blocklist", "valid", "from_model", "reward")
_MODEL_SETTINGS = ("base", "encoder", "decoder", "surprisal_model", "classifier")  # a hub name or a path
_SCRATCH_BASE = re.compile(r"scratch-\w+")
_HUB_SAMPLE_BYTES = 512  # the prefix of every file, ignored or not, that the hub's client sends before an upload


def redact_settings(directory: Path, manifest: Manifest) -> Manifest:
    """Write the private settings of `manifest` to `directory`, and return a copy with `REDACTED` for each."""
    values = {name: value for name, value in manifest.settings.items() if _is_private(name, value, directory)}
    if not values:
        return manifest
    # The trailing padding hides the length of the values, since the manifest lists the size of this file.
    content = b" " * _HUB_SAMPLE_BYTES + msgspec.json.encode(values)
    (directory / PRIVATE_FILE).write_bytes(content + b" " * (-len(content) % _HUB_SAMPLE_BYTES))
    return manifest.replace_settings(dict.fromkeys(values, REDACTED))


def restore_settings(directory: Path, manifest: Manifest) -> Manifest:
    """Return `manifest` with the values that `redact_settings` wrote, if `directory` has them."""
    if not (file := directory / PRIVATE_FILE).is_file():
        return manifest
    try:
        values = msgspec.json.decode(file.read_bytes(), type=dict[str, str | list[str]])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ModelError(f"{file} is corrupt ({error}). Restore it, or delete it: only --from needs it.") from None
    return manifest.replace_settings({name: values[name] for name in values if manifest.settings.get(name) == REDACTED})


def _is_private(name: str, value: Any, directory: Path) -> bool:
    if not value or value == REDACTED:
        return False
    if name == "sat":  # loading needs a hub name, but a local model is copied into the directory
        return (directory / "sat").is_dir()
    if name in _MODEL_SETTINGS:
        return not (_SCRATCH_BASE.fullmatch(str(value)) or is_downloaded(str(value)))
    return name in _PRIVATE_SETTINGS
