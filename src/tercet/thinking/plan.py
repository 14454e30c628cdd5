"""A plan: the concepts of a passage, which can be inspected, edited, saved and decoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np

from tercet.corpus.files import list_files
from tercet.corpus.json_input import JSON_ERRORS, describe_json_error, read_json_bytes
from tercet.errors import InputError
from tercet.storage import PathLike, write_file_atomically
from tercet.storage.migrations import migrate_plan_fields

PLAN_FORMAT = 2


class Slot(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One sentence of a plan. A slot with neither `pin` nor `concept` is empty, and remains to be sampled."""

    gist: str | None = None  # `concept` decoded to text, for display only
    pin: str | None = None  # the exact sentence, if the user has fixed it
    sentence: str | None = None  # `concept` as it was decoded in the passage, to be kept; "" if it was omitted
    concept: list[float] | None = None  # an unscaled semantic embedding of the space's encoder

    @property
    def fixed_text(self) -> str | None:
        """The text that needs no decoding, or None if there is none."""
        return self.pin or (self.sentence if self.concept else None)


class Plan(msgspec.Struct, forbid_unknown_fields=True):
    context: list[str]  # the preceding sentences, with "" after each turn of a dialogue
    slots: list[Slot]
    ending: bool = True  # whether the text ends with the plan
    score: float | None = None  # mutual information with the context, if several plans were ranked
    encoder: str = ""  # fingerprint of the encoder that the concepts belong to
    format: int = PLAN_FORMAT
    decoding: dict[str, int | float | str] = {}  # the non-default `SpeakSettings` that last decoded a `Slot.sentence`

    @property
    def concepts(self) -> np.ndarray:  # [sentences, concept]
        if any(slot.concept is None for slot in self.slots):
            raise InputError("The plan has slots without a concept. Pass it to `replan` first.")
        return np.array([slot.concept for slot in self.slots], np.float32)

    def pin(self, index: int, text: str) -> None:
        """Fix the sentence at `index` to `text`. As in a list, a negative `index` counts from the end."""
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"A pin must be a sentence, not {text!r}.")
        self._replace_slot(index, Slot(pin=text), f"The pin '{text}'")

    def clear(self, index: int) -> None:
        """Empty the slot at `index`, so that its concept is sampled again."""
        self._replace_slot(index, Slot(), "The sentence to replan")

    def keep_sentences(self, sentences: Sequence[str]) -> None:
        """Store the result of `speak` in the unpinned slots, so that it is kept when another slot is re-planned."""
        is_text = not isinstance(sentences, str) and all(isinstance(sentence, str) for sentence in sentences)
        if not is_text or len(sentences) != len(self.slots):
            raise InputError(f'sentences must be a list of {len(self.slots)} strings, with "" for an omitted slot.')
        for slot, sentence in zip(self.slots, sentences, strict=True):
            slot.sentence = sentence if slot.pin is None else None

    def copy(self) -> Self:
        return msgspec.structs.replace(
            self, context=[*self.context], slots=list(map(msgspec.structs.replace, self.slots))
        )

    def save(self, file: PathLike, force: bool = False) -> None:
        """Write the plan as JSON, with one line per slot. An existing `file` is replaced only with `force`."""
        header = {
            name: value for name, value in msgspec.structs.asdict(self).items() if name != "slots" and value != {}
        }
        slots = b",\n".join(b"  " + msgspec.json.encode(slot) for slot in self.slots)
        with write_file_atomically(file, force) as stream:
            stream.write(msgspec.json.encode(header)[:-1] + b',"slots":[\n' + slots + b"\n]}\n")

    @classmethod
    def load(cls, file: PathLike, encoding: str = "utf-8") -> Self:
        """Read a plan that `save` wrote, and that may have been edited since."""
        try:
            fields = msgspec.json.decode(read_json_bytes(list_files(file)[0], encoding), type=dict[str, Any])
            plan = msgspec.convert(migrate_plan_fields(fields), cls)
        except JSON_ERRORS as error:
            reason = describe_json_error(error)
            raise InputError(f"{file} is not a plan ({reason}). Fix it, or save one with --save-plan.") from None
        if plan.format > PLAN_FORMAT:
            raise InputError(
                f"{file} has format {plan.format}; this version reads up to {PLAN_FORMAT}. Upgrade Tercet."
            )
        return plan

    def _replace_slot(self, index: int, slot: Slot, description: str) -> None:
        if not isinstance(index, int | np.integer) or not -len(self.slots) <= index < len(self.slots):
            raise InputError(f"{description} is outside the plan, whose sentence count is {len(self.slots)}.")
        self.slots[index] = slot


@dataclass(frozen=True)
class DenoisingOutline:
    """The concepts of a plan after one denoising step, decoded to text."""

    step: int  # counted from 1
    steps: int  # the total step count
    outline: list[str]  # per slot; "" for a slot that no window has covered yet
