"""The lexical layer of a space: its network applied to text, to encode sentences and to guide the decoder."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tercet.concepts.backends import Array, convert_like, to_numpy
from tercet.concepts.space.lexical_network import BOUNDARY_ROW, LexicalNetwork
from tercet.concepts.space.prompts import format_line
from tercet.inference.batching import batch_by_length
from tercet.inference.encoder import SentenceEncoder
from tercet.inference.examples import Tokens

LEXICAL_FILE = "lexical.safetensors"

_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class BoundSentences:
    """Right-padded sentences, each ending in `BOUNDARY_ROW`, with the terms of their tokens."""

    rows: Array  # [n, length]
    mask: Array  # [n, length]; False for padding
    previous_rows: Array
    positions: Array  # [length]
    gates: Array  # [n, length, dimension]
    terms: Array  # [n, length, dimension]; zero for padding

    @property
    def prefix(self) -> tuple[Array, ...]:
        """The last arguments of `LexicalNetwork.compute_queries`."""
        return self.previous_rows, self.positions, self.gates, self.terms.cumsum(1) - self.terms


@dataclass(frozen=True)
class LexicalLayer:
    network: LexicalNetwork
    encode_texts: Callable[[Sequence[str]], list[Tokens]]  # by the decoder's tokenizer

    def tokenize_sentences(self, sentences: Sequence[str]) -> list[Tokens]:
        """Return the tokens of each sentence's line in the decoder's format, without the newline token."""
        return self.encode_texts(list(map(format_line, sentences)))

    def bind_tokens(self, token_lists: Sequence[Tokens]) -> BoundSentences:
        network, xp, device = self.network, self.network.xp, self.network.embeddings.device
        lengths = np.array(list(map(len, token_lists)))[:, None]
        indices = np.arange(lengths.max() + 1)
        tokens = np.zeros((len(token_lists), len(indices)), np.int64)
        tokens[indices < lengths] = [token for token_list in token_lists for token in token_list]
        positions, is_token, mask = (
            xp.asarray(x, device=device) for x in (indices, indices < lengths, indices <= lengths)
        )
        rows = xp.where(is_token, network.token_rows[xp.asarray(tokens, device=device)], BOUNDARY_ROW)
        previous_rows = xp.pad_axis(rows[:, :-1], 1, 1, 0)
        gates = network.compute_gates(previous_rows, positions)
        terms = gates * network.embed_rows(rows) * mask[..., None]
        return BoundSentences(rows, mask, previous_rows, positions, gates, terms)

    def refine_batch(self, sentences: Sequence[str], embeddings: Array) -> Array:
        """Return the vectors of `sentences` with the pretrained `embeddings`, as one differentiable batch."""
        return self.network.add_residuals(embeddings, self.bind_tokens(self.tokenize_sentences(sentences)).terms.sum(1))

    def refine_embeddings(self, sentences: Sequence[str], embeddings: np.ndarray) -> np.ndarray:
        """Like `refine_batch` for any number of sentences. The result has the dtype of `embeddings`."""
        token_lists, vectors = self.tokenize_sentences(sentences), np.empty(embeddings.shape, embeddings.dtype)
        for indices in batch_by_length([len(tokens) + 1 for tokens in token_lists], _BATCH_TOKENS):
            term_sums = self.bind_tokens([token_lists[index] for index in indices]).terms.sum(1)
            vectors[indices] = to_numpy(
                self.network.add_residuals(convert_like(embeddings[indices], term_sums), term_sums)
            )
        return vectors


class LexicalEvidence:
    """What each concept says about the next token of its sequences, while a decoder generates them."""

    def __init__(self, network: LexicalNetwork, conditioning: Array) -> None:
        xp, self.network, self.conditioning = network.xp, network, conditioning
        self.positions = xp.zeros(1, dtype=xp.int64, device=conditioning.device)
        self.previous_rows = xp.full((len(conditioning), 1), BOUNDARY_ROW, device=conditioning.device)
        self.gates = network.compute_gates(self.previous_rows, self.positions)
        self.prefix_sums = xp.zeros_like(self.gates)

    def compute_logits(self) -> Array:  # [sequences, vocabulary]
        prefix = self.previous_rows, self.positions, self.gates, self.prefix_sums
        logits = self.network.compute_evidence(self.conditioning, *prefix)[:, 0] @ self.network.embeddings.T
        return self.network.xp.select_columns(logits, self.network.token_rows)

    def append_tokens(self, parent_indices: list[int], tokens: list[int]) -> None:
        network = self.network
        self.conditioning, self.previous_rows = self.conditioning[parent_indices], network.token_rows[tokens][:, None]
        terms = self.gates[parent_indices] * network.embed_rows(self.previous_rows)
        self.prefix_sums, self.positions = self.prefix_sums[parent_indices] + terms, self.positions + 1
        self.gates = network.compute_gates(self.previous_rows, self.positions)


class LexicalEncoder(SentenceEncoder):
    """A pretrained encoder, its `backbone`, followed by a lexical layer."""

    fingerprint_name = "LexicalEncoder"

    def __init__(self, backbone: SentenceEncoder, layer: LexicalLayer) -> None:
        self.backbone, self.layer = backbone, layer
        self.dimension, self.max_tokens = backbone.dimension, backbone.max_tokens

    def compute_fingerprint(self) -> str:
        digest = hashlib.sha256(f"{self.fingerprint_name} {self.backbone.compute_fingerprint()}".encode())
        for _, tensor in sorted(self.layer.network.xp.get_tensors(self.layer.network).items()):
            digest.update(to_numpy(tensor).tobytes())
        return digest.hexdigest()

    def save_pretrained(self, directory: Path) -> None:
        """Save the backbone. The layer is a file of the space, since the decoder uses it too."""
        self.backbone.save_pretrained(directory)

    def _encode_chunk(self, sentences: Sequence[str]) -> np.ndarray:
        return self.layer.refine_embeddings(sentences, self.backbone.encode_sentences(sentences))

    def _tokenize_unchecked(self, sentences: Sequence[str]) -> list[Tokens]:
        return self.backbone.tokenize_sentences(sentences)


def split_encoder(encoder: SentenceEncoder) -> tuple[SentenceEncoder, LexicalLayer | None]:
    """Return the pretrained part of `encoder`, and its lexical layer if it has one."""
    return (encoder.backbone, encoder.layer) if isinstance(encoder, LexicalEncoder) else (encoder, None)
