"""The loss, sampling and scoring that One-Tower and Two-Tower share."""

import abc
import functools
from collections.abc import Iterator

import numpy as np

from tercet.concepts.backends import Array, Backend, convert_like
from tercet.concepts.methods.base import Method, RowRngs, predict_for_guidance, sample_visible_counts
from tercet.concepts.networks import diffusion
from tercet.concepts.networks.architecture import MethodArchitecture
from tercet.concepts.networks.blocks import EncodedContext
from tercet.concepts.schedules import TIMESTEP_COUNT, compute_alpha_bars
from tercet.concepts.settings import PredictSettings, SamplerSettings
from tercet.inference.steps import run_steps


class DiffusionMethod(Method):
    default_guidance = 3.0
    specific_settings = frozenset({"layers", "schedule", "guidance", "candidates", *SamplerSettings.get_field_names()})
    uses_context_states = True  # if False, only the context encoder's keys and values are used

    def __init__(
        self, xp: Backend, concept_dimension: int, architecture: MethodArchitecture, layer_count: int = 0
    ) -> None:
        super().__init__(xp, concept_dimension, architecture, layer_count)
        alpha_bars = xp.asarray(compute_alpha_bars(architecture.schedule), dtype=xp.float32)
        self.alpha_bars = xp.Buffer(alpha_bars, persistent=False)
        self.loss_weights = xp.Buffer(
            diffusion.compute_loss_weights(self.alpha_bars, architecture.weighting), persistent=False
        )

    @abc.abstractmethod
    def predict_correction(self, x: Array, t: Array, context: EncodedContext, visible_counts: Array) -> Array:
        """Return the network's output for `x` [batch, n, concept]. `t` and `visible_counts` are [batch, n]."""

    def project_context(self, context: EncodedContext) -> EncodedContext:
        """Return `context` in the form that `predict_correction` takes. It is computed once for all steps."""
        return context

    def predict_x0(self, t: Array | int, context: EncodedContext, x: Array, visible_counts: Array) -> Array:
        t = self.xp.broadcast_to(self.xp.asarray(t, device=x.device), visible_counts.shape)
        return diffusion.apply_correction(x, self.alpha_bars[t], self.predict_correction(x, t, context, visible_counts))

    def compute_losses(self, concepts: Array, targets: Array, mask: Array) -> Array:
        return self.predict_targets(concepts, targets)[0]

    def predict_targets(self, concepts: Array, targets: Array) -> tuple[Array, Array]:
        import torch

        t = torch.randint(TIMESTEP_COUNT, targets.shape[:2], device=targets.device)
        visible_counts = sample_visible_counts(targets)
        context = self.project_context(self.context_encoder(concepts, needs_states=self.uses_context_states))
        x0 = self.predict_x0(t, context, diffusion.add_noise(targets, self.alpha_bars[t]), visible_counts)
        return self.loss_weights[t] * (x0 - targets).square().mean(-1), x0

    def iter_sampling_steps(
        self, context: EncodedContext, count: int, rngs: RowRngs, settings: PredictSettings
    ) -> Iterator[Array]:
        noise = convert_like(
            np.stack([rng.standard_normal((count, self.concept_dimension)) for rng in rngs]), self.alpha_bars
        )
        return diffusion.iter_sampling_steps(
            self._build_denoiser(context), noise, self.alpha_bars, settings, self.get_guidance(settings)
        )

    def score_candidates(self, context: EncodedContext, candidates: Array) -> Array:
        return run_steps(diffusion.iter_context_gain_steps(self._build_denoiser(context), candidates, self.alpha_bars))

    def _build_denoiser(self, context: EncodedContext) -> diffusion.Denoiser:
        """Return the denoiser of the concept that follows `context`."""
        context = self.project_context(context)
        return lambda x, t, needs_unconditional: predict_for_guidance(
            functools.partial(self.predict_x0, t, context), x, context, needs_unconditional
        )
