"""Hub names for every parameter that takes a Tercet model."""

import functools
from collections.abc import Callable
from typing import Any

import click

from tercet.errors import SettingError
from tercet.storage.hub import is_hub_name, resolve_model

MODEL_PARAMETERS = {
    *("model", "models", "model_directory", "from_model", "previous", "guide"),
    *("space", "space_directory", "reference", "other", "ranker", "decoder_space"),
}


def accept_hub_names(command: click.Command) -> None:
    """Make `command` and its subcommands receive a downloaded directory in place of a model's hub name."""
    for subcommand in getattr(command, "commands", {}).values():
        accept_hub_names(subcommand)
    # The server names each model by its argument, and downloads it itself.
    if command.callback and command.name != "serve" and not isinstance(command.callback, functools.partial):
        command.callback = functools.partial(_call_with_directories, command.callback)


def _call_with_directories(callback: Callable[..., Any], /, **arguments: Any) -> Any:
    context = click.get_current_context()
    if context.command.name == "reinforce" and arguments.get("name") and is_hub_name(arguments["model"]):
        raise SettingError(f"--name saves the guide in {arguments['model']}, which is no local directory. Pass -o.")
    is_required = not (context.parent and context.parent.command.name == "chat")  # which takes any causal model
    for name in MODEL_PARAMETERS & arguments.keys():
        if isinstance(value := arguments[name], tuple):
            arguments[name] = tuple(resolve_model(item, is_required) for item in value)
        else:
            arguments[name] = value and resolve_model(value, is_required)
    return callback(**arguments)
