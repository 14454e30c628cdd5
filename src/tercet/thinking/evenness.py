"""Guidance that equalizes the surprisal of a plan's sentences."""

from tercet.concepts.backends import Array, Backend
from tercet.concepts.backends.network import Network
from tercet.concepts.networks.diffusion import Denoiser
from tercet.thinking.planner import DenoiserConditioning

_RIDGE = 0.3


class SurprisalRegressor(Network):
    """A sentence's surprisal in nats, minus the mean, as a linear function of its scaled concept."""

    def __init__(self, xp: Backend, concept_dimension: int) -> None:
        super().__init__()
        self.weights = xp.Buffer(xp.zeros(concept_dimension))
        # The most probable change of a concept that adds one nat.
        self.unit_direction = xp.Buffer(xp.zeros(concept_dimension))

    def fit_weights(self, concepts: Array, surprisals: Array) -> None:
        """Fit a ridge regression of `surprisals` [sentences] on `concepts` [sentences, concept]."""
        import torch

        x = concepts - concepts.mean(0)
        covariance = x.T @ x / len(x)
        ridge = _RIDGE * torch.eye(len(covariance), device=x.device)
        self.weights.copy_(torch.linalg.solve(covariance + ridge, x.T @ (surprisals - surprisals.mean()) / len(x)))
        self.unit_direction.copy_(
            covariance @ self.weights / (self.weights @ covariance @ self.weights).clamp(min=1e-6)
        )

    def wrap_denoiser(self, denoiser: Denoiser, conditioning: DenoiserConditioning, evenness: float) -> Denoiser:
        """Return a denoiser that moves each sampled concept's surprisal by `evenness` of its gap to the plan's mean."""
        is_sampled = conditioning.is_sampled
        is_present = self.xp.astype(is_sampled | conditioning.is_pinned, self.xp.float32)
        mean_weights = is_present / is_present.sum(1, keepdims=True)

        def equalize_surprisals(x0: Array) -> Array:
            surprisals = x0 @ self.weights
            mean = (surprisals * mean_weights).sum(1, keepdims=True)
            return x0 + evenness * ((mean - surprisals) * is_sampled)[..., None] * self.unit_direction

        return lambda x, t, needs_unconditional: list(map(equalize_surprisals, denoiser(x, t, needs_unconditional)))
