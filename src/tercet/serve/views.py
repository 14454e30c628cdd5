"""The jobs behind the page's Think, Solve and Words views. They are never batched."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from tercet.serve.adapters import ServedModel
from tercet.serve.errors import ApiError
from tercet.serve.requests import ThinkRequest, WordsRequest, convert_fields
from tercet.serve.settings import FIELD_LIMITS
from tercet.serve.worker import Job
from tercet.thinking.plan import DenoisingOutline, Plan

_MAX_PLAN_SLOTS = 2 * FIELD_LIMITS["sentences"]


class ThinkJob(Job):
    """Its events are the outline after each step, the sentences so far, and the plan if the model has one."""

    def __init__(self, model: ServedModel, request: ThinkRequest, options: dict[str, Any]) -> None:
        if request.plan is not None and model.card["kind"] == "reasoning":
            raise ApiError("A reasoning model has no plan. Pass prompt and pins instead.", "plan")
        self.thinker, self.sequence_count = model.model, model.count_sequences(options)
        self.settings = self.thinker.parse_completion_options(options)
        self.source = [request.prompt] if request.plan is None else convert_fields(request.plan, Plan)
        if isinstance(self.source, Plan) and len(self.source.slots) > _MAX_PLAN_SLOTS:
            raise ApiError(f"This server accepts plans of at most {_MAX_PLAN_SLOTS} sentences.", "plan")

    def iter_steps(self, batch: Sequence[Self]) -> Iterator[None]:
        for event in self.thinker.iter_events(self.source, self.settings):
            match event:
                case DenoisingOutline():
                    self.send_event(event, False)
                case Plan():
                    self.send_event({"plan": event}, False)
                case list():
                    sentences = event
                    self.send_event({"sentences": sentences}, False)
            yield
        self.send_result({"sentences": sentences})


class WordsJob(Job):
    def __init__(self, model: ServedModel, request: WordsRequest) -> None:
        self.vectors, self.request = model.model, request

    def iter_steps(self, batch: Sequence[Self]) -> Iterator[None]:
        from tercet.words.plot import project_words

        request = self.request
        neighbours = self.vectors.combine(request.positive, request.negative, request.top)
        words = list(dict.fromkeys([*request.positive, *request.negative, *(n.word for n in neighbours)]))
        coordinates = zip(words, project_words(self.vectors, words).tolist(), strict=True)
        points = [{"word": word, "x": point[0], "y": point[-1]} for word, point in coordinates]
        self.send_result({"neighbours": [neighbour._asdict() for neighbour in neighbours], "map": points})
        yield
