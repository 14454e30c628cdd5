"""The interface of sentence encoders, whichever engine runs them."""

import abc
import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from tercet.errors import InputError
from tercet.inference.examples import Tokens

PROBE_SENTENCES = ["Was it raining in Seoul on 3 May? I forgot.", "어제 친구를 만나서 영화를 봤어요."]

_CHUNK_SENTENCES = 8192  # per call of the tokenizer


class SentenceTooLongError(InputError):
    def __init__(self, sentence: str, token_count: int, max_tokens: int) -> None:
        super().__init__(
            f"'{sentence[:40]}…' has {token_count} tokens, and a vector holds at most {max_tokens}. "
            "Split it first, as `tercet concepts split` does; in training, lower --max-chars."
        )


class SentenceEncoder(abc.ABC):
    fingerprint_name: ClassVar[str]  # hashed into saved plans and cache keys, so it must never change
    is_normalized = True  # whether the vectors have unit length
    dimension: int
    max_tokens: int

    @abc.abstractmethod
    def compute_fingerprint(self) -> str:
        """Return a hash that is equal for two encoders only if they produce the same vectors."""

    @abc.abstractmethod
    def save_pretrained(self, directory: Path) -> None: ...

    @abc.abstractmethod
    def _encode_chunk(self, sentences: Sequence[str]) -> np.ndarray: ...

    @abc.abstractmethod
    def _tokenize_unchecked(self, sentences: Sequence[str]) -> list[Tokens]: ...

    def encode_sentences(self, sentences: Sequence[str]) -> np.ndarray:  # [sentences, dimension]
        vectors = np.empty((len(sentences), self.dimension), np.float32)
        for start in range(0, len(sentences), _CHUNK_SENTENCES):
            chunk = sentences[start : start + _CHUNK_SENTENCES]
            rows = {sentence: row for row, sentence in enumerate(dict.fromkeys(chunk))}  # encodes duplicates once
            vectors[start : start + len(chunk)] = self._encode_chunk(list(rows))[[rows[text] for text in chunk]]
        return vectors

    def tokenize_sentences(self, sentences: Sequence[str]) -> list[Tokens]:
        """Return the tokens of each sentence, or raise `SentenceTooLongError` if one has over `max_tokens`."""
        sequences = self._tokenize_unchecked(sentences)
        for sentence, tokens in zip(sentences, sequences, strict=True):
            if len(tokens) > self.max_tokens:
                raise SentenceTooLongError(sentence, len(tokens), self.max_tokens)
        return sequences


def hash_encoder(name: str, dimension: int, probe_tokens: list[Tokens], weights: Iterable[np.ndarray]) -> str:
    """Return a fingerprint, from the tokens of `PROBE_SENTENCES` and the float32 `weights` in order of their names."""
    digest = hashlib.sha256(msgspec.json.encode([name, dimension, probe_tokens]))
    for weight in weights:
        digest.update(weight.data)
    return digest.hexdigest()


def has_mean_pooling(directory: Path) -> bool:
    """Return whether the model in `directory` is a plain transformer, or only averages one's last hidden states."""

    def read_json(name: str) -> Any:
        return msgspec.json.decode(file.read_bytes()) if (file := directory / name).is_file() else None

    try:
        modules = read_json("modules.json") or []
        is_standard = all(module["type"].startswith("sentence_transformers.") for module in modules)
        return not modules or (is_standard and is_plain_mean_pooling(modules, read_json))
    except (OSError, AttributeError, KeyError, TypeError, ValueError, msgspec.DecodeError):
        return False


def is_plain_mean_pooling(modules: list[dict[str, str]], read_json: Callable[[str], Any]) -> bool:
    """Return whether the sentence-transformers `modules` only average a transformer's last hidden states.

    `read_json` returns the contents of one of the model's files, or None if it is missing.
    """
    class_names = [module["type"].rpartition(".")[2] for module in modules]
    if class_names not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]) or modules[0]["path"]:
        return False

    def read_config(file_name: str) -> dict[str, Any]:
        return read_json(file_name) or {}

    pooling = read_config(f"{modules[1]['path']}/config.json")
    enabled_flags = [key for key, value in pooling.items() if value is True and key != "include_prompt"]
    return pooling.get("pooling_mode", enabled_flags) in ("mean", ["pooling_mode_mean_tokens"]) and not (
        read_config("sentence_bert_config.json").get("do_lower_case")
        or read_config("config_sentence_transformers.json").get("default_prompt_name")
        or read_config("config.json").get("is_encoder_decoder")
    )
