"""`tercet evaluate`."""

from typing import TYPE_CHECKING, Any

import click

import tercet
from tercet.cli import options
from tercet.evaluation.settings import ComparisonSettings

if TYPE_CHECKING:
    from tercet.evaluation.comparison import ComparisonRow

_EXAMPLE_COUNT = 5


@options.add_extension_option
@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--data", multiple=True, required=True, metavar="FILE", help="Held-out text. May be repeated.")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="FILE.py:NAME",
    help="Your own function of a context, a generated text and its reference. May be repeated.",
)
@click.option("--examples", is_flag=True, help="Also print each model's text for the first five cases.")
@options.add_settings_options(ComparisonSettings)
@options.json_option
def evaluate(models: tuple[str, ...], data: tuple[str, ...], examples: bool, as_json: bool, **keywords: Any) -> None:
    """Compare concept models, thinking models and baselines on the same cases.

    Each model continues the same documents, or answers the same prompts. ± is the standard error of a mean.
    """
    comparison = tercet.evaluate(models, data, **keywords)
    if as_json:
        options.print_json(comparison)
        return
    options.print_table(["", *comparison.rows[0].scores, "s/case"], map(_format_row, comparison.rows), digits=3)
    for index, context in enumerate(comparison.contexts[:_EXAMPLE_COUNT] if examples else ()):
        click.echo(f"\n{context}")
        for row in comparison.rows:
            click.echo(f"  {row.name}: {row.texts[index]}")


def _format_row(row: "ComparisonRow") -> list[object]:
    errors = {name: f" ±{error:.3f}" for name, error in row.standard_errors.items()}
    return [
        row.name,
        *(f"{score:.3f}{errors.get(name, '')}" for name, score in row.scores.items()),
        row.seconds_per_case,
    ]
