"""Quant-LCM (LCM team, 2024, §2.3.5): a concept is a sum of centroids, one from each codebook in each forward pass."""

import abc
import functools
from collections.abc import Iterator

from tercet.concepts.backends import Array, Backend
from tercet.concepts.methods.base import (
    Method,
    MethodInitInputs,
    RowRngs,
    predict_for_guidance,
    sample_top_k,
    sample_visible_counts,
)
from tercet.concepts.methods.one_tower import QueryHead
from tercet.concepts.networks.architecture import MethodArchitecture
from tercet.concepts.networks.blocks import EncodedContext
from tercet.concepts.settings import PredictSettings
from tercet.concepts.space.quantizer import find_nearest_centroids

_SCORED_CODEBOOK_COUNT = 6  # later codes barely depend on the context


class _QuantizedMethod(Method):
    """The network outputs a vector. The variants differ in its loss, and in how it ranks the centroids."""

    specific_settings = frozenset({"layers", "codebooks", "guidance", "candidates", "top_k", "code_temperature"})

    def __init__(self, xp: Backend, concept_dimension: int, architecture: MethodArchitecture) -> None:
        super().__init__(xp, concept_dimension, architecture)
        self.codebook_count = architecture.codebook_count
        self.query_head = QueryHead(xp, concept_dimension, architecture.hidden_size)
        self.codebooks: Array = xp.Buffer(xp.zeros(0))  # [depth, size, concept]

    def initialize_from_data(self, inputs: MethodInitInputs) -> None:
        """Add a centroid to each codebook, to represent the end of text exactly: they were fitted to sentences only."""
        self.codebooks = self.xp.pad_axis(inputs.get_codebooks()[: self.codebook_count], 1, 0, 1)
        self.codebooks[0, -1] = inputs.end_of_text

    @abc.abstractmethod
    def compute_level_losses(self, outputs: Array, residuals: Array, level: int) -> Array:
        """Return the losses [n] of `outputs` [n, concept], given the `residuals` of the codebooks before `level`."""

    @abc.abstractmethod
    def compute_logits(self, outputs: Array, level: int) -> Array:
        """Return the logits [..., size] of the centroids of codebook `level`, for `outputs` [..., concept]."""

    def compute_losses(self, concepts: Array, targets: Array, mask: Array) -> Array:
        import torch

        # The first codebooks carry the most information, so their levels are sampled the most often.
        levels = (len(self.codebooks) * torch.rand(mask.shape, device=mask.device) ** 2).long()
        indices_by_level = [(levels.flatten() == level).nonzero()[:, 0] for level in range(len(self.codebooks))]
        residuals = targets.flatten(0, 1).clone()
        for level, codebook in enumerate(self.codebooks):
            deeper_indices = (levels.flatten() > level).nonzero()[:, 0]
            residuals[deeper_indices] -= codebook[find_nearest_centroids(residuals[deeper_indices], codebook)]
        context = self.context_encoder(concepts, needs_states=False)
        outputs = self._predict_outputs(
            levels, context, targets - residuals.view_as(targets), sample_visible_counts(targets)
        )
        order = torch.cat(indices_by_level)
        outputs_by_level = outputs.flatten(0, 1)[order].split(list(map(len, indices_by_level)))
        losses = [
            self.compute_level_losses(outputs_by_level[level], residuals[indices], level)
            for level, indices in enumerate(indices_by_level)
        ]
        return torch.cat(losses)[order.argsort()].view_as(mask)

    def iter_sampling_steps(
        self, context: EncodedContext, count: int, rngs: RowRngs, settings: PredictSettings
    ) -> Iterator[Array]:
        guidance = self.get_guidance(settings)
        concepts = self.xp.broadcast_to(
            self.xp.zeros_like(self.codebooks[0, 0]), (len(rngs), count, self.concept_dimension)
        )
        for level, codebook in enumerate(self.codebooks):
            predict = functools.partial(self._predict_outputs, level, context)
            conditional, *unconditional = predict_for_guidance(predict, concepts, context, guidance != 1)
            guided = unconditional[0] + guidance * (conditional - unconditional[0]) if unconditional else conditional
            logits = self.compute_logits(guided, level) / settings.code_temperature
            concepts = concepts + codebook[sample_top_k(logits, settings.top_k, rngs)]
            yield concepts

    def score_candidates(self, context: EncodedContext, candidates: Array) -> Array:
        """Return how much the context reduces the loss of each candidate's first codes."""
        residuals, gain = candidates.reshape(-1, self.concept_dimension), self.xp.zeros_like(candidates[..., 0])
        for level, codebook in enumerate(self.codebooks[:_SCORED_CODEBOOK_COUNT]):
            predict = functools.partial(self._predict_outputs, level, context)
            partial_sums = candidates - residuals.reshape(candidates.shape)
            conditional_loss, unconditional_loss = (
                self.compute_level_losses(outputs.reshape(residuals.shape), residuals, level).reshape(gain.shape)
                for outputs in predict_for_guidance(predict, partial_sums, context, True)
            )
            gain = gain + unconditional_loss - conditional_loss
            residuals = residuals - codebook[find_nearest_centroids(residuals, codebook)]
        return gain

    def _predict_outputs(self, level: Array | int, context: EncodedContext, x: Array, visible_counts: Array) -> Array:
        """Return the network's output for `x` [batch, n, concept], the sum of the centroids before `level`."""
        levels = self.xp.broadcast_to(self.xp.asarray(level, device=x.device), visible_counts.shape)
        return self.query_head(self.context_encoder, x, levels, context, visible_counts)


class QuantDiscrete(_QuantizedMethod):
    """Cross-entropy on the next code. The softmax weights are tied to the centroids, so all levels use one head."""

    default_guidance = 2.0

    def __init__(self, xp: Backend, concept_dimension: int, architecture: MethodArchitecture) -> None:
        super().__init__(xp, concept_dimension, architecture)
        self.offsets = xp.Parameter(xp.zeros(0))  # [depth, size]: the softmax bias

    def initialize_from_data(self, inputs: MethodInitInputs) -> None:
        super().initialize_from_data(inputs)
        self.offsets = self.xp.Parameter(self.codebooks.new_zeros(self.codebooks.shape[:2]))

    def compute_level_losses(self, outputs: Array, residuals: Array, level: int) -> Array:
        codes = find_nearest_centroids(residuals, self.codebooks[level])
        return self.xp.compute_cross_entropy(self.compute_logits(outputs, level), codes)

    def compute_logits(self, outputs: Array, level: int) -> Array:
        return self.xp.multiply_rows(outputs, self.xp.normalize_rows(self.codebooks[level]).T) + self.offsets[level]


class QuantContinuous(_QuantizedMethod):
    """Squared error on the residual, which equals that on the concept. Centroids near the output are more probable."""

    default_guidance = 3.0

    def compute_level_losses(self, outputs: Array, residuals: Array, level: int) -> Array:
        return ((outputs - residuals) ** 2).mean(-1)

    def compute_logits(self, outputs: Array, level: int) -> Array:
        codebook = self.codebooks[level]
        products = self.xp.multiply_rows(outputs, codebook.T)
        squared_distances = (outputs**2).sum(-1, keepdims=True) - 2 * products + (codebook**2).sum(-1)
        return -self.xp.sqrt(squared_distances.clip(min=0))
