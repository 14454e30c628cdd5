"""Gaussian diffusion over vectors, for a network that predicts the clean vector: x_t = √ᾱ·x0 + √(1−ᾱ)·ε."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tercet.concepts.backends import Array, convert_like, get_backend
from tercet.concepts.schedules import TIMESTEP_COUNT
from tercet.concepts.settings import SamplerSettings
from tercet.inference.steps import Steps

# From (x_t [..., dimension], t, needs_unconditional) to the conditional x0 and, if needed, the unconditional x0.
Denoiser = Callable[[Array, int, bool], Sequence[Array]]

_SNR_LIMITS = {"snr": (0.0, 10.0), "snr-floor": (0.001, 5.0)}
_SCORED_ALPHA_BARS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.5)  # at higher ᾱ, the context barely reduces the error


def add_noise(x0: Array, alpha_bar: Array, noise: Array | None = None) -> Array:
    """Return x_t for `x0` [..., dimension] at `alpha_bar` [...]. In torch, `noise` defaults to a normal sample."""
    xp = get_backend(x0)
    if noise is None:
        import torch

        noise = torch.randn_like(x0)
    return xp.sqrt(alpha_bar[..., None]) * x0 + xp.sqrt(1 - alpha_bar[..., None]) * noise


def apply_correction(x: Array, alpha_bar: Array, correction: Array) -> Array:
    """Return x0: the posterior mean for standard normal data, plus `correction` times the posterior deviation."""
    return add_noise(x, alpha_bar, correction)


def compute_loss_weights(alpha_bars: Array, weighting: str) -> Array:
    """Return the loss weight of each timestep, normalized to a mean of 1."""
    if weighting not in _SNR_LIMITS:
        return get_backend(alpha_bars).ones_like(alpha_bars)
    weights = (alpha_bars / (1 - alpha_bars).clip(min=1e-12)).clip(*_SNR_LIMITS[weighting])
    return weights / weights.mean()


def compute_trailing_timesteps(step_count: int) -> list[int]:
    return [round(TIMESTEP_COUNT - i * TIMESTEP_COUNT / step_count) - 1 for i in range(step_count)]


def iter_sampling_steps(
    denoise: Denoiser, noise: Array, alpha_bars: Array, settings: SamplerSettings, guidance: float
) -> Iterator[Array]:
    """Yield each step's x0, by DDIM (Song et al., 2021) or DPM-Solver++(2M) (Lu et al., 2022)."""
    x, timesteps = settings.initial_noise * noise, compute_trailing_timesteps(settings.steps)
    xp = get_backend(noise)
    alphas, sigmas = xp.sqrt(alpha_bars), xp.sqrt(1 - alpha_bars)
    with np.errstate(divide="ignore"):  # λ is infinite for pure noise and for clean data
        lambdas = xp.log(alphas / sigmas)
    previous_x0: Array | None = None
    for step, t in enumerate(timesteps):
        x0 = _predict_guided_x0(denoise, x, t, alpha_bars, settings, guidance)
        yield x0
        if step + 1 == len(timesteps):
            return
        target, next_t = x0, timesteps[step + 1]
        if settings.solver == "dpm" and previous_x0 is not None:  # extrapolate x0 linearly in λ
            previous_t = timesteps[step - 1]
            target = x0 + (x0 - previous_x0) * (lambdas[next_t] - lambdas[t]) / (2 * (lambdas[t] - lambdas[previous_t]))
        previous_x0 = x0 if alphas[t] > 0 else None
        x = alphas[next_t] * target + sigmas[next_t] * (x - alphas[t] * target) / sigmas[t] / settings.epsilon_scaling


def sample_as_policy(
    denoise: Denoiser, noise: Array, alpha_bars: Array, settings: SamplerSettings, guidance: float
) -> tuple[Array, Array]:
    """Sample ancestrally (Ho et al., 2020), treating each step as a stochastic action (Black et al., 2023).

    Return x0 [..., dimension] and the log-probability [...] of its trajectory, up to a constant. The log-probability
    is differentiable through `denoise`, so this runs in torch only.
    """
    import torch

    x, timesteps = settings.initial_noise * noise, compute_trailing_timesteps(settings.steps)
    log_prob = noise.new_zeros(())
    for t, next_t in itertools.pairwise(timesteps):
        alpha_bar, next_alpha_bar = alpha_bars[t], alpha_bars[next_t]
        x0, beta = _predict_guided_x0(denoise, x, t, alpha_bars, settings, guidance), 1 - alpha_bar / next_alpha_bar
        mean = (next_alpha_bar.sqrt() * beta * x0 + (1 - beta).sqrt() * (1 - next_alpha_bar) * x) / (1 - alpha_bar)
        deviation = settings.initial_noise * (beta * (1 - next_alpha_bar) / (1 - alpha_bar)).sqrt()
        x = (mean + deviation * torch.randn_like(x)).detach()
        log_prob = log_prob - 0.5 * ((x - mean) / deviation).square().sum(-1)
    return _predict_guided_x0(denoise, x, timesteps[-1], alpha_bars, settings, guidance).detach(), log_prob


def iter_context_gain_steps(denoise: Denoiser, x0: Array, alpha_bars: Array) -> Steps[Array]:
    """Return how much the context reduces the denoising error [...] of `x0` [..., dimension], under shared noise."""
    noises = np.random.default_rng(0).standard_normal((len(_SCORED_ALPHA_BARS), x0.shape[-1]))
    gain = get_backend(x0).zeros_like(x0[..., 0])
    for alpha_bar, noise in zip(_SCORED_ALPHA_BARS, convert_like(noises, x0), strict=True):
        t = int(abs(alpha_bars - alpha_bar).argmin())
        conditional, unconditional = denoise(add_noise(x0, alpha_bars[t], noise), t, True)
        gain += ((x0 - unconditional) ** 2 - (x0 - conditional) ** 2).mean(-1)
        yield
    return gain / len(_SCORED_ALPHA_BARS)


def _predict_guided_x0(
    denoise: Denoiser, x: Array, t: int, alpha_bars: Array, settings: SamplerSettings, guidance: float
) -> Array:
    """Apply classifier-free guidance to ε, and rescale the result toward the conditional ε's standard deviation."""
    xp = get_backend(x)
    alpha, sigma = xp.sqrt(alpha_bars[t]), xp.sqrt(1 - alpha_bars[t])
    predictions = denoise(x, t, guidance != 1 and bool(alpha > 0))  # at pure noise, ε does not determine x0
    if len(predictions) == 1:
        return predictions[0]
    conditional, unconditional = ((x - alpha * x0) / sigma for x0 in predictions)
    guided = unconditional + guidance * (conditional - unconditional)
    ratio = conditional.std(-1, keepdims=True) / guided.std(-1, keepdims=True).clip(min=1e-12)
    epsilon = guided * (settings.rescale * ratio + 1 - settings.rescale)
    return (x - sigma * epsilon) / alpha
