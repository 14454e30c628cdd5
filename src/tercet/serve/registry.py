"""The loaded models, by name."""

from collections.abc import Sequence
from pathlib import Path

from tercet.errors import ModelError, SettingError
from tercet.serve.adapters import ADAPTERS, ServedModel
from tercet.serve.errors import ApiError
from tercet.storage import PathLike, read_manifest
from tercet.storage.hub import resolve_model


class ModelRegistry:
    def __init__(self, directories: Sequence[PathLike], device: str, aliases: str = "") -> None:
        """Validate all `directories` before loading and warming up any model, which is slow."""
        names = [Path(directory).absolute().name for directory in directories]
        directories = [resolve_model(directory, is_required=True) for directory in directories]
        entries = list(zip(names, directories, map(read_manifest, directories), strict=True))
        for name, directory, manifest in entries:
            if names.count(name) > 1:
                raise ModelError(f"A model is named after its directory, and two are named '{name}'. Rename one.")
            if manifest.kind == "documents":
                raise ModelError(f"{directory} holds document vectors, which cannot be served. Use `words documents`.")
            if manifest.kind not in ADAPTERS:
                raise ModelError(
                    f"{directory} holds a {manifest.kind}, which cannot be served. Pass its model instead."
                )
        self._names_by_alias = _parse_aliases(aliases, names)
        self.models = {
            name: ADAPTERS[manifest.kind](name, directory, manifest, device) for name, directory, manifest in entries
        }
        for model in self.models.values():
            model.warm_up()

    def get_model(self, name: str, endpoint: str | None = None) -> ServedModel:
        """Raise `ApiError` if there is no model `name`, or if it does not support `endpoint`."""
        name = self._names_by_alias.get(name, name)
        if name not in self.models:
            message = f"There is no model '{name[:100]}'. The models are: {', '.join(self.models)}."
            raise ApiError(f"{message} The server's --aliases adds names.", "model", 404, "model_not_found")
        model = self.models[name]
        if endpoint and endpoint not in model.allowed_fields:
            raise ApiError(
                f"'{name}' is a {model.display_kind} model. Use {next(iter(model.allowed_fields))}.", "model"
            )
        return model


def _parse_aliases(aliases: str, names: list[str]) -> dict[str, str]:
    """Return the model's name by alias."""
    names_by_alias: dict[str, str] = {}
    for entry in filter(str.strip, aliases.split(",")):
        alias, _, name = map(str.strip, entry.partition("="))
        if name not in names or alias in ("", *names, *names_by_alias):
            raise SettingError(
                f"--aliases has '{entry}'. Pass ALIAS=MODEL with an unused name and one of: {', '.join(names)}.",
                "aliases",
            )
        names_by_alias[alias] = name
    return names_by_alias
