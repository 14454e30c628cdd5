"""The report of what `chat prepare` read, removed and wrote. Its field names are those of the `--json` output."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tercet.corpus.dialogues import Dialogue
from tercet.corpus.readers.source import ParseErrors
from tercet.errors import InputError

_MAX_EXAMPLES, _MAX_EXAMPLE_CHARS = 3, 100
_MAX_LISTED_ITEMS = 10
_MAX_COUNTED_SPEAKERS = 500_000
MAX_REPORTED_SPEAKERS = 50


@dataclass
class RemovalSummary:
    """The number of texts that one filter removed, and the first few of them."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add_text(self, text: str) -> None:
        self.count += 1
        if len(self.examples) < _MAX_EXAMPLES:
            line = " ".join("".join(c if c.isprintable() else " " for c in text[: 2 * _MAX_EXAMPLE_CHARS]).split())
            self.examples.append(line[:_MAX_EXAMPLE_CHARS] + "…" * (len(line) > _MAX_EXAMPLE_CHARS))

    def merge_summary(self, other: "RemovalSummary") -> None:
        self.count += other.count
        self.examples = (self.examples + other.examples)[:_MAX_EXAMPLES]


@dataclass
class PrepareReport:
    filters: str
    formats: dict[str, int]  # file count by format
    skipped: list[str]  # files of unknown format in a directory or a zip
    damaged: ParseErrors
    messages: int = 0
    not_speech: int = 0  # messages without text, such as media placeholders and deleted messages
    one_sided: int = 0  # messages of chats with a single speaker, which form no dialogue
    speakers: dict[str, int] = field(default_factory=dict)  # message counts of the most frequent speakers
    removed: dict[str, RemovalSummary] = field(default_factory=dict)  # by filter: messages, or dialogues with `paper`
    masked: Counter[str] = field(default_factory=Counter)
    dialogues: int = 0
    turns: int = 0
    validation_dialogues: int = 0  # included in `dialogues`
    replies: int = 0  # turns that are trained on and follow another turn; with `--speaker`, that person's
    has_mixed_speakers: bool = False  # a personal export without `--speaker`

    def add_dialogues(self, dialogues: Sequence[Dialogue]) -> None:
        self.dialogues += len(dialogues)
        self.turns += sum(len(dialogue.turns) for dialogue in dialogues)
        self.replies += sum(len(dialogue.reply_indices) for dialogue in dialogues)

    def get_counts(self) -> dict[str, Any]:
        """Return the figures that may be stored with a model: no names, paths or examples."""
        counts = {name: getattr(self, name) for name in ("messages", "not_speech", "dialogues", "turns", "replies")}
        removed = {name: summary.count for name, summary in self.removed.items() if summary.count}
        return counts | {
            "is_prepared": list(self.formats) == ["turns"],
            "masked": dict(self.masked),
            "removed": removed,
        }

    def describe_unknown_speaker(self, names: Sequence[str]) -> str:
        """Return the error message for `--speaker` values that match nobody."""
        problem = "no speaker is named " + " or ".join(f"'{name}'" for name in names)
        if not self.speakers:
            return f"{problem}. The speakers are not named in this input, so omit --speaker."
        return f"{problem}. The speakers are {', '.join(self.speakers)}."

    def __str__(self) -> str:
        lines = [
            "Format: " + ", ".join(name + f" ({count:,} files)" * (count > 1) for name, count in self.formats.items()),
            f"Messages read: {self.messages:,}"
            + f", of which {self.not_speech:,} have no text" * bool(self.not_speech),
        ]
        if self.speakers:
            lines.append("Speakers: " + _format_list([f"{name} ({count:,})" for name, count in self.speakers.items()]))
        if self.has_mixed_speakers:
            lines.append("    The replies of all of them are used. For a bot of one person, pass --speaker NAME.")
        if self.one_sided:
            lines.append(
                f"Messages in chats with one speaker: {self.one_sided:,}. "
                "They form no dialogue, but `words` and `concepts` learn from them."
            )
        if self.skipped:
            lines.append("Skipped, in no known format: " + _format_list(self.skipped))
        if self.damaged.count:
            lines += [f"Corrupt records: {self.damaged.count:,}", *(f"    {line}" for line in self.damaged.examples)]
        if self.removed:
            lines.append(
                f"{'Dialogues' if self.filters == 'paper' else 'Messages'} removed by the {self.filters} filters:"
            )
        for name, summary in self.removed.items():
            lines += [f"  {name}: {summary.count:,}", *(f"    {example}" for example in summary.examples)]
        if self.masked:
            lines.append("Masked: " + ", ".join(f"{kind} {count:,}" for kind, count in self.masked.items()))
        validation = f"; {self.validation_dialogues:,} of them for validation" * bool(self.validation_dialogues)
        return "\n".join([*lines, f"Dialogues kept: {self.dialogues:,}, with {self.turns:,} turns{validation}"])


class NoDialoguesError(InputError):
    """The input produced no dialogue. `report` shows why."""

    def __init__(self, message: str, report: PrepareReport) -> None:
        super().__init__(message)
        self.report = report


def limit_speaker_counts[Speaker](counts: Counter[Speaker]) -> Counter[Speaker]:
    """Return `counts`, or only the most frequent speakers if there are very many."""
    if len(counts) <= _MAX_COUNTED_SPEAKERS:
        return counts
    return Counter(dict(counts.most_common(_MAX_COUNTED_SPEAKERS // 10)))


def _format_list(items: list[str]) -> str:
    return ", ".join(items[:_MAX_LISTED_ITEMS]) + ", and more" * (len(items) > _MAX_LISTED_ITEMS)
