"""The page of `chat prepare --preview`."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from tercet.corpus.chat_page import render_chat, render_note, render_page, render_table, render_turn
from tercet.corpus.dialogues import Dialogue, list_target_speakers
from tercet.corpus.report import PrepareReport
from tercet.corpus.settings import PrepareSettings

_MAX_TURNS = 5000
_MAX_CHARS = 2_000_000  # of the collected text, and of its HTML


class DialoguePreview:
    """Collects the first dialogues, up to a fixed size."""

    def __init__(self, settings: PrepareSettings) -> None:
        self._settings = settings
        self._dialogues: list[Dialogue] = []
        self._turn_count = self._char_count = 0
        self._turn_keys: set[object] = set()
        self._is_truncated = False

    def add_dialogues(self, dialogues: Iterable[Dialogue]) -> None:
        for dialogue in dialogues:
            if self._is_truncated or self._turn_count == _MAX_TURNS or self._char_count > _MAX_CHARS:
                self._is_truncated = True
                return
            dialogue = self._omit_repeated_context(dialogue)
            self._is_truncated = self._turn_count + len(dialogue.turns) > _MAX_TURNS
            dialogue = dialogue.slice_turns(0, _MAX_TURNS - self._turn_count)
            self._dialogues.append(dialogue)
            self._turn_count += len(dialogue.turns)
            self._char_count += sum(map(len, dialogue.turns))

    def _omit_repeated_context(self, dialogue: Dialogue) -> Dialogue:
        """Of the leading turns that an earlier path of the thread has shown, keep only the last."""
        keys = [(dialogue.thread, turn) for turn in dialogue.turns[:_MAX_TURNS]]
        pairs = zip(keys, dialogue.is_trained, strict=False)
        start = next((i for i, (key, is_trained) in enumerate(pairs) if is_trained or key not in self._turn_keys), 0)
        self._turn_keys.update(keys)
        return dialogue.slice_turns(max(0, start - 1))

    def render_html(self, report: PrepareReport) -> str:
        counts = report.get_counts()
        rows = [
            ("Messages read", f"{report.messages:,}"),
            ("Dialogues", f"{report.dialogues:,}, with {report.replies:,} replies"),
            ("Masked", _format_counts(counts["masked"]) if self._settings.masking else "nothing (--no-masking)"),
            ("Filtered", _format_counts(counts["removed"])),
        ]
        chats = list(self._iter_chats())
        notes = ["Masked details are highlighted. If one was missed, list it in a file, and pass that to --mask."]
        if self._settings.speaker:
            notes.append("The bot learns the messages on the right. The others are context.")
        if self._is_truncated:
            notes.append(f"This page has only the beginning of the {report.turns:,} turns.")
        return render_page("Prepared dialogues", [render_table(rows), render_note(" ".join(notes)), *chats])

    def _iter_chats(self) -> Iterator[str]:
        speaker_counts = Counter(itertools.chain.from_iterable(d.speakers or () for d in self._dialogues))
        main_speaker = max(speaker_counts, key=speaker_counts.__getitem__, default="")
        own_speakers = set(list_target_speakers(self._dialogues)) if self._settings.speaker else {main_speaker}
        char_count = 0
        for dialogue in self._dialogues:
            parts, blanks = [], [""] * len(dialogue.turns)
            turns = zip(dialogue.turns, dialogue.speakers or blanks, dialogue.dates or blanks, strict=True)
            for index, (text, speaker, date) in enumerate(turns):
                is_own = speaker in own_speakers if speaker else index % 2
                parts.append(render_turn(text, speaker, date, "own" if is_own else "other"))
                char_count += len(parts[-1])
                if char_count > _MAX_CHARS:
                    self._is_truncated = True
                    yield render_chat(parts)
                    return
            yield render_chat(parts)


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "nothing"
