"""The `tercet` command. Each subcommand parses its arguments, calls one public function and prints the result."""

import atexit
import errno
import gc
import importlib
import os
import sys
import tempfile
import traceback
from collections import UserDict
from contextlib import suppress
from typing import Any

import click

from tercet.cli.model_arguments import accept_hub_names
from tercet.cli.termination import exit_on_termination
from tercet.errors import TercetError, is_out_of_memory, report_missing_dependency
from tercet.progress import logger
from tercet.storage.files import DISK_FULL_ERRNOS


class _LazyCommands(UserDict[str, Any]):
    """Imports a subcommand on access, from the module of its name. The others would delay every start."""

    def __getitem__(self, name: str) -> click.Command:
        if name not in self:
            raise KeyError(name)
        command = getattr(importlib.import_module(f"tercet.cli.{name}"), name)
        accept_hub_names(command)
        return command


class _RootGroup(click.Group):
    """Reports the errors that a user can fix without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(100_000)  # at the default, collections that free nothing take a seventh of the start-up time
        # Messages go to standard error even if an imported library configures the root logger.
        logger.propagate = False
        try:
            with report_missing_dependency():
                return super().invoke(ctx)
        except TercetError as error:
            raise click.ClickException(str(error)) from None
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise click.ClickException("Out of memory. Use a smaller model or less text.") from None
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            raise click.ClickException(_describe_os_error(error)) from None
        finally:
            logger.propagate = True


def _describe_os_error(error: OSError) -> str:
    if error.filename:
        return f"{error.filename}: {error.strerror}."
    if error.errno not in DISK_FULL_ERRNOS:
        return str(error)
    # Output files and models report their own errors, so this is standard output or a temporary file.
    modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)}
    if modules & {"click.utils", "rich.console"}:
        return f"Cannot write standard output: {error.strerror}. Free disk space, and run again."
    return (
        f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. Free disk space, or set TMPDIR."
    )


@click.group(
    cls=_RootGroup,
    commands=_LazyCommands(dict.fromkeys(["words", "chat", "concepts", "think", "evaluate", "serve", "demo"])),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="tercet")
def main() -> None:
    """Train word vectors, chat models, concept models and thinking models on your own text."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")


def run_process() -> None:
    """Run the command, then exit without finalizing modules, which takes seconds for torch."""
    exit_code = None

    @atexit.register  # registered before any library's handler, so it runs after them
    def exit_immediately() -> None:
        if isinstance(exit_code, int):
            with suppress(OSError):  # `click.echo` flushes, so a failure has been reported
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(exit_code)

    try:
        with exit_on_termination():
            main()
    except SystemExit as system_exit:
        exit_code = system_exit.code
        raise
