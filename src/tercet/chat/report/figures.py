"""The figures of a training report, as `manifest.results["report"]` stores them. They contain no text of the chats."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tercet.chat.report.likeness import Likeness

_ATTACK_NAMES = {"prefix": "Completed from its first half", "question": "Recited as a reply"}


@dataclass(frozen=True)
class AuditFigures:
    eligible: int
    tested: int
    has_guard: bool
    counts: dict[str, dict[str, int]]  # as in `AuditReport`

    def count_extractions(self, guard_state: str) -> int:
        return sum(counts[guard_state] for counts in self.counts.values())


@dataclass
class ReportFigures:
    turns: int  # the person's, in the training set
    learned_turns: int  # the estimated number of those that training reached
    epochs: float
    held_out_turns: int
    loss_before: float | None  # nats per held-out token
    loss_after: float | None
    corpus: dict[str, Any] | None  # the result of `PrepareReport.get_counts`
    is_personal: bool
    is_masked: bool
    is_continued: bool = False  # by --from, so that `turns` may be only the new ones and a replay
    replies: int = 0  # generated for held-out histories
    likeness: Likeness | None = None
    audit: AuditFigures | None = None
    advice: list[str] = field(default_factory=list)
    seconds: float = 0.0

    def list_sections(self) -> dict[str, list[tuple[str, str]]]:
        """Return the rows under each title. A row is a heading and a value."""
        unmeasured = [("Not measured", "see below")]
        return {
            "Training": self._list_training_rows(),
            "Likeness": self.likeness.list_rows() if self.likeness else unmeasured,
            "Privacy audit": self._list_audit_rows(self.audit) if self.audit else unmeasured,
        }

    def _list_training_rows(self) -> list[tuple[str, str]]:
        heading = "The person's turns learned" if self.is_personal else "Turns learned"
        rows = [(heading, f"{self.learned_turns:,} of {self.turns:,}, in {self.epochs:.2f} epochs")]
        rows.append(("Held out", f"{self.held_out_turns:,} turns"))
        if self.loss_before is not None and self.loss_after is not None:
            rows.append(
                ("Held-out loss", f"{self.loss_before:.2f} before, {self.loss_after:.2f} after (nats per token)")
            )
        if self.corpus:
            rows.append(("Masked", _format_counts(self.corpus["masked"]) if self.is_masked else "masking is off"))
            is_prepared = self.corpus["is_prepared"] and not self.corpus["removed"]
            rows.append(
                ("Filtered", "earlier, by chat prepare" if is_prepared else _format_counts(self.corpus["removed"]))
            )
        return rows

    @staticmethod
    def _list_audit_rows(audit: AuditFigures) -> list[tuple[str, str]]:
        rows = [("Long messages tested", f"{audit.tested:,} of {audit.eligible:,}, the most repeated first")]
        for attack, counts in audit.counts.items():
            guarded = f" without the recitation guard, {counts['guard_on']:,} with it" * audit.has_guard
            rows.append((_ATTACK_NAMES[attack], f"{counts['guard_off']:,}{guarded}"))
        return rows


def format_report(stored_figures: Mapping[str, Any]) -> str:
    """Return `manifest.results["report"]` as text for a terminal."""
    figures, lines = msgspec.convert(stored_figures, ReportFigures), []
    for title, rows in figures.list_sections().items():
        lines += [title, *(f"  {heading:<31}{value}" for heading, value in rows)]
    return "\n".join([*lines, "What to do next", *(f"  - {advice}" for advice in figures.advice)])


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items() if count) or "nothing"
