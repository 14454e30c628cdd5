"""The user's own code: objects that are passed directly, by `FILE.py:NAME`, or by the name of an entry point.

A model stores only the name of an extension. That name is looked up among the extensions that the user passed or
installed, and is never imported as a path or a module.
"""

import contextlib
import functools
import hashlib
import importlib.util
import math
import numbers
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tercet.errors import ModelError, SettingError, TercetError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_REFERENCE = re.compile(r"(?:.+\.py|[\w.]+):[\w.]+")

# Shared by all threads, since a server may load a model on another thread than the one that passed its extensions.
_active_groups: dict[object, list[Any]] = {}


def is_reference(value: object) -> bool:
    """Return whether `value` has the form FILE.py:NAME or MODULE:NAME."""
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def import_object(reference: str, flag: str, remedy: str = "Pass FILE.py:NAME or MODULE:NAME.") -> Any:
    """Import the FILE.py:NAME or MODULE:NAME that the user passed as `flag`. Never pass a stored string."""
    location, _, name = reference.rpartition(":")
    with _report_import_error(f"{flag} {reference}", remedy):
        if not location:
            raise ValueError("no such name")
        if not location.endswith(".py"):
            return pkgutil.resolve_name(reference)
        return getattr(_import_file(Path(location)), name)


def call_for_number(
    description: str, error_class: type[TercetError], function: Callable[..., object], *arguments: str
) -> float:
    """Return `function(*arguments)`. Raise `error_class` if it raises an exception or returns no finite number."""
    inputs = ", ".join(map(repr, arguments))
    try:
        value: Any = function(*arguments)
    except Exception as error:  # the user's code may raise anything
        raise error_class(f"{description} raised {error!r} for {inputs}. Fix it and restart.") from error
    is_scalar_array = hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1  # of NumPy or torch
    number = value.item() if is_scalar_array else value
    if not isinstance(number, numbers.Real) or not math.isfinite(number):
        raise error_class(f"{description} returned {value!r}, not a finite number, for {inputs}. Fix it and restart.")
    return float(number)


@contextlib.contextmanager
def use_extensions(*extensions: Any) -> Iterator[None]:
    """Within the block, resolve stored names to `extensions`: classes, tasks, or FILE.py:NAME references to them."""
    key = object()
    _active_groups[key] = [
        import_object(extension, "--extension") if isinstance(extension, str) else extension for extension in extensions
    ]
    try:
        yield
    finally:
        del _active_groups[key]


def list_extensions(extensions: Any) -> list[Any]:
    """Return the value of an `extensions` keyword, which is one extension or several, as a list."""
    is_collection = isinstance(extensions, Iterable) and not isinstance(extensions, str | type)
    return list(extensions) if is_collection else [extensions]


def get_extension_name(extension: Any) -> str:
    """Return the name that a model or a data file stores: the `__name__` of a class, or the `name` of an instance."""
    return getattr(extension, "__name__", None) or getattr(extension, "name", "")


@dataclass(frozen=True)
class ExtensionPoint:
    """One kind of extension."""

    keyword: str  # that selects it in training
    group: str  # of its entry points
    base_class: type
    built_ins: Mapping[str, Any] = field(default_factory=dict)
    is_instance: bool = False  # whether an extension is an instance of `base_class`, instead of a subclass

    def find_extension(self, name: str) -> Any | None:
        """Return the built-in, the active or the installed extension `name`, in that order of precedence."""
        if name in self.built_ins:
            return self.built_ins[name]
        for group in reversed(list(_active_groups.values())):
            for extension in group:
                if get_extension_name(extension) == name and self._is_valid(extension):
                    return extension
        for entry_point in _list_entry_points(self.group, *sys.path):
            if name in (entry_point.name, entry_point.attr):
                with _report_import_error(f"The entry point {entry_point.value}", "Reinstall its package."):
                    extension = entry_point.load()
                return self._validate_extension(extension)
        return None

    def require_extension(self, name: str, directory: object) -> Any:
        """Return the extension `name` that the model in `directory` was trained with."""
        if (extension := self.find_extension(name)) is None:
            raise ModelError(
                f"{directory} was trained with the custom {self.keyword} {name!r}, and a model never runs code by "
                "itself. Pass that class again: `--extension FILE.py:NAME`, or `extensions=[...]` to `tercet.load`."
            )
        return extension

    def resolve_argument(self, argument: Any) -> Any | None:
        """Return the extension that the user's `argument` is or names, or None for an unknown name."""
        if is_reference(argument):
            return self._validate_extension(import_object(argument, f"The {self.keyword}"))
        return self.find_extension(argument) if isinstance(argument, str) else self._validate_extension(argument)

    @contextlib.contextmanager
    def bind_keyword(self, keywords: MutableMapping[str, Any]) -> Iterator[None]:
        """If `keywords` select a custom extension, replace it by its name, which resolves to it within the block."""
        argument = keywords.get(self.keyword)
        is_custom = isinstance(argument, str) and argument not in self.built_ins
        extension = self.resolve_argument(argument) if is_custom or callable(argument) else None
        if extension is not None:
            keywords[self.keyword] = get_extension_name(extension)
        with use_extensions(*[] if extension is None else [extension]):
            yield

    def list_names(self) -> list[str]:
        """Return the names of the built-in and the installed extensions."""
        return [*self.built_ins, *(entry_point.name for entry_point in _list_entry_points(self.group, *sys.path))]

    def _is_valid(self, extension: Any) -> bool:
        if self.is_instance:
            return isinstance(extension, self.base_class)
        return isinstance(extension, type) and issubclass(extension, self.base_class)

    def _validate_extension(self, extension: Any) -> Any:
        if not self._is_valid(extension):
            relation = "an instance" if self.is_instance else "a subclass"
            raise SettingError(
                f"The {self.keyword} must be {relation} of {self.base_class.__module__}.{self.base_class.__name__}, "
                f"not {extension!r}.",
                self.keyword,
            )
        if self.built_ins.get(name := get_extension_name(extension), extension) is not extension:
            raise SettingError(f"{name!r} is the name of a built-in {self.keyword}. Rename yours.", self.keyword)
        if missing_names := sorted(getattr(extension, "__abstractmethods__", ())):
            raise SettingError(f"{name} must define {', '.join(missing_names)}.", self.keyword)
        return extension


@functools.cache
def _list_entry_points(group: str, *search_path: str) -> Iterable["EntryPoint"]:
    """`search_path` is only part of the cache key."""
    from importlib.metadata import entry_points  # slow to import

    return entry_points(group=group)


def _import_file(path: Path) -> Any:
    """Run the file as a module. Each path has its own module name, so that `inspect` finds its classes."""
    name = "_tercet_extension_" + hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def _report_import_error(description: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the user's code may raise anything
        raise SettingError(f"{description} cannot be loaded ({error!r}). {remedy}") from error
