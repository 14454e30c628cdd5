"""End-to-end training: the decoder's token loss and the planner's loss both backpropagate into the encoder.

The planner's loss alone is minimal if all sentences have the same concept, so a penalty prevents that collapse.
"""

import dataclasses

import numpy as np
import torch

from tercet.concepts.space.model import END_OF_TEXT
from tercet.concepts.train.objective import DecoderObjective, Passage
from tercet.concepts.train.trainable_space import TrainableSpace
from tercet.thinking.train.objective import PlannerObjective, group_by_length

_PLANNER_LOSS_WEIGHT, _COLLAPSE_PENALTY_WEIGHT = 2.0, 5.0


def compute_collapse_penalty(concepts: torch.Tensor, initial_concepts: torch.Tensor) -> torch.Tensor:
    """Return 0 while `concepts` keep the mean of `initial_concepts`, and at least their variances and effective rank.

    Both have the shape [sentences, concept].
    """
    current, initial = concepts - concepts.mean(0), initial_concepts - initial_concepts.mean(0)
    variance_loss = (1 - ((current.square().mean(0) + 1e-4) / (initial.square().mean(0) + 1e-4)).sqrt()).relu().mean()
    rank_loss = (_compute_log_effective_rank(initial) - _compute_log_effective_rank(current)).relu()
    return variance_loss + rank_loss + (concepts - initial_concepts).mean(0).square().mean()


def _compute_log_effective_rank(centred: torch.Tensor) -> torch.Tensor:
    """Return the logarithm of the covariance's participation ratio, (Σλ)² / Σλ²."""
    gram = (centred @ centred.T).float()
    return 2 * (gram.trace() + 1e-4).log() - (gram.square().sum() + 1e-8).log()


def compute_joint_loss(
    batch: list[Passage],
    space: TrainableSpace,
    decoder_objective: DecoderObjective,
    planner_objective: PlannerObjective,
) -> torch.Tensor:
    """Encode the sentences of `batch` with gradients, and return the weighted sum of both losses and the penalty."""
    corpus = decoder_objective.corpus
    indices = [index for passage in batch for index in passage.sentence_indices]
    encoded = space.scaler.normalize_vectors(
        space.embed_batch([END_OF_TEXT, *(corpus.sentences[index] for index in indices)])
    )
    concepts = encoded[1:]
    penalty = compute_collapse_penalty(concepts, space.scaler.normalize_vectors(corpus.vectors[indices]))
    loss = decoder_objective.compute_token_loss(batch, concepts) + _COLLAPSE_PENALTY_WEIGHT * penalty
    examples = planner_objective.sample_passages(
        [passage.sentence_indices for passage in batch if not passage.is_context_free],
        np.random.default_rng(int(torch.randint(2**31, ()))),
    )
    if not examples:
        return loss
    find_rows = np.vectorize(indices.index, [int])
    planner_loss = dataclasses.replace(planner_objective, end_of_text=encoded[0].detach()).compute_loss(
        group_by_length(examples), lambda sentence_indices: concepts[torch.tensor(find_rows(sentence_indices))]
    )
    return loss + _PLANNER_LOSS_WEIGHT * planner_loss
