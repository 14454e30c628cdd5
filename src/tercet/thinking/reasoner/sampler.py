"""Masked diffusion over sentence vectors: each step plans all open slots, and settles the most confident ones."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tercet.concepts.backends import Array, to_numpy
from tercet.inference.steps import Steps
from tercet.thinking.reasoner.canvas import GAP, Canvas, Slot, SlotKind, pad_sentences
from tercet.thinking.reasoner.network import ReasonerNetwork
from tercet.thinking.reasoner.vocabulary import BLANK_TOKEN, END_TOKEN, Sentence

_CERTAIN_LOG_PROB = math.log(0.99)  # all slots above it are settled in one step
_MAX_BATCH_SENTENCES = 2048


class Prediction(NamedTuple):
    log_prob: float
    slot_index: int
    sentence: Sentence


@dataclass
class Draft:
    """One plan for a problem. Its sentences are decoded greedily if `rng` is None."""

    prompt: Sequence[Sentence]
    slots: list[Slot]
    max_sentences: int  # at which a gap is closed
    rng: np.random.Generator | None = None
    direction: int = 0  # 1 settles the slots from first to last, -1 from last to first, and 0 by confidence
    history: list[list[Slot]] = field(default_factory=list)  # `slots` after each step

    @property
    def canvas(self) -> Canvas:
        return Canvas(self.prompt, self.slots)

    def settle_slots(self, predictions: Sequence[Prediction], remaining_steps: float) -> None:
        """Settle the best prediction, the certain ones, and as many as `remaining_steps` requires."""
        min_count = max(1, math.ceil(len(predictions) / remaining_steps))
        gap_predictions = []
        ranked = sorted(predictions, key=lambda p: (self.direction * p.slot_index, -p.log_prob))
        for rank, prediction in enumerate(ranked):
            if rank >= min_count and (self.direction or prediction.log_prob < _CERTAIN_LOG_PROB):
                break
            if self.slots[prediction.slot_index] is SlotKind.MASKED:
                self.slots[prediction.slot_index] = prediction.sentence
            else:
                gap_predictions.append(prediction)
        if gap_predictions:  # one end per step, since both may predict the same sentence
            self._narrow_gap(gap_predictions[0], is_last_step=remaining_steps <= 1)
        self.history.append([*self.slots])

    def _narrow_gap(self, prediction: Prediction, is_last_step: bool) -> None:
        if prediction.sentence:
            is_gap_end = self.slots[prediction.slot_index] is SlotKind.GAP_END
            self.slots.insert(prediction.slot_index + is_gap_end, prediction.sentence)
        if not prediction.sentence or is_last_step or len(self.slots) - len(GAP) >= self.max_sentences:
            self.slots = [slot for slot in self.slots if slot not in GAP]


@dataclass(frozen=True)
class DraftSampler:
    network: ReasonerNetwork
    word_table: Array

    def iter_denoising_steps(self, drafts: Sequence[Draft], max_steps: int | None) -> Steps[None]:
        """Settle every slot of `drafts`, in place."""
        while drafts := [draft for draft in drafts if draft.canvas.open_indices]:
            for batch in _iter_batches(drafts):
                for draft, predictions in zip(batch, self.predict_sentences(batch), strict=True):
                    draft.settle_slots(predictions, (max_steps or math.inf) - len(draft.history))
                yield

    def iter_renoising_steps(self, drafts: Sequence[Draft], run_length: int, parity: int) -> Steps[list[np.ndarray]]:
        """Mask alternate runs of each complete draft's sentences, and return their log probabilities given the others.

        A sentence that is not masked has the value 0.
        """
        log_probs: list[np.ndarray] = []
        for batch in _iter_batches(drafts):
            masks = [np.arange(len(draft.slots)) // run_length % 2 == parity for draft in batch]
            canvases, targets = [], []
            for draft, mask in zip(batch, masks, strict=True):
                slots = [SlotKind.MASKED if mask[index] else slot for index, slot in enumerate(draft.slots)]
                canvases.append(Canvas(draft.prompt, slots))
                targets += [slot for slot in itertools.compress(draft.slots, mask) if isinstance(slot, tuple)]
            is_masked = np.concat(masks)
            scores = np.zeros(len(is_masked))
            if targets:
                vectors = self.network.plan_slots(canvases, self.word_table)
                losses = self.network.compute_sentence_losses(vectors, pad_sentences(targets), self.word_table)
                scores[is_masked] = -to_numpy(losses)
            log_probs += np.split(scores, np.cumsum(list(map(len, masks)))[:-1])
            yield
        return log_probs

    def predict_sentences(self, drafts: Sequence[Draft]) -> list[list[Prediction]]:
        """Return a prediction for each open slot of each draft."""
        canvases = [draft.canvas for draft in drafts]
        open_indices = [canvas.open_indices for canvas in canvases]
        quantiles, may_be_empty = [], []
        for draft, indices in zip(drafts, open_indices, strict=True):
            shape = len(indices), self.network.shape.longest_sentence
            quantiles.append(draft.rng.random(shape) if draft.rng else np.full(shape, np.nan))
            may_be_empty += [draft.slots[index] in GAP and len(draft.slots) > len(GAP) for index in indices]
        vectors = self.network.plan_slots(canvases, self.word_table)
        decoded = self._decode_vectors(vectors, np.concat(quantiles), np.array(may_be_empty))
        sentences, log_probs = iter(decoded[0]), iter(decoded[1])
        return [[Prediction(next(log_probs), index, next(sentences)) for index in indices] for indices in open_indices]

    def _decode_vectors(
        self, vectors: Array, quantiles: np.ndarray, may_be_empty: np.ndarray
    ) -> tuple[list[Sentence], list[float]]:
        """Return a sentence and its log probability per vector. A row of `quantiles` that is NaN decodes greedily."""
        network, row_indices = self.network, np.arange(len(vectors))
        tokens, log_probs = np.full(quantiles.shape, END_TOKEN), np.zeros(len(vectors))
        is_active, is_sampled = np.ones(len(vectors), bool), ~np.isnan(quantiles[:, 0])
        state, words = vectors, None
        for position in range(quantiles.shape[1]):
            state, output = network.decoder(state, position, words)
            probabilities = to_numpy(network.xp.softmax(output @ self.word_table.mT)).clip(min=1e-30)
            probabilities[:, BLANK_TOKEN] = 0
            if position == 0:
                # The empty sentence competes with all others together, or an uncertain gap would always be closed.
                probabilities[~may_be_empty | (probabilities[:, END_TOKEN] < 0.5), END_TOKEN] = 0
            selected, cumulative = probabilities.argmax(1), probabilities[is_sampled].cumsum(1)
            selected[is_sampled] = (cumulative > quantiles[is_sampled, position, None] * cumulative[:, -1:]).argmax(1)
            log_probs += np.log(probabilities[row_indices, selected]) * is_active
            tokens[is_active, position] = selected[is_active]
            is_active &= selected != END_TOKEN
            if not is_active.any():
                break
            words = self.word_table[network.convert_array(selected)]
        return [tuple(token for token in row if token != END_TOKEN) for row in tokens.tolist()], log_probs.tolist()


def _iter_batches(drafts: Sequence[Draft]) -> Iterator[Sequence[Draft]]:
    sentence_count = max((len(draft.prompt) + len(draft.slots) for draft in drafts), default=1)
    return itertools.batched(drafts, max(1, _MAX_BATCH_SENTENCES // sentence_count))
