"""Transformer building blocks of the networks over concepts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from tercet.concepts.backends import Array, Backend, get_backend
from tercet.concepts.backends.network import Network

HEAD_DIMENSION = 64
_TIME_FEATURE_COUNT = 256


def apply_layer_norm(x: Array) -> Array:
    """Normalize the last dimension of `x`, without learned parameters."""
    return get_backend(x).apply_layer_norm(x)


def build_zero_linear(xp: Backend, input_size: int, output_size: int) -> Any:
    layer = xp.Linear(input_size, output_size)
    xp.initialize_constant(layer.weight, 0)
    xp.initialize_constant(layer.bias, 0)
    return layer


class FeedForward(Network):
    """SwiGLU."""

    def __init__(self, xp: Backend, hidden_size: int, intermediate_size: int) -> None:
        super().__init__()
        self.up = xp.Linear(hidden_size, 2 * intermediate_size, bias=False)
        self.down = xp.Linear(intermediate_size, hidden_size, bias=False)

    def forward(self, x: Array) -> Array:
        gate, value = self.xp.split_evenly(self.up(x), 2, -1)
        return self.down(self.xp.silu(gate) * value)


class Attention(Network):
    """Multi-head attention with rotary embeddings. Keys and values are computed separately, so they can be cached."""

    def __init__(self, xp: Backend, hidden_size: int) -> None:
        super().__init__()
        self.query, self.out = (xp.Linear(hidden_size, hidden_size, bias=False) for _ in range(2))
        self.key_value = xp.Linear(hidden_size, 2 * hidden_size, bias=False)

    def compute_key_values(self, source: Array, positions: Array) -> Array:
        """Return the keys and values [batch, m, 2·hidden] of `source` [batch, m, hidden] at `positions`."""
        key, value = self.xp.split_evenly(self.key_value(source), 2, -1)
        return self.xp.concat([_apply_rotary_embedding(key, positions), value], -1)

    def forward(
        self,
        x: Array,  # [batch, n, hidden]
        positions: Array,  # [batch or 1, n]
        key_values: Array,  # [batch, m, 2·hidden]
        visible_counts: Array,  # [batch or 1, n]: each query attends to this many leading keys
        attends_to_self: bool = False,  # whether each query also attends to its own key
    ) -> Array:
        xp = self.xp
        query = _split_heads(_apply_rotary_embedding(self.query(x), positions)) / math.sqrt(HEAD_DIMENSION)
        keys, values = map(_split_heads, xp.split_evenly(key_values, 2, -1))
        is_masked = xp.arange(key_values.shape[1], device=x.device) >= visible_counts[:, None, :, None]
        # Unfused, because on so few positions the fused CPU kernel has the slower backward pass.
        scores = xp.where(is_masked, -math.inf, query @ keys.mT)
        if attends_to_self:
            own_key, own_value = map(_split_heads, xp.split_evenly(self.compute_key_values(x, positions), 2, -1))
            own_scores = xp.astype((query * own_key).sum(-1, keepdims=True), scores.dtype)
            weights = xp.softmax(xp.concat([scores, own_scores], -1))
            output = weights[..., :-1] @ values + weights[..., -1:] * own_value
        else:
            output = xp.softmax(scores) @ values
        return self.out(output.swapaxes(1, 2).reshape(x.shape))


class TransformerLayer(Network):
    """A pre-norm layer. The caller runs `attention`, because it selects the keys, and passes the output."""

    def __init__(self, xp: Backend, hidden_size: int, intermediate_size: int) -> None:
        super().__init__()
        self.attention, self.feed_forward = Attention(xp, hidden_size), FeedForward(xp, hidden_size, intermediate_size)

    def forward(self, x: Array, attention_output: Array) -> Array:
        x = x + attention_output
        return x + self.feed_forward(apply_layer_norm(x))


@dataclass(frozen=True)
class EncodedContext:
    """The output of a `CausalEncoder` for right-padded rows of concepts."""

    states: Array  # [batch, m, hidden]
    key_values: list[Array]  # per layer, [batch, m, 2·hidden]
    lengths: Array  # [batch]

    def __getitem__(self, rows: list[int]) -> Self:
        return type(self)(self.states[rows], [layer[rows] for layer in self.key_values], self.lengths[rows])

    @property
    def last_states(self) -> Array:  # [batch, 1, hidden]
        return self.gather_states(self.lengths[:, None])

    def gather_states(self, visible_counts: Array) -> Array:  # [batch, n] to [batch, n, hidden]
        """Return the state after `visible_counts` concepts, or zeros for a count of 0."""
        xp = get_backend(self.states)
        return xp.take_along_axis(xp.pad_axis(self.states, 1, 1, 0), visible_counts[..., None], 1)

    def project_for_cross_attention(self, attentions: Iterable[Attention]) -> Self:
        """Return a copy with the keys and values of `attentions`. A leading zero state represents the empty context."""
        xp = get_backend(self.states)
        source = xp.pad_axis(self.states, 1, 1, 0)
        positions = xp.arange(source.shape[1], device=source.device)[None]
        return type(self)(self.states, [a.compute_key_values(source, positions) for a in attentions], self.lengths)


class CausalEncoder(Network):
    """A causal transformer over clean concepts."""

    def __init__(
        self, xp: Backend, concept_dimension: int, hidden_size: int, intermediate_size: int, layer_count: int
    ) -> None:
        super().__init__()
        self.input_projection = xp.Linear(concept_dimension, hidden_size)
        self.layers: list[TransformerLayer] = xp.ModuleList(
            TransformerLayer(xp, hidden_size, intermediate_size) for _ in range(layer_count)
        )

    def forward(self, concepts: Array, lengths: Array | None = None, needs_states: bool = True) -> EncodedContext:
        """Encode `concepts` [batch, m, concept]. Unless `needs_states`, the last layer only computes its key-values."""
        x, key_values = self.input_projection(concepts), []
        positions = self.xp.arange(x.shape[1], device=x.device)[None]
        for layer in self.layers:
            normalized = apply_layer_norm(x)
            key_values.append(layer.attention.compute_key_values(normalized, positions))
            if needs_states or layer is not self.layers[-1]:
                x = layer(x, layer.attention(normalized, positions, key_values[-1], positions + 1))
        if lengths is None:
            lengths = self.xp.full((len(x),), x.shape[1], device=x.device)
        return EncodedContext(apply_layer_norm(x), key_values, lengths)

    def append_concepts(self, context: EncodedContext, concepts: Array) -> EncodedContext:
        """Append one of `concepts` [batch, concept] to each row of `context`, reusing its cached keys and values."""
        xp, x, key_values = self.xp, self.input_projection(concepts[:, None]), []
        positions = context.lengths[:, None]
        is_appended = xp.arange(context.states.shape[1] + 1, device=x.device) == positions

        def extend_cache(cache: Array, entries: Array) -> Array:
            return xp.where(is_appended[..., None], entries, xp.pad_axis(cache, 1, 0, 1))

        for layer, cache in zip(self.layers, context.key_values, strict=True):
            normalized = apply_layer_norm(x)
            key_values.append(extend_cache(cache, layer.attention.compute_key_values(normalized, positions)))
            x = layer(x, layer.attention(normalized, positions, key_values[-1], positions + 1))
        return EncodedContext(extend_cache(context.states, apply_layer_norm(x)), key_values, context.lengths + 1)

    def forward_queries(self, x: Array, context: EncodedContext, visible_counts: Array) -> Array:
        """Run `x` [batch, n, hidden] through the layers. Each attends to itself and `visible_counts` clean concepts.

        This equals One-Tower's interleaved sequence, with the noisy positions separated from the clean ones.
        """
        for layer, cache in zip(self.layers, context.key_values, strict=True):
            x = layer(x, layer.attention(apply_layer_norm(x), visible_counts, cache, visible_counts, True))
        return x


class TimeEmbedding(Network):
    def __init__(self, xp: Backend, hidden_size: int) -> None:
        super().__init__()
        self.layers = xp.Sequential(
            xp.Linear(_TIME_FEATURE_COUNT, hidden_size), xp.SiLU(), xp.Linear(hidden_size, hidden_size), xp.SiLU()
        )

    def forward(self, t: Array) -> tuple[Array, Array]:
        """Embed each unique timestep of `t` once. Return the embeddings, and each element's index into them."""
        unique_timesteps, indices = self.xp.unique_inverse(t)
        angles = _compute_angles(unique_timesteps, _TIME_FEATURE_COUNT // 2)
        return self.layers(self.xp.concat([self.xp.sin(angles), self.xp.cos(angles)], -1)), indices


def get_muon_parameters(network: Any) -> list[Any]:
    """Return the weight matrices of the attention and feed-forward layers of the torch module `network`."""
    blocks = (module for module in network.modules() if isinstance(module, Attention | FeedForward))
    return [weight for block in blocks for weight in block.parameters()]


def _unflatten_heads(x: Array) -> Array:  # [batch, n, hidden] to [batch, n, heads, head]
    return x.reshape(*x.shape[:2], x.shape[2] // HEAD_DIMENSION, HEAD_DIMENSION)


def _split_heads(x: Array) -> Array:  # to [batch, heads, n, head]
    return _unflatten_heads(x).swapaxes(1, 2)


def _compute_angles(positions: Array, frequency_count: int) -> Array:
    xp = get_backend(positions)
    exponents = -xp.arange(frequency_count, dtype=xp.float32, device=positions.device) / frequency_count
    return xp.astype(positions, xp.float32)[..., None] * 10_000**exponents


def _apply_rotary_embedding(x: Array, positions: Array) -> Array:
    xp, angles = get_backend(x), _compute_angles(positions, HEAD_DIMENSION // 2)[:, :, None]
    cos, sin = xp.astype(xp.cos(angles), x.dtype), xp.astype(xp.sin(angles), x.dtype)
    first, second = xp.split_evenly(_unflatten_heads(x), 2, -1)
    return xp.concat([first * cos - second * sin, first * sin + second * cos], -1).reshape(x.shape)
