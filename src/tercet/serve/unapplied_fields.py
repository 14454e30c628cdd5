"""OpenAI's parameters that an endpoint does not apply, and the values for which the response is still correct."""

from collections.abc import Callable
from typing import Any

from tercet.serve.errors import ApiError

type _Predicate = Callable[[Any], bool]


def _accept_values(*values: Any) -> _Predicate:
    return lambda value: value in values


def _accept_type(value_type: type) -> _Predicate:
    return lambda value: isinstance(value, value_type)


def _is_optional_tool_choice(value: Any) -> bool:
    if isinstance(value, dict) and value.get("type") == "allowed_tools":
        value = value.get("allowed_tools", value)  # nested in chat completions, and flat in responses
        return isinstance(value, dict) and value.get("mode") == "auto"
    return value in ("none", "auto")


def _is_plain_text(value: Any) -> bool:
    defaults = {"format": {"type": "text"}, "verbosity": "medium"}
    return isinstance(value, dict) and all(item in (None, defaults.get(name)) for name, item in value.items())


_PREDICATES: dict[str, _Predicate] = {
    # Capabilities that a model may decline, and hints.
    **dict.fromkeys(["tools", "functions"], _accept_type(list)),
    **dict.fromkeys(["tool_choice", "function_call"], _is_optional_tool_choice),
    **dict.fromkeys(["parallel_tool_calls", "store"], _accept_type(bool)),
    **dict.fromkeys(["metadata", "prediction", "prompt_cache_options"], _accept_type(dict)),
    **dict.fromkeys(["prompt_cache_retention", "service_tier"], _accept_type(str)),
    "max_tool_calls": _accept_type(int),
    "include": lambda value: isinstance(value, list) and "message.output_text.logprobs" not in value,
    # Identifiers of the caller.
    **dict.fromkeys(["user", "safety_identifier", "prompt_cache_key"], _accept_type(object)),
    # Requirements, which are met only if their value has no effect.
    **dict.fromkeys(["frequency_penalty", "presence_penalty", "top_logprobs"], _accept_values(0)),
    **dict.fromkeys(["logprobs", "background"], lambda value: value is False),  # `logprobs: 0` requests them
    **dict.fromkeys(["previous_response_id", "conversation"], _accept_values()),
    "logit_bias": _accept_values({}),
    "best_of": _accept_values(1),
    "suffix": _accept_values(""),
    "response_format": _accept_values({"type": "text"}),
    "text": _is_plain_text,
    "verbosity": _accept_values("medium"),
    "modalities": _accept_values(["text"]),
    "reasoning_effort": _accept_values("none"),
    "reasoning": lambda value: isinstance(value, dict) and value.get("effort") in (None, "none"),
    "truncation": _accept_values("auto"),
}
_REMEDIES = {
    **dict.fromkeys(["previous_response_id", "conversation"], "The server stores nothing: send the whole history."),
    **dict.fromkeys(["tool_choice", "function_call"], "These models call no tools: omit it, or pass auto."),
    **dict.fromkeys(["frequency_penalty", "presence_penalty"], "It applies only to replies: omit it."),
}


def remove_unapplied_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` without OpenAI's parameters. Raise `ApiError` for a value that would have to be applied."""
    for name, value in fields.items():
        if name in _PREDICATES and not _PREDICATES[name](value):
            message = f"This value of {name} is not supported. {_REMEDIES.get(name, 'Omit it.')}"
            raise ApiError(message, name, code="unsupported_parameter")
    return {name: value for name, value in fields.items() if name not in _PREDICATES}
