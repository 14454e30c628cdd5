"""Training a model to predict the next concept in an existing space."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import safetensors.torch
import torch

from tercet.concepts.backends import torch_backend
from tercet.concepts.evaluation.fragility import fit_loss_weights
from tercet.concepts.methods import METHOD_EXTENSIONS, warn_unused_settings
from tercet.concepts.methods.base import Method, MethodInitInputs
from tercet.concepts.model import WEIGHTS_FILE
from tercet.concepts.networks.blocks import get_muon_parameters
from tercet.concepts.space.quantizer import Quantizer
from tercet.concepts.space.splitting import Splitter
from tercet.concepts.train.encoded_dataset import EncodedDataset, EncodedShard
from tercet.concepts.train.settings import ConceptSettings
from tercet.concepts.train.trainable_space import TrainableSpace, start_cache_warmup
from tercet.concepts.train.windows import Window, WindowObjective, build_windows, compute_prompt_capacity
from tercet.corpus.files import describe_files, list_files
from tercet.corpus.input_conversion import DocumentInputs
from tercet.corpus.sentences import SegmentedDialogue, SegmentedText
from tercet.errors import InputError, SettingError
from tercet.keywords.concepts import ConceptKeywords
from tercet.privacy.recitation import RecitationGuard
from tercet.progress import logger
from tercet.storage import MANIFEST_FILE, Manifest, PathLike, read_manifest
from tercet.storage.links import link_or_copy_files
from tercet.training.batching import split_validation
from tercet.training.dataset import ShardedDataset, count_texts, split_into_chunks
from tercet.training.initial_model import inherit_settings, select_space
from tercet.training.recitation import save_recitation_guard
from tercet.training.run import TrainingRun
from tercet.training.stage import Shard, Stage, Validation

_MAX_ENCODING_TIME_FRACTION = 0.4
_FRAGILITY_TIME_FRACTION, _FRAGILITY_SAMPLE_COUNT = 0.1, 4000
_CODEBOOK_SAMPLE_COUNT = 16_384
_MIN_STEPS_PER_EPOCH, _TARGET_STEPS = 20, 500
_DOCUMENT_WINDOW, _RESPONSE_WINDOW = 16, 128
_FIXED_SETTINGS = ("method", "size", "width", "layers", "context_layers", "denoiser_layers", "schedule", "codebooks")


def train_concepts(
    inputs: DocumentInputs,
    output: PathLike,
    *,
    space: PathLike | None = None,
    force: bool = False,
    start_time: float | None = None,
    **options: Unpack[ConceptKeywords],
) -> Manifest:
    """Train a concept model, save it in `output`, and return its manifest. `options` are those of `ConceptSettings`."""
    with METHOD_EXTENSIONS.bind_keyword(keywords := dict(options)):
        settings = ConceptSettings.parse_keywords(inherit_settings(keywords, "concepts", _FIXED_SETTINGS))
        if settings.from_model:
            METHOD_EXTENSIONS.require_extension(settings.method, settings.from_model)
        elif METHOD_EXTENSIONS.find_extension(settings.method) is None:
            names = ", ".join(METHOD_EXTENSIONS.list_names())
            raise SettingError(f"--method must be one of {names}, or FILE.py:NAME, not {settings.method!r}.", "method")
        if (space := select_space(space, settings.from_model)) is None:
            raise SettingError("Pass --space, or --from to continue a model.", "space")
        return _run_training(inputs, TrainingRun(output, "concepts", settings, force, start_time), space, settings)


def _run_training(documents: DocumentInputs, run: TrainingRun, space: PathLike, settings: ConceptSettings) -> Manifest:
    with run:
        inputs = run.convert_inputs(documents)
        warn_unused_settings(settings.method, settings)
        space_manifest, splitter = read_manifest(space, "space"), Splitter.from_space(space, settings.device)
        read_texts = functools.partial(splitter.iter_training_texts, settings=settings, minutes=settings.minutes)
        dataset = run.prepare_dataset(
            lambda: read_texts(inputs),
            SegmentedText,
            _count_text,
            _split_text,
            fingerprint_inputs=[space_manifest],
            read_validation=read_texts,
        )
        if not dataset.counts["multi_sentence_documents"]:
            raise InputError(
                f"Every document in {describe_files(list_files(inputs))} is one sentence, so there is no next sentence "
                "to learn. In plain text, a blank line ends a document."
            )
        if not run.is_finished:
            _train_method(run, dataset, TrainableSpace.load(space, settings.device), settings)
    return read_manifest(run.output)


def is_prompt_majority(dataset: ShardedDataset[Any], count_key: str, description: str, action: str) -> bool:
    """Return whether `count_key` counts over half the documents. If so, the model answers prompts.

    For a mixed dataset, log the decision, with the predicate `description` and the verb `action`.
    """
    count, total = dataset.counts[count_key], dataset.counts["documents"]
    is_majority = 2 * count > total
    if 0 < count < total:
        verb = action if is_majority else "continue"
        logger.info(f"{count:,} of {total:,} records {description}, so the model will {verb} its prompts.")
    return is_majority


def build_concept_stage(
    name: str,
    network: torch.nn.Module,
    settings: Any,  # both a `SizePresetMixin` and `TrainSettings`
    load_shard: Callable[[int], Shard[Any]],
    validation: Validation | None,
) -> Stage:
    """Return the stage that trains a randomly initialized `network` over concepts."""
    return Stage(
        name,
        network,
        load_shard,
        validation,
        epochs=settings.epochs or 30,
        learning_rate=settings.learning_rate or 2e-3 * min(1, 384 / settings.resolved_sizes["width"]),
        weight_decay=0.1,
        muon_parameters=get_muon_parameters(network),
        max_split_count=1 if settings.batch else 4,
        target_steps=_TARGET_STEPS,
        untrained_loss=math.inf,
    )


def choose_batch_size(sentence_count: int, run: TrainingRun) -> int:
    """Return a batch size in concepts that amortizes Muon's cost per step, if that leaves enough steps per epoch."""
    maximum = 3072 if run.device.type == "cpu" else 8192
    return max(
        _DOCUMENT_WINDOW, min(maximum, sentence_count // run.distributed.batches_per_step // _MIN_STEPS_PER_EPOCH)
    )


def _count_text(text: SegmentedText) -> dict[str, int]:
    return count_texts(text.sentences) | {
        "multi_sentence_documents": len(text.sentences) > 1,
        "prompts": text.prompt is not None,
        "dialogues": isinstance(text, SegmentedDialogue),
    }


def _split_text(text: SegmentedText) -> list[SegmentedText]:
    return list(map(SegmentedText, split_into_chunks(text.sentences))) if text.prompt is None else [text]


def _list_sentences(texts: list[SegmentedText]) -> list[str]:
    """Each occurs once, since the guard would take a message that many paths of a thread share for a common phrase."""
    return list(dict.fromkeys(sentence for text in texts for sentence in text.sentences))


def _train_method(
    run: TrainingRun, dataset: ShardedDataset[SegmentedText], space: TrainableSpace, settings: ConceptSettings
) -> None:
    method_class = METHOD_EXTENSIONS.require_extension(settings.method, run.output)
    if settings.decoder_loss and method_class.predict_targets is Method.predict_targets:
        raise SettingError(
            "--decoder-loss requires the method mse, one-tower or two-tower, or one that defines predict_targets.",
            "decoder_loss",
        )
    if (settings.decoder_loss or method_class.uses_only_decoder_loss) and not space.lexical:
        raise SettingError(
            f"{space.directory} has no lexical layer, whose loss --decoder-loss and sonar-llm use. "
            "Train a new space, without --no-lexical or --sonar."
        )
    fill_int8_cache = start_cache_warmup(run, space)
    encoded = EncodedDataset(run, space.encoder, dataset, lambda text: text.sentences, _MAX_ENCODING_TIME_FRACTION)
    has_responses = is_prompt_majority(dataset, "prompts", "have a response", "respond to")
    window_size = settings.window or (_RESPONSE_WINDOW if has_responses else _DOCUMENT_WINDOW)
    held_out = encoded.validation_shard
    training_windows, validation_windows = split_validation(
        _build_shard_windows(*encoded.load_shard(0), window_size, should_warn=True),
        500,
        settings.seed,
        _build_shard_windows(dataset.validation_records, held_out, window_size) if held_out else None,
    )
    if not training_windows:
        raise InputError("No document that was encoded within the time limit has a sentence to learn. Raise --minutes.")
    method = method_class(torch_backend, space.meaning_width, settings.architecture).to(run.device)
    space_manifest = read_manifest(space.directory)
    run.budget.reserve_save_time(method, extra_bytes=sum(space_manifest.files.values()))
    init_inputs = _build_init_inputs(space, encoded.first_shard, training_windows, settings.seed)
    longest_window = max(len(window.indices) for window in training_windows)
    if settings.from_model:
        method.load_weights(Path(settings.from_model, WEIGHTS_FILE), run.device).requires_grad_(True)
        method.update_from_data(init_inputs)
        longest_window = max(longest_window, read_manifest(settings.from_model).data["longest"])
    else:
        method.initialize_from_data(init_inputs)
    compute_weights = None
    if settings.weighting == "fragility":
        embeddings = np.array(encoded.first_shard.vectors[:_FRAGILITY_SAMPLE_COUNT])
        compute_weights = fit_loss_weights(
            space, embeddings, _FRAGILITY_TIME_FRACTION * run.budget.remaining_seconds, settings.seed
        )
    batch_size = settings.batch or choose_batch_size(encoded.sentence_count, run)
    build_objective = functools.partial(
        WindowObjective,
        method=method,
        space=space,
        batch_size=batch_size,
        compute_weights=compute_weights,
        decoder_loss_weight=1.0 if method.uses_only_decoder_loss else settings.decoder_loss,
    )
    validator = build_objective(validation_windows, held_out or encoded.first_shard)

    def load_shard(shard_index: int) -> Shard[list[Window]]:
        texts, shard = encoded.load_shard(shard_index)
        windows = _build_shard_windows(texts, shard, window_size) if shard_index else training_windows
        objective = build_objective(windows, shard)
        return Shard(objective.build_batches, objective.compute_loss)

    def write_files(directory: Path) -> None:
        safetensors.torch.save_file(method.state_dict(), directory / WEIGHTS_FILE)
        link_or_copy_files(space.directory, [*space_manifest.required_files, MANIFEST_FILE], directory / "space")
        is_previous_guarded = settings.from_model and RecitationGuard.load_from(settings.from_model)
        if settings.recitation_guard and (dataset.counts["dialogues"] or is_previous_guarded):
            save_recitation_guard(dataset, _list_sentences, directory, settings.from_model)

    result = run.fit_stage(
        build_concept_stage(settings.method, method, settings, load_shard, validator.build_validation())
    )
    data = {
        "documents": dataset.counts["documents"],
        "sentences_encoded": encoded.sentence_count,
        "longest": longest_window,
        "responds": has_responses,
        "weights": sum(weight.numel() for weight in method.parameters()),
        "space": space.identity,
    }
    run.save_model(
        write_files,
        settings.resolved_sizes | {"window": window_size},
        data,
        {settings.method: dataclasses.asdict(result)},
    )
    fill_int8_cache(run.output / "space")


def _build_shard_windows(
    texts: list[SegmentedText], shard: EncodedShard, window_size: int, should_warn: bool = False
) -> list[Window]:
    """Return the windows of all multi-sentence `texts`. If `should_warn`, log the number of truncated prompts."""
    documents = [(span, texts[index]) for index, span in shard.spans.items() if len(texts[index].sentences) > 1]
    truncated_count = sum(
        text.prompt + 1 > compute_prompt_capacity(len(span) - text.prompt + 1, window_size)
        for span, text in documents
        if text.prompt
    )
    if truncated_count and should_warn:
        logger.warning(
            f"{truncated_count:,} of {len(documents):,} prompts do not fit --window {window_size} with their "
            "responses, and are truncated at the start."
        )
    return [window for span, text in documents for window in build_windows(span, text, window_size)]


def _build_init_inputs(
    space: TrainableSpace, shard: EncodedShard, windows: list[Window], seed: int
) -> MethodInitInputs:
    def sample_targets(max_count: int) -> torch.Tensor:
        vectors = shard.vectors if shard.backbone_vectors is None else shard.backbone_vectors
        indices = (index for window in windows for index in window.scored_indices if index >= 0)
        return space.scaler.normalize_vectors(vectors[list(itertools.islice(indices, max_count))])

    def get_codebooks() -> torch.Tensor:
        dimension = space.meaning_width
        quantizer = space.quantizer or Quantizer.from_samples(sample_targets(_CODEBOOK_SAMPLE_COUNT), dimension, seed)
        return quantizer.codebooks[..., :dimension]

    sentences_per_document = sum(len(window.scored_indices) for window in windows) / len(shard.spans) - 1
    return MethodInitInputs(get_codebooks, sample_targets, space.end_of_text, max(sentences_per_document, 1))
