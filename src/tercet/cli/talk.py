"""The interactive prompt of `tercet chat talk`."""

import contextlib
import sys
from collections.abc import Iterator

import click

from tercet.chat.conversation import Conversation
from tercet.cli import options

_HELP = "/undo  /reset  /history  /candidates  /sources  /help  /quit    (// sends a message that starts with /)"


def run_conversation(conversation: Conversation) -> None:
    is_interactive = sys.stdin.isatty()
    click.echo(f"Type a message, or: {_HELP}", err=True)
    for line in _iter_input_lines(is_interactive):
        if line in ("/quit", "/exit"):
            return
        if line.startswith("/") and not line.startswith("//"):
            _run_command(conversation, line)
        elif line:
            click.echo("bot: " * is_interactive, nl=False)
            for chunk in conversation.stream_reply(line.removeprefix("/")):
                click.echo(chunk.replace("\n", "\nbot: " if is_interactive else " "), nl=False)
            click.echo()


def _iter_input_lines(is_interactive: bool) -> Iterator[str]:
    if is_interactive:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (enables line editing and history in `input`)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            yield input("you: " * is_interactive).strip()


def _print_turn(label: str, turn: str) -> None:
    """Print each message of a burst on its own line."""
    for message in turn.split("\n"):
        click.echo(f"{label}: {message}")


def _print_sources(conversation: Conversation) -> None:
    if getattr(conversation.model, "memory", None) is None:
        click.echo("This model has no memory. Train it with --memory.", err=True)
        return
    sources = conversation.list_sources()
    if not sources:
        click.echo("The last reply used no source." if conversation.turns else "There is no reply yet.", err=True)
    for number, source in enumerate(sources, 1):
        click.echo(f"{number}. {(source.date or 'no date')[:16].replace('T', ' ')}, score {source.score:.2f}")
        if source.prompt:
            _print_turn("   other", source.prompt)
        _print_turn("   person", source.reply)


def _run_command(conversation: Conversation, command: str) -> None:
    match command:
        case "/undo":
            conversation.undo_exchange()
            click.echo(f"Undone. {len(conversation.turns)} turns remain.", err=True)
        case "/reset":
            conversation.clear_history()
            click.echo("The history is empty.", err=True)
        case "/history":
            for index, turn in enumerate(conversation.turns):
                _print_turn(("you", "bot")[index % 2], turn)
        case "/sources":
            _print_sources(conversation)
        case "/candidates":
            rows = [(c.text, c.forward, c.backward) for c in conversation.list_candidates()]
            options.print_table(("candidate", "forward", "backward"), rows)
        case _:
            click.echo(_HELP, err=True)
