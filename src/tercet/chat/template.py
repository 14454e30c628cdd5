"""A chat template as the literal text around each turn, with parsing from Jinja and rendering to it."""

import dataclasses
import json
import re
from dataclasses import dataclass
from typing import Self

from tercet.inference.tokenizer import Tokenizer

_PLACEHOLDER = "Zq7Turn"
_JINJA_FORMAT = (
    "{{ %(prefix)s }}{%% for message in messages %%}"
    "{%% if message['role'] == 'user' %%}{{ %(user_header)s + message['content'] + %(user_end)s }}"
    "{%% elif message['role'] == 'assistant' %%}"
    "{{ %(assistant_header)s + message['content'] + %(assistant_end)s }}{%% endif %%}{%% endfor %%}"
    "{%% if add_generation_prompt %%}{{ %(reply_header)s }}{%% endif %%}"
)
_STRING_LITERAL = r'"(?:[^"\\]|\\.)*"'


@dataclass(frozen=True)
class ChatTemplate:
    """A dialogue is `prefix`, then each turn as header, content and end. A prompt ends with `reply_header`."""

    prefix: str  # the beginning-of-sequence token and any system prompt
    user_header: str
    user_end: str  # `assistant_end`, or empty where user turns have no end token
    assistant_header: str
    assistant_end: str  # `end_token` and any whitespace after it
    reply_header: str  # Qwen3 adds an empty reasoning block to `assistant_header`
    end_token: str

    @classmethod
    def build_dialogpt(cls, end_token: str, prefix: str = "") -> Self:
        """`t1 <eos> t2 <eos> … tn <eos>`, with no speaker tags (Zhang et al., 2019)."""
        return cls(prefix, "", end_token, "", end_token, "", end_token)

    @classmethod
    def parse_tokenizer(cls, tokenizer: Tokenizer) -> Self | None:
        """Return the tokenizer's template, or None if it has none or its turns have no end token."""
        if not tokenizer.chat_template:
            return None
        messages = [{"role": role, "content": _PLACEHOLDER} for role in ("user", "assistant", "user")]
        parts = (_render_chat(tokenizer, tokenizer.chat_template, messages) or "").split(_PLACEHOLDER)
        if len(parts) != len(messages) + 1:
            return None
        before_user, after_user, after_assistant, suffix = parts
        added_tokens = sorted((token.content for token in tokenizer.added_tokens.values()), key=len)
        pattern = "|".join(re.escape(token) for token in reversed(added_tokens) if token.strip())
        if not (match := re.fullmatch(rf" ?(({pattern})\n*)(.*)", after_assistant, re.DOTALL)):
            return None
        assistant_end, end_token, user_header = match.groups()
        if not end_token or not before_user.endswith(user_header):
            return None
        user_end = assistant_end if after_user.startswith(assistant_end) and suffix.startswith(assistant_end) else ""
        return cls(
            before_user.removesuffix(user_header),
            user_header,
            user_end,
            after_user.removeprefix(user_end),
            assistant_end,
            suffix.removeprefix(user_end),
            end_token,
        )

    def adapt_for_training(self, bos_token: str | None) -> Self:
        """Drop the system prompt, which declares the model an assistant, and use one header for every reply."""
        # SmolLM2 names the token that starts each header as its beginning-of-sequence token.
        has_bos = bos_token and self.prefix.startswith(bos_token) and not self.user_header.startswith(bos_token)
        prefix = bos_token if bos_token and has_bos else ""
        # Mistral's `assistant_header` is its `reply_header` and a space, which is generated as part of the reply.
        header = self.assistant_header if self.assistant_header.startswith(self.reply_header) else self.reply_header
        return dataclasses.replace(self, prefix=prefix, assistant_header=header)

    def render_jinja(self) -> str:
        """Return the template in transformers' format. System messages are omitted, as in training."""
        literals = {name: json.dumps(text, ensure_ascii=False) for name, text in dataclasses.asdict(self).items()}
        return _JINJA_FORMAT % literals


def _render_chat(tokenizer: Tokenizer, template: str, messages: list[dict[str, str]]) -> str | None:
    """Render a template from `render_jinja` by concatenation, which avoids importing Jinja."""
    names = [field.name for field in dataclasses.fields(ChatTemplate)]
    pattern = re.escape(_JINJA_FORMAT % {name: f"<{name}>" for name in names})
    match = re.fullmatch(re.sub(r"<\w+>", lambda name: f"(?P{name[0]}{_STRING_LITERAL})", pattern), template)
    try:
        texts = {name: json.loads(literal) for name, literal in match.groupdict().items()} if match else None
    except ValueError:  # an escape sequence of Jinja that JSON lacks
        texts = None
    if texts is None:
        return tokenizer.render_chat(messages)
    turns = (texts[f"{turn['role']}_header"] + turn["content"] + texts[f"{turn['role']}_end"] for turn in messages)
    return texts["prefix"] + "".join(turns) + texts["reply_header"]
