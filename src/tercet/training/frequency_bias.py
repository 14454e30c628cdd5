"""An output bias from the token counts of the entire corpus, of which a short training sees only a small part.

The bias is log(corpus frequency / mean predicted probability), scaled by the factor with the best validation loss.
It is folded into the output weight along a direction u with hidden·u ≈ 1, so the saved architecture is unchanged.
"""

import time
from collections.abc import Sequence

import torch
from torch.nn import functional

from tercet.inference.examples import Example
from tercet.lm.model import LanguageModel
from tercet.lm.packing import pack_examples
from tercet.training.batching import build_validation_batches

_STRENGTHS = (0.0, 0.25, 0.5)
_MAX_LOG_RATIO = 3.0
_RIDGE = 1.0
_MAX_RELATIVE_CHANGE = 0.05  # of a row of the output weight, which may also be the token's input embedding


def compute_log_ratios(counts: torch.Tensor, predicted: torch.Tensor) -> torch.Tensor:
    """Return log(observed / expected) for `counts` and `predicted` [vocabulary], with add-0.5 smoothing."""
    expected = predicted * counts.sum() / predicted.sum()
    return ((counts + 0.5) / (expected + 0.5)).log().clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)


@torch.no_grad()
def fit_output_update(
    model: LanguageModel, log_ratios: torch.Tensor, validation: Sequence[Example], seconds: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the bias [vocabulary] and the direction [dimension] whose outer product to add to the output weight.

    They are fitted on as much of `validation` as `seconds` allows.
    """
    deadline, batches = time.monotonic() + seconds, []
    for batch in build_validation_batches(validation, list(map(len, validation)), model.device.type):
        packed = pack_examples(batch, model.device)
        batches.append((model.compute_hidden_states(packed.inputs)[packed.is_scored].float(), packed.targets))
        if time.monotonic() > deadline:
            break
    hidden = torch.cat([states for states, _ in batches])
    moments = hidden.T @ hidden / len(hidden) + _RIDGE * torch.eye(hidden.shape[1])
    direction = torch.linalg.solve(moments, hidden.mean(0))
    if max(_STRENGTHS) * direction.norm() > _MAX_RELATIVE_CHANGE * model.output_weight.norm(dim=1).mean():
        return torch.zeros_like(log_ratios), direction
    losses = torch.zeros(len(_STRENGTHS))
    for states, targets in batches:
        logits, change = model.compute_logits(states), (states @ direction).outer(log_ratios)
        losses += torch.stack(
            [functional.cross_entropy(logits.add(change, alpha=s), targets, reduction="sum") for s in _STRENGTHS]
        )
    return _STRENGTHS[int(losses.argmin())] * log_ratios, direction
