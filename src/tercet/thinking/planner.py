"""The planner: a network that denoises all concepts of a passage jointly. All concepts here are scaled."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from tercet.concepts.backends import Array, Backend, get_backend
from tercet.concepts.backends.network import Network
from tercet.concepts.networks.architecture import Architecture
from tercet.concepts.networks.blocks import (
    Attention,
    CausalEncoder,
    EncodedContext,
    FeedForward,
    TimeEmbedding,
    apply_layer_norm,
    build_zero_linear,
)
from tercet.concepts.networks.diffusion import Denoiser
from tercet.concepts.schedules import TIMESTEP_COUNT, compute_alpha_bars
from tercet.concepts.space.noise import NoiseEstimator

_CLEAN_TIMESTEP = TIMESTEP_COUNT  # of a pinned concept; its ᾱ is 1
_ROLE_COUNT = 4  # a context sentence is in the current turn, the previous one, or an earlier one of either participant


class PlannerArchitecture(Architecture, frozen=True):
    window: int  # the maximum number of concepts that are denoised jointly


@dataclass(frozen=True)
class DenoiserConditioning:
    """The inputs that are constant while a batch of plans is denoised. Plans are padded on the right."""

    context: EncodedContext  # with the keys and values of the cross-attention
    lengths: Array  # [batch]
    has_ending: Array  # [batch]: whether the text, or the turn, ends with the plan
    is_pinned: Array  # [batch, n]
    pinned_concepts: Array  # [batch, n, concept]
    steering_vectors: Array | None = None  # d [batch, n, concept]: plans are sampled from p(x)·exp(d·x)

    def __getitem__(self, row_indices: list[int]) -> Self:
        values = (getattr(self, field.name) for field in dataclasses.fields(self))
        return type(self)(*(None if value is None else value[row_indices] for value in values))  # type: ignore[arg-type]

    @property
    def is_sampled(self) -> Array:  # [batch, n]
        """Whether each position is neither pinned nor padding."""
        positions = get_backend(self.lengths).arange(self.is_pinned.shape[1], device=self.lengths.device)
        return ~self.is_pinned & (positions < self.lengths[:, None])


# Maps the last hidden states [batch, n, hidden] to an offset of the predicted correction [batch, n, concept].
type Guide = Callable[[Array, DenoiserConditioning], Array]


class _DenoiserLayer(Network):
    def __init__(self, xp: Backend, hidden_size: int, intermediate_size: int) -> None:
        super().__init__()
        self.self_attention = Attention(xp, hidden_size)
        self.cross_attention = Attention(xp, hidden_size)
        self.feed_forward = FeedForward(xp, hidden_size, intermediate_size)

    def forward(
        self,
        x: Array,  # [batch, n, hidden]
        scale: Array,  # [batch, n, hidden]
        lengths: Array,  # [batch]
        context_key_values: Array,  # [batch, 1 + m, 2·hidden]
        visible_counts: Array,  # [batch, 1]: of the context's concepts
    ) -> Array:
        positions = self.xp.arange(x.shape[1], device=x.device)[None]
        normalized = scale * apply_layer_norm(x)
        x = x + self.self_attention(
            normalized, positions, self.self_attention.compute_key_values(normalized, positions), lengths[:, None]
        )
        x = x + self.cross_attention(
            apply_layer_norm(x), visible_counts + positions, context_key_values, visible_counts + 1
        )
        return x + self.feed_forward(scale * apply_layer_norm(x))


class Planner(Network):
    def __init__(self, xp: Backend, concept_dimension: int, architecture: PlannerArchitecture) -> None:
        super().__init__()
        hidden_size, intermediate_size = architecture.hidden_size, architecture.intermediate_size
        alpha_bars = xp.asarray([*compute_alpha_bars(architecture.schedule), 1.0], dtype=xp.float32)
        self.alpha_bars = xp.Buffer(alpha_bars, persistent=False)
        self.noise_estimator = NoiseEstimator(xp, concept_dimension)
        self.context_encoder = CausalEncoder(
            xp, concept_dimension + _ROLE_COUNT, hidden_size, intermediate_size, architecture.context_layer_count
        )
        self.length = xp.Linear(hidden_size, architecture.window + 1)
        self.noisy_in = xp.Linear(concept_dimension, hidden_size)
        self.time = TimeEmbedding(xp, hidden_size)
        self.remaining_count_embedding = xp.Embedding(architecture.window + 1, hidden_size)
        self.modulation = build_zero_linear(xp, hidden_size, 2 * hidden_size)
        self.layers: list[_DenoiserLayer] = xp.ModuleList(
            _DenoiserLayer(xp, hidden_size, intermediate_size) for _ in range(architecture.denoiser_layer_count)
        )
        self.out = build_zero_linear(xp, hidden_size, concept_dimension)
        xp.initialize_normal(self.remaining_count_embedding.weight, 0.5)

    def encode_context(self, concepts: Array, turns_ago: Array, lengths: Array) -> EncodedContext:
        """Encode right-padded `concepts` [batch, m, concept]. Each row starts with the end-of-text concept."""
        xp = self.xp
        roles = xp.where(turns_ago < 2, turns_ago, 2 + turns_ago % 2)
        one_hot_roles = xp.eye(_ROLE_COUNT, dtype=xp.float32, device=roles.device)[roles]
        context = self.context_encoder(xp.concat([concepts, 4.0 * one_hot_roles], -1), lengths)
        return context.project_for_cross_attention(layer.cross_attention for layer in self.layers)

    def predict_length_logits(self, context: EncodedContext) -> Array:  # [batch, window + 1]
        """Return the logits of 1, 2, … `window` remaining sentences, followed by that of more than `window`."""
        return self.xp.astype(self.length(context.last_states[:, 0]), self.xp.float32)

    def predict_x0(
        self,
        x: Array,  # [batch, n, concept]
        t: Array,  # [batch]
        conditioning: DenoiserConditioning,
        uses_context: Array,  # [batch]
        guide: Guide | None = None,
    ) -> Array:
        """Return the clean plan: the posterior mean for Gaussian data, plus the network's correction.

        Tilting by exp(d·x0) equals shifting the observation x_t by d·(1−ᾱ)/√ᾱ, so steering needs no gradient.
        """
        xp, context, lengths, is_pinned = self.xp, conditioning.context, conditioning.lengths, conditioning.is_pinned
        axes, variances = self.noise_estimator.axes, self.noise_estimator.variances
        t = xp.where(is_pinned, _CLEAN_TIMESTEP, t[:, None])
        alpha_bar = self.alpha_bars[t][..., None]
        observation = xp.sqrt(alpha_bar) * xp.where(is_pinned[..., None], conditioning.pinned_concepts, x)
        if conditioning.steering_vectors is not None:
            observation = observation + (1 - alpha_bar) * conditioning.steering_vectors
        gain = variances / (alpha_bar * variances + 1 - alpha_bar)
        posterior_mean, posterior_std = gain * xp.multiply_rows(observation, axes), xp.sqrt(gain * (1 - alpha_bar))

        time_embeddings, time_indices = self.time(t)
        tables = xp.split_evenly(self.modulation(time_embeddings), 2, -1)
        scale, output_scale = (1 + xp.embed_indices(time_indices, table) for table in tables)
        visible_counts = (context.lengths * uses_context)[:, None]
        remaining_counts = (lengths[:, None] - xp.arange(x.shape[1], device=x.device)).clip(min=0)
        hidden_states = (
            self.noisy_in(posterior_mean)
            + xp.embed_indices(time_indices, time_embeddings)
            + self.remaining_count_embedding(remaining_counts * conditioning.has_ending[:, None])
            + context.gather_states(visible_counts)
        )
        for layer, key_values in zip(self.layers, context.key_values, strict=True):
            hidden_states = layer(hidden_states, scale, lengths, key_values, visible_counts)
        correction = self.out(output_scale * hidden_states) + (
            0 if guide is None else guide(hidden_states, conditioning)
        )
        return xp.multiply_rows(posterior_mean + posterior_std * correction, axes.T)

    def build_denoiser(self, conditioning: DenoiserConditioning, guide: Guide | None = None) -> Denoiser:
        """Return a `Denoiser`. Its unconditional pass omits both context and pins, so guidance amplifies both."""
        xp, batch_size = self.xp, len(conditioning.lengths)
        doubled = conditioning[2 * list(range(batch_size))]
        uses_context = xp.arange(2 * batch_size, device=conditioning.lengths.device) < batch_size
        doubled = dataclasses.replace(doubled, is_pinned=doubled.is_pinned & uses_context[:, None])

        def denoise_plans(x: Array, t: int, needs_unconditional: bool) -> Sequence[Array]:
            x = xp.concat([x] * (1 + needs_unconditional))
            timesteps = xp.full((len(x),), t, device=x.device)
            predictions = self.predict_x0(
                x, timesteps, doubled if needs_unconditional else conditioning, uses_context[: len(x)], guide
            )
            return [
                xp.where(conditioning.is_pinned[..., None], conditioning.pinned_concepts, x0)
                for x0 in xp.split_evenly(predictions, 1 + needs_unconditional, 0)
            ]

        return denoise_plans
