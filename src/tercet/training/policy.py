"""Policy gradient with a group of samples for each prompt."""

import numpy as np
import torch

TARGET_POLICY_STEPS = 40  # few, because the gradient of a small batch of samples is noisy
VALIDATION_BATCHES = 8  # of training prompts: the samples are new, so no prompt needs to be held out


def compute_advantages(
    rewards: np.ndarray, penalties: np.ndarray | float = 0.0, uses_group_baseline: bool = True
) -> np.ndarray:
    """Standardize `rewards` [groups, samples], then subtract `penalties` and the mean (Shao et al., 2024)."""
    axis = 1 if uses_group_baseline else None
    scores = (rewards - rewards.mean(axis, keepdims=True)) / (rewards.std(axis, keepdims=True) + 0.1) - penalties
    return scores - scores.mean(axis, keepdims=True)


def compute_policy_loss(log_probs: torch.Tensor, advantages: np.ndarray) -> torch.Tensor:
    """Return −mean(advantage·log π(sample)), for `log_probs` [groups·samples]."""
    return -(log_probs * log_probs.new_tensor(advantages.ravel())).mean()
