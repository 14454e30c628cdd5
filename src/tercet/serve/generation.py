"""The jobs of the endpoints that generate text."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Self

from tercet.chat.reply_model import PendingToken, Reply, ReplyModel
from tercet.inference.completion import CompletionModel
from tercet.serve.adapters import ServedModel
from tercet.serve.completion_format import Choice
from tercet.serve.errors import ApiError
from tercet.serve.requests import CompletionRequest, GenerationRequest, ReplyRequest
from tercet.serve.settings import MAX_CHOICES
from tercet.serve.worker import Job

# The decoding methods that use each of these fields.
_METHODS_BY_FIELD = {
    "candidates": ("mmi",),
    "forward_weight": ("mmi",),
    "pruning": ("mmi",),
    "likeness": ("mmi",),
    "beams": ("beam",),
    "top_k": ("mmi", "sample"),
}


class GenerationJob(Job):
    """Generates one choice. Its events are chunks of text, if the request streams, and then a `Choice`."""

    def __init__(
        self,
        served_model: ServedModel,
        request: GenerationRequest,
        texts: list[str],
        seed: int,
        options: dict[str, Any],
        sequence_count: int,
    ) -> None:
        self.served_model, self.request, self.texts, self.seed = served_model, request, texts, seed
        self.options, self.sequence_count = options, sequence_count
        self._echoed_prompt = texts[0] if isinstance(request, CompletionRequest) and request.echo else ""
        self._sent_length, self.public_prefix = 0, served_model.public_prefix
        self.on_completion: Callable[[str], None] | None = None  # receives the text before the client does

    @property
    def batch_key(self) -> Hashable:
        return type(self), self.served_model.name, repr(sorted(self.options.items()))

    def update_text(self, text: str, has_ended: bool | None = None, reply: Reply | None = None) -> None:
        """Process the `text` generated so far. `has_ended` is None until it is complete, and False if truncated."""
        stops = self.request.stops
        if stop_positions := [text.index(stop) for stop in stops if stop in text]:
            text, has_ended = text[: min(stop_positions)], True
        # Withhold a suffix that may be the start of a stop sequence.
        withheld_length = max(
            (n for stop in stops if has_ended is None for n in range(1, len(stop)) if text.endswith(stop[:n])),
            default=0,
        )
        chunk = (self._echoed_prompt + text[: len(text) - withheld_length])[self._sent_length :]
        if self.request.stream and chunk:
            self._sent_length += len(chunk)
            self.send_event(chunk, False)
        if has_ended is not None:
            *prompt_lengths, length = map(len, self.served_model.tokenizer.encode_texts([*self.texts, text]))
            length = min(length, self.request.max_tokens or length)  # re-encoding may give more tokens than generated
            if self.on_completion:
                self.on_completion(text)
            reason = "stop" if has_ended else "length"
            self.send_result(Choice(self._echoed_prompt + text, reason, sum(prompt_lengths), length, reply))


class ReplyJob(GenerationJob):
    @property
    def batch_key(self) -> Hashable:
        return self if self.served_model.model.has_continuous_batching else super().batch_key

    def iter_steps(self, batch: Sequence[Self]) -> Iterator[None]:
        model: ReplyModel[Any] = self.served_model.model
        histories, seeds = [job.texts for job in batch], [job.seed for job in batch]
        settings = model.parse_reply_options(self.options)
        for states in model.iter_reply_steps(histories, seeds, settings, lambda index: not batch[index].is_finished):
            for job, state in zip(batch, states, strict=True):
                if job.is_finished:
                    continue
                if isinstance(state, Reply):
                    job.update_text(state.text, all(best.ended for best in state.candidates[:1]), state)
                elif job.request.stream or job.request.stops:
                    job.update_text(state())
            self.pass_key = model if model.has_continuous_batching and isinstance(states[0], PendingToken) else None
            yield


class CompletionJob(GenerationJob):
    def iter_steps(self, batch: Sequence[Self]) -> Iterator[None]:
        model: CompletionModel = self.served_model.model
        contexts, seeds = [self.served_model.build_context(job.texts[0]) for job in batch], [job.seed for job in batch]
        settings = model.parse_completion_options(self.options)
        sentence_counts = dict[Job, int]()  # most steps add no sentence
        for passages in model.iter_completion_steps(contexts, seeds, settings, lambda i: not batch[i].is_finished):
            for job, sentences in zip(batch, passages, strict=True):
                if len(sentences) != sentence_counts.get(job, 0):
                    sentence_counts[job] = len(sentences)
                    job.update_sentences(sentences, None)
            yield
        for job, sentences in zip(batch, passages, strict=True):
            job.update_sentences(sentences, True)

    def update_sentences(self, sentences: list[str], has_ended: bool | None) -> None:
        """Like `update_text`, but also apply `max_tokens`, which a completion model does not take."""
        if self.is_finished:
            return
        max_tokens, tokenizer = self.request.max_tokens, self.served_model.tokenizer
        separator = " " * bool(sentences and self.texts[0][-1:].strip())
        text = separator + " ".join(sentences)
        if max_tokens and len(tokens := tokenizer.encode_texts([text])[0]) > max_tokens:
            text = separator + tokenizer.decode(tokens[:max_tokens]).removeprefix(separator)
            self.update_text(text.rstrip("\ufffd"), False)
        else:
            self.update_text(text, has_ended)


def create_reply_jobs(model: ServedModel, request: ReplyRequest, options: dict[str, Any]) -> list[ReplyJob]:
    """Return one job per choice. OpenAI's sampling parameters are added to the extra fields `options`."""
    if request.max_tokens:
        options["max_tokens"] = min(request.max_tokens, model.max_reply_tokens)
    penalties = {"frequency_penalty": request.frequency_penalty, "presence_penalty": request.presence_penalty}
    options |= {name: value for name, value in penalties.items() if value}  # 0 is OpenAI's default, so use the model's
    if request.user_name:
        options["user_name"] = request.user_name
    sampling = {"temperature": request.temperature, "top_p": request.top_p}
    sampling = {name: value for name, value in sampling.items() if value is not None}  # the model has the defaults
    if request.temperature == 0 or request.top_p == 0:
        if options.get("decode") == "mmi":
            raise ApiError("MMI ranks samples, and temperature 0 is greedy. Omit one of them.", "decode")
        options["decode"] = "greedy" if options.get("decode", "sample") == "sample" else options["decode"]
    elif options.get("decode") in ("beam", "greedy") and set(sampling.values()) - {1}:
        raise ApiError(f"{options['decode']} does not sample. Omit temperature and top_p.", "decode")
    else:
        options |= sampling
    turns, settings = request.turns, model.parse_reply_settings(options)
    for name, methods in _METHODS_BY_FIELD.items():
        if name in options and settings.decode not in methods:
            raise ApiError(f"{name} applies only to decode {' or '.join(methods)}. Omit it.", name)
    sequence_count = model.count_sequences(options, settings.sequence_count)
    return [ReplyJob(model, request, turns, seed, options, sequence_count) for seed in request.seeds]


def create_completion_jobs(
    model: ServedModel, request: CompletionRequest, options: dict[str, Any]
) -> list[CompletionJob]:
    """Return one job per prompt and choice. `temperature` is added to the extra fields `options`."""
    if request.temperature is not None:
        options = model.build_sampling_options(request.temperature) | options
    prompts = [request.prompt] if isinstance(request.prompt, str) else request.prompt
    if request.top_p not in (None, 1):
        raise ApiError("This endpoint does not support top_p. Omit it.", "top_p", code="unsupported_parameter")
    if len(prompts) * request.n > MAX_CHOICES:
        raise ApiError(f"The number of prompts times n must be at most {MAX_CHOICES}.", "prompt")
    return [
        CompletionJob(model, request, [prompt], seed, options, model.count_sequences(options))
        for prompt in prompts
        for seed in request.seeds
    ]
