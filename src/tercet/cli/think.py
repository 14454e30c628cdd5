"""`tercet think`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import tercet
from tercet.cli import options, reasoning
from tercet.errors import SettingError
from tercet.progress import logger
from tercet.reasoning.baselines.settings import BaselineGenerateSettings, BaselineSettings
from tercet.settings import Settings, format_flag
from tercet.storage import check_output_file, read_manifest
from tercet.storage.manifest import BASELINE_KIND, REASONING_KIND
from tercet.thinking.reasoner.settings import ReasonSettings
from tercet.thinking.settings import ThinkerGenerateSettings
from tercet.thinking.train.settings import GuideSettings, ThinkSettings

if TYPE_CHECKING:
    from tercet.thinking.plan import Plan

_GENERATION_OPTIONS = [
    click.option("--toward", multiple=True, metavar="TEXT", help="Steer toward this text. May be repeated."),
    click.option("--away", multiple=True, metavar="TEXT", help="Steer away from this text. May be repeated."),
    click.option("--label", metavar="NAME", help="Steer toward this label of --examples, and away from the others."),
    click.option("--examples", metavar="FILE", help="A table or JSON Lines file with the fields text and label."),
    click.option(
        "--pin",
        multiple=True,
        type=(int, str),
        metavar="N TEXT",
        help="Fix sentence N to TEXT. N counts from 1, and -1 is the last. May be repeated.",
    ),
    click.option("--show-plan", is_flag=True, help="Print the plan as sentences after each denoising step."),
    click.option("--save-plan", metavar="FILE", help="Save the plan, to edit it and decode it again."),
    options.force_file_option,
    options.add_settings_options(ThinkerGenerateSettings),
    options.encoding_option,
    options.device_option,
    options.json_option,
]


def _add_generation_options(command: options.Command) -> options.Command:
    for add_option in reversed(_GENERATION_OPTIONS):
        command = add_option(command)
    return command


@click.group(commands=reasoning.COMMANDS)
def think() -> None:
    """Models that plan a complete passage, can be steered, and then decode the plan."""


@options.add_extension_option
@think.command("train")
@options.files_argument
@click.option("--space", metavar="DIR", help="Directory of the concept space, for documents or dialogues.")
@options.add_training_options(ThinkSettings)
def train_thinker(files: tuple[str, ...], output: str, as_json: bool, **keywords: Any) -> None:
    """Train a planner and a decoder, on documents or on dialogues.

    Without --space, train a reasoning model and its sentence encoder on records of prompt and response.
    """
    keywords = options.drop_default_options(keywords)
    manifest = tercet.train_thinker(files, output, start_time=options.START_TIME, **keywords)
    options.print_manifest(manifest, output, as_json)


@options.add_extension_option
@think.command("generate")
@click.argument("model")
@click.argument("prompt", metavar="PROMPT...", nargs=-1, required=True)
@_add_generation_options
def generate_passage(model: str, prompt: tuple[str, ...], **arguments: Any) -> None:
    """Plan the text that follows PROMPT, and decode it. For a model of dialogues, each PROMPT is a turn."""
    kind = read_manifest(model).kind
    if kind == REASONING_KIND:
        _run_reasoner(model, prompt, arguments)
    elif kind == BASELINE_KIND:
        _run_baseline(model, prompt, arguments)
    else:
        _run_thinker(model, prompt, ThinkerGenerateSettings.pop_keywords(arguments), arguments)


@options.add_extension_option
@think.command("speak")
@click.argument("model")
@click.argument("plan")
@click.option("--replan", multiple=True, type=int, metavar="N", help="Sample sentence N again. May be repeated.")
@_add_generation_options
def decode_plan(model: str, plan: str, replan: tuple[int, ...], **arguments: Any) -> None:
    """Decode a saved PLAN. Steering applies only to the sentences that are sampled again."""
    saved_plan = tercet.Plan.load(plan, arguments["encoding"])
    settings = ThinkerGenerateSettings.pop_keywords(arguments)
    _run_thinker(model, saved_plan, settings, arguments, [_to_slot_index(number, "--replan") for number in replan])


@options.add_extension_option
@think.command("reinforce")
@click.argument("model")
@options.files_argument
@click.option("--reward", required=True, help="mmi, label:NAME, FILE.py:FUNCTION or MODULE:FUNCTION.")
@click.option("--classifier", metavar="NAME", help="For label:NAME, a text classifier: a hub name or a directory.")
@click.option("--name", help="Save the guide in MODEL under this name, for --guide.")
@click.option("-o", "--output", metavar="DIR", help="Save the guide in this directory instead.")
@options.add_settings_options(GuideSettings)
@options.force_option
@options.json_option
def train_guide(model: str, files: tuple[str, ...], output: str | None, as_json: bool, **keywords: Any) -> None:
    """Train a guide for MODEL by policy gradient, on the prompts in FILES."""
    manifest = tercet.reinforce_thinker(model, files, output, start_time=options.START_TIME, **keywords)
    options.print_manifest(manifest, output or f"{model}, as '{keywords['name']}'", as_json)


@options.add_extension_option
@think.command("baseline")
@options.files_argument
@click.option("--space", metavar="DIR", help="A concept space, for planning-tokens and encoding-diffusion.")
@options.add_training_options(BaselineSettings)
def train_baseline(files: tuple[str, ...], output: str, as_json: bool, **keywords: Any) -> None:
    """Train a token-level baseline for comparison. `think generate` runs it."""
    keywords = options.drop_default_options(keywords)
    manifest = tercet.train_baseline(files, output, start_time=options.START_TIME, **keywords)
    options.print_manifest(manifest, output, as_json)


def _to_slot_index(number: int, flag: str) -> int:
    """Convert a sentence number, which counts from 1 or is negative, to a Python index."""
    if number == 0:
        raise SettingError(f"{flag} 0 is outside the plan. Sentences count from 1, and -1 is the last.")
    return number - 1 if number > 0 else number


def _parse_pins(numbered_texts: Sequence[tuple[int, str]]) -> dict[int, str]:
    pins = {_to_slot_index(number, "--pin"): text for number, text in numbered_texts}
    if len(pins) < len(numbered_texts):
        raise SettingError("Two --pin options are for the same slot. Remove one.")
    return pins


def _print_outline(step: int, outline: Sequence[str]) -> None:
    click.echo("\n".join([f"Step {step}", *(f"  {gist or '…'}" for gist in outline), ""]))


def _select_keywords(
    arguments: dict[str, Any], settings_class: type[Settings], reason: str, other_names: Sequence[str] = ()
) -> dict[str, Any]:
    """Return the passed options of `settings_class`. Reject any other that is not among `other_names`."""
    passed = options.drop_default_options(arguments)
    keywords = {name: passed.pop(name) for name in settings_class.get_field_names() if name in passed}
    if unsupported := sorted(passed.keys() - {"device", "as_json", "encoding", "force", *other_names}):
        raise SettingError(f"{reason}, so {format_flag(unsupported[0])} does not apply. Omit it.")
    return keywords


def _run_reasoner(model: str, prompt: Sequence[str], arguments: dict[str, Any]) -> None:
    keywords = _select_keywords(arguments, ReasonSettings, f"{model} is a reasoning model", ["pin", "show_plan"])
    reasoner = tercet.Reasoner.load(model, arguments["device"])
    settings = reasoner.parse_completion_options(keywords | {"pins": _parse_pins(arguments["pin"])})
    *outlines, sentences = filter(None, reasoner.iter_events(prompt, settings))
    steps = [event.outline for event in outlines if not isinstance(event, list)]
    for step, outline in enumerate(steps if arguments["show_plan"] and not arguments["as_json"] else (), 1):
        _print_outline(step, outline)
    assert isinstance(sentences, list)
    result = {"sentences": sentences} | ({"steps": steps} if arguments["show_plan"] else {})
    options.print_result(result, "\n".join(sentences), arguments["as_json"])


def _run_thinker(
    model: str,
    source: "Sequence[str] | Plan",
    settings: ThinkerGenerateSettings,
    arguments: dict[str, Any],
    replan_indices: Sequence[int] = (),
) -> None:
    if arguments["save_plan"]:
        check_output_file(arguments["save_plan"], arguments["force"])
    pins = _parse_pins(arguments["pin"])
    from tercet.corpus.labels import read_labelled_texts

    examples = read_labelled_texts(arguments["examples"], arguments["encoding"]) if arguments["examples"] else None
    from tercet.thinking.constraints import CompletionOptions, PlanConstraints
    from tercet.thinking.plan import DenoisingOutline

    constraints = PlanConstraints(arguments["toward"], arguments["away"], arguments["label"], examples, pins)
    if read_manifest(model).kind == REASONING_KIND:
        raise SettingError(f"{model} is a reasoning model, which has no saved plans. Use `think generate` with --pin.")
    thinker = tercet.Thinker.load(model, arguments["device"])
    result: dict[str, list[Any]] = {"sentences": []} | ({"steps": []} if arguments["show_plan"] else {})
    for event in thinker.iter_events(
        source,
        CompletionOptions(settings, constraints),
        replan_indices,
        arguments["show_plan"],
        bool(arguments["save_plan"]),
    ):
        if isinstance(event, list):
            result["sentences"] = event
        elif isinstance(event, DenoisingOutline):
            result["steps"].append(event.outline)
            if not arguments["as_json"]:
                _print_outline(event.step, event.outline)
        elif event is not None and (plan_file := arguments["save_plan"]):
            event.save(plan_file, arguments["force"])
            logger.info(f"Saved the plan in {plan_file}.")
    options.print_result(result, "\n".join(result["sentences"]), arguments["as_json"], [arguments["save_plan"]])


def _run_baseline(model: str, prompt: Sequence[str], arguments: dict[str, Any]) -> None:
    keywords = _select_keywords(arguments, BaselineGenerateSettings, f"{model} has no plan")
    sentences = tercet.Baseline.load(model, arguments["device"]).generate(prompt, **keywords)
    options.print_result({"sentences": sentences}, "\n".join(sentences), arguments["as_json"])
