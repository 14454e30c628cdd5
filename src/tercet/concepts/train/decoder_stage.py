"""Training the language model that decodes a space's concepts."""

import dataclasses
import functools

import torch

from tercet.concepts.space.adapter import fit_token_discriminants
from tercet.concepts.train.encoded_dataset import EncodedDataset, EncodedShard, split_span
from tercet.concepts.train.objective import DecoderObjective, DecoderTrainingContext, Passage
from tercet.concepts.train.settings import SpaceSettings
from tercet.concepts.train.trainable_space import TrainableSpace
from tercet.training.bases import BaseModel
from tercet.training.batching import split_validation
from tercet.training.run import TrainingRun
from tercet.training.stage import ParameterGroup, Shard, StageResult

_SPAN_SENTENCES = 6
_ENCODER_LEARNING_RATE = 1e-4
_GATE_RATE_SCALE, _OFFSET_RATE_SCALE = 3.0, 0.7  # relative to the learning rate of a pretrained decoder


def train_decoder(
    run: TrainingRun,
    settings: SpaceSettings,
    base: BaseModel,
    space: TrainableSpace,
    encoded: EncodedDataset[list[str]],
) -> StageResult:
    decoder = space.get_conditional_decoder()
    context = DecoderTrainingContext(
        decoder, space.scaler, run.choose_batch_tokens, space.embed_batch if settings.tune_encoder else None
    )
    first_objective = DecoderObjective(context, encoded.first_shard)
    held_out = encoded.validation_shard
    validator = DecoderObjective(context, held_out) if held_out else first_objective
    training_spans, validation_spans = split_validation(
        _list_spans(encoded.first_shard), 100, settings.seed, _list_spans(held_out) if held_out else None
    )

    def load_objective(shard_index: int) -> tuple[DecoderObjective, list[range]]:
        if shard_index == 0:
            return first_objective, training_spans
        _, corpus = encoded.load_shard(shard_index)
        return DecoderObjective(context, corpus), _list_spans(corpus)

    def load_shard(shard_index: int) -> Shard[list[Passage]]:
        objective, spans = load_objective(shard_index)
        return Shard(functools.partial(objective.build_batches, spans), objective.compute_loss)

    if not settings.from_model:
        local_objectives = (
            load_objective(shard_index)
            for round_index in range(run.round_count)
            for shard_index in run.distributed.get_local_indices(round_index)
        )
        chunks = (chunk for objective, spans in local_objectives for chunk in objective.iter_sentence_chunks(spans))
        projection = decoder.adapter.vocabulary_projection
        projection.copy_(
            fit_token_discriminants(chunks, len(projection), space.meaning_width, run.distributed.all_reduce_sum)
        )
    modules = torch.nn.ModuleDict({"decoder": decoder})
    parameter_groups = []
    if base.is_pretrained:
        parameter_groups += [
            ParameterGroup(list(decoder.adapter.gate.parameters()), _GATE_RATE_SCALE),
            ParameterGroup(list(decoder.adapter.offset_projection.parameters()), _OFFSET_RATE_SCALE),
        ]
    if settings.tune_encoder:
        modules["encoder"] = space.backbone.network
        parameter_groups.append(
            ParameterGroup(list(space.backbone.network.parameters()), _ENCODER_LEARNING_RATE / base.learning_rate)
        )
    stage = base.build_stage(
        "decoder",
        modules,
        settings,
        load_shard,
        validator.build_validation(validation_spans),
        running_means=[context.softmax.short_term_mean],
    )
    # A tuned encoder needs the last tenth of the time for recalibration.
    return run.fit_stage(
        dataclasses.replace(stage, parameter_groups=parameter_groups), 0.9 if settings.tune_encoder else 1.0
    )


def _list_spans(corpus: EncodedShard) -> list[range]:
    return [span for document in corpus.spans.values() for span in split_span(document, _SPAN_SENTENCES)]
