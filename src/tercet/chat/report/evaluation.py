"""The likeness that `tercet chat evaluate` reports."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import msgspec

from tercet.chat.evaluate import EvaluationCase, EvaluationResult, disable_memory, evaluate_chat, read_cases
from tercet.chat.model import ChatModel
from tercet.chat.reply_model import ReplyModel
from tercet.chat.report.likeness import MIN_REPLIES, Likeness, fit_authorship, measure_likeness
from tercet.chat.report.turns import Turn, generate_replies, list_turns
from tercet.corpus.dialogues import Dialogue
from tercet.corpus.files import Inputs, copy_pipes_to_files
from tercet.corpus.readers.formats import find_exports
from tercet.corpus.sampling import sample_reservoir
from tercet.corpus.settings import ExportSettings
from tercet.corpus.speaker_labels import SpeakerSelection
from tercet.corpus.training_data import iter_training_dialogues
from tercet.corpus.validation_split import count_validation_replies
from tercet.errors import InputError, ModelError, SettingError
from tercet.keywords.chat import ReplyKeywords
from tercet.lm.names import SCRATCH_BASES
from tercet.progress import logger
from tercet.storage import Manifest, PathLike, is_model, read_manifest
from tercet.storage.private_settings import REDACTED

DEFAULT_REPLY_COUNT = 300

_MAX_DIALOGUES = 200_000  # that are held in memory
_MAX_CLASSIFIER_TURNS = 12_000


class Evaluation(NamedTuple):
    results: dict[str, EvaluationResult]  # by decoding method
    likeness: Likeness | None


def evaluate_likeness(
    model: ReplyModel[Any] | PathLike,
    inputs: Inputs,
    *,
    speaker: str | Sequence[str] | None = None,
    limit: int = DEFAULT_REPLY_COUNT,
    encoding: str = "utf-8",
    **options: Unpack[ReplyKeywords],
) -> Likeness:
    """Compare the replies of `model` with the latest `limit` of a person's in `inputs`: exports or prepared files.

    The authorship classifier is trained on the earlier turns. `speaker` is by default the one that `model` learned.
    """
    bot = model if isinstance(model, ReplyModel) else ChatModel.load(model)
    return _compare_replies(bot, _read_dialogues(inputs, encoding), speaker, limit, options)


def evaluate_file(
    load_model: Callable[[], ReplyModel[Any]],
    file: PathLike,
    decoding_methods: Sequence[str],
    speaker: Sequence[str],
    limit: int | None,
    encoding: str,
    options: Any,
) -> Evaluation:
    """Score each decoding method unless `file` is an export, and measure likeness if there is a person.

    `load_model` is slow, so it is called after `file` is validated.
    """
    with copy_pipes_to_files(file) as paths:
        cases = _read_cases_unless_export(paths, encoding, limit)
        bot = load_model()
        results = evaluate_chat(bot, cases, decoding_methods, **options) if cases else {}
        if cases and not speaker and not _find_manifest(bot).settings.get("speaker"):
            return Evaluation(results, None)
        try:
            is_dialogues = not cases or all(case.turns for case in cases)
            dialogues = (
                _read_dialogues(paths, encoding) if is_dialogues else _convert_cases(read_cases(paths[0], encoding))
            )
            return Evaluation(results, _compare_replies(bot, dialogues, speaker, limit or DEFAULT_REPLY_COUNT, options))
        except (InputError, SettingError) as error:
            if not results:
                raise
            logger.warning(f"Likeness is omitted. {error}")
            return Evaluation(results, None)


def _read_cases_unless_export(paths: Sequence[Path], encoding: str, limit: int | None) -> list[EvaluationCase]:
    try:
        return read_cases(paths[0], encoding, limit)
    except InputError as error:
        try:
            is_export = bool(find_exports(paths, None, encoding).sources.keys() - {"turns"})
        except InputError:
            is_export = False
        if not is_export:
            raise error from None
        return []


def _read_dialogues(inputs: Inputs, encoding: str) -> list[Dialogue]:
    return sample_reservoir(iter_training_dialogues(inputs, ExportSettings(encoding=encoding)), _MAX_DIALOGUES)[0]


def _convert_cases(cases: Sequence[EvaluationCase]) -> list[Dialogue]:
    return [Dialogue([*case.context, case.references[0]]) for case in cases]


def _find_manifest(bot: ReplyModel[Any]) -> Manifest:
    """Return the manifest of the directory that `bot` was loaded from, or an empty one."""
    if isinstance(bot, ChatModel) and bot.is_fine_tuned and is_model(directory := Path(bot.forward_model.name).parent):
        return read_manifest(directory)
    return Manifest("chat")


def _compare_replies(
    bot: ReplyModel[Any], dialogues: list[Dialogue], speaker: str | Sequence[str] | None, limit: int, options: Any
) -> Likeness:
    if limit < MIN_REPLIES:
        raise SettingError(f"Likeness needs a --limit of at least {MIN_REPLIES}, not {limit}.", "limit")
    manifest, settings = _find_manifest(bot), bot.parse_reply_options(disable_memory(bot, options))
    own_speakers = _select_speakers(dialogues, speaker or manifest.settings.get("speaker"))
    turns = list_turns([_assign_alternate_turns(dialogue) for dialogue in dialogues], own_speakers)
    training, held_out = _split_turns(turns, limit, manifest.data.get("last_date", ""))
    cases, other_texts = [t for t in held_out if t.is_own_reply], [t.text for t in held_out if not t.is_own]
    classifier = fit_authorship(training, held_out, _MAX_CLASSIFIER_TURNS)
    replies = generate_replies(bot, cases, settings)
    base_replies = _generate_base_replies(bot, manifest, cases, settings.seed) if classifier else []
    return measure_likeness(classifier, cases, replies, other_texts, base_replies, settings.seed)


def _select_speakers(dialogues: Sequence[Dialogue], speaker: str | Sequence[str] | None) -> Collection[str]:
    labels = list(dict.fromkeys(label for dialogue in dialogues for label in dialogue.speakers or () if label))
    names = [] if speaker == REDACTED else ExportSettings(speaker=speaker).speaker_names
    selected = SpeakerSelection(names).select_speakers(labels) if names else set()
    if labels and not selected:
        problem = f"No speaker is named {' or '.join(names)}" if names else "Likeness is measured for one person"
        raise InputError(f"{problem}. Pass --speaker with one of: {', '.join(labels[:20])}.")
    return selected


def _assign_alternate_turns(dialogue: Dialogue) -> Dialogue:
    """Without speakers or weights, the last turn and every second one before it are the person's."""
    if dialogue.speakers or dialogue.weights:
        return dialogue
    return msgspec.structs.replace(dialogue, weights=[index % 2 for index in range(len(dialogue.turns), 0, -1)])


def _split_turns(turns: list[Turn], limit: int, last_trained_date: str) -> tuple[list[Turn], list[Turn]]:
    """Hold out up to `limit` of the latest replies: those that follow the training, or else as many as it held out."""
    indices = [index for index, turn in enumerate(turns) if turn.is_own_reply]
    if len(indices) < 2 * MIN_REPLIES:
        raise InputError(
            f"Likeness needs at least {2 * MIN_REPLIES} replies of the person, and the input has {len(indices)}. "
            "Pass more chats."
        )
    unseen = [i for i in indices[len(indices) // 2 :] if last_trained_date and turns[i].date > last_trained_date]
    if len(unseen) < MIN_REPLIES:
        unseen = indices[-max(MIN_REPLIES, count_validation_replies(len(indices))) :]
        logger.warning(
            f"No dates show which replies are held out, so likeness uses at most the last {len(unseen):,}. "
            "If the bot was trained on any of them, it is overestimated: pass newer chats."
        )
    start = unseen[-limit:][0]
    return turns[:start], turns[start:]


def _generate_base_replies(bot: ReplyModel[Any], manifest: Manifest, cases: Sequence[Turn], seed: int) -> list[str]:
    """Return samples of the untuned base, or none if there is no pretrained base or it cannot be loaded."""
    name = manifest.settings.get("base")
    if not isinstance(bot, ChatModel) or not name or name in SCRATCH_BASES:
        return []
    try:
        base = ChatModel.load(name, device=bot.forward_model.device)
    except ModelError as error:
        logger.warning(f"The untuned base is omitted. {error}")
        return []
    base.window = min(base.window, bot.window)
    return generate_replies(base, cases, base.parse_reply_options({"decode": "sample", "seed": seed}))
