"""Cross-entropy over a sample of the vocabulary, since the output layer is up to half of a small model's cost."""

from collections.abc import Callable

import torch
from torch.nn import functional

from tercet.lm.model import LanguageModel

_FULL_SOFTMAX_POSITIONS = 32  # per step, to estimate the model's mean probability of each token


def compute_sampled_cross_entropy(
    compute_logits: Callable[[torch.Tensor], torch.Tensor], probabilities: torch.Tensor, targets: torch.Tensor
) -> torch.Tensor:
    """Return each target's loss, by an unbiased estimator of the softmax's denominator (Horvitz and Thompson, 1952).

    Each token is included with its entry π of `probabilities`, and has the weight 1/π. So every token can still receive
    a gradient, unlike with a truncated vocabulary. `compute_logits` maps the included tokens to [targets, tokens].
    """
    probabilities = probabilities.index_fill(0, targets, 1.0)
    tokens = (torch.rand_like(probabilities) < probabilities).nonzero()[:, 0]
    logits = compute_logits(tokens) - probabilities[tokens].log()
    return functional.cross_entropy(logits, torch.searchsorted(tokens, targets), reduction="none")


class SampledSoftmax:
    """A language model's sampled cross-entropy, in which π increases with a token's predicted probability."""

    def __init__(self, model: LanguageModel, sample_size: int = 3000) -> None:
        self.model, self.sample_size = model, sample_size
        # Exponential moving averages of the predicted probabilities [vocabulary], without bias correction.
        self.short_term_mean = torch.zeros(len(model.output_weight), device=model.device)
        self.long_term_mean = torch.zeros_like(self.short_term_mean)

    def __call__(self, hidden: torch.Tensor, targets: torch.Tensor, weight: torch.Tensor | None = None) -> torch.Tensor:
        """Return the loss of each row of `hidden` [positions, dimension]. `weight` overrides the output weight."""
        weight = self.model.output_weight if weight is None else weight
        bias = self.model.network.get_output_embeddings().bias
        if hidden.device.type != "cpu" or len(weight) <= 3 * self.sample_size:
            logits = self.model.postprocess_logits(functional.linear(hidden, weight, bias).float())
            return functional.cross_entropy(logits, targets, reduction="none")
        return compute_sampled_cross_entropy(
            lambda tokens: self.model.postprocess_logits(
                functional.linear(hidden, weight[tokens], None if bias is None else bias[tokens]).float()
            ),
            self._update_inclusion_probabilities(hidden, weight),
            targets,
        )

    @torch.no_grad()
    def _update_inclusion_probabilities(self, hidden: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        """Update both moving averages, and return π [vocabulary]."""
        sampled_rows = hidden[torch.randperm(len(hidden), device=hidden.device)[:_FULL_SOFTMAX_POSITIONS]]
        with torch.autocast(hidden.device.type, enabled=False):  # a cast of the weight would cost more than it saves
            batch_mean = self.model.postprocess_logits(weight @ sampled_rows.float().T).softmax(0).mean(1)
        self.long_term_mean.lerp_(batch_mean, 0.015)
        importance = self.short_term_mean.lerp_(batch_mean, 0.05).sqrt()
        return (self.sample_size * importance / importance.sum()).clamp(1 / 500, 1.0)
