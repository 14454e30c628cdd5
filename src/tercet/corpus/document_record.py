"""A document. It is separate from `documents`, so that splitting a text does not import the readers."""

from typing import Any

import msgspec


class Document(msgspec.Struct, omit_defaults=True):
    """Has `text`, `sentences` or `turns`. A `prompt` and its `response` become two turns."""

    text: str | None = None
    sentences: list[str] | None = None
    turns: list[str] | None = None
    weights: list[float] | None = None  # per turn; 0 marks context that is not trained on
    prompt: Any = None  # these two are ignored, whatever their type, if one of the first three fields is set
    response: Any = None

    def __post_init__(self) -> None:
        if (self.text, self.sentences, self.turns) != (None, None, None):
            self.prompt = self.response = None
        elif isinstance(self.prompt, str) and isinstance(self.response, str):
            self.turns = [self.prompt, self.response]
        else:
            raise ValueError("the record has no known field")
        if self.weights is not None and len(self.weights) != len(self.turns or ()):
            raise ValueError("there must be one weight for each turn")

    @property
    def shared_turn_count(self) -> int:
        """The number of leading turns that are context only, because an earlier path of the thread contains them."""
        return next((index for index, weight in enumerate(self.weights or [1]) if weight), 0)

    @property
    def parts(self) -> list[str]:
        """The sentences, turns or text, as divided in the file. Of the shared turns, only the last is included."""
        return (self.sentences or self.turns or [self.text or ""])[max(0, self.shared_turn_count - 1) :]

    @property
    def unshared_text(self) -> str:
        """The `parts` without any shared turn, one per line."""
        return "\n".join(self.parts[self.shared_turn_count > 0 :])
