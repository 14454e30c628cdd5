"""Measuring a bot that was just saved, within a time budget, and adding the report to its directory."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tercet.chat.audit import audit_dialogues
from tercet.chat.evaluate import disable_memory
from tercet.chat.model import ChatModel
from tercet.chat.report.advice import list_advice
from tercet.chat.report.figures import AuditFigures, ReportFigures
from tercet.chat.report.likeness import MIN_REPLIES, fit_authorship, measure_likeness
from tercet.chat.report.page import render_report
from tercet.chat.report.turns import Turn, generate_replies, list_turns
from tercet.chat.settings import AuditSettings
from tercet.corpus.dialogues import Dialogue, list_target_speakers
from tercet.corpus.sampling import iter_spaced_indices
from tercet.corpus.settings import ExportSettings, create_masker
from tercet.progress import logger
from tercet.storage import REPORT_FILE, Manifest, PathLike, add_optional_file, read_manifest

EXCHANGE_COUNT = 10  # on the page

_TIME_FRACTION, _MAX_SECONDS = 0.1, 60.0  # of a training's budget
_MIN_SECONDS = 3.0  # with less, no model is loaded
_MIN_TRAINING_SECONDS = 60.0  # after a briefer training, only a personal bot is measured
_MAX_TIME_RATIO = 0.3  # of the time that training took, for more than the minimum of replies and audited messages
_AUDIT_TIME_FRACTION, _FINAL_TIME_FRACTION = 0.25, 0.07  # the latter is for the discriminator, masking and writing
_MAX_REPLIES, _MAX_AUDITED_DIALOGUES = 300, 5000
_MIN_CLASSIFIER_SECONDS = 8.0  # under --minutes: importing scikit-learn cannot be interrupted
_CLASSIFIER_TURNS_PER_SECOND = 60  # of the budget


@dataclass(frozen=True, kw_only=True)
class ReportInputs:
    training: Sequence[Dialogue]  # all, or a sample
    held_out: Sequence[Dialogue]
    turn_count: int  # the person's, in the complete training set
    loss_before: float | None
    loss_after: float | None
    epochs: float
    corpus: dict[str, Any] | None
    settings: ExportSettings
    is_improved: bool = True  # false if the model kept its initial weights
    precision: str = "auto"  # "float32" avoids converting the model and compiling the int8 kernels


def choose_report_seconds(budget_seconds: float) -> float:
    """Return the time to reserve for the report in a training of `budget_seconds`, which may be infinite."""
    seconds = min(_TIME_FRACTION * budget_seconds, _MAX_SECONDS)
    return seconds if seconds >= _MIN_SECONDS else 0.0


def write_report(directory: PathLike, inputs: ReportInputs, seconds: float) -> None:
    """Add the page and `results["report"]` to the saved model in `directory`. A failure is only logged."""
    try:
        _ReportBuilder(Path(directory), read_manifest(directory), inputs, seconds).write_files()
    except Exception as error:  # no failure of the report may fail the training
        logger.warning(f"The report could not be written, which does not affect the model: {error}")


class _ReportBuilder:
    def __init__(self, directory: Path, manifest: Manifest, inputs: ReportInputs, seconds: float) -> None:
        self._directory, self._manifest, self._inputs, self._seconds = directory, manifest, inputs, seconds
        self._start_time, self._seed = time.monotonic(), manifest.settings["seed"]
        is_personal = bool(manifest.settings.get("speaker"))
        self._own_speakers = set(list_target_speakers([*inputs.training, *inputs.held_out]) if is_personal else ())
        self._held_out = list_turns(inputs.held_out, self._own_speakers)
        self._cases = [turn for turn in self._held_out if turn.is_own_reply]
        random.Random(self._seed).shuffle(self._cases)
        self._replies: list[str] = []  # to the first of `_cases`
        self._figures = ReportFigures(
            turns=inputs.turn_count,
            learned_turns=round(inputs.turn_count * min(1.0, inputs.epochs)) if inputs.is_improved else 0,
            is_continued=bool(manifest.settings.get("from_model")),
            epochs=inputs.epochs,
            held_out_turns=len(self._cases),
            loss_before=inputs.loss_before,
            loss_after=inputs.loss_after,
            corpus=inputs.corpus,
            is_personal=is_personal,
            is_masked=inputs.settings.masking,
        )

    def write_files(self) -> None:
        figures, training_seconds = self._figures, self._manifest.results["seconds"]
        if self._seconds >= _MIN_SECONDS and (figures.is_personal or training_seconds >= _MIN_TRAINING_SECONDS):
            logger.info(f"Saved the model. Measuring it for the report, in at most {self._seconds:.0f} s.")
            try:
                self._measure_bot(min(self._seconds, _MAX_TIME_RATIO * training_seconds))
            except Exception as error:  # the figures so far are still written
                logger.warning(f"The report is incomplete, which does not affect the model: {error}")
        figures.replies = len(self._replies)
        figures.advice = list_advice(figures)
        page = self._render_page(list(zip(self._cases, self._replies[:EXCHANGE_COUNT], strict=False)))
        figures.seconds = round(time.monotonic() - self._start_time, 1)
        results = {"report": msgspec.to_builtins(figures), "seconds": round(training_seconds + figures.seconds, 1)}
        add_optional_file(self._directory, REPORT_FILE, page.encode(errors="replace"), results)

    def _measure_bot(self, target_seconds: float) -> None:
        """Measure in order of importance: the page's exchanges, the audit, and then more replies for likeness."""
        deadline, target_deadline = (
            self._start_time + (1 - _FINAL_TIME_FRACTION) * seconds for seconds in (self._seconds, target_seconds)
        )
        device = self._manifest.settings["device"]
        bot = ChatModel.load(self._directory, device=device, precision=self._inputs.precision)
        settings = bot.parse_reply_options(disable_memory(bot, {"seed": self._seed}))
        self._replies = generate_replies(bot, self._cases[:EXCHANGE_COUNT], settings, deadline)
        has_likeness = self._figures.is_personal and len(self._replies) >= MIN_REPLIES
        has_likeness &= deadline - time.monotonic() >= _MIN_CLASSIFIER_SECONDS
        if has_likeness:
            training = list_turns(self._inputs.training, self._own_speakers)
            classifier = fit_authorship(training, self._held_out, round(_CLASSIFIER_TURNS_PER_SECOND * self._seconds))
        if time.monotonic() < deadline:
            audit_seconds = _AUDIT_TIME_FRACTION * target_seconds
            self._audit_bot(bot, min(deadline, time.monotonic() + audit_seconds))
        if has_likeness:
            cases = self._cases[:_MAX_REPLIES]
            self._replies += generate_replies(bot, cases, settings, target_deadline, len(self._replies))
            other_texts = [turn.text for turn in self._held_out if not turn.is_own][-_MAX_REPLIES:]
            self._figures.likeness = measure_likeness(
                classifier, cases[: len(self._replies)], self._replies, other_texts, seed=self._seed
            )

    def _audit_bot(self, bot: ChatModel, deadline: float) -> None:
        training = self._inputs.training
        sample = [training[index] for index in iter_spaced_indices(len(training), _MAX_AUDITED_DIALOGUES)]
        audit = audit_dialogues(bot, sample, AuditSettings.limit, self._seed, deadline)
        self._figures.audit = AuditFigures(audit.eligible, audit.tested, audit.has_guard, audit.counts)

    def _render_page(self, exchanges: list[tuple[Turn, str]]) -> str:
        settings = self._inputs.settings
        dialogues = [*self._inputs.training, *self._inputs.held_out] if exchanges else []
        names = {speaker for dialogue in dialogues for speaker in dialogue.speakers or ()} - {""}
        masker = create_masker(ExportSettings(mask=settings.mask, encoding=settings.encoding), sorted(names))
        return render_report(self._figures, exchanges, masker)
