"""Confidence intervals of measured proportions."""

import math

_Z_95 = 1.959964


def compute_wilson_interval(success_count: float, count: int) -> tuple[float, float]:
    """Return the 95% score interval of a proportion (Wilson, 1927)."""
    centre = (success_count + _Z_95**2 / 2) / (count + _Z_95**2)
    radius = _Z_95 * math.sqrt(success_count * (count - success_count) / count + _Z_95**2 / 4) / (count + _Z_95**2)
    return centre - radius if success_count else 0.0, centre + radius if success_count < count else 1.0
