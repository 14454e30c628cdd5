"""Options and output formatting shared by the commands."""

import dataclasses
import functools
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from tercet.extensions import use_extensions
from tercet.parallel import get_rank
from tercet.progress import logger
from tercet.settings import CommonSettings, Settings, format_flag, get_value_type
from tercet.storage import Manifest
from tercet.storage.files import get_descriptor

type Command = Callable[..., Any]
START_TIME = time.monotonic()  # `--minutes` counts from here, before torch is imported


def add_settings_options(settings_class: type[Settings], *field_names: str) -> Callable[[Command], Command]:
    """Return a decorator that adds an option for each of `field_names`, or by default for every field."""

    def decorate_command(command: Command) -> Command:
        for field in reversed(dataclasses.fields(settings_class)):
            if field_names and field.name not in field_names:
                continue
            flag, value_type, choices = format_flag(field.name), get_value_type(field), field.metadata["choices"]
            command = click.option(
                f"{flag}/--no-{flag[2:]}" if value_type is bool and field.default is not False else flag,
                field.name,
                type=click.Choice(choices) if choices else value_type,
                is_flag=value_type is bool,
                multiple=field.metadata["is_repeatable"],
                default=field.default,
                show_default=field.default is not None and value_type is not bool,
                help=field.metadata["help"],
            )(command)
        return command

    return decorate_command


files_argument = click.argument("files", nargs=-1, required=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
force_option = click.option("--force", is_flag=True, help="Replace the model in the output directory.")
force_file_option = click.option("--force", is_flag=True, help="Replace an existing output file.")
output_directory_option = click.option("-o", "--output", required=True, metavar="DIR", help="Directory for the model.")
device_option = add_settings_options(CommonSettings, "device")
encoding_option = add_settings_options(CommonSettings, "encoding")


def add_training_options(settings_class: type[Settings]) -> Callable[[Command], Command]:
    """Return a decorator that adds `--output`, the options of `settings_class`, `--force` and `--json`."""
    add_options = add_settings_options(settings_class)
    return lambda command: output_directory_option(add_options(force_option(json_option(command))))


def add_extension_option(command: click.Command) -> click.Command:
    """Add `--extension` to a `command` that loads models or tasks."""
    callback = command.callback
    assert callback

    @functools.wraps(callback)
    def run_with_extensions(extensions: Sequence[str], **arguments: Any) -> Any:
        with use_extensions(*extensions):
            return callback(**arguments)

    help_text = "Your own method, encoder or task, which a model or a file needs. May be repeated."
    command.params.append(
        click.Option(["--extension", "extensions"], multiple=True, metavar="FILE.py:NAME", help=help_text)
    )
    command.callback = run_with_extensions
    return command


def drop_default_options(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the options that the user passed, so that a model's own defaults apply to the others."""
    get_source = click.get_current_context().get_parameter_source
    return {name: value for name, value in settings.items() if get_source(name) is not ParameterSource.DEFAULT}


def print_json(value: object) -> None:
    click.echo(msgspec.json.encode(value).decode())


def print_json_list(key: str, values: Iterable[object]) -> None:
    """Print the object `{key: values}` incrementally. Nothing is printed before the first value is available."""
    prefix = f'{{"{key}":['
    for value in values:
        click.echo((prefix or ",") + msgspec.json.encode(value).decode(), nl=False)
        prefix = ""
    click.echo(prefix + "]}")


def print_result(value: object, text: str, as_json: bool, output_files: Iterable[str | None] = ()) -> None:
    """Print the result. It goes to standard error if standard output is one of the command's `output_files`."""
    is_stdout_used = any(file and get_descriptor(file) == 1 for file in output_files)
    click.echo(msgspec.json.encode(value).decode() if as_json else text, err=is_stdout_used)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 4) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(
        *(Column(name, justify="right" if i else "left", overflow="fold") for i, name in enumerate(columns)), box=None
    )
    for row in rows:
        table.add_row(
            *("-" if cell is None else f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in row)
        )
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(table)


def print_manifest(manifest: Manifest, output: str, as_json: bool) -> None:
    """Print the result of a training, on rank 0 only."""
    if get_rank():
        return
    logger.info(f"Saved the {manifest.display_kind} model in {output}.")
    lines = [
        f"{name.replace('_', ' ')}: {_format_value(value)}"
        for name, value in (manifest.data | manifest.results).items()
        if name not in ("fingerprint", "report")
    ]
    fields = {name: getattr(manifest, name) for name in ("kind", "settings", "data", "results")}
    print_result(fields, "\n".join(lines), as_json)


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name.replace('_', ' ')} {_format_value(v)}" for name, v in value.items() if v is not None)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return " ".join(map(_format_value, value))
    return f"{value:.4g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)
