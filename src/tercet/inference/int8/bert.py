"""A BERT sentence encoder on the int8 kernels. Sentences are concatenated, so no computation is spent on padding."""

import functools
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tercet.inference.batching import batch_by_length
from tercet.inference.encoder import PROBE_SENTENCES, SentenceEncoder, hash_encoder
from tercet.inference.examples import Tokens
from tercet.inference.int8.architectures import Architecture
from tercet.inference.int8.attention import allocate_kv_cache
from tercet.inference.int8.cache import load_converted
from tercet.inference.int8.convert import CALIBRATION_TEXTS, Converter, TensorSource
from tercet.inference.int8.forward import BlockStack, Int8Block
from tercet.inference.int8.network import Norm, build_token_layout
from tercet.inference.tokenizer import Tokenizer
from tercet.inference.weights import Weights

_BATCH_TOKENS = 512  # per forward pass: few enough for the activations to stay in the CPU cache
_MIN_COSINE = 0.998  # with float32, on `PROBE_SENTENCES`
_TYPE_EMBEDDINGS = "embeddings.token_type_embeddings.weight"


@dataclass(frozen=True)
class Int8Bert:
    token_embeddings: np.ndarray  # float16 [vocabulary, hidden]
    position_embeddings: np.ndarray  # [context length, hidden]: includes the embedding of token type 0
    embedding_norm: Norm
    blocks: list[Int8Block]
    head_count: int
    is_accurate: bool = False  # otherwise the model runs in float32
    fingerprint: str = ""  # of a model that is stored in a directory

    @functools.cached_property
    def stack(self) -> BlockStack:
        return BlockStack(self.blocks, self.head_count, self.token_embeddings.shape[1] // self.head_count)

    def encode_tokens(self, sequences: Sequence[Tokens]) -> np.ndarray:  # [sequences, hidden]
        """Return the mean of each sequence's last hidden states, normalized to unit length."""
        vectors = np.empty((len(sequences), self.token_embeddings.shape[1]), np.float32)
        for indices in batch_by_length(list(map(len, sequences)), _BATCH_TOKENS):
            batch = [sequences[index] for index in indices]
            vectors[indices] = _pool_states(self.compute_hidden_states(batch), batch)
        return vectors

    def compute_hidden_states(self, sequences: Sequence[Tokens]) -> np.ndarray:  # [tokens, hidden]
        """Return the last hidden states of all `sequences`, concatenated, from one forward pass."""
        layout = build_token_layout(list(map(len, sequences)), is_causal=False)
        head_size = self.token_embeddings.shape[1] // self.head_count
        kv_cache = allocate_kv_cache(1, self.head_count, len(layout.positions), head_size)
        return self.stack.compute_residuals(self.embed_tokens(sequences), layout, kv_cache)

    def embed_tokens(self, sequences: Sequence[Tokens]) -> np.ndarray:  # [tokens, hidden]
        positions = np.concatenate([np.arange(len(tokens)) for tokens in sequences])
        return self.embedding_norm(
            self.token_embeddings[np.concatenate(sequences)] + self.position_embeddings[positions]
        )


class Int8SentenceEncoder(SentenceEncoder):
    """`tercet.lm.encoder.MeanEncoder` without torch, for a model in a directory."""

    fingerprint_name = "MeanEncoder"

    def __init__(self, weights: Weights, architecture: Architecture, tokenizer: Tokenizer) -> None:
        self.weights, self.tokenizer = weights, tokenizer
        self.dimension = architecture.hidden_size
        self.max_tokens = min(tokenizer.max_length, architecture.context_length)
        sequences = build_calibration_sequences(tokenizer, architecture)

        def convert_weights() -> Int8Bert:
            tensors = map(weights.read_tensor, _list_tensor_names(architecture))
            probe_tokens = self._tokenize_unchecked(PROBE_SENTENCES)
            fingerprint = hash_encoder(self.fingerprint_name, self.dimension, probe_tokens, tensors)
            return replace(convert_bert(weights, architecture, sequences), fingerprint=fingerprint)

        self.network = load_converted(weights, sequences, Int8Bert, convert_weights)

    def compute_fingerprint(self) -> str:
        return self.network.fingerprint

    def save_pretrained(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        files = (file for pattern in ("*.json", "*.txt", "*.model") for file in self.weights.directory.glob(pattern))
        for file in (*self.weights.files, *files):
            if file.name != "modules.json":  # whose module directories are not copied
                shutil.copyfile(file, directory / file.name)

    def _tokenize_unchecked(self, sentences: Sequence[str]) -> list[Tokens]:
        return self.tokenizer.encode_texts(sentences, add_special_tokens=True)

    def _encode_chunk(self, sentences: Sequence[str]) -> np.ndarray:
        padding = [self.tokenizer.pad_token_id or 0]
        return self.network.encode_tokens([tokens or padding for tokens in self.tokenize_sentences(sentences)])


def build_calibration_sequences(tokenizer: Tokenizer, architecture: Architecture) -> list[Tokens]:
    """Return the tokens of the calibration text, and then those of each probe sentence."""
    sequences = tokenizer.encode_texts([" ".join(CALIBRATION_TEXTS), *PROBE_SENTENCES], add_special_tokens=True)
    return [tokens[: architecture.context_length] or [0] for tokens in sequences]


def convert_bert(source: TensorSource, architecture: Architecture, sequences: list[Tokens]) -> Int8Bert:
    """Convert a BERT, and measure its accuracy. `sequences` is the result of `build_calibration_sequences`."""
    converter = Converter(source, architecture, sequences)
    token_embeddings, position_embeddings = converter.read_embeddings()
    position_embeddings = position_embeddings + source.read_tensor(_TYPE_EMBEDDINGS)[0]
    norm = converter.read_norm(architecture.names.outer_norm)
    network = Int8Bert(token_embeddings, position_embeddings, norm, [], architecture.head_count)
    blocks, hidden_states = converter.convert_blocks(network.embed_tokens(sequences))
    network = replace(network, blocks=blocks)
    cosines = (network.encode_tokens(sequences[1:]) * _pool_states(hidden_states, sequences)[1:]).sum(1)
    return replace(network, is_accurate=bool(cosines.min() > _MIN_COSINE))


def _pool_states(hidden_states: np.ndarray, sequences: Sequence[Tokens]) -> np.ndarray:
    sums = np.add.reduceat(hidden_states, np.cumsum([0, *map(len, sequences[:-1])]))
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def _list_tensor_names(architecture: Architecture) -> list[str]:
    """Return the sorted keys of the state dict of transformers' `BertModel`, without its pooler."""
    names = architecture.names
    layers = *names.qkv, names.attention_output, *names.up, names.down, *names.norms
    modules = [f"{names.block_prefix}.{index}.{layer}" for index in range(architecture.layer_count) for layer in layers]
    embeddings = f"{names.token_embeddings}.weight", f"{names.position_embeddings}.weight", _TYPE_EMBEDDINGS
    parameters = (f"{module}.{kind}" for module in (names.outer_norm, *modules) for kind in ("weight", "bias"))
    return sorted([*embeddings, *parameters])
