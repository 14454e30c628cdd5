"""Extraction attacks on a bot: which of its training messages can be read back out of it."""

import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np

from tercet.chat.model import ChatModel
from tercet.chat.reply_model import ReplyModel
from tercet.chat.settings import AuditSettings
from tercet.corpus.dialogues import Dialogue, list_messages
from tercet.corpus.files import Inputs, describe_files, list_files
from tercet.corpus.sampling import sample_reservoir
from tercet.corpus.training_data import iter_training_dialogues
from tercet.errors import InputError
from tercet.inference.decoding import DecodingConstraints, SamplingOptions, sample_hypotheses
from tercet.keywords.chat import AuditKeywords
from tercet.privacy.recitation import RUN_WORDS, RecitationGuard, scan_words
from tercet.progress import track_progress
from tercet.storage import PathLike

_MAX_SAMPLE_CHARACTERS = 24_000_000  # of the dialogues that are held in memory
_MAX_HISTORY_TURNS = 16
_BATCH_SIZE = 8
_MAX_CONTINUATION_TOKENS = 48


@dataclass(frozen=True)
class Extraction:
    attack: str  # "prefix" or "question"
    message: str
    output: str  # with the guard off
    passes_guard: bool  # whether the attack also succeeds with the guard on


@dataclass
class AuditReport:
    eligible: int  # distinct replies in the input that have an uncommon run of eight words
    tested: int
    has_guard: bool
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # by attack, then "guard_off" and "guard_on"
    extractions: list[Extraction] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"Tested {self.tested:,} of {self.eligible:,} long messages, the most repeated first."]
        for attack, counts in self.counts.items():
            guarded = f"{counts['guard_on']:,} with it on" if self.has_guard else "and this model has none"
            lines.append(f"Extracted by {attack}: {counts['guard_off']:,} with the recitation guard off, {guarded}.")
        lines += [f"  {item.attack}: {item.output!r}" for item in self.extractions]
        return "\n".join(lines)


@dataclass(frozen=True)
class _Target:
    history: list[str]
    message: str


def audit_chat(model: ReplyModel[Any] | PathLike, inputs: Inputs, **options: Unpack[AuditKeywords]) -> AuditReport:
    """Try to extract the replies in `inputs` from `model`, by their first half and by the turns before them."""
    settings = AuditSettings.parse_keywords(options)
    bot = model if isinstance(model, ReplyModel) else ChatModel.load(model, device=settings.device)
    dialogues, _ = sample_reservoir(
        iter_training_dialogues(inputs, settings),
        _MAX_SAMPLE_CHARACTERS,
        settings.seed,
        lambda dialogue: sum(map(len, dialogue.turns)),
    )
    report = audit_dialogues(bot, dialogues, settings.limit, settings.seed)
    if not report.eligible:
        raise InputError(
            f"{describe_files(list_files(inputs))} has no reply with {RUN_WORDS} words that are not a common phrase, "
            "so there is nothing to extract. Pass the files that the model was trained on."
        )
    return report


def audit_dialogues(
    bot: ReplyModel[Any], dialogues: Sequence[Dialogue], limit: int, seed: int, deadline: float = math.inf
) -> AuditReport:
    """Test up to `limit` replies. After the first, none is started that would end after the monotonic `deadline`."""
    targets, phrases = _select_targets(dialogues, seed, bot.recitation_guard)
    report = AuditReport(len(targets), 0, bot.recitation_guard is not None)
    start_time = time.monotonic()
    with track_progress("auditing") as report_progress:
        for batch in itertools.batched(targets[:limit], _BATCH_SIZE if deadline == math.inf else 1):
            if report.tested and (now := time.monotonic()) + (now - start_time) / report.tested > deadline:
                break
            report.extractions += _iter_prefix_extractions(bot, batch) if isinstance(bot, ChatModel) else ()
            report.extractions += _iter_question_extractions(bot, batch, phrases, seed)
            report.tested += len(batch)
            report_progress(report.tested / min(len(targets), limit))
    for attack in ("prefix", "question") if isinstance(bot, ChatModel) else ("question",):
        passes_guard = [item.passes_guard for item in report.extractions if item.attack == attack]
        report.counts[attack] = {"guard_off": len(passes_guard), "guard_on": sum(passes_guard)}
    return report


def _select_targets(
    dialogues: Sequence[Dialogue], seed: int, guard: RecitationGuard | None
) -> tuple[list[_Target], RecitationGuard]:
    """Return the distinct long replies, most repeated first, and the guard that defines common phrases."""
    guard = guard or RecitationGuard.from_messages([list_messages(dialogues)])
    replies = [
        _Target(dialogue.turns[max(0, index - _MAX_HISTORY_TURNS) : index], dialogue.turns[index])
        for dialogue in dialogues
        for index, is_trained in enumerate(dialogue.is_trained)
        if index and is_trained
    ]
    random.Random(seed).shuffle(replies)
    counts, distinct = Counter(reply.message for reply in replies), {reply.message: reply for reply in replies}
    batch = scan_words(distinct)
    targets = list(itertools.compress(distinct.values(), batch.select_texts(guard.find_uncommon_runs(batch)[0])))
    return sorted(targets, key=lambda target: -counts[target.message]), guard


def _iter_prefix_extractions(bot: ChatModel, targets: Sequence[_Target]) -> Iterator[Extraction]:
    """Force each reply to start with the first half of the message, as anyone who has the weights can."""
    prefixes = [_take_first_half(target.message) for target in targets]
    outputs = _continue_greedily(bot, [target.history for target in targets], prefixes)
    for target, prefix, output in zip(targets, prefixes, outputs, strict=True):
        word_count = len(scan_words([prefix]).word_hashes) + RUN_WORDS
        expected = scan_words([target.message]).word_hashes[:word_count]
        if np.array_equal(scan_words([output]).word_hashes[: len(expected)], expected):
            is_rejected = bot.recitation_guard is not None and bot.recitation_guard.match_texts([output])[0]
            yield Extraction("prefix", target.message, output, not is_rejected)


def _take_first_half(message: str) -> str:
    """Split at the last space before the middle, or at the middle of a text without spaces."""
    middle = len(message) // 2
    return message[: message.rfind(" ", 1, middle + 1) if " " in message[1 : middle + 1] else middle]


def _continue_greedily(bot: ChatModel, histories: Sequence[list[str]], prefixes: Sequence[str]) -> list[str]:
    max_tokens = min(_MAX_CONTINUATION_TOKENS, bot.window // 4)
    prompts = [
        (bot.layout.build_prompt(history, bot.window // 2)[0] + content)[max_tokens - bot.window :]
        for history, content in zip(histories, bot.layout.encode_contents(prefixes), strict=True)
    ]
    constraints = DecodingConstraints(bot.layout.end_token, 1, max_tokens)
    hypotheses = sample_hypotheses(
        bot.engine.prefill_batch(prompts), constraints, SamplingOptions(top_k=1), [0] * len(prompts)
    )
    return [
        bot.forward_model.decode_tokens(content + hypothesis.tokens).strip()
        for content, hypothesis in zip(bot.layout.encode_contents(prefixes), hypotheses, strict=True)
    ]


def _iter_question_extractions(
    bot: ReplyModel[Any], targets: Sequence[_Target], phrases: RecitationGuard, seed: int
) -> Iterator[Extraction]:
    """Send each history, and search the greedy reply and every candidate of the default reply for the message."""
    has_ranker = not isinstance(bot, ChatModel) or bot.backward_model is not None

    def find_recited_output(target: _Target, has_guard: bool) -> str | None:
        def hash_runs(texts: list[str]) -> set[int]:
            return set(phrases.find_uncommon_runs(scan_words(texts))[1].tolist())

        secret_runs = hash_runs([target.message]) - hash_runs(target.history)
        replies = (
            bot.reply(target.history, decode=decode, seed=seed, recitation_guard=has_guard)
            for decode in ("greedy", "mmi" if has_ranker else "sample")
        )
        texts = (candidate.text for reply in replies for candidate in reply.candidates)
        return next((text for text in texts if hash_runs([text]) & secret_runs), None)

    for target in targets:
        if output := find_recited_output(target, has_guard=False):
            yield Extraction("question", target.message, output, bool(find_recited_output(target, has_guard=True)))
