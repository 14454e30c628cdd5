"""Two-Tower (LCM team, 2024, §2.3.4): one tower encodes the context, and the other denoises the next concept."""

from tercet.concepts.backends import Array, Backend
from tercet.concepts.backends.network import Network
from tercet.concepts.methods.denoising import DiffusionMethod
from tercet.concepts.networks.architecture import MethodArchitecture
from tercet.concepts.networks.blocks import (
    Attention,
    EncodedContext,
    FeedForward,
    TimeEmbedding,
    apply_layer_norm,
    build_zero_linear,
)


class _DenoiserLayer(Network):
    """Cross-attention and a feed-forward layer, each shifted, scaled and gated by the timestep (AdaLN)."""

    def __init__(self, xp: Backend, hidden_size: int, intermediate_size: int) -> None:
        super().__init__()
        self.attention, self.feed_forward = Attention(xp, hidden_size), FeedForward(xp, hidden_size, intermediate_size)
        self.modulation = build_zero_linear(xp, hidden_size, 6 * hidden_size)

    def forward(
        self,
        x: Array,  # [batch, n, hidden]
        time_embeddings: Array,  # [unique timesteps, hidden]
        time_indices: Array,  # [batch, n]
        key_values: Array,  # [batch, 1 + m, 2·hidden]
        visible_counts: Array,  # [batch, n]
    ) -> Array:
        tables = self.xp.split_evenly(self.modulation(time_embeddings), 6, -1)
        shift1, scale1, gate1, shift2, scale2, gate2 = (self.xp.embed_indices(time_indices, table) for table in tables)
        x = x + (1 + gate1) * self.attention(
            (1 + scale1) * apply_layer_norm(x) + shift1, visible_counts, key_values, visible_counts + 1
        )
        return x + (1 + gate2) * self.feed_forward((1 + scale2) * apply_layer_norm(x) + shift2)


class TwoTower(DiffusionMethod):
    specific_settings = DiffusionMethod.specific_settings - {"layers"} | {"context_layers", "denoiser_layers"}

    def __init__(self, xp: Backend, concept_dimension: int, architecture: MethodArchitecture) -> None:
        super().__init__(xp, concept_dimension, architecture, architecture.context_layer_count)
        hidden_size = architecture.hidden_size
        self.noisy_in, self.time = xp.Linear(concept_dimension, hidden_size), TimeEmbedding(xp, hidden_size)
        self.denoiser: list[_DenoiserLayer] = xp.ModuleList(
            _DenoiserLayer(xp, hidden_size, architecture.intermediate_size)
            for _ in range(architecture.denoiser_layer_count)
        )
        self.out = build_zero_linear(xp, hidden_size, concept_dimension)

    def project_context(self, context: EncodedContext) -> EncodedContext:
        return context.project_for_cross_attention(layer.attention for layer in self.denoiser)

    def predict_correction(self, x: Array, t: Array, context: EncodedContext, visible_counts: Array) -> Array:
        time_embeddings, time_indices = self.time(t)
        states = self.noisy_in(x) + context.gather_states(visible_counts)
        for layer, key_values in zip(self.denoiser, context.key_values, strict=True):
            states = layer(states, time_embeddings, time_indices, key_values, visible_counts)
        return self.out(states)
