"""Log-probabilities of token sequences."""

from collections.abc import Sequence

import numpy as np
import torch

from tercet.inference.batching import batch_by_length
from tercet.inference.examples import Example, sum_log_probs
from tercet.lm.devices import get_max_batch_tokens
from tercet.lm.model import LanguageModel
from tercet.lm.packing import pack_examples

_LOGIT_ROWS = 256  # computed at once, which bounds the memory of the [rows, vocabulary] logits


@torch.no_grad()
def compute_token_log_probs(model: LanguageModel, examples: Sequence[Example]) -> list[np.ndarray]:
    """Return, for each example, the log-probability of each of its scored tokens."""
    results = [np.empty(0)] * len(examples)
    for indices in batch_by_length(list(map(len, examples)), get_max_batch_tokens(model.device)):
        batch = pack_examples([examples[index] for index in indices], model.device)
        hidden_states = model.compute_hidden_states(batch.inputs)[batch.is_scored]
        log_probs = [
            -torch.nn.functional.cross_entropy(model.compute_logits(states), targets, reduction="none")
            for states, targets in zip(hidden_states.split(_LOGIT_ROWS), batch.targets.split(_LOGIT_ROWS), strict=True)
        ]
        for index, values in zip(indices, torch.cat(log_probs).split(batch.is_scored.sum(1).tolist()), strict=True):
            results[index] = values.cpu().numpy()
    return results


def compute_log_probs(model: LanguageModel, examples: Sequence[Example]) -> list[float]:
    """Return each example's summed log-probability of its scored tokens."""
    return sum_log_probs(compute_token_log_probs(model, examples))
