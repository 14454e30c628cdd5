"""Training a space's lexical layer: its encoder and decoder together, on reconstruction from noised concepts."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from tercet.concepts.backends import convert_like, torch_backend
from tercet.concepts.networks.diffusion import add_noise
from tercet.concepts.space.adapter import build_conditioning, fit_token_discriminants
from tercet.concepts.space.lexical import BoundSentences, LexicalLayer
from tercet.concepts.space.lexical_network import BOUNDARY_ROW, POSITION_COUNT, LexicalNetwork
from tercet.concepts.space.prompts import PromptBuilder
from tercet.concepts.train.encoded_dataset import EncodedDataset, EncodedShard
from tercet.concepts.train.objective import ConditioningMix
from tercet.inference.batching import batch_by_length
from tercet.training.batching import build_batches, split_validation
from tercet.training.run import TrainingRun
from tercet.training.softmax import compute_sampled_cross_entropy
from tercet.training.stage import ParameterGroup, Shard, Stage, build_seeded_validation

# λ, relative to the deviation of the pretrained embeddings. More recovers more words, but lowers the correlation with
# human similarity ratings, and is harder to predict.
_RELATIVE_RESIDUAL_NORM = 0.64
_MAX_ALPHA_BAR = 0.95  # even a clean concept is noised, so that no information hides in a direction of low variance
_MIX = ConditioningMix(clean_fraction=0.4, dropout_fraction=0.15)
_SHARED_ROW_FRACTION = 1 / 8  # of a table that is smaller than the vocabulary
_INITIAL_SEMANTIC_WEIGHT = 0.8  # of a token's direction among the pretrained embeddings, beside a random one
_INITIAL_POSITION_WEIGHT, _POSITION_FREQUENCY = 0.6, 0.5  # the latter is a deviation, in radians per token
_SAMPLED_ROW_COUNT, _MIN_INCLUSION_PROBABILITY = 800, 0.01
_CPU_BATCH_TOKENS, _MAX_VALIDATION_SENTENCES, _MAX_SAMPLE_COUNT = 512, 500, 20_000
_EPOCHS, _LEARNING_RATE, _TABLE_RATE_SCALE, _PROJECTION_RATE_SCALE = 4, 4e-3, 10.0, 0.3
_PREDICTION_BATCH_TOKENS = 2048
_MOMENT_UPDATE_WEIGHT = 0.02


@torch.no_grad()
def create_lexical_layer(builder: PromptBuilder, corpus: EncodedShard, device: torch.device) -> LexicalLayer:
    """Return an untrained layer, whose table has the rows and initial directions that suit `corpus`."""
    dimension = corpus.vectors.shape[1]
    network = LexicalNetwork(torch_backend, dimension, builder.model.vocabulary_size)
    layer = LexicalLayer(network, builder.model.encode_texts)
    token_lists, row_count = builder.tokenize_lines(corpus.sentences), len(network.embeddings)
    tokens = torch.tensor(list(itertools.chain(*token_lists)))
    token_counts = tokens.bincount(minlength=len(network.token_rows))
    network.token_rows.copy_(_assign_rows(token_counts, builder.newline_token, row_count))
    row_counts = network.token_rows[tokens].bincount(minlength=row_count) + 0.5
    network.biases.copy_((row_counts / row_counts.sum()).log())

    embeddings = torch.tensor(corpus.vectors[:_MAX_SAMPLE_COUNT]).float()
    deviation = embeddings.var(0).sum().sqrt().clamp(min=1e-6)
    network.residual_norm.copy_(_RELATIVE_RESIDUAL_NORM * deviation)
    row_lists = [network.token_rows[token_list].tolist() for token_list in token_lists[: len(embeddings)]]
    concepts = (embeddings - embeddings.mean(0)) * dimension**0.5 / deviation
    directions = fit_token_discriminants([(row_lists, concepts)], row_count, dimension, lambda sums: sums)[:, :-1]
    weights = _INITIAL_SEMANTIC_WEIGHT * (row_counts / (row_counts + 2))[:, None]
    network.embeddings.normal_().mul_((1 - weights**2).sqrt())
    network.embeddings.add_(weights * dimension**0.5 * functional.normalize(directions))

    angles = torch.arange(POSITION_COUNT)[:, None] * _POSITION_FREQUENCY * torch.randn(dimension)
    waves = 2**0.5 * (angles + 2 * torch.pi * torch.rand(dimension)).cos()
    network.position_gates.copy_((1 - _INITIAL_POSITION_WEIGHT**2) ** 0.5 + _INITIAL_POSITION_WEIGHT * waves)
    torch.nn.init.eye_(network.match_projection.weight)
    network.to(device)
    return layer


def compute_token_losses(
    network: LexicalNetwork, sentences: BoundSentences, conditioning: torch.Tensor
) -> torch.Tensor:
    """Return the lexical decoder's nats for each token of `sentences`, in order, given their `conditioning`."""
    queries = network.compute_queries(conditioning, *sentences.prefix)[sentences.mask]
    importance = network.biases.detach().div(2).softmax(0)  # the square root of the unigram distribution
    return compute_sampled_cross_entropy(
        lambda rows: functional.linear(queries, network.embed_rows(rows), network.biases[rows]).float(),
        (_SAMPLED_ROW_COUNT * importance).clamp(_MIN_INCLUSION_PROBABILITY, 1),
        sentences.rows[sentences.mask],
    )


def compute_prediction_losses(layer: LexicalLayer, predictions: torch.Tensor, sentences: list[str]) -> torch.Tensor:
    """Return the lexical decoder's nats per token for each of `sentences`, given its predicted concept.

    A prediction is an expected concept, like the conditioning for a noised one, so its mean square is that one's ᾱ.
    """
    token_lists, losses = layer.tokenize_sentences(sentences), predictions.new_zeros(len(sentences))
    conditioning = torch.cat([predictions, predictions.square().mean(1, keepdim=True).clamp(max=1)], 1)
    for indices in batch_by_length([len(tokens) + 1 for tokens in token_lists], _PREDICTION_BATCH_TOKENS):
        bound = layer.bind_tokens([token_lists[index] for index in indices])
        token_losses = compute_token_losses(layer.network, bound, conditioning[indices])
        losses[indices] = bound.mask.float().masked_scatter(bound.mask, token_losses).sum(1) / bound.mask.sum(1)
    return losses


def build_lexical_stage(run: TrainingRun, layer: LexicalLayer, encoded: EncodedDataset[list[str]]) -> Stage:
    """Return the stage that trains `layer` on `encoded`, whose vectors are still those of the pretrained encoder."""
    network, first_shard, held_out = layer.network, encoded.first_shard, encoded.validation_shard
    sample = layer.refine_embeddings(first_shard.sentences[:1000], first_shard.vectors[:1000].astype(np.float32))
    # They replace the space's scaler, which is fitted once the vectors no longer change.
    mean, variance = (convert_like(moment, network.embeddings) for moment in (sample.mean(0), sample.var(0)))
    training_indices, validation_indices = split_validation(
        range(len(first_shard.sentences)),
        _MAX_VALIDATION_SENTENCES,
        run.settings.seed,
        range(len(held_out.sentences)) if held_out else None,
    )

    def build_shard(corpus: EncodedShard, indices: Sequence[int]) -> Shard[list[int]]:
        token_lists = dict(zip(indices, layer.tokenize_sentences([corpus.sentences[i] for i in indices]), strict=True))
        lengths = [len(token_lists[index]) + 1 for index in indices]
        batch_tokens = run.choose_batch_tokens(sum(lengths))
        batch_tokens = min(batch_tokens, _CPU_BATCH_TOKENS) if run.device.type == "cpu" else batch_tokens

        def compute_loss(batch: list[int]) -> torch.Tensor:
            sentences = layer.bind_tokens([token_lists[index] for index in batch])
            vectors = network.add_residuals(convert_like(corpus.vectors[batch], mean), sentences.terms.sum(1))
            concepts = (vectors - mean) / (variance + 1e-12).sqrt()
            if network.training:
                variance.lerp_((vectors.detach() - mean).square().mean(0), _MOMENT_UPDATE_WEIGHT)
                mean.lerp_(vectors.detach().mean(0), _MOMENT_UPDATE_WEIGHT)
            alpha_bars = _MIX.sample_alpha_bars(len(batch), run.device)
            noised = add_noise(concepts, _MAX_ALPHA_BAR * alpha_bars)
            conditioning = build_conditioning(noised, alpha_bars.sqrt(), torch.ones_like(alpha_bars))
            return compute_token_losses(network, sentences, conditioning).mean()

        return Shard(functools.partial(build_batches, indices, lengths, batch_tokens), compute_loss)

    def load_shard(shard_index: int) -> Shard[list[int]]:
        _, corpus = encoded.load_shard(shard_index)
        return build_shard(corpus, range(len(corpus.sentences)) if shard_index else training_indices)

    validation = build_seeded_validation(lambda: build_shard(held_out or first_shard, validation_indices), len)
    return Stage(
        "lexical",
        network,
        load_shard,
        validation if validation_indices else None,
        epochs=run.settings.epochs or _EPOCHS,
        learning_rate=_LEARNING_RATE,
        parameter_groups=[
            ParameterGroup([network.embeddings, network.position_gates, network.biases], _TABLE_RATE_SCALE),
            ParameterGroup([network.previous_gate.weight, network.match_projection.weight], _PROJECTION_RATE_SCALE),
        ],
        weight_decay=0.0,
        running_means=[mean, variance],
    )


def _assign_rows(token_counts: torch.Tensor, newline_token: int, row_count: int) -> torch.Tensor:
    """Return each token's row: `BOUNDARY_ROW` for the newline, then one per frequent token, and then shared ones."""
    order = token_counts.index_fill(0, torch.tensor(newline_token), 2**62).argsort(descending=True, stable=True)
    ranks = order.argsort() + BOUNDARY_ROW
    shared_count = max(1, int(_SHARED_ROW_FRACTION * row_count))
    own_count = row_count - shared_count
    return ranks.where(ranks < own_count, own_count + (ranks - own_count) % shared_count)
