"""The terminal prompt for `--speaker`."""

import os
import re
import shlex
import sys
import time
from collections.abc import Sequence
from typing import Any

import click

from tercet.cli import options

_MAX_LISTED_SPEAKERS = 20


def _is_interactive() -> bool:
    """All processes of torchrun share one terminal, so none may prompt."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()) and "WORLD_SIZE" not in os.environ


def prompt_for_speaker(files: Sequence[str], settings: dict[str, Any]) -> None:
    """At a terminal, set `settings["speaker"]` from a prompt if it is empty and `files` are personal exports."""
    if settings["speaker"] or settings.get("prompt_field") or settings.get("response_field") or not _is_interactive():
        return
    from tercet.corpus.personal_exports import count_speaker_messages

    counts = count_speaker_messages(files, settings["format"], settings["encoding"])
    if not counts:
        return
    speakers = [name for name, _ in counts.most_common()]
    click.echo("Speakers:", err=True)
    for number, name in enumerate(speakers[:_MAX_LISTED_SPEAKERS], 1):
        click.echo(f"{number:>4}  {_remove_control_characters(name)}, messages: {counts[name]:,}", err=True)
    if len(speakers) > _MAX_LISTED_SPEAKERS:
        click.echo(f"      and {len(speakers) - _MAX_LISTED_SPEAKERS:,} more, which you can select by name", err=True)
    start_time = time.monotonic()
    settings["speaker"] = click.prompt(
        "Whose replies should the bot learn? Enter a name, or one person's numbers (such as 1,3)",
        default="all",
        value_proc=lambda answer: _parse_answer(answer, speakers),
        err=True,
    )
    options.START_TIME += time.monotonic() - start_time  # `--minutes` excludes the time at the prompt
    if flags := [part for name in settings["speaker"] for part in ("--speaker", _remove_control_characters(name))]:
        click.echo(f"Using {shlex.join(flags)}", err=True)


def _remove_control_characters(name: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", name)


def _parse_answer(answer: str, speakers: list[str]) -> list[str]:
    """Return the speakers that `answer` selects; none for `all`."""
    from tercet.corpus.speaker_labels import SpeakerSelection

    speakers_by_number = {str(number): name for number, name in enumerate(speakers[:_MAX_LISTED_SPEAKERS], 1)}
    numbers = answer.replace(",", " ").split()
    if answer.strip().lower() == "all":
        return []
    if numbers and all(number in speakers_by_number for number in numbers):
        return [speakers_by_number[number] for number in numbers]
    if selected := SpeakerSelection([answer]).select_speakers(speakers):
        return sorted(selected)
    raise click.UsageError(f"Enter a number from 1 to {len(speakers_by_number)}, a speaker's name, or all.")
