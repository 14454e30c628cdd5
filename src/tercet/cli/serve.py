"""`tercet serve`."""

from typing import Any

import click

import tercet
from tercet.cli import options
from tercet.progress import logger
from tercet.serve.settings import ServeSettings


@options.add_extension_option
@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@options.add_settings_options(ServeSettings)
def serve(models: tuple[str, ...], **settings: Any) -> None:
    """Serve models through an OpenAI-compatible API and a web page."""
    server = tercet.Server(models, **settings)
    logger.info(f"Serving {', '.join(server.registry.models)} at {server.url}, with the API under /v1. Ctrl-C stops.")
    if any(model.card.get("report") or model.card.get("memory") for model in server.registry.models.values()):
        logger.info(f"To see reports and sources too, open {server.page_url}, and do not share that URL.")
    server.run()
