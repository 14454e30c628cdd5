"""The training stages of a thinking model: the planner, the decoder, and both jointly with the encoder."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import torch

from tercet.concepts.backends import torch_backend
from tercet.concepts.train.encoded_dataset import EncodedDataset, EncodedShard, split_span
from tercet.concepts.train.objective import ConditioningMix, DecoderObjective, DecoderTrainingContext, Passage
from tercet.concepts.train.predictor import build_concept_stage, choose_batch_size
from tercet.concepts.train.trainable_space import TrainableSpace
from tercet.errors import InputError
from tercet.thinking.model import PLANNER_FILE
from tercet.thinking.planner import Planner, PlannerArchitecture
from tercet.thinking.train.documents import SegmentedDocument, TurnIndex
from tercet.thinking.train.joint import compute_joint_loss
from tercet.thinking.train.objective import PlannerBatch, PlannerObjective
from tercet.thinking.train.settings import ThinkSettings
from tercet.training.bases import prepare_pretrained_base
from tercet.training.batching import split_validation
from tercet.training.dataset import ShardedDataset
from tercet.training.run import TrainingRun
from tercet.training.stage import ParameterGroup, Shard, Stage, Validation, build_seeded_validation

_ENCODING_TIME_FRACTION = 0.3  # of the remaining time
_JOINT_LEARNING_RATE = 1e-4  # of the encoder and the planner
_DECODER_SPAN_SENTENCES = 10
_MAX_VALIDATION_DOCUMENTS, _MAX_DECODER_VALIDATION_DOCUMENTS = 500, 100
# Most concepts are noised, since the decoder follows a plan only approximately at inference.
_CONDITIONING_MIX = ConditioningMix(context_free_fraction=0.05, clean_fraction=0.1, dropout_fraction=0.1)


@dataclasses.dataclass(frozen=True)
class _TrainingShard:
    corpus: EncodedShard
    turn_index: TurnIndex
    spans: list[range]  # the sentence indices of each document to train on


class ThinkerStageBuilder:
    """Encodes the dataset, and creates the planner that its stages train."""

    def __init__(
        self,
        run: TrainingRun,
        dataset: ShardedDataset[SegmentedDocument],
        space: TrainableSpace,
        settings: ThinkSettings,
    ) -> None:
        self.run, self.space, self.settings = run, space, settings
        self.encoded_dataset = EncodedDataset(
            run, space.encoder, dataset, lambda document: document.sentences, _ENCODING_TIME_FRACTION
        )
        shard = self._read_shard(0)
        corpus = self.encoded_dataset.validation_shard
        held_out = _build_training_shard(dataset.validation_records, corpus) if corpus else None
        training_spans, validation_spans = split_validation(
            shard.spans, _MAX_VALIDATION_DOCUMENTS, settings.seed, held_out.spans if held_out else None
        )
        self.validation_shard = dataclasses.replace(held_out or shard, spans=validation_spans)
        if not training_spans:
            raise InputError("No document that was encoded in the time budget has a trained sentence. Raise --minutes.")
        self.first_shard = dataclasses.replace(shard, spans=training_spans)
        architecture = PlannerArchitecture.from_settings(settings.to_dict() | settings.resolved_sizes)
        self.planner = Planner(torch_backend, space.meaning_width, architecture).to(run.device)
        if settings.from_model:
            self.planner.load_weights(Path(settings.from_model, PLANNER_FILE), run.device).requires_grad_(True)
        decoder = space.get_conditional_decoder()
        decoder.adapter.requires_grad_(True)
        self.decoder_context = DecoderTrainingContext(
            decoder, space.scaler, run.choose_batch_tokens, mix=_CONDITIONING_MIX
        )

    def build_planner_objective(self, shard: _TrainingShard) -> PlannerObjective:
        return PlannerObjective(self.planner, shard.turn_index, self.space.end_of_text, self.settings)

    def build_planner_stage(self) -> Stage:
        max_concepts = self.settings.batch or choose_batch_size(self.encoded_dataset.sentence_count, self.run)

        def build_shard(shard: _TrainingShard) -> Shard[PlannerBatch]:
            objective = self.build_planner_objective(shard)
            return Shard(
                functools.partial(objective.build_batches, shard.spans, max_concepts),
                lambda batch: objective.compute_loss(
                    batch, lambda indices: self.space.scaler.normalize_vectors(shard.corpus.vectors[indices])
                ),
            )

        validation = build_seeded_validation(
            lambda: build_shard(self.validation_shard), lambda batch: sum(map(len, batch))
        )
        return build_concept_stage(
            "planner",
            self.planner,
            self.settings,
            lambda index: build_shard(self._get_shard(index)),
            validation if self.validation_shard.spans else None,
        )

    def build_decoder_stage(self) -> Stage:
        first_objective = self._build_decoder_objective(self.first_shard)

        def load_shard(index: int) -> Shard[list[Passage]]:
            shard = self._get_shard(index)
            objective = self._build_decoder_objective(shard) if index else first_objective
            return Shard(functools.partial(objective.build_batches, _split_spans(shard.spans)), objective.compute_loss)

        is_separate = self.validation_shard.corpus is not self.first_shard.corpus
        validator = self._build_decoder_objective(self.validation_shard) if is_separate else first_objective
        validation = validator.build_validation(
            _split_spans(self.validation_shard.spans[:_MAX_DECODER_VALIDATION_DOCUMENTS]), is_noised=True
        )
        return self._build_fine_tuning_stage("speaker", self.decoder_context.decoder, load_shard, validation)

    def build_joint_stage(self) -> Stage:
        def build_shard(shard: _TrainingShard, spans: list[range] | None = None) -> Shard[list[Passage]]:
            decoder_objective = self._build_decoder_objective(shard)
            planner_objective = self.build_planner_objective(shard)
            return Shard(
                functools.partial(decoder_objective.build_batches, _split_spans(spans or shard.spans)),
                lambda batch: compute_joint_loss(batch, self.space, decoder_objective, planner_objective),
            )

        encoder = self.space.backbone.network
        validation_spans = self.validation_shard.spans[:_MAX_DECODER_VALIDATION_DOCUMENTS]
        stage = self._build_fine_tuning_stage(
            "joint",
            torch.nn.ModuleDict({"decoder": self.decoder_context.decoder, "planner": self.planner, "encoder": encoder}),
            lambda index: build_shard(self._get_shard(index)),
            build_seeded_validation(lambda: build_shard(self.validation_shard, validation_spans), len)
            if validation_spans
            else None,
        )
        group = ParameterGroup(
            [*self.planner.parameters(), *encoder.parameters()], _JOINT_LEARNING_RATE / stage.learning_rate
        )
        return dataclasses.replace(stage, parameter_groups=[group], is_fsdp_compatible=False)

    def _read_shard(self, index: int) -> _TrainingShard:
        return _build_training_shard(*self.encoded_dataset.load_shard(index))

    def _get_shard(self, index: int) -> _TrainingShard:
        return self._read_shard(index) if index else self.first_shard

    def _build_decoder_objective(self, shard: _TrainingShard) -> DecoderObjective:
        return DecoderObjective(
            self.decoder_context, shard.corpus, shard.turn_index.is_turn_start, shard.turn_index.is_trained
        )

    def _build_fine_tuning_stage(
        self,
        name: str,
        model: torch.nn.Module,
        load_shard: Callable[[int], Shard[list[Passage]]],
        validation: Validation | None,
    ) -> Stage:
        return prepare_pretrained_base(name, self.decoder_context.decoder.model).build_stage(
            name, model, self.settings, load_shard, validation, [self.decoder_context.softmax.short_term_mean]
        )


def _build_training_shard(documents: list[SegmentedDocument], corpus: EncodedShard) -> _TrainingShard:
    turn_index = TurnIndex(documents, corpus.spans)
    return _TrainingShard(
        corpus, turn_index, [span for span in corpus.spans.values() if turn_index.is_trained[span].any()]
    )


def _split_spans(spans: list[range]) -> list[range]:
    return [chunk for span in spans for chunk in split_span(span, _DECODER_SPAN_SENTENCES)]
