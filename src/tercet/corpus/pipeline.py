"""The two passes over exports: spool and count the messages, then assemble dialogues, in parallel for large inputs."""

import functools
import gc
import itertools
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tercet.corpus.assembly import DialogueBatch
from tercet.corpus.blocklist import load_blocklist
from tercet.corpus.deletions import report_deletions
from tercet.corpus.dialogues import Dialogue
from tercet.corpus.filters import FilterContext, select_filters
from tercet.corpus.monologues import get_monologue_messages, iter_monologues
from tercet.corpus.personal_exports import is_personal_export
from tercet.corpus.readers.formats import Exports
from tercet.corpus.report import (
    MAX_REPORTED_SPEAKERS,
    NoDialoguesError,
    PrepareReport,
    RemovalSummary,
    limit_speaker_counts,
)
from tercet.corpus.revisions import select_latest_revisions
from tercet.corpus.settings import ExportSettings, create_masker
from tercet.corpus.speaker_labels import CONTACT_ADDRESS, SpeakerLabeler, SpeakerSelection, mask_names
from tercet.corpus.spool import MessageSpool, decode_conversations
from tercet.corpus.trigrams import TrigramCounts
from tercet.parallel import get_worker_count, iter_parallel_results
from tercet.privacy.masking import Masker
from tercet.progress import track_progress
from tercet.text.word_hashing import scan_texts

_READ_BATCH_SIZE = 1024  # messages
_MIN_PARALLEL_MESSAGES = 400_000  # with fewer, starting the processes takes longer than they save
_MAX_PROCESSES = 4  # more would wait for the sort
_MAX_MESSAGE_CHARS = 1_000_000

_worker_arguments: list[Any] = []  # in a worker process, the arguments of `_assemble_batch` after the first


class _AssembledBatch(NamedTuple):
    batch: DialogueBatch
    one_sided_count: int  # of messages
    deleted_count: int  # likewise


def _initialize_worker(*arguments: Any) -> None:
    _worker_arguments[:] = arguments
    gc.set_threshold(100_000)  # a batch allocates many lists and no cycles


def _assemble_in_worker(message_batch: str) -> _AssembledBatch:
    return _assemble_batch(message_batch, *_worker_arguments)


def _assemble_batch(
    message_batch: str,
    settings: ExportSettings,
    context: FilterContext,
    masker: Masker,
    include_monologues: bool,
    include_unanswered: bool,
) -> _AssembledBatch:
    monologues, conversations, deleted_count = [], [], 0
    for conversation, count in map(select_latest_revisions, decode_conversations(message_batch)):
        deleted_count += count
        if messages := get_monologue_messages(conversation):
            monologues.append(messages)
        else:
            conversations.append(conversation)
    batch = DialogueBatch(conversations, settings, context, masker, include_monologues, include_unanswered)
    if not include_monologues:
        return _AssembledBatch(batch, sum(map(len, monologues)), deleted_count)
    for messages in monologues:
        batch.dialogues += iter_monologues(messages, settings, context, masker, batch.removals, batch.masked_counts)
    return _AssembledBatch(batch, 0, deleted_count)


class DialoguePipeline:
    """Converts exports to dialogues, once. `report` is complete when `iter_batches` is exhausted.

    With `include_monologues`, each run of messages that forms no dialogue is a `Dialogue` with a turn per message.
    `on_unanswered` receives each batch's turns of the selected speakers that are in no dialogue, such as a first turn
    that its speaker never followed with a reply. Each is a `Dialogue` of one turn.
    """

    def __init__(
        self,
        exports: Exports,
        settings: ExportSettings,
        include_monologues: bool = False,
        requires_all_speakers: bool = True,
        on_unanswered: Callable[[list[Dialogue]], object] | None = None,
    ) -> None:
        self._on_unanswered = on_unanswered
        self.exports, self.settings, self.include_monologues = exports, settings, include_monologues
        self.masker = create_masker(settings)  # replaced when the participants are known
        self.context = FilterContext(load_blocklist(settings.blocklist, settings.encoding), TrigramCounts())
        self.report = PrepareReport(
            filters=settings.filters,
            formats={name: len(sources) for name, sources in exports.sources.items()},
            skipped=list(map(str, exports.skipped)),
            damaged=exports.errors,
            removed={name: RemovalSummary() for name in select_filters(settings)},
        )
        self._selection, self._requires_all_speakers = SpeakerSelection(settings.speaker_names), requires_all_speakers

    def iter_batches(self) -> Iterator[list[Dialogue]]:
        """Yield batches of dialogues, with their threads numbered from 1."""
        thread_count, previous_thread, deleted_count = 0, None, 0
        with tempfile.TemporaryDirectory() as temporary_directory:
            spool = MessageSpool(Path(temporary_directory))
            # A second thread counts trigrams while this one parses.
            for _ in iter_parallel_results(self._count_trigrams, self._iter_spooled_texts(spool), 1):
                pass
            self._check_speakers()
            labeler = SpeakerLabeler(self.masker)
            with track_progress("threading") as update_progress:
                for batch, one_sided_count, batch_deleted_count in self._assemble_batches(spool):
                    deleted_count += batch_deleted_count
                    self.report.one_sided += one_sided_count
                    for dialogue in batch.dialogues:
                        thread_count += dialogue.thread != previous_thread
                        previous_thread, dialogue.thread = dialogue.thread, thread_count
                    labeler.label_dialogues(batch.dialogues + batch.unanswered)
                    self.report.add_dialogues(batch.dialogues)
                    self.report.masked += batch.masked_counts
                    for name, summary in batch.removals.items():
                        self.report.removed[name].merge_summary(summary)
                    update_progress(spool.read_count / max(spool.message_count, 1))
                    yield batch.dialogues
                    if self._on_unanswered:
                        self._on_unanswered(batch.unanswered)
        report_deletions(deleted_count)
        if not self.report.dialogues:
            raise NoDialoguesError(f"No dialogue is left: {self._explain_empty_result()}", self.report)

    def _iter_spooled_texts(self, spool: MessageSpool) -> Iterator[list[str]]:
        """Add all messages to `spool`, and yield the texts of each batch."""
        report, speaker_counts = self.report, Counter[str | None]()
        with track_progress("reading") as update_progress:
            for batch in itertools.batched(self.exports.iter_messages(), _READ_BATCH_SIZE):
                for message in batch:
                    message.text = message.text.strip()
                    if len(message.text) > _MAX_MESSAGE_CHARS:
                        report.damaged.add_error(
                            f"{message.conversation_id}: a message has over {_MAX_MESSAGE_CHARS:,} characters"
                        )
                        message.text = ""
                    if not message.text and message.is_in_timeline and message.speaker:
                        self.exports.participants.add(message.speaker)
                speakers = [message.speaker for message in batch if message.text]
                speaker_counts.update(speakers)
                if self._selection.unmatched_names:
                    self._selection.select_speakers(speakers)
                speaker_counts = limit_speaker_counts(speaker_counts)
                spool.add_messages(batch)
                report.messages += len(batch)
                report.not_speech += len(batch) - len(speakers)
                update_progress(0, f"{report.messages:,} messages")
                yield [message.text for message in batch]
        self.masker = create_masker(self.settings, [*filter(None, speaker_counts), *sorted(self.exports.participants)])
        self._report_speakers(speaker_counts)
        if not (self.settings.speaker or self.include_monologues):
            report.has_mixed_speakers = is_personal_export(report.formats, report.speakers)
        # The reason may quote a cell. The location before it is not masked.
        for index, example in enumerate(report.damaged.examples):
            location, separator, reason = example.partition(": ")
            report.damaged.examples[index] = location + separator + self.masker.mask_text(reason)

    def _report_speakers(self, speaker_counts: Counter[str | None]) -> None:
        """Mask contact addresses, but not names, which --speaker takes."""
        counts = {name: count for name, count in speaker_counts.most_common(MAX_REPORTED_SPEAKERS) if name}
        addresses = list(filter(CONTACT_ADDRESS.search, counts))
        labels = dict(zip(addresses, mask_names(addresses, self.masker), strict=True))
        for rank, (name, count) in enumerate(counts.items(), 1):
            label = labels.get(name, name)
            self.report.speakers[f"{label} #{rank}" if label in self.report.speakers else label] = count

    def _check_speakers(self) -> None:
        names, report = self._selection.unmatched_names, self.report
        if not self._selection.is_satisfied(self._requires_all_speakers) and report.messages > report.not_speech:
            raise NoDialoguesError(f"--speaker: {report.describe_unknown_speaker(names)}", report)

    def _count_trigrams(self, texts: list[str]) -> None:
        if "bland" in self.report.removed:
            self.context.trigram_counts.add_texts(scan_texts(texts))

    def _assemble_batches(self, spool: MessageSpool) -> Iterator[_AssembledBatch]:
        arguments = self.settings, self.context, self.masker, self.include_monologues, bool(self._on_unanswered)
        process_count = min(get_worker_count(), _MAX_PROCESSES)
        if spool.message_count < _MIN_PARALLEL_MESSAGES or process_count == 1:
            return (_assemble_batch(batch, *arguments) for batch in spool.iter_batches())
        import loky  # unlike the standard library's pool, it neither forks nor runs the caller's script again

        create_executor = functools.partial(
            loky.ProcessPoolExecutor, initializer=_initialize_worker, initargs=arguments
        )
        return iter_parallel_results(_assemble_in_worker, spool.iter_batches(), process_count, create_executor)

    def _explain_empty_result(self) -> str:
        report = self.report
        if report.messages == report.not_speech:
            if report.damaged.count:
                return f"no record could be read. {report.damaged.examples[0]}. Check the file and --format."
            return "the input has no message with text. Check the file and --format."
        if report.one_sided and (len(report.speakers) == 1 or report.one_sided == report.messages - report.not_speech):
            return (
                "the export holds only one side of each chat, and a dialogue needs two speakers. "
                "Pass it to `tercet words train` or `tercet concepts`, which learn from its messages."
            )
        counts = Counter({name: summary.count for name, summary in report.removed.items() if summary.count})
        if counts:
            causes = ", ".join(f"the {name} filter removed {count:,}" for name, count in counts.most_common())
            return f"{causes}. Try --filters {'standard' if report.filters == 'paper' else 'none'}."
        return "no message replies to another speaker. A dialogue needs two speakers within --session-gap minutes."
