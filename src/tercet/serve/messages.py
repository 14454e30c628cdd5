"""The history of a request, as the messages of chat completions or the input items of responses."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from tercet.serve.errors import ApiError
from tercet.serve.settings import MAX_CHARACTERS

_INSTRUCTION_ROLES = ("system", "developer")


class ContentPart(msgspec.Struct):
    type: Literal["text", "input_text", "output_text", "reasoning_text"]
    text: str


class Message(msgspec.Struct):
    """Other fields, such as the `tool_calls` that another model left in the history, are ignored."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart] | None = None
    name: Annotated[str, msgspec.Meta(max_length=256)] | None = None
    audio: None = None

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content or ())


class InputItem(msgspec.Struct):
    type: Literal["message", "reasoning", "function_call", "function_call_output"] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[ContentPart] | None = None

    def to_message(self) -> Message:
        if self.type != "message":
            return Message("tool")
        if self.role is None:
            raise ApiError("Each item of input needs a role and content: this server stores no items.", "input")
        return Message(self.role, self.content)


def get_last_message(messages: Sequence[Message], parameter: str) -> Message:
    """Return the message to reply to. `parameter` is the request field that an error names."""
    last_message = next((message for message in reversed(messages) if message.role not in _INSTRUCTION_ROLES), None)
    if last_message is None or last_message.role != "user" or last_message.content is None:
        raise ApiError("The last message, apart from system messages, must have the role user and content.", parameter)
    return last_message


def build_turns(messages: Sequence[Message], parameter: str) -> list[str]:
    """Return the text of the user and the assistant. Consecutive messages of one role are the lines of one turn."""
    last_message = get_last_message(messages, parameter)
    dialogue = [m for m in messages if m is last_message or (m.role in ("user", "assistant") and m.text.strip())]
    turns = ["\n".join(m.text for m in group) for _, group in itertools.groupby(dialogue, lambda m: m.role)]
    if sum(map(len, turns)) > MAX_CHARACTERS:
        raise ApiError(f"{parameter} must have at most {MAX_CHARACTERS:,} characters. Omit the oldest.", parameter)
    return turns
