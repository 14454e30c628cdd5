"""Training word vectors: encode the corpus, run the epochs, and build the record."""

import ctypes
import dataclasses
import importlib.util
import time
from collections.abc import Callable, Iterator

import numpy as np

from tercet.errors import InputError, SettingError
from tercet.native.target import allocate_aligned_zeros
from tercet.storage import PathLike
from tercet.words.cpu import train_on_cpu
from tercet.words.kernel import EmbeddingTables
from tercet.words.record import HASHED_NGRAMS, WordRecord, compute_row_norms, encode_json_array
from tercet.words.sampling import build_noise_table, compute_keep_probabilities
from tercet.words.schedule import iter_epoch_losses
from tercet.words.settings import WordSettings
from tercet.words.sources import Corpus, open_source
from tercet.words.subword_index import SubwordIndex, build_hashed_index, build_subword_index
from tercet.words.validation import WordValidator
from tercet.words.vocabulary import EncodedCorpus, encode_corpus

_MIN_GPU_WORDS = 300_000_000  # over all epochs; a shorter job ends before a GPU has started
_INIT_ROWS = 1 << 14


def train_words(
    corpus: Corpus,
    settings: WordSettings,
    previous: WordRecord | None = None,
    callback: Callable[[int, WordRecord], object] | None = None,
    valid: PathLike | None = None,
) -> WordRecord:
    """Train from scratch, or continue from `previous`, which is not modified. See `WordVectors.train` on `callback`."""
    start_time = time.monotonic()
    _check_settings(settings, previous)
    validator = None if valid is None else WordValidator(valid, settings)
    source = open_source(corpus, settings)
    if source.is_pretokenized and previous is None:
        settings = dataclasses.replace(settings, tokens="spaces")
    encoded = encode_corpus(source, settings, previous)
    subword_index = _index_subwords(encoded.words, settings, previous)
    previous_rows = _find_previous_rows(encoded.words, previous)
    tables = _initialize_tables(len(encoded.words), subword_index, settings, previous, previous_rows)
    data = {
        "words": encoded.token_count + (previous.data.get("words", 0) if previous else 0),
        "vocabulary": len(encoded.words),
    } | (HASHED_NGRAMS if previous and previous.has_hashed_ngrams else {})
    losses: list[float | None] = []
    validation_losses: list[float] = []
    epochs_start_time = time.monotonic()

    def build_record(is_snapshot: bool) -> WordRecord:
        epoch_seconds, copy = round(time.monotonic() - epochs_start_time, 2), is_snapshot or None
        inputs, outputs = tables.inputs[:, : settings.dim], tables.outputs[:, : settings.dim]
        if subword_index:
            vectors = subword_index.average_rows(tables.inputs, settings.dim)
        else:
            vectors = np.array(inputs, order="C", copy=copy)
        if previous and settings.freeze:  # a mean of subword rows reproduces a vector only up to rounding
            vectors[previous_rows] = previous.vectors
        return WordRecord(
            words=encoded.words,
            vectors=vectors,
            norms=compute_finite_norms(vectors),
            counts=encoded.counts,
            outputs=np.array(outputs, order="C", copy=copy),
            ngram_vectors=np.array(inputs[len(vectors) :], order="C", copy=copy),
            ngram_json=encode_json_array(subword_index.ngrams if subword_index else []),
            settings=settings,
            data=data,
            results={
                "loss": losses.copy(),
                "epoch_seconds": epoch_seconds,
                "seconds": round(time.monotonic() - start_time, 2),
            }
            | ({"validation_loss": validation_losses.copy()} if validator else {}),
            rare_counts=encoded.rare_counts,
        )

    for loss in _iter_epochs(tables, encoded, settings):
        losses.append(loss)
        if validator:
            validation_losses.append(validator.compute_loss(build_record(is_snapshot=False)))
        result = callback(len(losses), build_record(is_snapshot=True)) if callback else None
        if result is True or result is np.True_:  # a lambda may return another truthy value by accident
            break
    if all(loss is None for loss in losses):
        raise InputError(
            f"No two words of {source.name} were trained together. Windows stop at line ends, so put a sentence or "
            "more on each line; for very little text, pass --sample 0 and --min-count 1."
        )
    return build_record(is_snapshot=False)


def compute_finite_norms(vectors: np.ndarray) -> np.ndarray:
    norms = compute_row_norms(vectors)
    if not np.isfinite(norms).all():
        raise SettingError("Training diverged. Lower --learning-rate.")
    return norms


def create_random_table(row_count: int, dim: int, seed: int) -> np.ndarray:
    """Return an aligned table of values that are uniform on ±1/`dim`."""
    table, rng = allocate_aligned_zeros(row_count, dim), np.random.default_rng(seed)
    for start in range(0, row_count, _INIT_ROWS):
        rows = table[start : start + _INIT_ROWS, :dim]
        rows[:] = (rng.random(rows.shape, np.float32) - 0.5) * (2 / dim)
    return table


def _check_settings(settings: WordSettings, previous: WordRecord | None) -> None:
    if settings.freeze and previous is None:
        raise SettingError("--freeze applies to further training only. Omit it, or pass --from MODEL.", "freeze")
    if settings.device.startswith("cuda"):
        from tercet.lm.devices import select_device

        select_device(settings.device)
        if not importlib.util.find_spec("triton"):
            raise SettingError("--device cuda needs Triton, which PyTorch brings on Linux only. Pass --device cpu.")


def _index_subwords(words: list[str], settings: WordSettings, previous: WordRecord | None) -> SubwordIndex | None:
    if not settings.subwords:
        return None
    if previous and previous.has_hashed_ngrams:
        encoded_words = [word.encode() for word in words]
        return build_hashed_index(encoded_words, settings.min_n, settings.max_n, len(previous.ngram_vectors))
    return build_subword_index(words, settings.min_n, settings.max_n, previous.ngrams if previous else ())


def _find_previous_rows(words: list[str], previous: WordRecord | None) -> np.ndarray:
    if previous is None:
        return np.zeros(0, np.int64)
    index = {word: row for row, word in enumerate(words)}
    return np.array([index[word] for word in previous.words], np.int64)


def _initialize_tables(
    word_count: int,
    subword_index: SubwordIndex | None,
    settings: WordSettings,
    previous: WordRecord | None,
    previous_rows: np.ndarray,
) -> EmbeddingTables:
    dim = settings.dim
    inputs = create_random_table(word_count + (subword_index.ngram_count if subword_index else 0), dim, settings.seed)
    outputs = allocate_aligned_zeros(word_count, dim)
    is_frozen = np.zeros(len(inputs) if settings.freeze else 0, bool)
    if previous:
        word_rows, ngram_rows = previous.vectors, slice(word_count, word_count + len(previous.ngram_vectors))
        if subword_index:  # recover each word's own row from its mean vector and its n-grams' rows
            inputs[ngram_rows, :dim] = previous.ngram_vectors
            inputs[previous_rows] = 0
            ngram_means = subword_index.average_rows(inputs, dim)[previous_rows]
            word_rows = (word_rows - ngram_means) * np.diff(subword_index.starts)[previous_rows, None].astype("f4")
        inputs[previous_rows, :dim] = word_rows
        outputs[previous_rows[: len(previous.outputs)], :dim] = previous.outputs
        if settings.freeze:
            is_frozen[previous_rows] = is_frozen[ngram_rows] = True
    if subword_index:
        return EmbeddingTables(inputs, outputs, subword_index.starts, subword_index.rows, is_frozen)
    return EmbeddingTables(inputs, outputs, np.zeros(0, np.int64), np.zeros(0, np.int32), is_frozen)


def _iter_epochs(tables: EmbeddingTables, corpus: EncodedCorpus, settings: WordSettings) -> Iterator[float | None]:
    """Yield each epoch's mean loss. Subsampling uses the counts of this corpus alone, and noise uses the totals."""
    iter_results = train_on_cpu
    if _should_use_gpu(settings, corpus.ids.size):
        from tercet.words.gpu import train_on_gpu as iter_results
    keep_probabilities = compute_keep_probabilities(corpus.corpus_counts, settings.sample)
    noise_table = build_noise_table(corpus.counts, settings.noise_exponent)
    return iter_epoch_losses(iter_results(tables, corpus.ids, keep_probabilities, noise_table, settings))


def _should_use_gpu(settings: WordSettings, size: int) -> bool:
    if settings.device != "auto":
        return settings.device != "cpu"
    if settings.subwords or settings.freeze or settings.workers == 1 or size * settings.epochs < _MIN_GPU_WORDS:
        return False
    try:
        ctypes.CDLL("libcuda.so.1")  # avoids importing torch on a machine with no driver
    except OSError:
        return False
    import torch

    return torch.cuda.is_available() and importlib.util.find_spec("triton") is not None
