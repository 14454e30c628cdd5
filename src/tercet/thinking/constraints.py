"""Constraints on a plan: pins, and texts that define a steering direction in concept space."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tercet.concepts.backends import Array
from tercet.concepts.space.model import ConceptSpace, validate_sentences
from tercet.concepts.space.noise import NoiseEstimator
from tercet.corpus.labels import normalize_label
from tercet.errors import InputError
from tercet.thinking.context import split_text
from tercet.thinking.plan import Plan
from tercet.thinking.settings import ThinkerGenerateSettings

Texts = Sequence[str] | str

_MIN_VARIANCE = 0.1


@dataclass(frozen=True)
class PlanConstraints:
    toward: Texts = ()
    away: Texts = ()
    label: str | None = None
    examples: Mapping[str, Texts] | None = None  # by label
    pins: Mapping[int, str] = dataclasses.field(default_factory=dict)  # by slot index

    @classmethod
    def split_keywords(cls, keywords: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """Return the constraints among `keywords`, and the remaining keywords."""
        remaining = dict(keywords)
        values = {field.name: remaining.pop(field.name, None) for field in dataclasses.fields(cls)}
        has_mappings = all(isinstance(values[name], Mapping | None) for name in ("pins", "examples"))
        if not has_mappings or not all(isinstance(index, int | np.integer) for index in values["pins"] or ()):
            raise InputError(
                'pins must be a mapping like {-1: "The end."}, and examples one like {"glad": ["I won!"]}.'
            )
        return cls(**{name: value for name, value in values.items() if value is not None}), remaining

    @property
    def min_slot_count(self) -> int:
        """The minimum plan length at which all pins counted from the start precede all pins counted from the end."""
        return max([-1, *self.pins]) + 1 - min([0, *self.pins])

    def apply_pins(self, plan: Plan) -> None:
        for index, text in self.pins.items():
            plan.pin(index, text)
        for index, text in self.pins.items():
            if (other_text := plan.slots[index].pin) != text:
                raise InputError(f"The pins '{text}' and '{other_text}' are for the same slot. Plan more sentences.")

    def compute_steering_direction(self, space: ConceptSpace, noise_estimator: NoiseEstimator) -> Array | None:
        """Return the sum of the directions of `toward` and `away` and of `label`, or None if there is neither."""
        text_pairs = (self.toward, self.away), _partition_examples(self.label, self.examples)
        results = (_compute_direction(space, noise_estimator, toward, away) for toward, away in text_pairs)
        directions = [direction for direction in results if direction is not None]
        return sum(directions) if directions else None


@dataclass(frozen=True)
class CompletionOptions:
    """The parsed keywords of `Thinker.generate`."""

    settings: ThinkerGenerateSettings
    constraints: PlanConstraints

    @property
    def seed(self) -> int:
        return self.settings.seed


def _partition_examples(label: str | None, examples: Mapping[str, Texts] | None) -> tuple[list[str], list[str]]:
    """Return the `examples` of `label`, and those of all other labels."""
    if label is None and examples is None:
        return [], []
    texts_by_label = {normalize_label(name): _list_texts(texts) for name, texts in (examples or {}).items()}
    if label is None or not texts_by_label.get(normalize_label(label)):
        labels = ", ".join(name for name, texts in texts_by_label.items() if texts) or "none"
        raise InputError(
            f"--label must name a label of --examples, not {label!r}. The labels with examples are: {labels}."
        )
    return texts_by_label.pop(normalize_label(label)), [text for texts in texts_by_label.values() for text in texts]


def _compute_direction(
    space: ConceptSpace, noise_estimator: NoiseEstimator, toward: Texts, away: Texts
) -> Array | None:  # [concept]
    """Return the normalized difference of the mean concepts of `toward` and `away`, or None if both are the same.

    A side without text has a mean of zero, which is the centre of the scaled concepts of the training text.
    """
    sides = _list_texts(toward), _list_texts(away)
    toward_sentences, away_sentences = (
        [sentence for text in side if text not in other_side for sentence in split_text(space, text)]
        for side, other_side in (sides, sides[::-1])
    )
    if sorted(toward_sentences) == sorted(away_sentences):
        return None
    toward_mean, away_mean = (
        space.encode_meanings(sentences).sum(0) / max(1, len(sentences))
        for sentences in (toward_sentences, away_sentences)
    )
    return normalize_direction(toward_mean - away_mean, noise_estimator)


def normalize_direction(direction: Array, noise_estimator: NoiseEstimator) -> Array:  # [concept]
    """Half-whiten `direction`, and scale it so that concepts projected onto it have a standard deviation of 1.

    Without whitening, the axes of high variance, such as whom a sentence is about, would dominate the result.
    """
    xp, axes, variances = noise_estimator.xp, noise_estimator.axes, noise_estimator.variances
    whitened = direction @ axes / xp.sqrt(variances.clip(min=_MIN_VARIANCE))
    return whitened @ axes.T / xp.sqrt(whitened**2 @ variances).clip(min=1e-6)


def _list_texts(texts: Texts) -> list[str]:
    return [text.strip() for text in validate_sentences([texts] if isinstance(texts, str) else texts) if text.strip()]
