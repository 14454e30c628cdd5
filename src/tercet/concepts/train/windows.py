"""The sequences of concepts that a concept model trains on: their construction, batching and loss.

A window is `end-of-text, sentences…`, so that a model can distinguish a document's start from a dropped context. A
document's last window also ends with the end of text, and `RESPONSE_MARKER` separates a prompt from its response.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tercet.concepts.methods.base import Method
from tercet.concepts.model import RESPONSE_MARKER
from tercet.concepts.space.model import END_OF_TEXT, ConceptSpace
from tercet.concepts.train.encoded_dataset import EncodedShard, split_span
from tercet.concepts.train.lexical import compute_prediction_losses
from tercet.corpus.sentences import SegmentedText
from tercet.training.batching import build_batches
from tercet.training.stage import Shard, Validation, build_seeded_validation

_END_INDEX, _MARKER_INDEX = -1, -2  # sentinel sentence indices, and the indices into `WindowObjective.special_concepts`
_MAX_WINDOWS_PER_TOPIC, _MIN_TOPICS_PER_BATCH = 32, 4


@dataclass(frozen=True, slots=True)
class Window:
    indices: list[int]  # of sentences
    context_length: int  # the number of indices after the first that are not scored

    @property
    def scored_indices(self) -> list[int]:
        return self.indices[1 + self.context_length :]


def compute_prompt_capacity(response_length: int, window_size: int) -> int:
    """Return the positions for a prompt and its marker. `response_length` includes the end of text."""
    return max(window_size - response_length, window_size // 2)


def build_windows(span: range, text: SegmentedText, window_size: int) -> list[Window]:
    """Split the encoded `span` of `text` into windows of up to `window_size` targets.

    A prompt is left-truncated if more of its response then fits.
    """
    indices, context_length = list(span), 0
    if len(span) == len(text.sentences):
        indices.append(_END_INDEX)
    if text.prompt is not None:
        response = indices[text.prompt :]
        prompt = [*indices[: text.prompt], _MARKER_INDEX][-compute_prompt_capacity(len(response), window_size) :]
        indices, context_length = prompt + response, len(prompt)
    windows = [
        Window([_END_INDEX, *indices[chunk.start : chunk.stop]], 1 if chunk.start else context_length)
        for chunk in split_span(range(len(indices)), window_size, overlap=1)
    ]
    return [window for window in windows if window.scored_indices]


class WindowObjective:
    """The batches of the `windows` of one shard, and the loss of `method` on them."""

    def __init__(
        self,
        windows: Sequence[Window],
        shard: EncodedShard,
        method: Method,
        space: ConceptSpace,
        batch_size: int,  # in concepts, padding included
        compute_weights: Callable[[torch.Tensor], torch.Tensor] | None,  # from targets to their loss weights
        decoder_loss_weight: float = 0.0,
    ) -> None:
        self.windows, self.vectors, self.scaler = windows, shard.vectors, space.scaler
        self.method, self.batch_size, self.compute_weights = method, batch_size, compute_weights
        self.sentences, self.lexical, self.decoder_loss_weight = shard.sentences, space.lexical, decoder_loss_weight
        self.special_concepts = space.encode_concepts([RESPONSE_MARKER, END_OF_TEXT])

    @functools.cached_property
    def topic_vectors(self) -> np.ndarray:  # [windows, dimension]
        sums = (self.vectors[[i for i in window.indices if i >= 0]].sum(0, np.float32) for window in self.windows)
        return np.array([vector / np.linalg.norm(vector).clip(1e-9) for vector in sums], np.float32)

    def build_batches(self, rng: np.random.Generator) -> list[list[Window]]:
        if not (self.method.uses_topic_batches and self.windows):
            return self._group_by_length(self.windows, rng)
        batches = self._group_by_length(self._order_by_topic(rng))
        return [batches[index] for index in rng.permutation(len(batches))]

    def compute_loss(self, windows: Sequence[Window]) -> torch.Tensor:
        length, device = max(len(window.indices) for window in windows), self.special_concepts.device
        indices = np.array([window.indices + [_END_INDEX] * (length - len(window.indices)) for window in windows])
        concepts = self.scaler.normalize_vectors(self.vectors[indices.clip(0)])
        index_tensor = torch.tensor(indices, device=device)
        concepts[index_tensor < 0] = self.special_concepts[index_tensor[index_tensor < 0]]
        # [batch, 1] each: the range of scored target positions
        starts, stops = torch.tensor([(w.context_length, len(w.indices) - 1) for w in windows], device=device).T[
            ..., None
        ]
        positions = torch.arange(length - 1, device=device)
        is_scored = (positions >= starts) & (positions < stops)
        if self.decoder_loss_weight and self.lexical:
            losses, predictions = self.method.predict_targets(concepts[:, :-1], concepts[:, 1:])
            has_text = is_scored & (index_tensor[:, 1:] >= 0)
            sentences = [self.sentences[index] for index in index_tensor[:, 1:][has_text].tolist()]
            token_losses = compute_prediction_losses(self.lexical, predictions[has_text].float(), sentences)
            losses = losses.masked_fill(has_text & self.method.uses_only_decoder_loss, 0)
            losses = losses.index_put((has_text,), self.decoder_loss_weight * token_losses, accumulate=True)
        else:
            losses = self.method.compute_losses(concepts[:, :-1], concepts[:, 1:], positions < stops)
        if self.compute_weights is not None:
            losses = losses * self.compute_weights(concepts[:, 1:])
        return losses[is_scored].mean()

    def build_validation(self) -> Validation | None:
        shard = Shard(functools.partial(self._group_by_length, self.windows), self.compute_loss)
        return build_seeded_validation(lambda: shard, len) if self.windows else None

    def _group_by_length(self, windows: Sequence[Window], rng: np.random.Generator | None = None) -> list[list[Window]]:
        return build_batches(windows, [len(window.indices) for window in windows], self.batch_size, rng)

    def _order_by_topic(self, rng: np.random.Generator) -> list[Window]:
        """Return the windows in shuffled groups of similar ones: the leaves of a random projection tree."""
        lengths = np.array([len(window.indices) for window in self.windows])
        leaf_size = max(1, min(_MAX_WINDOWS_PER_TOPIC, self.batch_size // lengths.max() // _MIN_TOPICS_PER_BATCH))
        # Windows are batched by length, so each length has its own tree.
        nodes, leaves = [np.flatnonzero(lengths == length) for length in np.unique(lengths)], []
        while nodes:
            if len(rows := nodes.pop()) <= leaf_size:
                leaves.append(rows)
            else:
                first, second = self.topic_vectors[rng.choice(rows, 2, replace=False)]
                nodes += np.array_split(rows[np.argsort(self.topic_vectors[rows] @ (first - second))], 2)
        return [self.windows[row] for leaf in rng.permutation(len(leaves)) for row in leaves[leaf]]
