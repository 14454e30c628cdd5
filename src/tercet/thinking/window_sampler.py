"""Sampling the length of each plan, and then its concepts, one window at a time. All concepts here are scaled."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tercet.concepts.backends import Array, convert_like, stack_padded, to_numpy
from tercet.concepts.networks import diffusion
from tercet.concepts.networks.blocks import EncodedContext
from tercet.inference.steps import Steps
from tercet.thinking.evenness import SurprisalRegressor
from tercet.thinking.planner import DenoiserConditioning, Guide, Planner
from tercet.thinking.settings import PlanSettings

type SlotConcepts = list[Array | None]  # None for an empty slot

_BATCH_SIZE = 128  # plans
_PIN_DECAY = 0.7  # factor on a pin's steering vector, per sentence between the slot and the pin
_MAX_PREDICTED_SENTENCES = 64  # when the planner predicts the length


@dataclass
class PlanState:
    """A plan while it is being sampled."""

    context_concepts: Array  # [m, concept]
    turns_ago: list[int]  # [m]
    generator: np.random.Generator
    slots: SlotConcepts = field(default_factory=list)
    has_ending: bool = True
    is_open_ended: bool = False  # whether more slots are appended once the current ones are filled
    steering_vector: Array | None = None  # for every slot
    pin_steering_vectors: dict[int, Array] = field(default_factory=dict)  # by pin index; for the slots before it
    trajectory: list[SlotConcepts] = field(default_factory=list)  # a copy of `slots` after each denoising step
    is_active: Callable[[], bool] = lambda: True

    @property
    def is_complete(self) -> bool:
        return all(slot is not None for slot in self.slots)

    def sum_steering_vectors(self, index: int, zeros: Array) -> Array:
        """Return the total steering vector of the slot at `index`, or `zeros` if it has none."""
        pin_vectors = (
            vector * _PIN_DECAY ** (pin_index - index - 1)
            for pin_index, vector in self.pin_steering_vectors.items()
            if pin_index > index
        )
        return sum(pin_vectors, zeros if self.steering_vector is None else self.steering_vector)


@dataclass(frozen=True)
class WindowSampler:
    planner: Planner  # in evaluation mode
    end_of_text: Array  # [concept]; every context starts with it
    surprisal_regressor: SurprisalRegressor
    window: int  # the longest plan that the planner was trained on
    context_length: int  # the longest context that it was trained on

    def extend_slots(self, states: Sequence[PlanState], settings: PlanSettings) -> None:
        """Append a sampled number of empty slots, up to `window`. If `initial_noise` is 0, use the most probable."""
        for batch in itertools.batched(states, _BATCH_SIZE):
            context = self._encode_contexts(batch, [len(state.slots) for state in batch])
            batch_logits = to_numpy(self.planner.predict_length_logits(context))
            batch_logits[:, self.window : -1] = -np.inf
            for state, logits in zip(batch, batch_logits, strict=True):
                gumbel_noise = bool(settings.initial_noise) * state.generator.gumbel(size=len(logits))
                count = int((logits + gumbel_noise).argmax()) + 1
                state.slots += [None] * min(count, self.window, max(0, _MAX_PREDICTED_SENTENCES - len(state.slots)))
                state.is_open_ended = count > self.window and len(state.slots) < _MAX_PREDICTED_SENTENCES

    def iter_filling_steps(
        self, states: Sequence[PlanState], settings: PlanSettings, guide: Guide | None = None
    ) -> Steps[None]:
        """Sample a concept for every empty slot. An inactive state gets no further window, and remains incomplete."""
        while unfinished := [state for state in states if not state.is_complete and state.is_active()]:
            for batch in itertools.batched(unfinished, _BATCH_SIZE):
                yield from self._iter_window_steps(batch, settings, guide)
            self.extend_slots([state for state in unfinished if state.is_open_ended], settings)

    def iter_scoring_steps(self, states: Sequence[PlanState]) -> Steps[list[float]]:
        """Return by how much the context lowers the denoising error of each complete plan's first window.

        This estimates the mutual information of the context's concepts and the plan's.
        """
        scores: list[float] = []
        for batch in itertools.batched(states, _BATCH_SIZE):
            filled = self.build_conditioning(batch, [range(min(len(state.slots), self.window)) for state in batch])
            unpinned = replace(filled, is_pinned=self.planner.xp.zeros_like(filled.is_pinned), steering_vectors=None)
            gains = yield from diffusion.iter_context_gain_steps(
                self.planner.build_denoiser(unpinned), filled.pinned_concepts, self.planner.alpha_bars
            )
            scores += ((gains * unpinned.is_sampled).sum(1) / unpinned.lengths).tolist()
        return scores

    def build_conditioning(self, states: Sequence[PlanState], windows: Sequence[range]) -> DenoiserConditioning:
        """Return the conditioning for one window of each state's slots. Every filled slot in it is pinned."""
        xp = self.planner.xp
        zeros, device = xp.zeros_like(self.end_of_text), self.end_of_text.device
        pairs = list(zip(states, windows, strict=True))
        rows = [state.slots[window.start : window.stop] for state, window in pairs]
        return DenoiserConditioning(
            context=self._encode_contexts(states, [window.start for window in windows]),
            lengths=xp.asarray(list(map(len, windows)), device=device),
            has_ending=xp.asarray(
                [
                    window.stop == len(state.slots) and state.has_ending and not state.is_open_ended
                    for state, window in pairs
                ],
                device=device,
            ),
            is_pinned=stack_padded([xp.asarray([slot is not None for slot in row], device=device) for row in rows]),
            pinned_concepts=stack_padded([xp.stack([zeros if slot is None else slot for slot in row]) for row in rows]),
            steering_vectors=stack_padded(
                [xp.stack([state.sum_steering_vectors(index, zeros) for index in window]) for state, window in pairs]
            ),
        )

    def sample_noise(self, states: Sequence[PlanState], windows: Sequence[range]) -> Array:
        """Return Gaussian noise [batch, n, concept], with each row from the generator of its state."""
        rows = (
            state.generator.standard_normal((len(window), len(self.end_of_text)))
            for state, window in zip(states, windows, strict=True)
        )
        return stack_padded([convert_like(row, self.end_of_text) for row in rows])

    def _iter_window_steps(
        self, states: Sequence[PlanState], settings: PlanSettings, guide: Guide | None
    ) -> Steps[None]:
        windows = [self._select_next_window(state) for state in states]
        conditioning = self.build_conditioning(states, windows)
        denoiser = self.planner.build_denoiser(conditioning, guide)
        if settings.evenness:
            denoiser = self.surprisal_regressor.wrap_denoiser(denoiser, conditioning, settings.evenness)
        initial_slots = [list(state.slots) for state in states]
        noise = self.sample_noise(states, windows)
        for x0 in diffusion.iter_sampling_steps(denoiser, noise, self.planner.alpha_bars, settings, settings.guidance):
            for state, window, initial, concepts in zip(states, windows, initial_slots, x0, strict=True):
                for index, concept in zip(window, concepts, strict=False):
                    state.slots[index] = concept if initial[index] is None else initial[index]
                state.trajectory.append(list(state.slots))
            yield

    def _select_next_window(self, state: PlanState) -> range:
        """Return a window that contains the first empty slot.

        If one window can cover all empty slots, it is centred on them, so a revision sees the concepts on both sides.
        Otherwise the slots from the first empty one onward are split into windows of equal length.
        """
        empty_indices = [index for index, slot in enumerate(state.slots) if slot is None]
        first_index, slot_count = empty_indices[0], len(state.slots)
        distance = min(empty_indices[-1] + 1, slot_count - 1) - first_index  # to the next pin or concept after them
        if distance < self.window:
            start = max(0, min(slot_count - self.window, first_index - (self.window - distance) // 2))
            return range(start, min(start + self.window, slot_count))
        remaining_count = slot_count - first_index
        return range(first_index, first_index + remaining_count // math.ceil(remaining_count / self.window))

    def _encode_contexts(self, states: Sequence[PlanState], starts: Sequence[int]) -> EncodedContext:
        """Encode each state's context, followed by its slots before the index in `starts`."""
        xp, device = self.planner.xp, self.end_of_text.device
        concept_rows, turn_rows = [], []
        for state, start in zip(states, starts, strict=True):
            slots = state.slots[max(0, start - self.context_length) : start]
            concepts = xp.concat([state.context_concepts, *(slot[None] for slot in slots if slot is not None)])
            turns_ago = state.turns_ago + [0] * (len(concepts) - len(state.turns_ago))
            first_index = max(0, len(concepts) - self.context_length)
            concept_rows.append(xp.concat([self.end_of_text[None], concepts[first_index:]]))
            turn_rows.append(xp.asarray([0, *turns_ago[first_index:]], device=device))
        return self.planner.encode_context(
            stack_padded(concept_rows), stack_padded(turn_rows), xp.asarray(list(map(len, concept_rows)), device=device)
        )
