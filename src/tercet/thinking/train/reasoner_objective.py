"""The loss of a reasoning model: hide some sentences of an answer, plan their vectors, and decode their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from tercet.thinking.reasoner.canvas import GAP, Canvas, Slot, SlotKind, pad_sentences
from tercet.thinking.reasoner.network import ReasonerNetwork
from tercet.thinking.reasoner.vocabulary import BLANK_TOKEN, Sentence

# These two apply only where answers vary in length.
_GAP_PROBABILITY = 0.6  # that an example does not show its answer's length
_MASKING_PROBABILITY = 0.25  # that an example with a gap also has masked slots, as a pin creates
# Some answer sentences are also decoded from their own vectors, so that the encoder and the decoder share their roles.
_RECONSTRUCTION_COUNT, _RECONSTRUCTION_WEIGHT = 32, 0.3


class EncodedProblem(NamedTuple):
    prompt: list[Sentence]
    answer: list[Sentence]


def find_templates(answers: Sequence[Sequence[Sentence]]) -> tuple[Sentence, ...]:
    """Return for each index the tokens that all `answers` have there, with blanks elsewhere; none if lengths differ."""
    if len({len(answer) for answer in answers}) > 1:
        return ()
    return tuple(
        tuple(tokens[0] if len(set(tokens)) == 1 else BLANK_TOKEN for tokens in zip(*set(sentences), strict=False))
        for sentences in zip(*answers, strict=True)
    )


def corrupt_answer(
    answer: Sequence[Sentence], has_gap: bool, rng: np.random.Generator
) -> tuple[list[Slot], list[Sentence]]:
    """Return slots that hide part of `answer`, and the target of each open slot."""
    count = len(answer)
    if has_gap:
        masked_count = rng.integers(count + 1) if rng.random() < _MASKING_PROBABILITY else 0
    else:
        masked_count = rng.integers(1, count + 1)
    is_masked = (rng.permutation(count) < masked_count).tolist()
    slots: list[Slot] = [SlotKind.MASKED if flag else s for s, flag in zip(answer, is_masked, strict=True)]
    targets = list(answer)
    if has_gap:
        length = int(rng.integers(count + 1))
        start = int(rng.integers(count - length + 1))
        hidden = slice(start, start + length)
        slots[hidden], targets[hidden] = GAP, (answer[start], answer[start + length - 1]) if length else ((), ())
    return slots, [target for slot, target in zip(slots, targets, strict=True) if isinstance(slot, SlotKind)]


@dataclass(frozen=True)
class ReasonerObjective:
    network: ReasonerNetwork
    number_features: torch.Tensor

    def compute_loss(self, problems: Sequence[EncodedProblem]) -> torch.Tensor:
        """Return the mean negative log probability of a hidden sentence, plus the weighted reconstruction loss."""
        network, rng = self.network, np.random.default_rng(int(torch.randint(2**31, ())))
        examples = [self._corrupt_problem(problem, rng) for problem in problems]
        targets = [target for _, slot_targets in examples for target in slot_targets]
        sentences = [sentence for problem in problems for sentence in problem.answer]
        reconstructed = [sentences[index] for index in rng.permutation(len(sentences))[:_RECONSTRUCTION_COUNT]]

        word_table = network.embed_words(network.words, self.number_features)
        planned = network.plan_slots([canvas for canvas, _ in examples], word_table)
        encoded = network.encoder(network.convert_array(pad_sentences(reconstructed)), word_table)
        tokens = pad_sentences(targets + reconstructed)
        losses = network.compute_sentence_losses(torch.cat([planned, encoded]), tokens, word_table)
        return losses[: len(targets)].mean() + _RECONSTRUCTION_WEIGHT * losses[len(targets) :].mean()

    def _corrupt_problem(self, problem: EncodedProblem, rng: np.random.Generator) -> tuple[Canvas, list[Sentence]]:
        has_gap = not self.network.shape.has_fixed_length and rng.random() < _GAP_PROBABILITY
        slots, targets = corrupt_answer(problem.answer, has_gap, rng)
        return Canvas(problem.prompt, slots), targets
