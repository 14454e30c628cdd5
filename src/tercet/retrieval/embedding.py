"""The pretrained vectors of an index: static ones for its terms, and sentence embeddings for reranking."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tokenizers

from tercet.engines import load_sentence_encoder, wrap_tokenizer
from tercet.errors import ModelError
from tercet.inference.encoder import SentenceTooLongError
from tercet.inference.hub import find_model_directory
from tercet.inference.tokenizer import Tokenizer
from tercet.inference.weights import WEIGHTS_FILE
from tercet.lm.names import ENGLISH_ENCODER, ENGLISH_TERM_MODEL, MULTILINGUAL_ENCODER
from tercet.progress import logger
from tercet.storage import PathLike
from tercet.storage.tensors import map_tensors, write_tensors
from tercet.text.unicode import is_english

_TERM_MODEL_DIRECTORY, _TOKENIZER_FILE = "terms", "tokenizer.json"
_TOKEN_VECTORS_FILE = "token_vectors.safetensors"


def choose_encoder(texts: Sequence[str]) -> str:
    """Return the hub name of the default encoder for the language of `texts`."""
    return ENGLISH_ENCODER if is_english(texts) else MULTILINGUAL_ENCODER


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)


class Embedder:
    """A sentence encoder on the CPU, by its directory or hub name."""

    def __init__(self, name: PathLike) -> None:
        self._encoder = load_sentence_encoder(name, "cpu")
        self._tokenizer = wrap_tokenizer(vars(self._encoder)["tokenizer"])
        self._term_model = _load_static_model(name) or _DistilledModel(self._tokenizer, self.embed_sentences, name)

    def save_to(self, directory: Path) -> None:
        self._encoder.save_pretrained(directory)
        self._term_model.save_to(directory)

    def embed_terms(self, terms: Sequence[str]) -> np.ndarray:  # [terms, dimension]
        return self._term_model.embed_terms(terms)

    def embed_sentences(self, texts: Sequence[str]) -> np.ndarray:  # [texts, dimension]
        """Return vectors of unit length. A text that exceeds the encoder's token limit is truncated."""
        try:
            return normalize_rows(self._encoder.encode_sentences(texts))
        except SentenceTooLongError:
            return normalize_rows(self._encoder.encode_sentences(list(map(self._truncate_text, texts))))

    def _truncate_text(self, text: str) -> str:
        while text and len(self._tokenizer.encode_texts([text], add_special_tokens=True)[0]) > self._encoder.max_tokens:
            text = text[: 3 * len(text) // 4]
        return text


class _StaticModel:
    """Pretrained token embeddings in the format of model2vec. A term's vector is the mean of its tokens'."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._embeddings = directory, map_tensors(directory / WEIGHTS_FILE)["embeddings"]
        self._tokenizer = tokenizers.Tokenizer.from_file(str(directory / _TOKENIZER_FILE))

    def embed_terms(self, terms: Sequence[str]) -> np.ndarray:
        vectors = np.zeros((len(terms), self._embeddings.shape[1]), np.float32)
        encodings = self._tokenizer.encode_batch_fast(list(terms), add_special_tokens=False)
        for vector, encoding in zip(vectors, encodings, strict=True):
            if encoding.ids:
                vector[:] = self._embeddings[encoding.ids].mean(0)
        return vectors

    def save_to(self, encoder_directory: Path) -> None:
        (directory := encoder_directory / _TERM_MODEL_DIRECTORY).mkdir()
        for name in (WEIGHTS_FILE, _TOKENIZER_FILE):
            shutil.copyfile(self._directory / name, directory / name)


class _DistilledModel:
    """Token embeddings that the sentence encoder computes on first use. There are far fewer tokens than terms."""

    def __init__(
        self, tokenizer: Tokenizer, embed_sentences: Callable[[Sequence[str]], np.ndarray], encoder_name: PathLike
    ) -> None:
        self._tokenizer, self._embed_sentences = tokenizer, embed_sentences
        self._vectors: dict[int, np.ndarray] = {}  # by token
        if (file := Path(encoder_name, _TOKEN_VECTORS_FILE)).is_file():
            tensors = map_tensors(file)
            self._vectors = dict(zip(tensors["tokens"].tolist(), tensors["vectors"], strict=True))

    def embed_terms(self, terms: Sequence[str]) -> np.ndarray:
        """Weight a token by its squared length, so that a stem outweighs the single syllables of its endings."""
        sequences = self._tokenizer.encode_texts(terms)
        texts = {token: self._tokenizer.decode_text([token]).strip() for token in sorted(set().union(*sequences))}
        new_tokens = [token for token in texts if token not in self._vectors]
        new_vectors = self._embed_sentences([texts[token] for token in new_tokens])
        self._vectors.update(zip(new_tokens, new_vectors, strict=True))
        vectors = np.zeros((len(terms), new_vectors.shape[1]), np.float32)
        for vector, tokens in zip(vectors, sequences, strict=True):
            if tokens:
                weights = np.array([len(texts[token]) ** 2 + 1e-3 for token in tokens], np.float32)
                vector[:] = weights @ np.array([self._vectors[token] for token in tokens]) / weights.sum()
        return vectors

    def save_to(self, encoder_directory: Path) -> None:
        if self._vectors:
            tensors = {"tokens": np.array(list(self._vectors)), "vectors": np.array(list(self._vectors.values()))}
            write_tensors(encoder_directory / _TOKEN_VECTORS_FILE, tensors)


def _load_static_model(encoder_name: PathLike) -> _StaticModel | None:
    """Return the model that was saved with the encoder, or the default one for the English encoder."""
    if (directory := Path(encoder_name, _TERM_MODEL_DIRECTORY)).is_dir():
        return _StaticModel(directory)
    if str(encoder_name) == ENGLISH_ENCODER:
        try:
            return _StaticModel(find_model_directory(ENGLISH_TERM_MODEL, "--encoder"))
        except ModelError:
            logger.warning(f"{ENGLISH_TERM_MODEL} could not be downloaded, so indexing the memory takes longer.")
    return None
