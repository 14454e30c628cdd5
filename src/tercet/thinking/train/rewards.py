"""Rewards for training a guide: a classifier's label probability, mutual information, or a function of the text."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch

from tercet.concepts.space.decoder import ConditionalDecoder
from tercet.errors import SettingError, TrainingAbortedError
from tercet.extensions import call_for_number, import_object
from tercet.inference.examples import Example
from tercet.metrics.ngrams import compute_copied_fraction
from tercet.thinking.sentence_decoding import PlanDecodingState
from tercet.thinking.train.reward_fingerprint import compute_reward_fingerprint

type BatchReward = Callable[[Sequence[PlanDecodingState]], np.ndarray]
type TextReward = Callable[[str], float]

_COPY_PENALTY = 5.0  # nats per token; without it, a copy of the prompt has the highest mutual information
_REWARD_REMEDY = "Pass mmi, label:NAME, FILE.py:FUNCTION or MODULE:FUNCTION."


def load_reward(
    reward: str | TextReward, classifier: str | None, decoder: ConditionalDecoder, device: torch.device
) -> tuple[BatchReward, str]:
    """Return the reward, and the fingerprint of its function. That of a built-in reward is empty."""
    if (classifier is not None) != (isinstance(reward, str) and reward.startswith("label:")):
        raise SettingError("--reward label:NAME and --classifier require each other. Pass both, or neither.")
    if reward == "mmi":
        return functools.partial(_compute_mutual_information, decoder), ""
    if classifier is None:
        function = import_object(reward, "--reward", _REWARD_REMEDY) if isinstance(reward, str) else reward
        compute_reward = functools.partial(call_for_number, "The reward", TrainingAbortedError, function)
        return (
            lambda states: np.array([compute_reward("\n".join(state.sentences)) for state in states]),
            compute_reward_fingerprint(function),
        )
    from tercet.lm.classifier import Classifier

    model = Classifier(classifier, device)
    label_index = model.get_label_index(str(reward).removeprefix("label:"))
    return lambda states: model.predict_probabilities([state.text for state in states])[:, label_index], ""


def _compute_mutual_information(decoder: ConditionalDecoder, states: Sequence[PlanDecodingState]) -> np.ndarray:
    """Return log P(text | prompt) − log P(text) per token, under `decoder` without a plan, minus the copy penalty."""
    builder, max_tokens = decoder.prompt_builder, decoder.model.context_length // 2
    targets = [builder.tokenize_passage(state.sentences or [""])[:max_tokens] for state in states]
    conditional, unconditional = (
        np.array(decoder.engine.compute_log_probs(list(map(Example.from_continuation, prompts, targets))))
        for prompts in (
            [builder.build_prompt(state.context) for state in states],
            [builder.prefix_tokens] * len(states),
        )
    )
    copied_fractions = np.array([compute_copied_fraction(state.text, " ".join(state.context)) for state in states])
    return (conditional - unconditional) / list(map(len, targets)) - _COPY_PENALTY * copied_fractions
