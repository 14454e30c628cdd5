"""One interface to every kind of model that can answer a problem. Each decodes as deterministically as it can."""

import functools
import itertools
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import tercet
from tercet.errors import ModelError
from tercet.storage import Manifest, PathLike, read_manifest
from tercet.storage.manifest import BASELINE_KIND

_MAX_CONCEPT_SENTENCES = 128
_GREEDY_DECODING: dict[str, Any] = {"temperature": 0, "fidelity": 1, "drafts": 1}


class Request(NamedTuple):
    prompts: list[list[str]]  # the sentences of each
    sentence_count: int | None  # of every answer, if the model is told
    steps: int | None
    seed: int
    plans: int | None = None  # for a reasoning model or a baseline

    @property
    def turns(self) -> list[list[str]]:
        """Each prompt as one turn of a dialogue."""
        return [["\n".join(prompt)] for prompt in self.prompts]

    @property
    def options(self) -> dict[str, Any]:
        options = {"sentences": self.sentence_count, "steps": self.steps, "seed": self.seed}
        return {name: value for name, value in options.items() if value is not None}


def _answer_by_reasoner(model: Any, request: Request) -> list[list[str]]:
    return model.generate_batch(request.prompts, plans=request.plans, **request.options)


def _answer_by_baseline(model: Any, request: Request) -> list[list[str]]:
    """With several plans, return the most frequent of a greedy answer and samples (self-consistency)."""
    model.generator.sampling_steps = request.steps
    generate_answers = functools.partial(model.generate_batch, sentences=request.sentence_count, seed=request.seed)
    answers = generate_answers(request.turns, temperature=0)
    if not (sample_count := (request.plans or 1) - 1):
        return answers
    samples = generate_answers([turns for turns in request.turns for _ in range(sample_count)], temperature=1)
    groups = zip(answers, itertools.batched(samples, sample_count), strict=True)
    return [list(statistics.mode(map(tuple, [answer, *group]))) for answer, group in groups]


def _answer_by_thinker(model: Any, request: Request) -> list[list[str]]:
    return model.generate_batch(request.turns, initial_noise=0.5, **_GREEDY_DECODING, **request.options)


def _answer_by_concept_model(model: Any, request: Request) -> list[list[str]]:
    options = {"sentences": _MAX_CONCEPT_SENTENCES, "stop": request.sentence_count is None} | request.options
    options |= {"top_k": 1} if "top_k" in model.method.specific_settings else {}
    passages = model.predict(request.prompts, **_GREEDY_DECODING, **options)
    return [[prediction.text for prediction in passage] for passage in passages]


_ANSWER_FUNCTIONS: dict[str, Callable[[Any, Request], list[list[str]]]] = {
    "reasoning": _answer_by_reasoner,
    BASELINE_KIND: _answer_by_baseline,
    "thinking": _answer_by_thinker,
    "concepts": _answer_by_concept_model,
}


def read_answerer_manifest(directory: PathLike) -> Manifest:
    """Return the manifest of `directory`. Raise `ModelError` unless its model can answer problems."""
    manifest = read_manifest(directory)
    if manifest.kind not in _ANSWER_FUNCTIONS:
        raise ModelError(
            f"{directory} holds a {manifest.display_kind} model. "
            "Pass a reasoning model, a baseline, a thinking model or a concept model."
        )
    return manifest


class Answerer:
    def __init__(self, directory: PathLike, device: str) -> None:
        manifest = read_answerer_manifest(directory)
        self._model, self._answer = tercet.load(directory, device=device), _ANSWER_FUNCTIONS[manifest.kind]
        self.has_steps = True  # whether `Request.steps` may be set
        if manifest.kind == BASELINE_KIND:
            self.has_steps = "problems" in manifest.data and not self._model.generator.is_causal
        elif manifest.kind == "concepts":
            self.has_steps = "steps" in self._model.method.specific_settings

    def generate_answers(self, request: Request) -> list[str]:
        return [" ".join(sentences) for sentences in self._answer(self._model, request)]
