"""`tercet think task` and `tercet think evaluate`."""

from typing import Any

import click

import tercet
from tercet.cli import options
from tercet.reasoning.results import AccuracyRow
from tercet.reasoning.settings import ReasoningEvaluateSettings, TaskSettings

_COLUMNS = ("model", "task", "size", "steps", "problems", "solved", "95% interval", "s/problem")


@click.command("task")
@click.argument("name")
@click.option("-o", "--output", required=True, metavar="FILE", help="The JSON Lines file to write.")
@click.option(
    "--size",
    "sizes",
    multiple=True,
    metavar="SIZE",
    help="A size such as 3x4, or a range such as 2-3x2-4. May be repeated. By default, the sizes for training.",
)
@options.add_settings_options(TaskSettings)
@options.force_file_option
@options.json_option
def write_task(name: str, output: str, as_json: bool, **keywords: Any) -> None:
    """Generate problems in prose, with their solutions.

    \b
    NAME       SIZE            DEFAULT
    stars      arms x edges    2-3x2-4
    countdown  numbers         3
    sudoku     clues           36
    ordering   people          4-6

    NAME may also be a task of your own, as FILE.py:NAME.
    """
    count = tercet.write_task(name, output, **keywords)
    options.print_result({"task": name, "problems": count}, f"Wrote {count:,} problems to {output}.", as_json, [output])


def _parse_steps(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[int | None]:
    values = (value.strip() for text in texts for value in text.split(","))
    return [None if value == "auto" else click.INT(value, parameter, context) for value in values]


@options.add_extension_option
@click.command("evaluate")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--data", required=True, multiple=True, metavar="FILE", help="Held-out problems. May be repeated.")
@click.option(
    "--steps",
    multiple=True,
    metavar="N",
    callback=_parse_steps,
    help="Denoising steps, or auto for the model's default. May be repeated, or a list such as 1,4,auto.",
)
@options.add_settings_options(ReasoningEvaluateSettings)
@click.option("--examples", is_flag=True, help="Also print a correct and an incorrect answer for each row.")
@click.option("--plot", metavar="FILE", help="Plot the accuracy against size and steps, as .png, .svg or .pdf.")
@options.force_file_option
@options.json_option
def evaluate_models(
    models: tuple[str, ...], data: tuple[str, ...], examples: bool, as_json: bool, **keywords: Any
) -> None:
    """Measure how many problems each model solves.

    The verifier of a record's task checks the answer. Without one, the answer must match the response.
    """
    evaluation = tercet.evaluate_reasoning(models, data, **keywords)
    if as_json:
        options.print_json(evaluation)
        return
    options.print_table(_COLUMNS, map(_format_row, evaluation.rows))
    for row in evaluation.rows if examples else ():
        for example in row.examples:
            title = " ".join(
                filter(None, [row.model, row.task, row.size, f"in {row.steps} steps" if row.steps else None])
            )
            click.echo(f"\n{title}: {'correct' if example.is_correct else 'incorrect'}")
            click.echo(
                f"  prompt:    {example.prompt}\n  answer:    {example.answer}\n  reference: {example.reference}"
            )


def _format_row(row: AccuracyRow) -> list[object]:
    interval = "{:.1%} to {:.1%}".format(*row.interval)
    return [
        row.model,
        row.task,
        row.size,
        row.steps,
        row.count,
        f"{row.accuracy:.1%}",
        interval,
        row.seconds_per_problem,
    ]


COMMANDS = [write_task, evaluate_models]
