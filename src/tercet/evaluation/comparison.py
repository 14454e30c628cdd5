"""One table for concept models, thinking models and baselines, from the texts that they generate for the same cases."""

import math
import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import tercet
from tercet.concepts.evaluation.context_scorer import ContextScorer
from tercet.corpus.input_conversion import DocumentInputs
from tercet.engines import load_causal_model
from tercet.errors import SettingError
from tercet.evaluation.cases import Case, sample_cases
from tercet.evaluation.generation import generate_passages
from tercet.evaluation.settings import NO_JUDGE, ComparisonSettings
from tercet.evaluation.text_metrics import BUILT_IN_METRICS, Metric, Metrics, load_custom_metrics
from tercet.extensions import list_extensions, use_extensions
from tercet.keywords.evaluation import ComparisonKeywords
from tercet.metrics.ngrams import compute_distinct_fraction, split_words
from tercet.reasoning.answerers import read_answerer_manifest
from tercet.storage import PathLike
from tercet.storage.hub import resolve_model

REFERENCE_ROW_NAME = "reference"


@dataclass(frozen=True)
class ComparisonRow:
    name: str
    scores: dict[str, float]  # by metric
    standard_errors: dict[str, float]  # of the metrics that are means over the cases
    seconds_per_case: float | None  # of generating, in batches
    texts: list[str]  # one per case


@dataclass(frozen=True)
class Comparison:
    rows: list[ComparisonRow]  # one per model, and then that of the references
    contexts: list[str]  # one per case


def evaluate(
    models: PathLike | Sequence[PathLike],
    inputs: DocumentInputs,
    *,
    metrics: Metrics = (),
    extensions: Any = (),
    **options: Unpack[ComparisonKeywords],
) -> Comparison:
    """Let each of the directories `models` continue or answer the same held-out `inputs`, and score the texts.

    Each of `metrics` is a function of a context, a text and its reference, or FILE.py:NAME. `extensions` are the
    custom classes that the models were trained with.
    """
    settings, custom_metrics = ComparisonSettings.parse_keywords(options), load_custom_metrics(metrics)
    directories = [models] if isinstance(models, str | os.PathLike) else list(models)
    if not directories:
        raise SettingError("No model was passed. Pass at least one directory.", "models")
    paths = [resolve_model(directory, is_required=True) for directory in directories]
    kinds = [read_answerer_manifest(path).kind for path in paths]
    cases = sample_cases(inputs, settings)
    scorer = _TextScorer(cases, BUILT_IN_METRICS | custom_metrics, settings)
    # First, so that a faulty metric fails before any model is loaded.
    reference_row = scorer.build_row(REFERENCE_ROW_NAME, [case.reference for case in cases], None)
    rows = []
    with use_extensions(*list_extensions(extensions)):
        for directory, path, kind in zip(directories, paths, kinds, strict=True):
            model = tercet.load(path, device=settings.device)
            generate_passages(model, kind, cases[:1], settings)  # loads the decoder and the kernels, untimed
            start_time = time.perf_counter()
            passages = generate_passages(model, kind, cases, settings)
            seconds = time.perf_counter() - start_time
            rows.append(scorer.build_row(os.fspath(directory), passages, seconds / len(cases)))
    return Comparison([*rows, reference_row], scorer.contexts)


class _TextScorer:
    def __init__(self, cases: list[Case], metrics: dict[str, Metric], settings: ComparisonSettings) -> None:
        self.cases, self.metrics, self.judge = cases, metrics, None
        self.contexts = ["\n".join(map(" ".join, case.turns)) for case in cases]
        self.references = [" ".join(case.reference) for case in cases]
        if settings.judge != NO_JUDGE:
            model = load_causal_model(settings.judge, settings.device, flag="--judge", is_checked=True)
            self.judge = ContextScorer(model)

    def build_row(self, name: str, passages: list[list[str]], seconds_per_case: float | None) -> ComparisonRow:
        texts, scores, errors = list(map(" ".join, passages)), dict[str, float](), dict[str, float]()
        if self.judge:
            judged = self.judge.score_sentences([case.context for case in self.cases], texts)
            scores |= {"mi": judged.mutual_information, "loss": judged.loss}
        scores["dist2"] = compute_distinct_fraction(map(split_words, texts), 2)
        for metric_name, metric in self.metrics.items():
            values = list(map(metric, self.contexts, texts, self.references))
            scores[metric_name] = statistics.fmean(values)
            if len(values) > 1:
                errors[metric_name] = statistics.stdev(values) / math.sqrt(len(values))
        return ComparisonRow(name, scores, errors, seconds_per_case, texts)
