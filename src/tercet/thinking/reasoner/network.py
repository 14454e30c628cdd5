"""The networks of a reasoning model.

A sentence vector is a tensor product representation (Smolensky, 1990): several roles, each of which holds a weighted
sum of word embeddings. The encoder binds words to roles, the planner's attention compares and copies roles, and the
decoder unbinds them, so a rule that is learned for some names holds for all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.concepts.backends import Array, Backend
from tercet.concepts.backends.network import Network
from tercet.concepts.networks.blocks import FeedForward, apply_layer_norm
from tercet.thinking.reasoner.canvas import Canvas, CanvasBatch, SlotKind
from tercet.thinking.reasoner.vocabulary import END_TOKEN, MAX_SENTENCE_TOKENS, NUMBER_FEATURE_COUNT, Sentence

_WORD_DIMENSION = 32  # also that of a role and of an attention head
_CONTEXT_RADIUS = 2  # the tokens on each side that determine a token's roles
_ENCODER_DIMENSION = 64
_MAX_OFFSET = 2  # between two slots; all larger offsets have the same attention bias
_PROMPT_POSITIONS = 5  # the last sentences of a prompt have their own attention biases, and all others share one
_INITIAL_IDENTITY = 0.7  # of a role mixing, so that each head first attends to the slots that share its role's content
_MASKED_SCORE = -1e4


@dataclass(frozen=True, kw_only=True)
class ReasonerShape:
    """What the network takes from its settings and its training data. The field names are stored."""

    vocabulary_size: int
    width: int
    layers: int
    longest_answer: int  # in sentences
    longest_sentence: int  # of the answers, in tokens
    # If all training answers have the same length, the tokens that they share at each index. Otherwise empty.
    templates: tuple[Sentence, ...]

    @property
    def role_count(self) -> int:
        return self.width // _WORD_DIMENSION

    @property
    def has_fixed_length(self) -> bool:
        return bool(self.templates)


class RoleLinear(Network):
    """A linear map with the matrix `dense + mixing ⊗ I`. The second term moves complete words between roles."""

    def __init__(self, xp: Backend, shape: ReasonerShape) -> None:
        super().__init__()
        self.dense = _build_parameter(xp, 0.01, shape.width, shape.width)
        self.mixing = _build_parameter(xp, 0.5 / math.sqrt(shape.role_count), shape.role_count, shape.role_count)

    def forward(self, x: Array) -> Array:
        xp = self.xp
        mixing = self.mixing + _INITIAL_IDENTITY * xp.eye(len(self.mixing), dtype=xp.float32, device=x.device)
        product = mixing[:, None, :, None] * xp.eye(_WORD_DIMENSION, dtype=xp.float32, device=x.device)[:, None]
        return xp.multiply_rows(x, self.dense + product.reshape(self.dense.shape))


class SentenceEncoder(Network):
    def __init__(self, xp: Backend, shape: ReasonerShape) -> None:
        super().__init__()
        self.window = xp.Linear((2 * _CONTEXT_RADIUS + 1) * _WORD_DIMENSION, _ENCODER_DIMENSION)
        self.summary = xp.Linear(_ENCODER_DIMENSION, _ENCODER_DIMENSION)
        self.positions = _build_parameter(xp, 1.0, MAX_SENTENCE_TOKENS + 1, _ENCODER_DIMENSION)
        self.binding = xp.Linear(_ENCODER_DIMENSION, shape.role_count)
        self.output = xp.Linear(_ENCODER_DIMENSION, shape.width)

    def forward(self, tokens: Array, word_table: Array) -> Array:  # [n, tokens] to [n, width]
        """The empty sentence has the zero vector."""
        xp, length = self.xp, tokens.shape[1]
        is_word = xp.astype(tokens != END_TOKEN, xp.float32)[..., None]
        words = xp.embed_indices(tokens, word_table) * is_word
        padded = xp.pad_axis(words, 1, _CONTEXT_RADIUS, _CONTEXT_RADIUS)
        windows = xp.concat([padded[:, start : start + length] for start in range(2 * _CONTEXT_RADIUS + 1)], -1)
        features = self.window(windows) + self.positions[:length]
        summary = (xp.silu(features) * is_word).sum(1) / is_word.sum(1).clip(min=1)
        role_weights = self.binding(xp.silu(features + self.summary(summary)[:, None]))
        bound = (role_weights.mT @ words).reshape(len(tokens), -1)
        return apply_layer_norm(bound + self.output(summary)) * is_word[:, 0]


class PlannerLayer(Network):
    """Updates the answer's slots. The prompt's vectors are only attended to, so one layer follows one link."""

    def __init__(self, xp: Backend, shape: ReasonerShape) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (RoleLinear(xp, shape) for _ in range(4))
        self.relation_biases = _build_parameter(xp, 1.0, 2 * _MAX_OFFSET + 1 + _PROMPT_POSITIONS, shape.role_count)
        self.feed_forward = FeedForward(xp, shape.width, shape.width)
        if shape.has_fixed_length:  # each pair of slots then also has its own attention bias
            self.pair_biases = _build_parameter(xp, 0.01, shape.role_count, len(shape.templates), len(shape.templates))

    def forward(
        self,
        x: Array,  # [batch, slots, width]
        prompt: Array,  # [batch, sentences, width]
        relations: Array,  # [slots, sentences + slots], which index `relation_biases`
        mask: Array,  # [batch, 1, slots, sentences + slots], added to the attention scores
    ) -> Array:
        xp, normalized = self.xp, apply_layer_norm(x)
        source = xp.concat([prompt, normalized], 1)
        projections = self.query(normalized) / math.sqrt(_WORD_DIMENSION), self.key(source), self.value(source)
        query, key, value = (_split_roles(projection).swapaxes(1, 2) for projection in projections)
        bias = xp.embed_indices(relations.mT, self.relation_biases).swapaxes(0, 2)
        if hasattr(self, "pair_biases") and self.pair_biases.shape[1] == x.shape[1]:
            bias = bias + xp.pad_axis(self.pair_biases, 2, prompt.shape[1], 0)
        x = x + self.output((xp.softmax(query @ key.mT + bias + mask) @ value).swapaxes(1, 2).reshape(x.shape))
        return x + self.feed_forward(apply_layer_norm(x))


class SentenceDecoder(Network):
    """A recurrent network whose initial state is a planned vector."""

    def __init__(self, xp: Backend, shape: ReasonerShape) -> None:
        super().__init__()
        self.positions = _build_parameter(xp, 0.3, shape.longest_sentence + 1, shape.width)
        self.feed_forward = FeedForward(xp, shape.width, 3 * shape.width // 2)
        self.binding, self.unbinding = (xp.Linear(shape.width, shape.role_count) for _ in range(2))
        self.output = xp.Linear(shape.width, _WORD_DIMENSION)

    def forward(self, state: Array, position: int, previous_words: Array | None) -> tuple[Array, Array]:
        """Return the next state [n, width], and the vector [n, word] whose products with the words are the logits."""
        if previous_words is not None:
            bound = self.binding(apply_layer_norm(state))[:, :, None] * previous_words[:, None]
            state = state + bound.reshape(state.shape)
        state = state + self.positions[min(position, len(self.positions) - 1)]  # a pin may be longer
        state = state + self.feed_forward(apply_layer_norm(state))
        normalized = apply_layer_norm(state)
        word = (self.unbinding(normalized)[:, :, None] * _split_roles(normalized)).sum(1) + self.output(normalized)
        return state, word / math.sqrt(_WORD_DIMENSION)


class ReasonerNetwork(Network):
    def __init__(self, xp: Backend, shape: ReasonerShape) -> None:
        super().__init__()
        self.shape = shape
        self.words = _build_parameter(xp, 1.0, shape.vocabulary_size, _WORD_DIMENSION)
        self.number_projection = _build_parameter(xp, 0.3, NUMBER_FEATURE_COUNT, _WORD_DIMENSION)
        self.encoder, self.decoder = SentenceEncoder(xp, shape), SentenceDecoder(xp, shape)
        self.kinds = _build_parameter(xp, 0.5, 4 * len(SlotKind), shape.width)  # by kind, is first, and is last
        self.positions = _build_parameter(xp, 0.1, len(shape.templates) or 1, shape.width)
        self.layers: list[PlannerLayer] = xp.ModuleList(PlannerLayer(xp, shape) for _ in range(shape.layers))

    def convert_array(self, values: np.ndarray) -> Array:
        """Return `values` on the network's backend and device."""
        return self.xp.asarray(values, device=self.words.device)

    def embed_words(self, words: Array, number_features: Array) -> Array:
        """Return the word table, from the rows of `self.words` and those of any unknown words."""
        return apply_layer_norm(words + number_features @ self.number_projection)

    def plan_slots(self, canvases: Sequence[Canvas], word_table: Array) -> Array:
        """Return the predicted vector of each open slot of each canvas."""
        xp, convert = self.xp, self.convert_array
        batch = CanvasBatch.from_canvases(canvases, self.shape.templates)
        indices = np.arange(batch.kinds.shape[1]) - batch.prompt_length  # negative in the prompt
        slot_indices = indices[batch.prompt_length :]
        is_last = indices == np.array([[len(canvas.slots) - 1] for canvas in canvases])
        x = xp.embed_indices(convert(batch.sentence_indices), self.encoder(convert(batch.tokens), word_table))
        x = x + xp.embed_indices(convert(4 * batch.kinds + 2 * (indices == 0) + is_last), self.kinds)
        positions = xp.embed_indices(convert(slot_indices.clip(max=len(self.positions) - 1)), self.positions)
        prompt, x = apply_layer_norm(x[:, : batch.prompt_length]), x[:, batch.prompt_length :] + positions
        relations, mask = map(convert, self._relate_slots(indices, batch.kinds))
        for layer in self.layers:
            x = layer(x, prompt, relations, mask)
        open_indices = np.flatnonzero(batch.kinds[:, batch.prompt_length :] >= SlotKind.MASKED)
        return apply_layer_norm(xp.embed_indices(convert(open_indices), x.reshape(-1, self.shape.width)))

    def compute_sentence_losses(self, vectors: Array, tokens: np.ndarray, word_table: Array) -> Array:
        """Return the negative log probability of each padded sentence of `tokens`, given its row of `vectors`."""
        xp, targets = self.xp, self.convert_array(tokens)
        state, outputs = vectors, []
        for position, previous_words in enumerate([None, *xp.embed_indices(targets.mT[:-1], word_table)]):
            state, output = self.decoder(state, position, previous_words)
            outputs.append(output)
        logits = xp.stack(outputs, 1).reshape(-1, _WORD_DIMENSION) @ word_table.mT
        is_scored = np.arange(tokens.shape[1]) <= (tokens != END_TOKEN).sum(1, keepdims=True)
        losses = xp.compute_cross_entropy(logits, targets.reshape(-1)).reshape(tokens.shape)
        return (losses * self.convert_array(is_scored)).sum(1)

    def _relate_slots(self, indices: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `relations` and the `mask` of a `PlannerLayer`.

        Where answers vary in length, a slot attends only to its neighbours and the prompt. Otherwise the planner
        learns to count from the answer's ends, which fails on a longer answer.
        """
        is_slot = indices >= 0
        offsets = (indices - indices[is_slot, None]).clip(-_MAX_OFFSET, _MAX_OFFSET)
        relations = np.where(is_slot, offsets, _MAX_OFFSET - indices.clip(min=-_PROMPT_POSITIONS)) + _MAX_OFFSET
        is_distant = is_slot & (abs(offsets) == _MAX_OFFSET) & (not self.shape.has_fixed_length)
        is_masked = (kinds == SlotKind.PADDING)[:, None, None] | is_distant
        return relations, is_masked * np.float32(_MASKED_SCORE)


def _build_parameter(xp: Backend, deviation: float, *shape: int) -> Any:
    values = xp.zeros(shape, dtype=xp.float32)
    xp.initialize_normal(values, deviation)
    return xp.Parameter(values)


def _split_roles(x: Array) -> Array:  # [..., width] to [..., roles, word]
    return x.reshape(*x.shape[:-1], x.shape[-1] // _WORD_DIMENSION, _WORD_DIMENSION)
