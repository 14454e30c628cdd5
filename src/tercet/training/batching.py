"""Batches of examples of similar length, and the validation split."""

from collections.abc import Iterator, Sequence

import numpy as np

from tercet.errors import InputError
from tercet.inference.batching import batch_by_length
from tercet.inference.examples import Example
from tercet.lm.model import LanguageModel
from tercet.lm.scoring import compute_log_probs


def build_batches[Item](
    items: Sequence[Item], lengths: Sequence[int], max_tokens: int, rng: np.random.Generator | None = None
) -> list[list[Item]]:
    """Return batches whose padded size is within `max_tokens`. With `rng`, shuffle ties and the batch order."""
    return [[items[index] for index in batch] for batch in batch_by_length(lengths, max_tokens, rng)]


def build_validation_batches[Item](
    items: Sequence[Item], token_counts: Sequence[int], device_type: str
) -> list[list[Item]]:
    """Return batches in a fixed random order. On a CPU they are small, since a time budget may allow only a few."""
    return build_batches(items, token_counts, 4096 if device_type == "cuda" else 384, np.random.default_rng(0))


def iter_batch_losses(
    model: LanguageModel, examples: Sequence[Example], prefix: Sequence[int] = ()
) -> Iterator[tuple[float, float]]:
    """Yield the summed loss and the scored token count of each validation batch. `prefix` precedes each example."""
    for batch in build_validation_batches(examples, list(map(len, examples)), model.device.type):
        batch = [Example([*prefix, *example.tokens], [False] * len(prefix) + example.is_scored) for example in batch]
        yield -sum(compute_log_probs(model, batch)), sum(example.scored_count for example in batch)


def split_validation[Item](
    items: Sequence[Item], max_validation_count: int, seed: int, validation_items: Sequence[Item] | None = None
) -> tuple[list[Item], list[Item]]:
    """Return shuffled training and validation items. 5% are held out, up to `max_validation_count`.

    Nothing is held out if the `validation_items` of `--valid` are passed.
    """
    shuffled_items = [items[index] for index in np.random.default_rng(seed).permutation(len(items))]
    if validation_items is not None:
        if not validation_items:
            raise InputError("The --valid file has nothing to predict. Pass documents like those of the input.")
        return shuffled_items, list(validation_items)
    validation_count = min(max_validation_count, len(items) // 20)
    return shuffled_items[validation_count:], shuffled_items[:validation_count]
