"""Rendering of a third-party chat template in a sandbox, with the variables and functions that transformers defines."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})")  # only marks the assistant's text


def render_chat_template(
    template: str, messages: Sequence[dict[str, str]], named_tokens: Mapping[str, str]
) -> str | None:
    """Implement `Tokenizer.render_chat`. `named_tokens` holds variables such as `eos_token`."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _format_json
    environment.globals.update(raise_exception=_raise_error, strftime_now=time.strftime)
    variables = {"tools": None, "documents": None, "add_generation_prompt": True, "enable_thinking": False}
    try:
        compiled_template = environment.from_string(_GENERATION_TAG.sub(r"\1with", template))
        return compiled_template.render(messages=messages, **variables, **named_tokens)
    except (jinja2.TemplateError, TypeError, ValueError):
        return None


def _format_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Unlike Jinja's own filter, do not escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_error(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
