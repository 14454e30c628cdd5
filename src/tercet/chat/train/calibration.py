"""The backward model's weight in the MMI score, fitted on held-out exchanges.

The task is to identify a history's true reply among the replies of other dialogues. By Bayes' rule the posterior is
softmax(log P(history | reply)). An exact backward model therefore gets weight 1, and an uninformative one 0.
"""

import time
from collections.abc import Sequence

import numpy as np

from tercet.chat.layout import ChatLayout
from tercet.corpus.dialogues import Dialogue
from tercet.lm.scoring import compute_log_probs

_CANDIDATE_COUNT = 4
_MIN_HISTORIES, _MAX_HISTORIES = 4, 64
_MAX_HISTORY_TURNS, _MAX_TOKENS = 2, 96
_WEIGHT_GRID = np.linspace(0, 1, 21)
_TOLERANCE_NATS = 0.5  # one standard error of the maximum-likelihood estimate


def fit_backward_weight(scores: np.ndarray) -> float:
    """`scores` [histories, candidates] has the true reply in column 0. Return the smallest weight whose likelihood
    is within one standard error of the maximum."""
    logits = _WEIGHT_GRID[:, None, None] * (scores - scores[:, :1])
    losses = np.logaddexp.reduce(logits, axis=2).sum(1)
    return round(float(_WEIGHT_GRID[np.argmax(losses <= losses.min() + _TOLERANCE_NATS)]), 2)


def calibrate_backward_weight(layout: ChatLayout, dialogues: Sequence[Dialogue], timeout: float) -> float:
    """Fit the weight of `layout`'s model on as many exchanges of `dialogues` as it scores in `timeout` seconds."""
    deadline, rng = time.monotonic() + timeout, np.random.default_rng(0)
    exchanges = [
        (dialogue.turns[max(0, index - _MAX_HISTORY_TURNS) : index], dialogue.turns[index])
        for dialogue in dialogues
        for index, is_trained in enumerate(dialogue.is_trained)
        if index and is_trained
    ]
    replies, scores = list(dict.fromkeys(reply for _, reply in exchanges)), list[list[float]]()
    for index in rng.permutation(len(exchanges))[:_MAX_HISTORIES]:
        if len(scores) >= _MIN_HISTORIES and time.monotonic() > deadline:
            break
        history, reply = exchanges[index]
        negatives = [other for other in replies if other != reply and other not in history]
        if negatives:
            candidates = [reply, *(negatives[i] for i in rng.integers(len(negatives), size=_CANDIDATE_COUNT - 1))]
            max_tokens = min(_MAX_TOKENS, layout.model.context_length)
            scores.append(
                compute_log_probs(layout.model, layout.build_backward_examples(history, candidates, max_tokens))
            )
    return fit_backward_weight(np.array(scores)) if scores else 0.0
