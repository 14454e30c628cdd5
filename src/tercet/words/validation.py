"""The negative-sampling loss on held-out text."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np

from tercet.errors import InputError
from tercet.storage import PathLike
from tercet.words.lookup import WordLookup
from tercet.words.record import WordRecord
from tercet.words.sampling import compute_keep_probabilities
from tercet.words.settings import WordSettings
from tercet.words.sources import open_source

_MAX_CHARACTERS = 300_000  # from the start of the file
_BATCH_SIZE = 1024  # windows


class WordValidator:
    """Reads `file` on construction, so that a bad one is rejected before training."""

    def __init__(self, file: PathLike, settings: WordSettings) -> None:
        self.file, text = file, ""
        for chunk in open_source(Path(file), dataclasses.replace(settings, tokens="spaces")).chunks:
            if len(text := text + chunk) >= _MAX_CHARACTERS:
                break
        self._lines = text[:_MAX_CHARACTERS].split("\n")
        self._windows: tuple[np.ndarray, np.ndarray] | None = None

    def compute_loss(self, record: WordRecord) -> float:
        """Return the mean loss of a prediction, as training defines it, on the same windows and noise in every call."""
        settings, rng = record.settings, np.random.default_rng(0)
        self._windows = self._windows or self._sample_windows(record)
        centres, contexts = self._windows
        weights = np.where(record.counts > 0, np.maximum(record.counts, 1.0) ** settings.noise_exponent, 0)
        noise = rng.choice(len(weights), (len(centres), settings.negative), p=weights / weights.sum())
        targets, signs = np.column_stack([centres, noise]), np.array([1] + [-1] * settings.negative)
        loss_sum = prediction_count = 0.0
        for start in range(0, len(centres), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            inputs, is_context = record.vectors[contexts[rows]], contexts[rows, :, None] >= 0
            if settings.method == "cbow":
                inputs = (inputs * is_context).sum(1, keepdims=True) / is_context.sum(1, keepdims=True)
                is_context = is_context.any(1, keepdims=True)
            logits = inputs @ record.outputs[targets[rows]].mT  # [windows, inputs, targets]
            loss_sum += float((np.logaddexp(0, -signs * logits) * is_context).sum())
            prediction_count += int(is_context.sum())
        return round(loss_sum / prediction_count, 4)

    def _sample_windows(self, record: WordRecord) -> tuple[np.ndarray, np.ndarray]:
        """Return the row of each centre word, and those of its context words, padded with -1."""
        lookup, window, rng = WordLookup(record), record.settings.window, np.random.default_rng(1)
        keep_probabilities = compute_keep_probabilities(record.counts, record.settings.sample)
        lines = [
            [
                row
                for row in map(lookup.word_index.get, lookup.tokenize_text(line))
                if row is not None and rng.random() < keep_probabilities[row]
            ]
            for line in self._lines
        ]
        rows = np.array([*itertools.chain(*lines)], np.int64)
        line_indices = np.repeat(np.arange(len(lines)), list(map(len, lines)))
        offsets = np.array([*range(-window, 0), *range(1, window + 1)])
        positions = np.arange(len(rows))[:, None] + offsets
        clipped = positions.clip(0, max(len(rows) - 1, 0))
        is_context = (positions == clipped) & (line_indices[clipped] == line_indices[:, None])
        is_context &= abs(offsets) <= rng.integers(1, window + 1, (len(rows), 1))
        has_context = is_context.any(1)
        if not has_context.any():
            raise InputError(f"No line of {self.file} has two words of the vocabulary. Pass more text as --valid.")
        return rows[has_context], np.where(is_context, rows[clipped], -1)[has_context]
