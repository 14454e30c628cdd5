"""Training a baseline."""

import contextlib
import dataclasses
import itertools
from pathlib import Path
from typing import Unpack, cast

import numpy as np

from tercet.concepts.space.splitting import Splitter
from tercet.concepts.train.encoded_dataset import EncodedDataset, EncodedShard, iter_spans
from tercet.concepts.train.trainable_space import TrainableSpace
from tercet.corpus.files import Inputs, copy_pipes_to_files, list_files
from tercet.corpus.input_conversion import DocumentInputs
from tercet.corpus.problems import has_problem_fields
from tercet.corpus.settings import SplitSettings
from tercet.errors import SettingError
from tercet.keywords.baselines import BaselineKeywords
from tercet.lm.model import LanguageModel
from tercet.progress import logger
from tercet.reasoning.baselines.base import TrainingInputs, TrainingShard
from tercet.reasoning.baselines.model import GENERATORS, SOLVERS
from tercet.reasoning.baselines.settings import BaselineSettings
from tercet.reasoning.baselines.solvers.train import train_solver
from tercet.storage import Manifest, PathLike, read_manifest
from tercet.storage.links import link_identical_files
from tercet.storage.manifest import BASELINE_KIND
from tercet.thinking.train.documents import (
    SegmentedDocument,
    TurnIndex,
    build_document_dataset,
    is_dialogue_dataset,
    list_messages,
)
from tercet.training.bases import SCRATCH_SIZES, prepare_base
from tercet.training.batching import split_validation
from tercet.training.dataset import ShardedDataset
from tercet.training.default_bases import freeze_lower_layers, load_decoder_base
from tercet.training.initial_model import inherit_settings
from tercet.training.recitation import save_recitation_guard
from tercet.training.run import TrainingRun

_MAX_ENCODING_TIME_FRACTION = 0.1


def train_baseline(
    inputs: DocumentInputs,
    output: PathLike,
    *,
    space: PathLike | None = None,
    force: bool = False,
    start_time: float | None = None,
    **options: Unpack[BaselineKeywords],
) -> Manifest:
    """Train a baseline, save it in `output`, and return its manifest. `options` are those of `BaselineSettings`."""
    settings = BaselineSettings.parse_keywords(inherit_settings(options, BASELINE_KIND, ["method", "base"]))
    if (needs_space := GENERATORS[settings.method].needs_space) != (space is not None):
        raise SettingError(f"--method {settings.method} {'needs a' if needs_space else 'takes no'} --space.")
    with TrainingRun(output, BASELINE_KIND, settings, force, start_time) as run, contextlib.ExitStack() as stack:
        if settings.from_model and settings.method == "encoding-diffusion":
            logger.warning(f"The model keeps the output vocabulary of {settings.from_model}, so it learns no new word.")
        files = run.convert_inputs(inputs)
        paths = run.distributed.run_on_main_process(lambda: stack.enter_context(copy_pipes_to_files(files)))
        if run.distributed.run_on_main_process(lambda: _are_problems(paths, settings)):
            train_solver(SOLVERS[settings.method], run, paths, space, settings)
        else:
            space_manifest = read_manifest(space, "space") if space else None
            dataset = build_document_dataset(run, paths, settings, Splitter(SplitSettings()), space_manifest)
            if not run.is_finished:
                _train_generator(run, dataset, TrainableSpace.load(space, settings.device) if space else None, settings)
    return read_manifest(output)


def _are_problems(inputs: Inputs, settings: BaselineSettings) -> bool:
    """With a pretrained `settings.base`, records of a prompt and a response are dialogues instead."""
    if settings.from_model:
        return "problems" in read_manifest(settings.from_model).data
    if settings.column or not (settings.base is None or settings.base in SCRATCH_SIZES):
        return False
    return all(has_problem_fields(path, settings.encoding) for path in list_files(inputs))


def _train_generator(
    run: TrainingRun,
    dataset: ShardedDataset[SegmentedDocument],
    space: TrainableSpace | None,
    settings: BaselineSettings,
) -> None:
    encoded = space and EncodedDataset(
        run, space.encoder, dataset, lambda document: document.sentences, _MAX_ENCODING_TIME_FRACTION
    )

    def read_shard(shard_index: int) -> TrainingShard:
        return (
            _build_shard(*encoded.load_shard(shard_index)) if encoded else _build_shard(dataset.read_shard(shard_index))
        )

    generator_class = GENERATORS[settings.method]
    data = {"documents": dataset.counts["documents"], "replies": is_dialogue_dataset(dataset, settings.from_model)}
    previous = generator_class.load_pretrained(Path(settings.from_model), run.device) if settings.from_model else None
    if previous:
        base = prepare_base(str(settings.base), cast(LanguageModel, previous.prompt_builder.model))
    else:
        texts = [sentence for document in dataset.read_sample() for sentence in document.sentences]
        base = load_decoder_base(run, settings.base or generator_class.default_base, texts, "--base")
        del texts
    freeze_lower_layers(run, base.model)
    first_shard = read_shard(0)
    held_out = None
    if dataset.validation_records:
        held_out = _build_shard(dataset.validation_records, encoded.validation_shard if encoded else None)
    training_spans, validation_spans = split_validation(
        first_shard.spans, 100, settings.seed, held_out.spans if held_out else None
    )
    training_shard = dataclasses.replace(first_shard, spans=training_spans)
    validation_shard = dataclasses.replace(held_out or first_shard, spans=validation_spans)
    inputs = TrainingInputs(
        base,
        run,
        lambda shard_index: read_shard(shard_index) if shard_index else training_shard,
        validation_shard,
        space,
    )
    generator = previous or generator_class.from_inputs(inputs)
    run.budget.reserve_save_time(base.model.network)
    results = {settings.method: dataclasses.asdict(run.fit_stage(generator.build_stage(inputs)))}

    def write_files(directory: Path) -> None:
        generator.save_pretrained(directory)
        if space:
            link_identical_files(space.directory, directory)
        if data["replies"] and settings.recitation_guard:
            save_recitation_guard(dataset, list_messages, directory, settings.from_model)

    run.save_model(write_files, {"base": base.name}, data, results)


def _build_shard(documents: list[SegmentedDocument], shard: EncodedShard | None = None) -> TrainingShard:
    if shard is None:
        groups = [document.sentences for document in documents]
        shard = EncodedShard(list(itertools.chain(*groups)), np.empty(0), dict(enumerate(iter_spans(groups))))
    return TrainingShard(shard.sentences, TurnIndex(documents, shard.spans), list(shard.spans.values()), shard.vectors)
