"""One-Tower (LCM team, 2024, §2.3.3): one transformer both encodes the clean concepts and denoises the next one."""

from tercet.concepts.backends import Array, Backend
from tercet.concepts.backends.network import Network
from tercet.concepts.methods.denoising import DiffusionMethod
from tercet.concepts.networks.architecture import MethodArchitecture
from tercet.concepts.networks.blocks import CausalEncoder, EncodedContext, TimeEmbedding, build_zero_linear


class QueryHead(Network):
    """The input and output projections that run a noisy or partial concept at step `t` through an encoder's layers."""

    def __init__(self, xp: Backend, concept_dimension: int, hidden_size: int) -> None:
        super().__init__()
        self.input_projection, self.time = xp.Linear(concept_dimension, hidden_size), TimeEmbedding(xp, hidden_size)
        self.out = build_zero_linear(xp, hidden_size, concept_dimension)

    def forward(
        self,
        encoder: CausalEncoder,
        x: Array,  # [batch, n, concept]
        t: Array,  # [batch, n]
        context: EncodedContext,
        visible_counts: Array,  # [batch, n]
    ) -> Array:
        time_embeddings, time_indices = self.time(t)
        queries = self.input_projection(x) + self.xp.embed_indices(time_indices, time_embeddings)
        return self.out(encoder.forward_queries(queries, context, visible_counts))


class OneTower(DiffusionMethod):
    uses_context_states = False

    def __init__(self, xp: Backend, concept_dimension: int, architecture: MethodArchitecture) -> None:
        super().__init__(xp, concept_dimension, architecture)
        self.query_head = QueryHead(xp, concept_dimension, architecture.hidden_size)

    def predict_correction(self, x: Array, t: Array, context: EncodedContext, visible_counts: Array) -> Array:
        return self.query_head(self.context_encoder, x, t, context, visible_counts)
