"""`tercet demo`."""

from typing import Any

import click

from tercet.cli import options
from tercet.demo import DemoSettings, run_demo


@click.command("demo")
@click.option(
    "-o", "--output", default="tercet-demo", show_default=True, metavar="DIR", help="Directory for the models."
)
@options.add_settings_options(DemoSettings)
@click.option("--force", is_flag=True, help="Retrain the models that the directory already holds.")
def demo(output: str, force: bool, **settings: Any) -> None:
    """Train every kind of model on sample chats, and show what they do."""
    run_demo(output, DemoSettings.parse_keywords(settings), force)
