"""A hash of what a reward function computes, so that `--resume` rejects a different or edited one.

It covers the function's bytecode, its defaults, and the closure variables, globals and attributes that it reads,
recursively. It does not depend on line numbers, file paths, object addresses or the hash seed. It omits:

- state: the variables and attributes that the code itself modifies, such as a call counter or a cache;
- the code of installed libraries, and the attributes that only they read, such as the weights of a loaded model.
"""

import dis
import enum
import functools
import hashlib
import inspect
import itertools
import numbers
import operator
import os
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

_VALUE_TYPES = numbers.Number | str | bytes | range | slice | enum.Enum | PurePath | np.generic | operator.methodcaller
_MUTATING_METHODS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
# Attributes that the reward's code reads without naming them: of objects, partial functions, methods and wrappers.
_IMPLICIT_ATTRIBUTES = (
    *("__call__", "__contains__", "__getitem__", "__init__", "forward"),
    *("func", "args", "keywords"),
    *("__func__", "__self__", "fget", "__wrapped__"),
)
_MAX_ARRAY_ELEMENTS = 100_000  # hashing all of a large array would be slow


def compute_reward_fingerprint(reward: Callable[..., object]) -> str:
    hasher = _RewardHasher(reward.__module__ if inspect.isfunction(reward) else None)
    while True:  # code that a pass reaches late may read or modify a name that the pass has already handled
        name_count = len(hasher.attribute_names) + len(hasher.state_names)
        hasher.digests.clear()
        digest = hasher.hash_value(reward)
        if len(hasher.attribute_names) + len(hasher.state_names) == name_count:
            return digest[:16]


class _RewardHasher:
    def __init__(self, reward_module: str | None) -> None:
        self.reward_module = reward_module  # hashed even if it is installed
        self.attribute_names = set(_IMPLICIT_ATTRIBUTES)  # read by the code so far
        self.state_names: set[str | None] = set()  # modified by the code so far
        self.digests: dict[int, tuple[object, str]] = {}  # by `id`; holding the object keeps its `id` unique

    def hash_value(self, value: object) -> str:
        if isinstance(value, _VALUE_TYPES):
            return repr(value)
        if id(value) not in self.digests:
            self.digests[id(value)] = value, "reference cycle"
            description = self.hash_value(type(value)), self._describe_value(value)
            self.digests[id(value)] = value, hashlib.sha256(repr(description).encode()).hexdigest()
        return self.digests[id(value)][1]

    def _describe_value(self, value: Any) -> object:
        """Return a description whose `repr` is the same in every process."""
        match value:
            case list() | tuple():
                return list(map(self.hash_value, value))
            case set() | frozenset() | Mapping() if value is not os.environ:
                return sorted(map(self.hash_value, value.items() if isinstance(value, Mapping) else value))
            case np.ndarray() | torch.Tensor():
                return self.hash_value([value.shape, value.reshape(-1)[:_MAX_ARRAY_ELEMENTS].tolist()])
            case re.Pattern():
                return value.pattern, value.flags
            case types.BuiltinFunctionType():
                return value.__name__, self.hash_value(value.__self__)
            case types.FunctionType():
                return self._describe_function(value)
            case types.CodeType():
                return [
                    (instruction.opname, self.hash_value(instruction.argval))
                    for instruction, following in itertools.pairwise([*dis.get_instructions(value), None])
                    if instruction and not (following and following.argval == "__firstlineno__")  # of a class body
                ]
            case types.ModuleType():
                return value.__name__ if self._is_library(value.__name__) else self._hash_attributes(vars(value))
            case type():
                return [
                    base.__name__ if self._is_library(base.__module__) else self._hash_attributes(vars(base))
                    for base in value.__mro__
                ]
        # A member descriptor stores an attribute of `__slots__`, or of a built-in type such as a partial function.
        attributes = {
            name: getattr(value, name, None)
            for name in self.attribute_names
            if inspect.ismemberdescriptor(getattr(type(value), name, None))
        } | {
            name: attribute
            for name, attribute in getattr(value, "__dict__", {}).items()
            if not isinstance(getattr(type(value), name, None), functools.cached_property)
        }
        return self.hash_value(getattr(value, "__name__", "")), self._hash_attributes(attributes)

    def _describe_function(self, function: types.FunctionType) -> object:
        code = function.__code__
        variables = {
            name: cell.cell_contents
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
            if cell != types.CellType()  # an unassigned variable
        }
        if self._is_library(function.__globals__.get("__name__", "")):  # it may be a decorator's wrapper of user code
            return function.__qualname__, self.hash_value(list(filter(callable, variables.values())))
        global_names = set(self._scan_code(code)) - {"__file__", "__name__"}
        variables |= {name: function.__globals__.get(name) for name in global_names}
        defaults = function.__defaults__, function.__kwdefaults__
        return self.hash_value([code, defaults]), self._hash_variables(variables)

    def _scan_code(self, code: types.CodeType, local_cells: tuple[str, ...] = ()) -> Iterator[str]:
        """Yield the globals that `code` and its nested code read, and record its attribute reads and its state."""
        local_cells += code.co_cellvars
        if code.co_name != "__init__":  # which assigns configuration as well as state
            self._record_state_names(code, local_cells)
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_ATTR", "LOAD_SUPER_ATTR"):
                self.attribute_names.add(instruction.argval)
            elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield instruction.argval
            elif inspect.iscode(instruction.argval):
                yield from self._scan_code(instruction.argval, local_cells)

    def _record_state_names(self, code: types.CodeType, local_cells: tuple[str, ...]) -> None:
        """Record the non-local variables and the attributes that `code` assigns or modifies in place."""
        # `self.cache[key] = x` and `self.cache.update(x)` start at the same source position as `self.cache` does.
        names_by_position: dict[object, str] = {}
        for instruction in dis.get_instructions(code):
            operation, name = instruction.opname, instruction.argval
            position = instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)
            if operation == "STORE_SUBSCR" or (operation == "LOAD_ATTR" and name in _MUTATING_METHODS):
                self.state_names.add(names_by_position.get(position))
            elif operation in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR") and name not in local_cells:
                self.state_names.add(name)
            elif operation in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"):
                names_by_position[position] = name

    def _hash_attributes(self, attributes: Mapping[str, object]) -> list[tuple[str, str]]:
        return self._hash_variables({name: attributes[name] for name in attributes.keys() & self.attribute_names})

    def _hash_variables(self, variables: Mapping[str, object]) -> list[tuple[str, str]]:
        return [(name, self.hash_value(variables[name])) for name in sorted(variables) if name not in self.state_names]

    def _is_library(self, module_name: str) -> bool:
        file = getattr(sys.modules.get(module_name), "__file__", None) or ""
        is_installed = "site-packages" in file or "dist-packages" in file
        return module_name.partition(".")[0] in {"tercet", *sys.stdlib_module_names} or (
            is_installed and module_name != self.reward_module
        )
