"""Noise schedules: ᾱ, the fraction of the variance that is signal, at each timestep (LCM team, 2024, §2.3.2)."""

import itertools
import math
import operator
from collections.abc import Callable

from tercet.errors import SettingError

TIMESTEP_COUNT = 100

_MAX_BETA = 0.999


def _discretize_schedule(f: Callable[[float], float]) -> list[float]:
    """Return β at each timestep, for the continuous schedule ᾱ(t) = f(t) / f(0) on 0 ≤ t ≤ 1."""
    return [min(1 - f((i + 1) / TIMESTEP_COUNT) / f(i / TIMESTEP_COUNT), _MAX_BETA) for i in range(TIMESTEP_COUNT)]


def compute_cosine_betas(s: float = 0.008) -> list[float]:
    return _discretize_schedule(lambda t: math.cos((t + s) / (1 + s) * math.pi / 2) ** 2)


def compute_quadratic_betas(first_beta: float = 0.02, last_beta: float = 0.022) -> list[float]:
    start, end = math.sqrt(first_beta), math.sqrt(last_beta)
    return [(start + i / (TIMESTEP_COUNT - 1) * (end - start)) ** 2 for i in range(TIMESTEP_COUNT)]


def compute_sigmoid_betas(gamma: float = 1.5, delta: float = -1.0) -> list[float]:
    """Discretize f = σ(δ − γ·logit t), in a form that is also defined at t = 0 and t = 1."""
    return _discretize_schedule(lambda t: (1 - t) ** gamma / ((1 - t) ** gamma + math.exp(-delta) * t**gamma))


SCHEDULES: dict[str, Callable[..., list[float]]] = {
    "cosine": compute_cosine_betas,
    "quadratic": compute_quadratic_betas,
    "sigmoid": compute_sigmoid_betas,
}


def compute_alpha_bars(schedule: str) -> list[float]:
    """Return ᾱ at each timestep, rescaled to zero terminal signal-to-noise ratio (Lin et al., 2024).

    `schedule` is a name, optionally with parameters, as in `sigmoid:3.5,0`.
    """
    name, _, parameters = schedule.partition(":")
    try:
        betas = SCHEDULES[name](*(float(number) for number in parameters.split(",") if parameters))
        if not all(0 < beta < 1 for beta in betas):
            raise ValueError
        roots = [math.sqrt(product) for product in itertools.accumulate((1 - beta for beta in betas), operator.mul)]
        return [((root - roots[-1]) * roots[0] / (roots[0] - roots[-1])) ** 2 for root in roots]
    except (KeyError, TypeError, ValueError, ArithmeticError):
        raise SettingError(
            f"--schedule {schedule} is not a valid schedule. Pass cosine, quadratic or sigmoid, optionally with "
            "parameters: quadratic:0.001,0.0012 (first and last β) or sigmoid:3.5,0 (γ and δ).",
            "schedule",
        ) from None
