"""Errors that the user can fix. The command prints them without a traceback."""

import contextlib
from collections.abc import Iterator


class TercetError(Exception):
    """The message names the cause and the remedy."""


class InputError(TercetError, ValueError):
    """An input file or text is invalid."""


class SettingError(TercetError, ValueError):
    """A setting is invalid. `parameter` is its Python keyword, which the server reports as the error's `param`."""

    def __init__(self, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter


class ModelError(TercetError):
    """A model cannot be found, loaded or saved."""


class DependencyError(TercetError, ImportError):
    """A job needs a library that is not installed, as in the light install."""

    def __init__(self, module_name: str | None, job: str = "This") -> None:
        super().__init__(
            f"{job} needs the Python package '{module_name}', which the light install omits. "
            "Run `pip install .` in Tercet's source directory.",
            name=module_name,
        )


@contextlib.contextmanager
def report_missing_dependency() -> Iterator[None]:
    """Convert a failed import of a top-level package to `DependencyError`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if "." in (error.name or "."):
            raise
        raise DependencyError(error.name) from None


class TrainingAbortedError(TercetError):
    """Training cannot continue. A loss function may raise it."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises a plain `RuntimeError` on a CPU and on `mps`, so only the message identifies the cause."""
    markers = ("out of memory", "DefaultCPUAllocator", "std::bad_alloc", "Cannot allocate memory")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(marker in str(error) for marker in markers)
    )
