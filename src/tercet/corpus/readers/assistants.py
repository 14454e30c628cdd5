"""Datasets of conversations with an assistant: OpenAI's and ShareGPT's lists of turns, Alpaca, and prompts."""

from collections.abc import Iterable, Iterator

import msgspec

from tercet.corpus.messages import Message
from tercet.corpus.readers.records import has_keys, iter_records
from tercet.corpus.readers.source import Format, SourceFile, chain_files

_IGNORED_ROLES = ("system", "developer", "tool", "function", "function_call", "observation")


class _ContentPart(msgspec.Struct):
    text: str | None = None


class Turn(msgspec.Struct):
    role: str | None = None
    content: str | list[str | _ContentPart] | None = None
    sender: str | None = msgspec.field(default=None, name="from")
    value: str | None = None
    weight: float | None = None


class _Conversation(msgspec.Struct):
    messages: list[Turn] | None = None
    conversations: list[Turn] | None = None


class _Instruction(msgspec.Struct):
    instruction: str
    input: str | None = None
    output: str | None = None
    context: str | None = None  # Dolly's names for `input` and `output`
    response: str | None = None
    history: list[tuple[str, str]] | None = None  # earlier questions and answers


class _Prompt(msgspec.Struct):
    prompt: str | list[Turn]
    completion: str | list[Turn] | None = None
    response: str | list[Turn] | None = None


def iter_turn_messages(conversation_id: str, turns: Iterable[Turn]) -> Iterator[Message]:
    for turn in turns:
        speaker, text = turn.role or turn.sender, turn.content or turn.value or ""
        if not isinstance(text, str):
            text = "\n".join(filter(None, (part if isinstance(part, str) else part.text for part in text)))
        if (speaker or "").strip().lower() not in _IGNORED_ROLES:
            yield Message(conversation_id, speaker, text, is_trained=turn.weight != 0)


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    for index, (line_number, record) in enumerate(iter_records(source, _Conversation)):
        if record.messages is None and record.conversations is None:
            source.record_error(line_number, "the record has neither `messages` nor `conversations`")
        yield from iter_turn_messages(
            source.create_conversation_id(index), record.messages or record.conversations or ()
        )


def _iter_instruction_messages(source: SourceFile) -> Iterator[Message]:
    for index, (line_number, record) in enumerate(iter_records(source, _Instruction)):
        if record.output is None and record.response is None:
            source.record_error(line_number, "the record has neither `output` nor `response`")
            continue
        question = "\n\n".join(filter(None, (record.instruction, record.input or record.context)))
        for user_text, assistant_text in [*(record.history or ()), (question, record.output or record.response or "")]:
            yield Message(source.create_conversation_id(index), "user", user_text)
            yield Message(source.create_conversation_id(index), "assistant", assistant_text)


def _iter_prompt_messages(source: SourceFile) -> Iterator[Message]:
    for index, (line_number, record) in enumerate(iter_records(source, _Prompt)):
        if record.completion is None and record.response is None:
            source.record_error(line_number, "the record has neither `completion` nor `response`")
            continue
        for role, value in (("user", record.prompt), ("assistant", record.completion or record.response or "")):
            turns = [Turn(role, _remove_delimiter(value))] if isinstance(value, str) else value
            yield from iter_turn_messages(source.create_conversation_id(index), turns)


def _remove_delimiter(text: str) -> str:
    """Remove the separator or stop sequence that OpenAI's completion format appends to each text."""
    return text.rstrip().removesuffix("\n\n###").removesuffix("<|endoftext|>")


def _is_prompt_file(prefix: str) -> bool:
    # A record with `text` or `sentences` is a document, whatever else it has.
    return has_keys(prefix, "prompt", "completion|response") and not has_keys(prefix, "text|sentences")


OPENAI = Format(lambda prefix: has_keys(prefix, "messages", "role"), chain_files(_iter_messages))
SHAREGPT = Format(lambda prefix: has_keys(prefix, "conversations", "from|role"), chain_files(_iter_messages))
ALPACA = Format(
    lambda prefix: has_keys(prefix, "instruction", "output|response"), chain_files(_iter_instruction_messages)
)
PROMPTS = Format(_is_prompt_file, chain_files(_iter_prompt_messages))
