"""Scoring sentences against their contexts with a language model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tercet.engines import wrap_model
from tercet.inference.examples import Example
from tercet.inference.model import TextModel

MAX_CONTEXT_SENTENCES = 10


@dataclass(frozen=True)
class ContextScore:
    """Both values are in nats per token."""

    mutual_information: float  # log p(sentence | context) − log p(sentence)
    loss: float  # −log p(sentence | context)


class ContextScorer:
    def __init__(self, model: TextModel, precision: str = "auto") -> None:
        self.model, self.engine = model, wrap_model(model, precision).engine

    def score_sentences(self, contexts: Sequence[Sequence[str]], sentences: Sequence[str]) -> ContextScore:
        prompts = [" ".join(context[-MAX_CONTEXT_SENTENCES:]) for context in contexts]
        conditional, token_counts = self.compute_log_probs(prompts, [" " + sentence for sentence in sentences])
        unconditional, _ = self.compute_log_probs([""] * len(sentences), sentences)
        token_count = max(1, int(token_counts.sum()))
        return ContextScore(
            mutual_information=float(conditional.sum() - unconditional.sum()) / token_count,
            loss=-float(conditional.sum()) / token_count,
        )

    def compute_log_probs(self, prompts: Sequence[str], targets: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-probability of each of `targets` given its prompt, and the token count of each."""
        max_tokens = self.model.context_length - 1
        examples = [
            Example.from_continuation(
                [self.model.start_token, *prompt[max(0, len(prompt) + len(target) - max_tokens) :]], target[:max_tokens]
            )
            for prompt, target in zip(self.model.encode_texts(prompts), self.model.encode_texts(targets), strict=True)
        ]
        token_counts = np.array([example.scored_count for example in examples])
        log_probs = np.zeros(len(examples))
        log_probs[token_counts > 0] = self.engine.compute_log_probs(
            [example for example in examples if example.scored_count]
        )
        return log_probs, token_counts
