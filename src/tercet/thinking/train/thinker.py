"""Training a thinking model: its planner, then its decoder, and optionally both jointly with the encoder."""

import dataclasses
import itertools
import time
from pathlib import Path
from typing import Unpack

import numpy as np
import safetensors.torch
import torch

from tercet.concepts.backends import torch_backend
from tercet.concepts.space.splitting import Splitter
from tercet.concepts.train.space import recalibrate_space
from tercet.concepts.train.trainable_space import TrainableDecoder, TrainableSpace, start_cache_warmup
from tercet.corpus.input_conversion import DocumentInputs
from tercet.errors import ModelError
from tercet.inference.examples import Example
from tercet.keywords.thinking import ThinkKeywords
from tercet.storage import Manifest, PathLike, read_manifest
from tercet.storage.manifest import REASONING_KIND
from tercet.thinking.evenness import SurprisalRegressor
from tercet.thinking.model import PLANNER_FILE, SURPRISAL_FILE
from tercet.thinking.train.documents import (
    SegmentedDocument,
    build_document_dataset,
    is_dialogue_dataset,
    list_messages,
)
from tercet.thinking.train.reasoner import train_reasoner
from tercet.thinking.train.settings import ThinkSettings
from tercet.thinking.train.stages import ThinkerStageBuilder
from tercet.training.dataset import ShardedDataset
from tercet.training.default_bases import freeze_lower_layers
from tercet.training.initial_model import inherit_settings, select_space
from tercet.training.recitation import save_recitation_guard
from tercet.training.run import TrainingRun

# Of the time that remains when each stage starts: the planner's, the decoder's and the joint one.
_TIME_FRACTIONS, _END_TO_END_TIME_FRACTIONS = (0.5, 1.0), (0.45, 0.15, 0.9)
_MAX_SURPRISAL_SAMPLES, _SURPRISAL_CHUNK_SAMPLES = 4000, 128  # sentences
_SURPRISAL_TIME_FRACTION = 0.02
_MAX_COVARIANCE_SAMPLES = 20_000
_FIXED_SETTINGS = ("size", "width", "context_layers", "denoiser_layers", "schedule")  # by --from


def train_thinker(
    inputs: DocumentInputs,
    output: PathLike,
    *,
    space: PathLike | None = None,
    force: bool = False,
    start_time: float | None = None,
    **options: Unpack[ThinkKeywords],
) -> Manifest:
    """Train a thinking model on `inputs` in the concept space `space`, save it in `output`, and return its manifest.

    Without `space`, train a reasoning model on records of `prompt` and `response`.
    """
    from_model = options.get("from_model")
    kind = REASONING_KIND if from_model and read_manifest(from_model).kind == REASONING_KIND else "thinking"
    settings = ThinkSettings.parse_keywords(inherit_settings(options, kind, _FIXED_SETTINGS))
    space = select_space(space, settings.from_model)
    if space is None or kind == REASONING_KIND:
        return train_reasoner(inputs, output, settings, force, start_time)
    with TrainingRun(output, "thinking", settings, force, start_time) as run:
        space_manifest = read_manifest(space, "space")
        if space_manifest.settings.get("sonar"):
            raise ModelError(
                f"{space} is SONAR, whose decoder cannot condition on preceding text. Train a space without --sonar."
            )
        dataset = build_document_dataset(
            run,
            run.convert_inputs(inputs),
            settings,
            Splitter.from_space(space, settings.device),
            None if from_model else space_manifest,
        )
        if not run.is_finished:
            _fit_thinker(run, dataset, TrainableSpace.load(space, settings.device), settings)
    return read_manifest(output)


def _fit_thinker(
    run: TrainingRun, dataset: ShardedDataset[SegmentedDocument], space: TrainableSpace, settings: ThinkSettings
) -> None:
    is_dialogue = is_dialogue_dataset(dataset, settings.from_model)
    previous_data = read_manifest(settings.from_model).data if settings.from_model else {}
    freeze_lower_layers(run, space.get_conditional_decoder().model)
    fill_int8_cache = start_cache_warmup(run, space)
    builder = ThinkerStageBuilder(run, dataset, space, settings)
    planner, decoder, shard = builder.planner, space.get_conditional_decoder(), builder.first_shard
    run.budget.reserve_save_time(planner, decoder, space.backbone.network)
    concepts = space.scaler.normalize_vectors(shard.corpus.vectors[:_MAX_COVARIANCE_SAMPLES])
    if not settings.from_model:  # the planner's weights depend on it
        planner.noise_estimator.fit_concepts(concepts)
    timeout = _SURPRISAL_TIME_FRACTION * run.budget.remaining_seconds
    surprisals = _compute_surprisals(decoder, shard.corpus.sentences[:_MAX_SURPRISAL_SAMPLES], timeout)
    regressor = SurprisalRegressor(torch_backend, space.meaning_width).to(run.device)
    regressor.fit_weights(concepts[: len(surprisals)], surprisals)

    results = {}
    for build_stage, time_fraction in zip(
        [builder.build_planner_stage, builder.build_decoder_stage, builder.build_joint_stage],
        _END_TO_END_TIME_FRACTIONS if settings.end_to_end else _TIME_FRACTIONS,
        strict=False,
    ):
        stage = build_stage()
        results[stage.name] = dataclasses.asdict(run.fit_stage(stage, time_fraction))
    tuned_space = recalibrate_space(space, shard.corpus, settings) if settings.end_to_end else space

    def write_files(directory: Path) -> None:
        safetensors.torch.save_file(planner.state_dict(), directory / PLANNER_FILE)
        safetensors.torch.save_file(regressor.state_dict(), directory / SURPRISAL_FILE)
        tuned_space.save_tuned(directory / "space", results)
        if data["replies"] and settings.recitation_guard:
            save_recitation_guard(dataset, list_messages, directory, settings.from_model)

    examples = builder.build_planner_objective(shard).sample_passages(shard.spans, np.random.default_rng(0))
    data = {
        "documents": dataset.counts["documents"],
        "sentences_encoded": builder.encoded_dataset.sentence_count,
        "longest_plan": max(previous_data.get("longest_plan", 0), *(len(e.passage) for e in examples)),
        "longest_context": max(previous_data.get("longest_context", 0), *(len(e.context) for e in examples)),
        "replies": is_dialogue,
        "weights": sum(parameter.numel() for parameter in planner.parameters()),
    }
    run.save_model(write_files, settings.resolved_sizes, data, results)
    fill_int8_cache(run.output / "space")


def _compute_surprisals(decoder: TrainableDecoder, sentences: list[str], timeout: float) -> torch.Tensor:
    """Return the nats under `decoder`, without a concept or a context, of as many `sentences` as `timeout` allows."""
    builder, engine, log_probs = decoder.prompt_builder, decoder.engine, list[float]()
    deadline = time.monotonic() + timeout
    for chunk in itertools.batched(sentences, _SURPRISAL_CHUNK_SAMPLES):
        token_lists = (tokens[: decoder.model.context_length - 2] for tokens in builder.tokenize_lines(chunk))
        log_probs += engine.compute_log_probs(
            [Example.from_continuation(builder.prefix_tokens, tokens) for tokens in token_lists]
        )
        if time.monotonic() > deadline:
            break
    return -torch.tensor(log_probs, device=decoder.model.device)
