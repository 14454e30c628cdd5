"""Training a concept space: its lexical layer, decoder, scaler, noise estimator and codebooks."""

import dataclasses
from collections.abc import Iterator
from typing import Unpack

import numpy as np

from tercet.concepts.space.codebooks import MAX_SAMPLE_COUNT
from tercet.concepts.space.lexical import LexicalEncoder
from tercet.concepts.space.quantizer import Quantizer
from tercet.concepts.space.splitting import Splitter
from tercet.concepts.train.decoder_stage import train_decoder
from tercet.concepts.train.encoded_dataset import EncodedDataset, EncodedShard
from tercet.concepts.train.initial_space import build_initial_space
from tercet.concepts.train.lexical import build_lexical_stage, create_lexical_layer
from tercet.concepts.train.settings import SpaceSettings
from tercet.concepts.train.trainable_space import TrainableSpace, start_cache_warmup
from tercet.corpus.files import Inputs, describe_files, list_files
from tercet.corpus.input_conversion import DocumentInputs
from tercet.errors import InputError, SettingError
from tercet.keywords.concepts import SpaceKeywords
from tercet.lm.custom_encoder import ENCODERS
from tercet.storage import Manifest, PathLike, read_manifest
from tercet.storage.migrations import migrate_space_settings
from tercet.training.dataset import ShardedDataset, count_texts, split_into_chunks
from tercet.training.default_bases import freeze_lower_layers
from tercet.training.initial_model import inherit_settings
from tercet.training.run import TrainingRun
from tercet.training.settings import TrainSettings

_MIN_SENTENCE_COUNT = 20
_ENCODING_TIME_FRACTION = 0.1  # the decoder is too slow to train on more sentences than this encodes
_LEXICAL_ENCODING_TIME_FRACTION, _SONAR_ENCODING_TIME_FRACTION = 0.25, 0.5
_LEXICAL_TIME_FRACTION = 0.45  # of the time that remains after encoding
_CODEBOOK_SAMPLES_PER_MINUTE = 800  # the cost of the codebooks is quadratic in the sample count
_FIXED_SETTINGS = ("encoder", "decoder", "wording", "by", "nats", "surprisal_model", "sat", "max_chars")  # by --from


def train_space(
    inputs: DocumentInputs,
    output: PathLike,
    *,
    force: bool = False,
    start_time: float | None = None,
    **options: Unpack[SpaceKeywords],
) -> Manifest:
    """Train a space on `inputs`, save it in `output`, and return its manifest."""
    with ENCODERS.bind_keyword(keywords := dict(options)):
        settings = SpaceSettings.parse_keywords(inherit_settings(keywords, "space", _FIXED_SETTINGS))
        if settings.from_model and (settings.sonar or read_manifest(settings.from_model).settings.get("sonar")):
            raise SettingError("SONAR is not trained, so --from cannot continue it. Train a space without --sonar.")
        return _run_training(inputs, TrainingRun(output, "space", settings, force, start_time), settings)


def _run_training(documents: DocumentInputs, run: TrainingRun, settings: SpaceSettings) -> Manifest:
    def iter_sentence_lists(files: Inputs) -> Iterator[list[str]]:
        return (text.sentences for text in splitter.iter_training_texts(files, settings, settings.minutes))

    with run:
        inputs, previous, device = run.convert_inputs(documents), settings.from_model, settings.device
        splitter = Splitter.from_space(previous, device) if previous else Splitter(settings, device)
        dataset = run.prepare_dataset(
            lambda: iter_sentence_lists(inputs),
            list[str],
            count_texts,
            split_into_chunks,
            fingerprint_suffix=f"lexical={settings.lexical:d},wording={bool(settings.wording):d}",
            read_validation=iter_sentence_lists,
        )
        unique_count = len({sentence for document in dataset.read_sample() for sentence in document})
        if unique_count < _MIN_SENTENCE_COUNT:
            raise InputError(
                f"{describe_files(list_files(inputs))} has {unique_count} different sentences. "
                f"A space needs at least {_MIN_SENTENCE_COUNT}, and tens of thousands to decode well."
            )
        if not run.is_finished:
            if run.has_legacy_checkpoint and not previous:  # a run with --from records no choices either
                settings = dataclasses.replace(settings, **migrate_space_settings(settings.wording))
            _fit_and_save_space(run, settings, dataset, splitter)
    return read_manifest(run.output)


def recalibrate_space(space: TrainableSpace, corpus: EncodedShard, settings: TrainSettings) -> TrainableSpace:
    """Refit the noise estimator to the fine-tuned encoder of `space`, and return the space with new codebooks."""
    sentences = corpus.sentences[: _choose_codebook_sample_count(settings)]
    sample = _append_token_codes(space, space.encoder.encode_sentences(sentences), sentences)
    return _calibrate_space(space, sample, settings)


def _fit_and_save_space(
    run: TrainingRun, settings: SpaceSettings, dataset: ShardedDataset[list[str]], splitter: Splitter
) -> None:
    space, model_names, base = build_initial_space(run, settings, splitter, dataset)
    if base:
        freeze_lower_layers(run, base.model)
    fill_int8_cache = start_cache_warmup(run, space)
    trains_lexical = bool(base and settings.lexical and not settings.from_model)
    time_fraction = _LEXICAL_ENCODING_TIME_FRACTION if trains_lexical else _ENCODING_TIME_FRACTION
    encoded = EncodedDataset(
        run, space.encoder, dataset, list, time_fraction if base else _SONAR_ENCODING_TIME_FRACTION
    )
    results = {}
    if trains_lexical:
        decoder = space.get_conditional_decoder()
        layer = create_lexical_layer(decoder.prompt_builder, encoded.first_shard, run.device)
        results["lexical"] = run.fit_stage(build_lexical_stage(run, layer, encoded), _LEXICAL_TIME_FRACTION)
        layer.network.requires_grad_(False)
        decoder.lexical, space.embedder.encoder = layer, LexicalEncoder(space.encoder, layer)
        encoded.apply_lexical_layer(layer)
    corpus = encoded.first_shard  # its documents are shuffled, so its start is a random sample
    if not settings.from_model:  # a space that is continued keeps its lexical layer, its scale and its codebooks
        sample = _append_token_codes(space, corpus.vectors[:MAX_SAMPLE_COUNT], corpus.sentences[:MAX_SAMPLE_COUNT])
        space.scaler.fit_vectors(sample)
        if not settings.tune_encoder:
            space = _calibrate_space(space, sample, settings)
    if base:
        results["decoder"] = train_decoder(run, settings, base, space, encoded)
    if settings.tune_encoder:
        space = recalibrate_space(space, corpus, settings)
    run.save_model(
        space.write_files,
        chosen_settings=model_names
        | {"nats": splitter.settings.nats, "lexical": bool(space.lexical), "wording": bool(settings.wording)},
        data={
            "documents": dataset.counts["documents"],
            "sentences": dataset.counts["texts"],
            "sentences_encoded": encoded.sentence_count,
            "width": space.dimension,
            "meaning_width": space.meaning_width,
        }
        | ({"primer": space.get_conditional_decoder().primer} if space.lexical else {}),
        results={name: dataclasses.asdict(result) for name, result in results.items()},
    )
    fill_int8_cache(run.output)


def _append_token_codes(space: TrainableSpace, embeddings: np.ndarray, sentences: list[str]) -> np.ndarray:
    return np.concatenate([embeddings, space.embedder.encode_token_codes(sentences, is_strict=False)], 1)


def _choose_codebook_sample_count(settings: TrainSettings) -> int:
    sample_count = int(_CODEBOOK_SAMPLES_PER_MINUTE * settings.minutes) if settings.minutes else MAX_SAMPLE_COUNT
    return min(max(sample_count, _MIN_SENTENCE_COUNT), MAX_SAMPLE_COUNT)


def _calibrate_space(space: TrainableSpace, sample: np.ndarray, settings: TrainSettings) -> TrainableSpace:
    """Fit the noise estimator of `space` to the complete vectors in `sample`, and return the space with codebooks."""
    scaled = space.scaler.normalize_vectors(sample)
    space.noise_estimator.fit_concepts(scaled[:, : space.meaning_width])
    quantizer = Quantizer.from_samples(
        scaled[: _choose_codebook_sample_count(settings)], space.meaning_width, settings.seed
    )
    return dataclasses.replace(space, quantizer=quantizer)
