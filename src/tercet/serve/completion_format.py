"""Chat completions and completions in OpenAI's format."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tercet.chat.reply_model import Reply
from tercet.serve.dispatch import StreamEncoder, encode_data
from tercet.serve.requests import ChatRequest, GenerationRequest


@dataclass(frozen=True)
class Choice:
    text: str
    finish_reason: str
    prompt_tokens: int
    completion_tokens: int
    reply: Reply | None  # None for a completion, and for a reply that a stop sequence ended early


class CompletionBuilder(StreamEncoder):
    """Builds the response to one request, as one body or as a stream of chunks."""

    def __init__(self, request: GenerationRequest, includes_sources: bool = False) -> None:
        self.includes_sources = includes_sources
        self.request, self.is_chat = request, isinstance(request, ChatRequest)
        self._started_indices: set[int] = set()
        self._choices: dict[int, Choice] = {}
        self._common_fields = {
            "id": f"{'chatcmpl' if self.is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": "chat.completion" + ".chunk" * request.stream if self.is_chat else "text_completion",
            "created": int(time.time()),
            "model": request.model,
        }

    def build_body(self, choices: Sequence[Choice]) -> dict[str, Any]:
        self._choices = dict(enumerate(choices))
        formatted = [self._format_choice(index, choice.text, choice) for index, choice in enumerate(choices)]
        return self._common_fields | {"choices": formatted, "usage": self._compute_usage()}

    def encode_event(self, job_index: int, event: str | Choice) -> bytes:
        text, choice = (event, None) if isinstance(event, str) else ("", event)
        if choice:
            self._choices[job_index] = choice
        return encode_data(self._common_fields | {"choices": [self._format_choice(job_index, text, choice)]})

    def encode_end(self) -> bytes:
        usage_chunk = encode_data(self._common_fields | {"choices": [], "usage": self._compute_usage()})
        return usage_chunk * bool(self.request.stream_options.include_usage) + super().encode_end()

    def _format_choice(self, index: int, text: str, choice: Choice | None) -> dict[str, Any]:
        fields: dict[str, Any] = {"index": index, "logprobs": None, "finish_reason": choice and choice.finish_reason}
        if not self.is_chat:
            return fields | {"text": text}
        message = {"content": text} | ({} if index in self._started_indices else {"role": "assistant"})
        self._started_indices.add(index)
        reply = choice.reply if choice else None
        if reply and len(reply.candidates) > 1:
            fields["candidates"] = list(map(asdict, reply.candidates))
        if choice and self.includes_sources:
            fields["sources"] = list(map(asdict, reply.sources if reply else ()))
        return fields | {"delta" if self.request.stream else "message": message}

    def _compute_usage(self) -> dict[str, int]:
        """A prompt is counted once for its `n` choices."""
        prompt = sum(choice.prompt_tokens for index, choice in self._choices.items() if index % self.request.n == 0)
        completion = sum(choice.completion_tokens for choice in self._choices.values())
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
