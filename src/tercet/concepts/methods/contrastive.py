"""Negative sampling over corpus sentences, which gives a continuous target a softmax.

Up to a constant, the score estimates log p(sentence | context) − log p(sentence as a negative), as skip-gram's does.
"""

import functools
import math
from collections.abc import Iterator

from tercet.concepts.backends import Array, Backend
from tercet.concepts.methods.base import Method, MethodInitInputs, RowRngs, sample_top_k
from tercet.concepts.networks.architecture import MethodArchitecture
from tercet.concepts.networks.blocks import EncodedContext, FeedForward, apply_layer_norm, build_zero_linear
from tercet.concepts.settings import PredictSettings

_MAX_BANK_SIZE = 30_000  # concepts of corpus sentences, from which predictions are interpolated
_NEIGHBOR_COUNT = 32  # bank entries in the weighted mean
_TRAINING_NOISE_DEVIATION = 0.4
_CHUNK_ROWS = 1024


class Contrastive(Method):
    uses_topic_batches = True  # hard negatives: the same topic, but different events
    specific_settings = frozenset({"layers", "candidates", "top_k", "code_temperature"})

    def __init__(self, xp: Backend, concept_dimension: int, architecture: MethodArchitecture) -> None:
        super().__init__(xp, concept_dimension, architecture)
        hidden_size = architecture.hidden_size
        self.query = build_zero_linear(xp, hidden_size, hidden_size)
        self.key_in = xp.Linear(concept_dimension, hidden_size)
        self.key_layers = xp.ModuleList(FeedForward(xp, hidden_size, architecture.intermediate_size) for _ in range(2))
        self.bank: Array = xp.Buffer(xp.zeros(0))  # [1 + sentences, concept]; row 0 is the end of text
        # The log of the expected number of document ends in a corpus of the bank's size.
        self.end_log_prior = xp.Buffer(xp.zeros(()))

    def initialize_from_data(self, inputs: MethodInitInputs) -> None:
        self.bank = self.xp.concat([inputs.end_of_text[None], inputs.sample_targets(_MAX_BANK_SIZE)]).half()
        self.end_log_prior.fill_(math.log(len(self.bank) / inputs.sentences_per_document))

    def update_from_data(self, inputs: MethodInitInputs) -> None:
        self.initialize_from_data(inputs)  # no weight depends on the bank, which must hold the new corpus

    def compute_losses(self, concepts: Array, targets: Array, mask: Array) -> Array:
        """Use all other targets of the batch as negatives, including those of the same document."""
        import torch

        if self.training:  # without input noise, it overfits within a few epochs
            concepts, targets = (x + _TRAINING_NOISE_DEVIATION * torch.randn_like(x) for x in (concepts, targets))
        logits = self.query(self.context_encoder(concepts).states)[mask] @ self._compute_keys(targets[mask]).T
        losses = self.xp.compute_cross_entropy(logits, torch.arange(len(logits), device=mask.device))
        return losses.new_zeros(mask.shape).masked_scatter(mask, losses)

    def iter_sampling_steps(
        self, context: EncodedContext, count: int, rngs: RowRngs, settings: PredictSettings
    ) -> Iterator[Array]:
        """Sample a top bank entry and average it with the top entries' mean, which attenuates its own details."""
        xp, logits = self.xp, self.query(context.last_states)[:, 0] @ self.bank_keys.T
        is_end = logits[:, 0] + self.end_log_prior > xp.logsumexp(logits[:, 1:])
        neighbor_count = min(max(_NEIGHBOR_COUNT, settings.top_k), len(self.bank) - 1)
        top_logits, top_indices = xp.select_top_k(logits[:, 1:], neighbor_count)
        neighbors = xp.astype(self.bank[1:][top_indices], xp.float32)
        sample_logits = xp.broadcast_to(top_logits[:, None], (len(rngs), count, neighbor_count))
        ranks = sample_top_k(sample_logits / settings.code_temperature, settings.top_k, rngs)
        samples, means = xp.take_along_axis(neighbors, ranks[..., None], 1), xp.softmax(top_logits)[:, None] @ neighbors
        yield xp.where(is_end[:, None, None], xp.astype(self.bank[0], xp.float32), (samples + means) / 2)

    def score_candidates(self, context: EncodedContext, candidates: Array) -> Array:
        return (self.query(context.last_states) * self._compute_keys(candidates)).sum(-1)

    @functools.cached_property
    def bank_keys(self) -> Array:
        chunks = (self.bank[start : start + _CHUNK_ROWS] for start in range(0, len(self.bank), _CHUNK_ROWS))
        return self.xp.concat([self._compute_keys(self.xp.astype(chunk, self.xp.float32)) for chunk in chunks])

    def _compute_keys(self, concepts: Array) -> Array:
        x = self.key_in(concepts)
        for layer in self.key_layers:
            x = x + layer(apply_layer_norm(x))
        return apply_layer_norm(x) / x.shape[-1] ** 0.5
