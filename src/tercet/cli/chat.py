"""`tercet chat`."""

from pathlib import Path
from typing import Any

import click

import tercet
from tercet.chat.conversation import Conversation
from tercet.chat.reply_model import ReplyModel
from tercet.chat.settings import DECODING_METHODS, AuditSettings, ReplySettings
from tercet.chat.train.settings import ChatSettings, ReinforceSettings
from tercet.cli import options
from tercet.cli.speakers import prompt_for_speaker
from tercet.cli.talk import run_conversation
from tercet.corpus.settings import PrepareSettings
from tercet.errors import SettingError
from tercet.export.settings import ChatExportSettings
from tercet.lm.names import PRECISIONS
from tercet.parallel import get_rank
from tercet.storage import REPORT_FILE, is_model, read_manifest

_TABLE_COLUMNS = ("nist2", "nist4", "bleu2", "bleu4", "meteor", "entropy4", "dist1", "dist2", "length", "parroting")


def _add_model_options(command: options.Command) -> options.Command:
    command = click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default="auto",
        help="auto is int8 if the model and the CPU support it.",
    )(options.device_option(command))
    command = click.option("--backward", help="Backward model for MMI, if MODEL is not a Tercet model.")(command)
    return click.argument("model")(command)


def _load_model(model: str, settings: dict[str, Any]) -> ReplyModel[Any]:
    """Reduce `settings` to the reply options that the user passed, validate them, and only then load `model`."""
    load_options = {name: settings.pop(name) for name in ("backward", "device", "precision")}
    for name in settings.keys() - options.drop_default_options(settings):
        del settings[name]
    ReplySettings.parse_keywords(settings)
    if not (is_model(model) and read_manifest(model).kind == "thinking"):
        return tercet.ChatModel.load(model, **load_options)
    if load_options.pop("backward"):
        raise SettingError(f"{model} is a thinking model, which ranks its own plans. Omit --backward.")
    return tercet.Thinker.load(model, **load_options)


@click.group()
def chat() -> None:
    """Reply models, with ranking by maximum mutual information."""


@chat.command("prepare")
@options.files_argument
@click.option("-o", "--output", required=True, metavar="FILE", help="JSON Lines file for the dialogues.")
@click.option("--valid", metavar="FILE", help="Hold out the latest chats for validation, in this file.")
@options.add_settings_options(PrepareSettings)
@options.force_file_option
@options.json_option
def prepare_dialogues(files: tuple[str, ...], output: str, valid: str | None, as_json: bool, **settings: Any) -> None:
    """Convert chat exports, Reddit dumps, and zips or directories of them to training dialogues."""
    from tercet.corpus.report import NoDialoguesError

    prompt_for_speaker(files, settings)
    try:
        report = tercet.prepare_dialogues(files, output, valid, **settings)
    except NoDialoguesError as error:
        options.print_result(error.report, str(error.report), as_json, [output, valid])
        raise
    options.print_result(report, str(report), as_json, [output, valid])


@chat.command("train")
@options.files_argument
@options.add_training_options(ChatSettings)
def train_model(files: tuple[str, ...], output: str, as_json: bool, **settings: Any) -> None:
    """Train a forward and a backward model on chat exports, or on prepared dialogues."""
    if not settings.get("from_model"):  # whose speaker applies
        prompt_for_speaker(files, settings)
    manifest = tercet.train_chat(files, output, start_time=options.START_TIME, **settings)
    options.print_manifest(manifest, output, as_json)
    if "report" in manifest.results and not as_json and not get_rank():
        from tercet.chat.report.figures import format_report

        figures = manifest.results["report"]
        contents = ", with the person's replies beside the bot's" * bool(figures["replies"])
        click.echo(f"\n{format_report(figures)}\nThe report{contents}: {Path(output, REPORT_FILE)}")


@chat.command("reinforce")
@click.argument("model")
@options.files_argument
@options.add_training_options(ReinforceSettings)
def reinforce_model(model: str, files: tuple[str, ...], output: str, as_json: bool, **settings: Any) -> None:
    """Tune MODEL by policy gradient on the MMI reward, over the histories in FILES."""
    manifest = tercet.reinforce_chat(model, files, output, start_time=options.START_TIME, **settings)
    options.print_manifest(manifest, output, as_json)


@chat.command("audit")
@click.argument("model")
@options.files_argument
@options.add_settings_options(AuditSettings)
@options.json_option
def audit_model(model: str, files: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Try to extract the training messages in FILES from MODEL, by prefix and by question."""
    AuditSettings.parse_keywords(settings)
    bot = _load_model(model, {"backward": None, "device": settings["device"], "precision": "auto"})
    report = tercet.audit_chat(bot, files, **settings)
    options.print_result(report, str(report), as_json)


@chat.command("export")
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="PATH", help="GGUF file, or directory for transformers.")
@options.add_settings_options(ChatExportSettings)
@click.option("--force", is_flag=True, help="Replace an existing export.")
@options.json_option
def export_model(model: str, output: str, as_json: bool, **settings: Any) -> None:
    """Export MODEL for llama.cpp and Ollama, or for transformers. The guards and MMI run only in Tercet."""
    report = tercet.export_chat(model, output, **settings)
    options.print_result(report, str(report), as_json, [output])


@chat.command("reply")
@_add_model_options
@click.argument("turns", nargs=-1, required=True)
@options.add_settings_options(ReplySettings)
@options.json_option
def print_reply(model: str, turns: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Reply to TURNS, oldest first. --json adds the candidates and their scores."""
    reply = _load_model(model, settings).reply(turns, **settings)
    options.print_result(reply, reply.text, as_json)


@chat.command("talk")
@_add_model_options
@options.add_settings_options(ReplySettings)
def start_conversation(model: str, **settings: Any) -> None:
    """Chat with a model interactively, one message per line."""
    run_conversation(Conversation(_load_model(model, settings), **settings))


@chat.command("score")
@click.option("--replies", required=True, metavar="FILE", help="One reply per line.")
@click.option(
    "--references", required=True, multiple=True, metavar="FILE", help="A reference for each reply; repeatable."
)
@options.encoding_option
@options.json_option
def score_replies(replies: str, references: tuple[str, ...], encoding: str, as_json: bool) -> None:
    """Score replies by NIST, BLEU, METEOR, Entropy, Dist and length."""
    from tercet.chat.evaluate import score_files

    scores = score_files(replies, references, encoding)
    options.print_result(scores, "\n".join(f"{name:<9}{value:8.4f}" for name, value in vars(scores).items()), as_json)


@chat.command("evaluate")
@_add_model_options
@click.argument("file")
@click.option(
    "--decode",
    "methods",
    multiple=True,
    default=DECODING_METHODS,
    type=click.Choice(DECODING_METHODS),
    help="Decoding method; repeatable. By default, all.",
)
@click.option(
    "--limit",
    type=click.IntRange(1),
    help="Use this many contexts, evenly spaced over the file; for likeness, the latest, by default 300.",
)
@click.option("--speaker", multiple=True, help="The person to measure likeness to; repeatable. By default the model's.")
@options.add_settings_options(ReplySettings, *(name for name in ReplySettings.get_field_names() if name != "decode"))
@options.encoding_option
@options.json_option
def evaluate_model(
    model: str,
    file: str,
    methods: tuple[str, ...],
    limit: int | None,
    speaker: tuple[str, ...],
    encoding: str,
    as_json: bool,
    **settings: Any,
) -> None:
    """Score each decoding method on FILE, lines of {"context", "references"} or {"turns"}; and a personal bot's
    likeness. If FILE is a chat export, only likeness is measured."""
    from tercet.chat.report.evaluation import evaluate_file

    results, likeness = evaluate_file(
        lambda: _load_model(model, settings), file, methods, speaker, limit, encoding, settings
    )
    table = {name: vars(result.scores) | {"parroting": result.parroting} for name, result in results.items()}
    if as_json:
        options.print_json(table | ({"likeness": likeness} if likeness else {}))
        return
    if table:
        rows = [(name, *(row[column] for column in _TABLE_COLUMNS)) for name, row in table.items()]
        options.print_table(("", *_TABLE_COLUMNS), rows)
    if likeness:
        click.echo("\n" * bool(table) + str(likeness))
