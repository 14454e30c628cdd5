"""The planner's objective: denoising passages, some with pins, conditioned on their contexts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from tercet.concepts.methods.base import CONTEXT_DROPOUT
from tercet.concepts.networks.blocks import EncodedContext
from tercet.concepts.networks.diffusion import add_noise
from tercet.concepts.schedules import TIMESTEP_COUNT
from tercet.thinking.planner import DenoiserConditioning, Planner
from tercet.thinking.train.documents import PassageSpan, TurnIndex
from tercet.thinking.train.settings import ThinkSettings
from tercet.training.batching import build_batches

type ConceptLookup = Callable[[np.ndarray], torch.Tensor]  # from sentence indices [...] to concepts [..., concept]
type PlannerBatch = list[list[PassageSpan]]  # groups, each with passages of one length

_PINNED_PASSAGE_PROBABILITY = 0.3
_PIN_PROBABILITY, _LAST_PIN_PROBABILITY = 0.25, 0.6  # per sentence of such a passage
_CONTEXT_NOISE_STD = 0.3  # against overfitting to the contexts
_LENGTH_LOSS_WEIGHT = 0.02
_GROUPS_PER_BATCH = 4


@dataclass(frozen=True)
class PlannerObjective:
    planner: Planner
    turn_index: TurnIndex
    end_of_text: torch.Tensor  # [concept]; every context starts with it
    settings: ThinkSettings

    def sample_passages(self, spans: Sequence[range], rng: np.random.Generator) -> list[PassageSpan]:
        window, context_length = self.settings.window, self.settings.context
        return [
            example
            for span in spans
            for example in self.turn_index.iter_passage_spans(span, window, context_length, rng)
        ]

    def build_batches(self, spans: Sequence[range], max_concepts: int, rng: np.random.Generator) -> list[PlannerBatch]:
        """Return batches of about `max_concepts` concepts each, including those of the contexts."""
        groups: PlannerBatch = []
        for examples in group_by_length(self.sample_passages(spans, rng)):
            lengths = [len(example.context) + len(example.passage) for example in examples]
            groups += build_batches(examples, lengths, max_concepts // _GROUPS_PER_BATCH, rng)
        groups = [groups[index] for index in rng.permutation(len(groups))]
        # The last batch wraps around, since FSDP needs the same number of forward passes in every batch.
        return [
            [groups[(start + offset) % len(groups)] for offset in range(_GROUPS_PER_BATCH)]
            for start in range(0, len(groups), _GROUPS_PER_BATCH)
        ]

    def compute_loss(self, batch: PlannerBatch, get_concepts: ConceptLookup) -> torch.Tensor:
        """Return the mean squared error per dimension, plus the weighted cross-entropy of the length."""
        errors, length_losses = zip(*(self._compute_group_losses(group, get_concepts) for group in batch), strict=True)
        return torch.cat(errors).mean() + _LENGTH_LOSS_WEIGHT * torch.cat(length_losses).mean()

    def _compute_group_losses(
        self, group: list[PassageSpan], get_concepts: ConceptLookup
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the squared error of each unpinned concept, and the length loss of each passage."""
        planner, device, length = self.planner, self.end_of_text.device, len(group[0].passage)
        context, x0 = self._encode_group(group, get_concepts)
        pin_probabilities = x0.new_tensor([_PIN_PROBABILITY] * (length - 1) + [_LAST_PIN_PROBABILITY])
        is_pinned = (torch.rand(len(group), length, device=device) < pin_probabilities) & (
            torch.rand_like(x0[:, :1, 0]) < _PINNED_PASSAGE_PROBABILITY
        )
        is_pinned &= ~is_pinned.all(1, keepdim=True)
        remaining_counts = torch.tensor([example.remaining_count for example in group], device=device)
        conditioning = DenoiserConditioning(
            context, torch.full_like(remaining_counts, length), remaining_counts == length, is_pinned, x0
        )
        t = torch.randint_like(remaining_counts, TIMESTEP_COUNT)
        uses_context = torch.rand(len(group), device=device) >= CONTEXT_DROPOUT
        predicted_x0 = planner.predict_x0(add_noise(x0, planner.alpha_bars[t, None]), t, conditioning, uses_context)
        length_targets = remaining_counts.clamp(max=self.settings.window + 1) - 1
        return (
            (predicted_x0 - x0).square().mean(-1)[~is_pinned],
            functional.cross_entropy(planner.predict_length_logits(context), length_targets, reduction="none"),
        )

    def _encode_group(
        self, group: list[PassageSpan], get_concepts: ConceptLookup
    ) -> tuple[EncodedContext, torch.Tensor]:
        """Return the encoded contexts of `group`, and the concepts [batch, n, concept] of its passages."""
        device, turn_indices = self.end_of_text.device, self.turn_index.turn_indices
        context_starts, starts = np.array([(example.context.start, example.passage.start) for example in group]).T
        context_lengths = starts - context_starts
        context_indices = np.minimum(  # a short context is padded by repeating its last index
            context_starts[:, None] + np.arange(context_lengths.max()), np.maximum(starts - 1, context_starts)[:, None]
        )
        context_concepts = get_concepts(context_indices)
        x0 = get_concepts(starts[:, None] + np.arange(len(group[0].passage)))
        noise = _CONTEXT_NOISE_STD * self.planner.training * torch.randn_like(context_concepts)
        turns_ago = turn_indices[starts, None] - turn_indices[context_indices]
        context = self.planner.encode_context(
            torch.cat([self.end_of_text.expand(len(group), 1, -1), context_concepts + noise], 1),
            functional.pad(torch.tensor(turns_ago, dtype=torch.long, device=device), (1, 0)),
            torch.tensor(context_lengths + 1, device=device),
        )
        return context, x0


def group_by_length(examples: Sequence[PassageSpan]) -> PlannerBatch:
    groups: dict[int, list[PassageSpan]] = {}
    for example in examples:
        groups.setdefault(len(example.passage), []).append(example)
    return list(groups.values())
