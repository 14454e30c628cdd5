"""The metrics that score each case's text, built in or the user's own."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tercet.errors import SettingError
from tercet.extensions import call_for_number, import_object, list_extensions
from tercet.metrics.ngrams import compute_copied_fraction, compute_repeated_fraction, split_words
from tercet.metrics.texts import compute_chrf, compute_rouge_l

type Metric = Callable[[str, str, str], float]  # of a context, a generated text and the reference
type Metrics = Metric | str | Iterable[Metric | str] | Mapping[str, Metric | str]

BUILT_IN_METRICS: dict[str, Metric] = {
    "rouge_l": lambda context, text, reference: compute_rouge_l(text, reference),
    "chrf": lambda context, text, reference: compute_chrf([text], [reference]),
    "copied": lambda context, text, reference: compute_copied_fraction(text, context, 3),
    "rep4": lambda context, text, reference: compute_repeated_fraction(text),
    "words": lambda context, text, reference: len(split_words(text)),
}
_RESERVED_NAMES = {*BUILT_IN_METRICS, "dist2", "mi", "loss"}


def load_custom_metrics(metrics: Metrics) -> dict[str, Metric]:
    """Return each of `metrics` by its name, wrapped so that a failure raises `SettingError`."""
    entries: Iterable[tuple[str | None, Any]] = (
        metrics.items() if isinstance(metrics, Mapping) else ((None, metric) for metric in list_extensions(metrics))
    )
    functions: dict[str, Metric] = {}
    for key, metric in entries:
        function = import_object(metric, "--metric") if isinstance(metric, str) else metric
        name = key or str(metric.rpartition(":")[2] if isinstance(metric, str) else getattr(metric, "__name__", metric))
        if not callable(function):
            raise SettingError(f"The metric {name} must be a function of context, text and reference.", "metrics")
        if name in functions or name in _RESERVED_NAMES:
            raise SettingError(f"Two metrics are named {name}. Rename one, or pass a dict of them by name.", "metrics")
        functions[name] = functools.partial(call_for_number, f"The metric {name}", SettingError, function)
    return functions
