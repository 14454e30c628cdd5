"""Base-LCM (LCM team, 2024, §2.3.1): regression. If several sentences can follow, it predicts their mean."""

from collections.abc import Iterator

from tercet.concepts.backends import Array, Backend
from tercet.concepts.methods.base import Method, RowRngs
from tercet.concepts.networks.architecture import MethodArchitecture
from tercet.concepts.networks.blocks import EncodedContext, build_zero_linear
from tercet.concepts.settings import PredictSettings


class MeanSquaredError(Method):
    is_stochastic = False

    def __init__(self, xp: Backend, concept_dimension: int, architecture: MethodArchitecture) -> None:
        super().__init__(xp, concept_dimension, architecture)
        self.out = build_zero_linear(xp, architecture.hidden_size, concept_dimension)

    def compute_losses(self, concepts: Array, targets: Array, mask: Array) -> Array:
        return self.predict_targets(concepts, targets)[0]

    def predict_targets(self, concepts: Array, targets: Array) -> tuple[Array, Array]:
        predictions = self.out(self.context_encoder(concepts).states)
        return ((predictions - targets) ** 2).mean(-1), predictions

    def iter_sampling_steps(
        self, context: EncodedContext, count: int, rngs: RowRngs, settings: PredictSettings
    ) -> Iterator[Array]:
        yield self.xp.broadcast_to(self.out(context.last_states), (len(rngs), count, self.concept_dimension))

    def score_candidates(self, context: EncodedContext, candidates: Array) -> Array:
        return -((self.out(context.last_states) - candidates) ** 2).mean(-1)
