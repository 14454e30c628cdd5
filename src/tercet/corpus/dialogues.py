"""The record type of a prepared file."""

from collections.abc import Iterable, Sequence

import msgspec


class Dialogue(msgspec.Struct, omit_defaults=True, gc=False):
    turns: list[str]  # a speaker's consecutive messages are the lines of one turn
    weights: list[float] | None = None  # per turn; 0 marks context that is not trained on; all 1 if omitted
    thread: int | str | None = None  # shared by the dialogues that may have turns in common
    speakers: list[str] | None = None  # per turn, a label of `corpus.speaker_labels`; "" if unknown
    dates: list[str] | None = None  # per turn, the ISO 8601 time of its first message; "" if unknown

    def __post_init__(self) -> None:
        for name, values in (("weight", self.weights), ("speaker", self.speakers), ("date", self.dates)):
            if values is not None and len(values) != len(self.turns):
                raise ValueError(f"there must be one {name} for each turn")

    @property
    def is_trained(self) -> list[bool]:
        """Per turn, whether it is a training target."""
        return [weight > 0 for weight in self.weights or [1] * len(self.turns)]

    @property
    def reply_indices(self) -> list[int]:
        """The indices of the training targets that follow another turn."""
        return [index for index, is_trained in enumerate(self.is_trained) if index and is_trained]

    def slice_turns(self, start: int, stop: int | None = None) -> "Dialogue":
        """Return the dialogue of `turns[start:stop]`."""
        weights, speakers, dates = self.weights, self.speakers, self.dates
        return Dialogue(
            self.turns[start:stop],
            weights and weights[start:stop],
            self.thread,
            speakers and speakers[start:stop],
            dates and dates[start:stop],
        )


def list_messages(dialogues: Iterable[Dialogue]) -> list[str]:
    """Return the turns of `dialogues`. A turn counts once per thread, however many paths of the thread share it."""
    keys = (
        ((index,) if dialogue.thread is None else dialogue.thread, turn)
        for index, dialogue in enumerate(dialogues)
        for turn in dialogue.turns
    )
    return [turn for _, turn in dict.fromkeys(keys)]


def list_target_speakers(dialogues: Iterable[Dialogue]) -> list[str]:
    """Return the speakers that have a training target: with `--speaker`, the labels of that person."""
    speakers = (
        speaker
        for dialogue in dialogues
        for speaker, is_trained in zip(dialogue.speakers or (), dialogue.is_trained, strict=False)
        if speaker and is_trained
    )
    return list(dict.fromkeys(speakers))


def group_turns_by_speaker(dialogues: Sequence[Dialogue]) -> dict[str, list[str]]:
    """Return the turns of each known speaker, context included. A turn that several paths share counts once."""
    keys = (
        ((index, turn_index) if dialogue.thread is None else dialogue.thread, speaker, date, turn)
        for index, dialogue in enumerate(dialogues)
        for turn_index, (speaker, date, turn) in enumerate(
            zip(dialogue.speakers or (), dialogue.dates or [""] * len(dialogue.turns), dialogue.turns, strict=False)
        )
    )
    turns_by_speaker: dict[str, list[str]] = {}
    for _, speaker, _, turn in dict.fromkeys(keys):
        if speaker:
            turns_by_speaker.setdefault(speaker, []).append(turn)
    return turns_by_speaker
