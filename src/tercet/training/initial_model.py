"""The model that `--from` continues, and the settings that a training inherits from it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tercet.errors import SettingError
from tercet.settings import format_flag
from tercet.storage import PathLike, read_manifest
from tercet.storage.migrations import migrate_settings


def inherit_settings(options: Mapping[str, Any], kind: str, fixed_names: Iterable[str]) -> dict[str, Any]:
    """Return `options`, with the settings `fixed_names` of the model that they continue, if there is one."""
    if not (directory := options.get("from_model")):
        return dict(options)
    stored = migrate_settings(read_manifest(directory, kind))
    inherited = {name: stored[name] for name in fixed_names if name in stored}
    for name, value in inherited.items():
        requested = options.get(name)
        if requested is not None and str(requested) != str(value):
            raise SettingError(
                f"--from continues {directory}, which has {name} = {value}. Omit {format_flag(name)}.", name
            )
    return {**options, **inherited}


def select_space(space: PathLike | None, from_model: str | None) -> PathLike | None:
    """Return the space to train in. A model that is continued keeps its own."""
    if from_model and space is not None:
        raise SettingError(f"--from continues {from_model} in its own space. Omit --space.", "space")
    return Path(from_model, "space") if from_model else space
