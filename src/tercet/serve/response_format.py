"""The objects and stream events of OpenAI's `/v1/responses`."""

import itertools
import secrets
import time
from collections.abc import Sequence
from typing import Any

from tercet.serve.completion_format import Choice
from tercet.serve.dispatch import StreamEncoder, encode_data
from tercet.serve.errors import ApiError
from tercet.serve.requests import ResponseRequest


class ResponseBuilder(StreamEncoder):
    """Builds a response whose output is one message with one text part, as one body or as a stream of events."""

    def __init__(self, request: ResponseRequest) -> None:
        self._message_id, self._sequence_numbers = f"msg_{secrets.token_hex(12)}", itertools.count()
        self._has_started = False
        self._initial_response: dict[str, Any] = {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "output": [],
            "model": request.model,
            "instructions": request.instructions,
            "metadata": request.metadata,
            "max_output_tokens": request.max_output_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "text": {"format": {"type": "text"}},
            "truncation": "auto",
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": False,
            "store": False,
            **dict.fromkeys(["error", "incomplete_details", "previous_response_id", "usage"]),
        }

    def build_body(self, choices: Sequence[Choice]) -> dict[str, Any]:
        [choice] = choices
        status = "completed" if choice.finish_reason == "stop" else "incomplete"
        return self._initial_response | {
            "status": status,
            "incomplete_details": None if status == "completed" else {"reason": "max_output_tokens"},
            "output": [self._build_message(status, [_build_part(choice.text)])],
            "usage": {
                "input_tokens": choice.prompt_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": choice.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": choice.prompt_tokens + choice.completion_tokens,
            },
        }

    def encode_event(self, job_index: int, event: str | Choice) -> bytes:
        location = {"item_id": self._message_id, "output_index": 0, "content_index": 0}
        events: dict[str, dict[str, Any]] = {}  # the fields of each, by type
        if not self._has_started:
            self._has_started = True
            events |= {
                "created": {"response": self._initial_response},
                "in_progress": {"response": self._initial_response},
                "output_item.added": {"output_index": 0, "item": self._build_message("in_progress", [])},
                "content_part.added": location | {"part": _build_part("")},
            }
        if isinstance(event, str):
            events["output_text.delta"] = location | {"delta": event, "logprobs": []}
        else:
            response = self.build_body([event])
            events |= {
                "output_text.done": location | {"text": event.text, "logprobs": []},
                "content_part.done": location | {"part": _build_part(event.text)},
                "output_item.done": {"output_index": 0, "item": response["output"][0]},
                response["status"]: {"response": response},
            }
        return b"".join(self._encode_typed_event(f"response.{name}", fields) for name, fields in events.items())

    def encode_end(self) -> bytes:
        return b""

    def encode_error(self, error: ApiError) -> bytes:
        """The schema has the error's fields at the top level, and the official client raises only for a nested one."""
        return self._encode_typed_event("error", error.body["error"] | error.body)

    def _build_message(self, status: str, parts: list[dict[str, Any]]) -> dict[str, Any]:
        return {"id": self._message_id, "type": "message", "role": "assistant", "status": status, "content": parts}

    def _encode_typed_event(self, event_type: str, fields: dict[str, Any]) -> bytes:
        data = fields | {"type": event_type, "sequence_number": next(self._sequence_numbers)}
        return f"event: {event_type}\n".encode() + encode_data(data)


def _build_part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
