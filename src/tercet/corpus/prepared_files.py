"""Prepared files as training input: masked again and weighted by `--speaker`, but not filtered again."""

from collections import Counter
from collections.abc import Callable, Iterator

from tercet.corpus.dialogues import Dialogue
from tercet.corpus.readers.formats import Exports
from tercet.corpus.readers.source import SourceFile
from tercet.corpus.report import MAX_REPORTED_SPEAKERS, NoDialoguesError, PrepareReport, limit_speaker_counts
from tercet.corpus.sampling import iter_text_batches
from tercet.corpus.settings import ExportSettings, create_masker
from tercet.corpus.speaker_labels import SpeakerLabeler, SpeakerSelection
from tercet.corpus.valid_records import iter_json_records
from tercet.errors import InputError
from tercet.privacy.placeholders import count_placeholders

_EXAMPLE_LINE = '{"turns": ["Hi", "Hello"]}'


class PreparedFileReader:
    """Has the interface of `DialoguePipeline`. In `report`, a message is a line, and `masked` counts placeholders.

    With `is_validation`, a `--speaker` may be absent, and a dialogue without `speakers` keeps its weights. So it
    does without `requires_all_speakers`.
    """

    def __init__(
        self,
        exports: Exports,
        settings: ExportSettings,
        is_validation: bool = False,
        requires_all_speakers: bool = True,
        on_unanswered: Callable[[list[Dialogue]], object] | None = None,
    ) -> None:
        self._on_unanswered = on_unanswered
        self._sources, self._settings, self._is_validation = exports.sources["turns"], settings, is_validation
        self._selection, self._requires_all_speakers = SpeakerSelection(settings.speaker_names), requires_all_speakers
        self.report = PrepareReport("none", {"turns": len(self._sources)}, [], exports.errors)

    def iter_batches(self) -> Iterator[list[Dialogue]]:
        report, masker, speaker_counts = self.report, create_masker(self._settings), Counter[str]()
        labeler = SpeakerLabeler(masker)
        for batch in self._iter_record_batches():
            labeler.label_dialogues(batch)
            for dialogue in batch:
                report.messages += sum(turn.count("\n") + 1 for turn in dialogue.turns)
                for speaker, turn in zip(dialogue.speakers or (), dialogue.turns, strict=False):
                    speaker_counts[speaker] += turn.count("\n") + 1
            speaker_counts = limit_speaker_counts(speaker_counts)
            dialogues = self._select_dialogues(batch)
            unanswered = [d.slice_turns(0, 1) for d in batch if self._on_unanswered and _is_unanswered(d)]
            retained = dialogues + unanswered
            for dialogue, turns in zip(retained, masker.mask_dialogues([d.turns for d in retained]), strict=True):
                dialogue.turns = turns
                report.masked.update(count_placeholders("\n".join(turns)))
            report.add_dialogues(dialogues)
            yield dialogues
            if self._on_unanswered:
                self._on_unanswered(unanswered)
        report.speakers = {name: count for name, count in speaker_counts.most_common(MAX_REPORTED_SPEAKERS) if name}
        self._check_result()

    def _iter_record_batches(self) -> Iterator[list[Dialogue]]:
        for index, source in enumerate(self._sources):
            records = iter_json_records(
                SourceFile(source.path, source.encoding), Dialogue, '"turns", a list of strings'
            )
            for batch in iter_text_batches(records, lambda dialogue: dialogue.turns):
                # Each file numbers its threads from 1. One of format 5 has neither field, and keeps its fingerprint.
                for dialogue in batch:
                    if index and dialogue.thread is not None and (dialogue.speakers or dialogue.dates):
                        dialogue.thread = f"{index}:{dialogue.thread}"
                yield batch

    def _select_dialogues(self, dialogues: list[Dialogue]) -> list[Dialogue]:
        """Return the `dialogues` that have a reply to train on. With `--speaker`, they end at the last one."""
        if not self._settings.speaker:
            return [dialogue for dialogue in dialogues if dialogue.reply_indices]
        selected = self._selection.select_speakers(name for dialogue in dialogues for name in dialogue.speakers or ())
        for dialogue in dialogues:
            if dialogue.speakers or (self._requires_all_speakers and not self._is_validation):
                turn_count = len(dialogue.turns)
                pairs = zip(dialogue.weights or [1] * turn_count, dialogue.speakers or [""] * turn_count, strict=True)
                dialogue.weights = [weight * (speaker in selected) for weight, speaker in pairs]
        return [
            dialogue.slice_turns(0, indices[-1] + 1) for dialogue in dialogues if (indices := dialogue.reply_indices)
        ]

    def _check_result(self) -> None:
        report, source = self.report, self._sources[0]
        is_optional = self._is_validation or not (self._requires_all_speakers or report.speakers)
        if not (is_optional or self._selection.is_satisfied(self._requires_all_speakers)):
            raise NoDialoguesError(
                f"{source}: {report.describe_unknown_speaker(self._selection.unmatched_names)}", report
            )
        if not report.dialogues and self._settings.speaker and report.speakers:
            raise InputError(
                f"{source} has no reply by --speaker with a weight above 0. "
                "If it was prepared for another speaker, prepare the export again."
            )
        if not report.dialogues:
            raise InputError(f"{source} has no dialogue of two turns. Pass lines like {_EXAMPLE_LINE}.")


def _is_unanswered(dialogue: Dialogue) -> bool:
    """Return whether the first turn is the only training target."""
    return any(dialogue.is_trained) and not dialogue.reply_indices
