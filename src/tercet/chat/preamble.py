"""The preamble: unscored text between a reply's header and its content, with what the bot knows besides the history.

It is no part of the chat template, and it is omitted from many training turns. A prompt without one is therefore valid.
"""

from collections.abc import Sequence
from typing import Protocol

from tercet.inference.examples import Tokens
from tercet.inference.model import TextModel

MAX_SOURCES = 2
_MAX_NAME_CHARACTERS = 24
_PROMPT_FRACTION = 0.15  # of the tokens for sources
_MARKUP_TOKENS = 4


class SourceText(Protocol):
    @property
    def prompt(self) -> str: ...

    @property
    def reply(self) -> str: ...


def format_name(user_name: str | None) -> str:
    return f"@{' '.join(user_name.split())[:_MAX_NAME_CHARACTERS]}\n" if user_name else ""


def format_sources(model: TextModel, sources: Sequence[SourceText], max_tokens: int) -> list[str]:
    """Return the lines of as many `sources` as fit in `max_tokens`. The first is always included, truncated to fit."""
    lines: list[str] = []
    for source in sources[:MAX_SOURCES]:
        prompt, reply = model.encode_texts([source.prompt, source.reply])
        capacity = max(max_tokens - _MARKUP_TOKENS, 2)
        prompt_count = min(len(prompt), max(1, int(_PROMPT_FRACTION * capacity)))
        if lines and prompt_count + len(reply) > capacity:
            break
        prompt, reply = prompt[len(prompt) - prompt_count :], reply[: capacity - prompt_count]
        lines.append(f"[{_decode_text(model, prompt)} > {_decode_text(model, reply)}]\n")
        max_tokens -= len(prompt) + len(reply) + _MARKUP_TOKENS
    return lines


def join_preamble(name_line: str, source_lines: Sequence[str]) -> str:
    """The best source is last, nearest to the reply."""
    return name_line + "".join(reversed(source_lines))


def get_source_capacity(window: int) -> int:
    """Return the number of tokens for sources, which is also the context that a later training window has."""
    return min(window // 3, 128)


def _decode_text(model: TextModel, tokens: Tokens) -> str:
    return model.decode_tokens(tokens).strip()
