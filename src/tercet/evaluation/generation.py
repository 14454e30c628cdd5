"""Generating each case's text with a model of any kind, with the same number of drafts, and otherwise its defaults."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tercet.evaluation.cases import Case
from tercet.evaluation.settings import ComparisonSettings
from tercet.progress import track_progress
from tercet.storage.manifest import BASELINE_KIND, REASONING_KIND

_BATCH_SIZE = 48
_MAX_RESPONSE_SENTENCES = 32  # of a concept model

type _Generate = Callable[[Any, Sequence[Case], dict[str, Any]], list[list[str]]]


def _generate_by_concepts(model: Any, cases: Sequence[Case], options: dict[str, Any]) -> list[list[str]]:
    options = {"sentences": _MAX_RESPONSE_SENTENCES, "stop": "sentences" not in options} | options
    passages = model.predict([case.context for case in cases], **options)
    return [[prediction.text for prediction in passage] for passage in passages]


def _generate_from_turns(model: Any, cases: Sequence[Case], options: dict[str, Any]) -> list[list[str]]:
    return model.generate_batch([list(map("\n".join, case.turns)) for case in cases], **options)


def _generate_by_baseline(model: Any, cases: Sequence[Case], options: dict[str, Any]) -> list[list[str]]:
    return _generate_from_turns(model, cases, options if model.supports_drafts else options | {"drafts": 1})


def _generate_by_reasoner(model: Any, cases: Sequence[Case], options: dict[str, Any]) -> list[list[str]]:
    return _generate_from_turns(
        model, cases, {name: options[name] for name in options.keys() - {"temperature", "drafts"}}
    )


_GENERATE_BY_KIND: dict[str, _Generate] = {
    "concepts": _generate_by_concepts,
    "thinking": _generate_from_turns,
    BASELINE_KIND: _generate_by_baseline,
    REASONING_KIND: _generate_by_reasoner,
}


def generate_passages(model: Any, kind: str, cases: Sequence[Case], settings: ComparisonSettings) -> list[list[str]]:
    """Return the sentences that `model` generates for each of `cases`."""
    indices_by_length, passages = defaultdict[int | None, list[int]](list), dict[int, list[str]]()
    for index, case in enumerate(cases):
        indices_by_length[None if case.is_response else len(case.reference)].append(index)
    with track_progress("generating") as report_progress:
        for length, equal_indices in indices_by_length.items():
            for indices in itertools.batched(equal_indices, _BATCH_SIZE):
                seed = (settings.seed + indices[0]) % 2**32
                options = {
                    "sentences": length,
                    "temperature": settings.temperature,
                    "drafts": settings.drafts,
                    "seed": seed,
                }
                options = {name: value for name, value in options.items() if value is not None}
                batch = _GENERATE_BY_KIND[kind](model, [cases[index] for index in indices], options)
                passages |= zip(indices, batch, strict=True)
                report_progress(len(passages) / len(cases))
    return [passages[index] for index in range(len(cases))]
