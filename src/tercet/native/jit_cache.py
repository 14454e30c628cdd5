"""Numba's cache of compiled functions, without most of its start-up time."""

from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _LoadOnlyContext:
    """A target context whose `refresh` initializes only the runtime.

    Numba's own also imports every implementation of the compiler, and SciPy, which compiled code does not need. A
    compilation refreshes the real context.
    """

    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        rtsys.initialize(self._context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class _FastCache(FunctionCache):
    def load_overload(self, signature: Any, target_context: Any) -> Any:
        return super().load_overload(signature, _LoadOnlyContext(target_context))


def compile_cached(function: Callable[..., Any], **options: Any) -> Any:
    """Like `njit(cache=True, **options)`."""
    dispatcher = njit(**options)(function)
    dispatcher._cache = _FastCache(function)
    return dispatcher
