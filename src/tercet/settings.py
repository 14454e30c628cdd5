"""Frozen settings classes. Each field holds its default, its valid range and its `--help` text."""

import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Self

from tercet.errors import SettingError

_NUMERIC_TYPES = {int: (numbers.Integral, "an integer"), float: (numbers.Real, "a finite number")}


def define_setting(
    default: Any,
    help: str,
    *,
    minimum: float = -math.inf,
    exclusive_minimum: float = -math.inf,
    maximum: float = math.inf,
    multiple_of: int | None = None,
    choices: Sequence[str] | None = None,
    is_repeatable: bool = False,
) -> Any:
    """Declare a field of a `Settings` class. If `is_repeatable`, it also takes a list, and its flag several times."""
    limits = {"minimum": minimum, "exclusive_minimum": exclusive_minimum, "maximum": maximum}
    metadata = {"help": help, "multiple_of": multiple_of, "choices": choices, "is_repeatable": is_repeatable}
    return dataclasses.field(default=default, metadata=metadata | limits)


def copy_setting(settings_class: type, name: str, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field like the field `name` of `settings_class`, optionally with another `default`."""
    [field] = (field for field in dataclasses.fields(settings_class) if field.name == name)
    return dataclasses.field(
        default=field.default if default is dataclasses.MISSING else default, metadata=field.metadata
    )


def format_flag(name: str) -> str:
    """Return the command-line flag of the setting `name`."""
    return "--from" if name == "from_model" else "--" + name.replace("_", "-")  # `from` is a keyword of Python


def get_value_type(field: dataclasses.Field[Any]) -> type:
    """Return the type of `field`, without `None`."""
    return typing.cast(type, typing.get_args(field.type)[0] if isinstance(field.type, types.UnionType) else field.type)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Validates every field on construction."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None and isinstance(field.type, types.UnionType):
                continue
            if field.metadata["is_repeatable"] and isinstance(value, Sequence) and not isinstance(value, str | bytes):
                values = tuple(dict.fromkeys(_convert_value(field, item) for item in value))
                # A list of one value is stored and hashed as that value.
                object.__setattr__(self, field.name, values if len(values) > 1 else next(iter(values), None))
            else:
                object.__setattr__(self, field.name, _convert_value(field, value))

    @classmethod
    def get_field_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def parse_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Build the settings from `keywords`, rejecting any unknown one."""
        names = cls.get_field_names()
        for name in keywords:
            if name not in names:
                raise SettingError(f"There is no setting '{name}'. The settings are: {', '.join(names)}.", name)
        return cls(**keywords)

    @classmethod
    def pop_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Build the settings from the `keywords` that are fields of this class, and remove those from `keywords`."""
        return cls(**{name: keywords.pop(name) for name in cls.get_field_names() if name in keywords})

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def _convert_value(field: dataclasses.Field[Any], value: Any) -> Any:
    if constraint := _find_violated_constraint(field, value):
        raise SettingError(f"{format_flag(field.name)} must be {constraint}, not {value!r}.", field.name)
    return get_value_type(field)(value)


def _find_violated_constraint(field: dataclasses.Field[Any], value: Any) -> str | None:
    limits, value_type = field.metadata, get_value_type(field)
    if value_type not in _NUMERIC_TYPES:
        if not isinstance(value, (str, os.PathLike) if value_type is str else numbers.Integral):
            return "a string" if value_type is str else "True or False"
        return (
            "one of " + ", ".join(limits["choices"]) if limits["choices"] and value not in limits["choices"] else None
        )
    abstract_type, description = _NUMERIC_TYPES[value_type]
    if not isinstance(value, abstract_type) or not math.isfinite(typing.cast(float, value)):
        return description
    if value < limits["minimum"]:
        return f"at least {limits['minimum']}"
    if value <= limits["exclusive_minimum"]:
        return f"above {limits['exclusive_minimum']}"
    if value > limits["maximum"]:
        return f"at most {limits['maximum']}"
    return f"a multiple of {limits['multiple_of']}" if limits["multiple_of"] and value % limits["multiple_of"] else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommonSettings(Settings):
    """Fields that other settings classes declare with `copy_setting`."""

    seed: int = define_setting(0, "Seed of all random sampling.", minimum=0, maximum=2**32 - 1)
    device: str = define_setting("auto", "cpu, cuda, cuda:N or mps; auto selects the best available.")
    encoding: str = define_setting("utf-8", "Encoding of the input files, such as cp949 or utf-16.")
    precision: str = define_setting(
        "auto", "Precision of matrix products. auto measures which is fastest.", choices=("auto", "float32", "bfloat16")
    )
