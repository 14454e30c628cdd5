"""A small autoencoder that adds a sentence's words, and their order, to its pretrained embedding.

    term_t = gate(t, token_{t−1}) ⊙ E[token_t]        vector ∝ embedding + λ · normalize(Σ_t term_t)

The decoder subtracts the terms of the tokens so far from the concept, and matches the remainder against the same gate
and table. Since both halves share these weights, even a token that training never saw can be recovered. The gates vary
smoothly with the position, so a word has a similar term in every sentence, and a concept model can predict it.
"""

from tercet.concepts.backends import Array, Backend
from tercet.concepts.backends.network import Network
from tercet.concepts.networks.blocks import FeedForward, apply_layer_norm, build_zero_linear

BOUNDARY_ROW = 0  # of the token that ends a sentence; it also precedes the first token
MAX_ROW_COUNT = 8192  # in a larger vocabulary, rare tokens share rows
POSITION_COUNT = 64  # later positions share the last gate

_MAX_HIDDEN_SIZE = 256
# For concepts and embeddings of unit variance. The first two are twice a term's typical amplitude in a concept.
_MAX_TERM_AMPLITUDE, _MAX_MATCH_WEIGHT, _INPUT_SCALE, _OUTPUT_SCALE = 0.32, 0.32, 0.3, 0.1


class LexicalNetwork(Network):
    """`concepts.train.lexical` initializes its tables from the corpus."""

    def __init__(self, xp: Backend, dimension: int, vocabulary_size: int) -> None:
        super().__init__()
        row_count, hidden_size = min(vocabulary_size, MAX_ROW_COUNT), min(2 * dimension, _MAX_HIDDEN_SIZE)
        self.token_rows = xp.Buffer(xp.zeros(vocabulary_size, dtype=xp.int64))
        self.residual_norm = xp.Buffer(xp.zeros((), dtype=xp.float32))  # λ
        self.embeddings = xp.Parameter(xp.zeros((row_count, dimension), dtype=xp.float32))
        self.biases = xp.Parameter(xp.zeros(row_count, dtype=xp.float32))
        self.position_gates = xp.Parameter(xp.zeros((POSITION_COUNT, dimension), dtype=xp.float32))
        self.position_states = xp.Parameter(xp.zeros((POSITION_COUNT, hidden_size), dtype=xp.float32))
        self.previous_gate, self.match_projection = (xp.Linear(dimension, dimension, bias=False) for _ in range(2))
        self.term_amplitude = build_zero_linear(xp, dimension, 1)
        self.remainder_in, self.prefix_in, self.previous_in = (xp.Linear(dimension, hidden_size) for _ in range(3))
        self.signal_in, self.feed_forward = xp.Linear(1, hidden_size), FeedForward(xp, hidden_size, 2 * hidden_size)
        self.match_weight = build_zero_linear(xp, hidden_size, 1)
        self.out = build_zero_linear(xp, hidden_size, dimension)

    def compute_gates(self, previous_rows: Array, positions: Array) -> Array:  # [n, length] and [length]
        unique_rows, indices = self.xp.unique_inverse(previous_rows)
        gates = self.xp.embed_indices(indices, self.previous_gate(self.embed_rows(unique_rows)))
        return gates + self.position_gates[positions.clip(max=POSITION_COUNT - 1)]

    def embed_rows(self, rows: Array) -> Array:
        return self.xp.embed_indices(rows, self.embeddings)

    def add_residuals(self, embeddings: Array, term_sums: Array) -> Array:  # [n, dimension] each
        """Return the unit vectors of sentences with the pretrained `embeddings`, which have unit length too."""
        return self.xp.normalize_rows(embeddings + self.residual_norm * self.xp.normalize_rows(term_sums))

    def compute_queries(
        self,
        conditioning: Array,  # [n, dimension + 1 or more], from `build_conditioning`
        previous_rows: Array,  # [n, length]
        positions: Array,  # [length]
        gates: Array,  # [n, length, dimension]
        prefix_sums: Array,  # [n, length, dimension]: of the terms before each position
    ) -> Array:
        """Return the queries [n, length, dimension]. A row's logit is its bias plus the query times its embedding."""
        xp, dimension = self.xp, gates.shape[-1]
        concepts, signals = conditioning[:, None, :dimension], conditioning[:, None, dimension : dimension + 1]
        amplitudes = signals * _MAX_TERM_AMPLITUDE * xp.sigmoid(self.term_amplitude(concepts) / 4)
        remainders = concepts - amplitudes * prefix_sums
        states = (
            self.remainder_in(remainders)
            + self.prefix_in(_INPUT_SCALE * prefix_sums)
            + self.previous_in(self.embed_rows(previous_rows))
            + self.position_states[positions.clip(max=POSITION_COUNT - 1)]
            + self.signal_in(signals)
        )
        states = apply_layer_norm(states + self.feed_forward(apply_layer_norm(states)))
        match_weights = _MAX_MATCH_WEIGHT * xp.sigmoid(self.match_weight(states) / 4)
        return match_weights * gates * self.match_projection(remainders) + _OUTPUT_SCALE * self.out(states)

    def compute_evidence(self, conditioning: Array, *prefix: Array) -> Array:
        """Return the queries of log p(token | concept, prefix) − log p(token | prefix), up to a constant.

        By Bayes' rule, their logits can be added to those of any language model. `prefix` is as in `compute_queries`.
        """
        return self.compute_queries(conditioning, *prefix) - self.compute_queries(0 * conditioning, *prefix)
