"""Sampling, revising and scoring plans for texts."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tercet.concepts.space.model import ConceptSpace, encode_passages, validate_sentences
from tercet.errors import InputError, SettingError
from tercet.inference.activity import ActivePredicate, is_always_active
from tercet.inference.steps import Steps, run_steps
from tercet.progress import logger
from tercet.storage.migrations import is_plan_encoder_comparable
from tercet.thinking.constraints import PlanConstraints, normalize_direction
from tercet.thinking.context import build_context_lines, split_text, truncate_context
from tercet.thinking.guides import GuideLoader
from tercet.thinking.plan import PLAN_FORMAT, Plan, Slot
from tercet.thinking.settings import MAX_SENTENCES, REVISION_STREAM, SAMPLING_STREAM, PlanSettings
from tercet.thinking.window_sampler import PlanState, SlotConcepts, WindowSampler


@dataclass(frozen=True)
class SampledPlan:
    plan: Plan
    trajectory: list[SlotConcepts]  # the scaled concepts after each denoising step


@dataclass(frozen=True)
class PlanSampler:
    space: ConceptSpace
    window_sampler: WindowSampler
    guide_loader: GuideLoader
    is_dialogue_model: bool

    @functools.cached_property
    def encoder_fingerprint(self) -> str:
        return self.space.encoder.compute_fingerprint()[:16]

    def iter_sampling_steps(
        self,
        contexts: Sequence[Sequence[str]],
        seeds: Sequence[int],
        constraints: PlanConstraints,
        settings: PlanSettings,
        is_active: ActivePredicate = is_always_active,
    ) -> Steps[list[list[SampledPlan]]]:
        """Return `settings.plans` plans for each context, by descending score. A cancelled plan has no slots."""
        if isinstance(contexts, str):
            raise InputError('contexts must be a list of contexts, such as [["It rained."]].')
        context_lines = list(map(self._split_context, contexts))
        states = self.create_states(context_lines, seeds, settings.plans)
        if settings.sentences is None:
            self.window_sampler.extend_slots(states, settings)
        plans = []
        for row, state in enumerate(states):
            slot_count = settings.sentences or max(len(state.slots), min(constraints.min_slot_count, MAX_SENTENCES))
            plans.append(
                Plan(context_lines[row // settings.plans], [Slot() for _ in range(slot_count)], settings.ending)
            )
            # A pin that is counted from the end fixes the length.
            state.is_open_ended &= all(index >= 0 for index in constraints.pins)
            state.is_active = functools.partial(is_active, row // settings.plans)
        return (yield from self._iter_completion_steps(plans, states, constraints, settings))

    def iter_revision_steps(
        self, plan: Plan, indices: Sequence[int], constraints: PlanConstraints, settings: PlanSettings
    ) -> Steps[SampledPlan]:
        """Return the best of `settings.plans` copies of `plan`, with new concepts at `indices` and in empty slots."""
        self.validate_plan(plan)
        if settings.sentences not in (None, len(plan.slots)):
            raise SettingError(f"The plan has {len(plan.slots)} sentences. To change that, edit its slots.")
        template = plan.copy()
        template.ending &= settings.ending
        for index in indices:
            template.clear(index)
        states = self.create_states([plan.context], [settings.seed], settings.plans, REVISION_STREAM)
        groups = yield from self._iter_completion_steps(
            [template.copy() for _ in states], states, constraints, settings
        )
        return groups[0][0]

    def score_texts(self, context: Sequence[str], texts: Sequence[str]) -> list[float]:
        """Return the score that each of `texts` has as a plan after `context`."""
        [state] = self.create_states([self._split_context(context)], [0])
        passages = [split_text(self.space, text) or [text] for text in validate_sentences(texts)]
        states = [dataclasses.replace(state, slots=list(slots)) for slots in encode_passages(self.space, passages)]
        return run_steps(self.window_sampler.iter_scoring_steps(states))

    def create_states(
        self,
        context_lines: Sequence[list[str]],
        seeds: Sequence[int],
        copy_count: int = 1,
        stream: int = SAMPLING_STREAM,
    ) -> list[PlanState]:
        """Return `copy_count` consecutive states without slots for each context, each with its own generator."""
        contexts = [truncate_context(lines, self.window_sampler.context_length) for lines in context_lines]
        context_concepts = encode_passages(self.space, [[sentence for sentence, _ in context] for context in contexts])
        return [
            PlanState(concepts, [turns_ago for _, turns_ago in context], np.random.default_rng([seed, stream, index]))
            for context, concepts, seed in zip(contexts, context_concepts, seeds, strict=True)
            for index in range(copy_count)
        ]

    def validate_plan(self, plan: Plan) -> None:
        """Raise `InputError` if `plan`, which a user may have edited, cannot be used with this model."""
        if not 1 <= len(plan.slots) <= MAX_SENTENCES:
            raise InputError(f"A plan must have from 1 to {MAX_SENTENCES:,} sentences, not {len(plan.slots):,}.")
        if plan.encoder not in ("", self.encoder_fingerprint):
            if is_plan_encoder_comparable(plan.format, self.space.encoder.fingerprint_name == "ModularEncoder"):
                raise InputError(
                    f"The plan was made with another encoder than that of {self.space.directory}. "
                    "Use the model that made it."
                )
            logger.warning(
                f"The encoder of this plan of format {plan.format} cannot be verified. "
                f"Check that it was made with that of {self.space.directory}."
            )
        dimension = self.space.meaning_width
        for index, slot in enumerate(plan.slots):
            if slot.pin is not None and not slot.pin.strip():
                raise InputError(f"slots[{index}].pin is blank. Set it to a sentence, or remove it.")
            if slot.sentence is not None and slot.pin is None and slot.concept is None:
                raise InputError(f"slots[{index}].sentence has no concept. Remove it, or rename it to pin.")
            if slot.concept is not None and (len(slot.concept) != dimension or not (np.abs(slot.concept) < 1e6).all()):
                raise InputError(
                    f"slots[{index}].concept must contain {dimension} finite values of magnitude below 1e6."
                )

    def _split_context(self, context: Sequence[str]) -> list[str]:
        turns = [split_text(self.space, text) for text in validate_sentences(context)]
        return build_context_lines(turns, self.is_dialogue_model)

    def _iter_completion_steps(
        self, plans: list[Plan], states: list[PlanState], constraints: PlanConstraints, settings: PlanSettings
    ) -> Steps[list[list[SampledPlan]]]:
        """Fill the empty slots of `plans` in place. Return each group of `settings.plans` by descending score."""
        self._apply_constraints(plans, states, constraints, settings)
        guide = self.guide_loader.load_guide(settings.guide) if settings.guide else None
        yield from self.window_sampler.iter_filling_steps(states, settings, guide)
        completed = []
        for plan, state in zip(plans, states, strict=True):
            if not state.is_complete:
                plan.slots = []
                continue
            plan.slots += [Slot() for _ in state.slots[len(plan.slots) :]]
            embeddings = self.space.denormalize_predictions(self.space.xp.stack(state.slots))
            for slot, embedding in zip(plan.slots, embeddings, strict=True):
                slot.concept = slot.concept or embedding.tolist()
            plan.encoder, plan.format = self.encoder_fingerprint, PLAN_FORMAT
            state.slots = list(self.space.scaler.normalize_vectors(plan.concepts))  # score the concepts as stored
            completed.append((plan, state))
        if settings.plans > 1:
            scores = yield from self.window_sampler.iter_scoring_steps([state for _, state in completed])
            for (plan, _), score in zip(completed, scores, strict=True):
                plan.score = score
        samples = (SampledPlan(plan, state.trajectory) for plan, state in zip(plans, states, strict=True))
        return [
            sorted(group, key=lambda sample: -(sample.plan.score or 0))
            for group in itertools.batched(samples, settings.plans)
        ]

    def _apply_constraints(
        self, plans: list[Plan], states: list[PlanState], constraints: PlanConstraints, settings: PlanSettings
    ) -> None:
        """Pin and encode the pinned sentences of `plans`, and copy their concepts and steering to `states`."""
        space, noise_estimator = self.space, self.window_sampler.planner.noise_estimator
        direction = constraints.compute_steering_direction(space, noise_estimator)
        for plan in plans:
            constraints.apply_pins(plan)
        pinned_slots = [slot for plan in plans for slot in plan.slots if slot.pin is not None]
        pins = [slot.pin or "" for slot in pinned_slots]
        sentences = validate_sentences(pins)
        embeddings = space.encoder.encode_sentences(sentences)
        meanings = dict(zip(pins, space.encode_meanings(sentences), strict=True))
        for slot, embedding in zip(pinned_slots, embeddings, strict=True):
            slot.concept = embedding.tolist()
        for plan, state in zip(plans, states, strict=True):
            state.slots = [
                None if slot.concept is None else space.scaler.normalize_vectors(np.array(slot.concept))
                for slot in plan.slots
            ]
            state.has_ending = plan.ending
            state.steering_vector = None if direction is None else settings.strength * direction
            state.pin_steering_vectors = {
                index: settings.pin_strength * normalize_direction(meanings[slot.pin], noise_estimator)
                for index, slot in enumerate(plan.slots)
                if slot.pin is not None
            }
