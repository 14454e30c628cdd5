"""Decoding plans to text: as a passage, or as an outline in which each concept is decoded without context."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tercet.chat.reply_filter import load_text_matchers
from tercet.chat.settings import ReplySettings
from tercet.concepts.backends import Array
from tercet.concepts.space.decoder import DecodingOptions
from tercet.concepts.space.model import ConceptSpace
from tercet.errors import ModelError
from tercet.inference.activity import ActivePredicate, is_always_active
from tercet.inference.steps import Steps
from tercet.privacy.forbidden import TextMatchers, detect_forbidden, redact_sentences
from tercet.privacy.recitation import RecitationGuard
from tercet.storage import read_manifest
from tercet.thinking.plan import DenoisingOutline, Plan, Slot
from tercet.thinking.sentence_decoding import PlanDecodingState, iter_decoding_steps
from tercet.thinking.settings import SpeakSettings


@dataclass(frozen=True)
class PlanDecoder:
    space: ConceptSpace
    is_dialogue_model: bool
    recitation_guard: RecitationGuard | None
    _other_spaces: dict[str, ConceptSpace] = field(default_factory=dict, init=False)  # by directory

    @functools.cached_property
    def _matchers(self) -> TextMatchers:
        return load_text_matchers(ReplySettings(), self.recitation_guard)

    def load_decoder_space(self, directory: str | None) -> ConceptSpace:
        """Return the space of the space or model in `directory`. Without a `directory`, return this model's space."""
        if not directory:
            return self.space
        if directory not in self._other_spaces:
            is_nested = read_manifest(directory).kind in ("thinking", "concepts")
            space = ConceptSpace.load(Path(directory, "space") if is_nested else directory, str(self.space.device))
            # A lexical layer would misread the output of another one, whereas a decoder without one ignores it.
            encoder = self.space.encoder if space.lexical else self.space.backbone
            if space.encoder.compute_fingerprint() != encoder.compute_fingerprint():
                raise ModelError(
                    f"{directory} has another encoder than {self.space.directory}, so their concepts are incompatible. "
                    "Train both spaces with --no-lexical and the same multilingual --encoder."
                )
            self._other_spaces[directory] = space
        return self._other_spaces[directory]

    def iter_passages(
        self,
        plans: Sequence[Plan],
        seeds: Sequence[int],
        settings: SpeakSettings,
        is_active: ActivePredicate = is_always_active,
    ) -> Iterator[list[list[str]]]:
        """Decode complete `plans`. Yield the sentences of each so far, at the start and after every step.

        Finally store the sentences in the slots of `plans`.
        """
        space = self.load_decoder_space(settings.decoder_space)
        kept_texts = [_list_kept_texts(plan, settings) for plan in plans]
        # A kept sentence is decoded as a pin, so that a new sentence is ranked by how well it leads to those after it.
        slots_by_plan = [
            {index: Slot(pin=text, concept=plan.slots[index].concept) for index, text in enumerate(texts) if text != ""}
            for plan, texts in zip(plans, kept_texts, strict=True)
        ]
        states = [
            PlanDecodingState(
                get_decoder_context(plan, settings),
                list(slots.values()),
                seed,
                functools.partial(detect_forbidden, matchers=self._matchers) if self.is_dialogue_model else None,
                functools.partial(is_active, row),
            )
            for row, (plan, slots, seed) in enumerate(zip(plans, slots_by_plan, seeds, strict=True))
        ]
        passages = [state.sentences for state in states]
        yield passages
        options = DecodingOptions(settings.temperature, settings.fidelity, settings.drafts)
        for _ in iter_decoding_steps(space, states, options):
            yield passages
        for plan, slots, state in zip(plans, slots_by_plan, states, strict=True):
            indices = list(slots)
            sentences = {indices[index]: text for index, text in zip(state.slot_indices, state.sentences, strict=True)}
            plan.keep_sentences([sentences.get(index, "") for index in range(len(plan.slots))])
            plan.decoding = _get_changed_settings(settings)

    def iter_outline_steps(self, plan: Plan) -> Steps[list[str]]:
        """Set the `gist` of each unpinned slot that has a concept. Return each slot's pin or gist, or ""."""
        slots = [slot for slot in plan.slots if slot.pin is None and slot.concept is not None]
        embeddings = np.array([slot.concept for slot in slots], np.float32).reshape(-1, self.space.meaning_width)
        gists = yield from self._iter_gist_steps(self.space.scaler.normalize_vectors(embeddings))
        for slot, gist in zip(slots, self._redact_gists(gists), strict=True):
            slot.gist = gist
        return [slot.pin or (slot.concept and slot.gist) or "" for slot in plan.slots]

    def iter_denoising_outlines(
        self, plan: Plan, trajectory: Sequence[Sequence[Array | None]]
    ) -> Iterator[DenoisingOutline | None]:
        """Yield the outline of `plan` at each step of its `trajectory` of scaled concepts, and None after a token."""
        gists: dict[int, str] = {}  # by `id`, since a finished concept is the same tensor in all later steps
        for step, concepts in enumerate(trajectory, 1):
            pairs = list(zip(plan.slots, concepts, strict=False))
            new_concepts = [
                concept
                for slot, concept in pairs
                if concept is not None and slot.pin is None and id(concept) not in gists
            ]
            if new_concepts:
                new_gists = yield from self._iter_gist_steps(self.space.xp.stack(new_concepts))
                gists.update(zip(map(id, new_concepts), new_gists, strict=True))
            step_gists = self._redact_gists([gists.get(id(concept), "") for _, concept in pairs])
            outline = [slot.pin or gist for slot, gist in zip(plan.slots, step_gists, strict=False)]
            yield DenoisingOutline(step, len(trajectory), outline)

    def _redact_gists(self, gists: list[str]) -> list[str]:
        return redact_sentences(gists, self._matchers) if self.is_dialogue_model else gists

    def _iter_gist_steps(self, concepts: Array) -> Steps[list[str]]:  # [n, concept], scaled
        options = DecodingOptions(fidelity=0.7)
        groups = yield from self.space.decoder.iter_decoding_steps(concepts, None, None, options, [0] * len(concepts))
        return [candidates[0] for candidates in groups]


def get_decoder_context(plan: Plan, settings: SpeakSettings) -> list[str]:
    """Return the context of `plan`, or none for a `decoder_space`, which may be of another language."""
    return [] if settings.decoder_space else plan.context


def _list_kept_texts(plan: Plan, settings: SpeakSettings) -> list[str | None]:
    """Return each slot's pin or stored sentence, or None if it is to be decoded.

    Stored sentences are decoded again for another `decoder_space`, and if `settings` would otherwise have no effect.
    """
    texts = [slot.fixed_text for slot in plan.slots]
    has_same_decoder = plan.decoding.get("decoder_space") == _get_changed_settings(settings).get("decoder_space")
    if has_same_decoder and (None in texts or _get_changed_settings(settings) in ({}, plan.decoding)):
        return texts
    return [slot.pin for slot in plan.slots]


def _get_changed_settings(settings: SpeakSettings) -> dict[str, int | float | str]:
    """Return the fields of `SpeakSettings` whose values in `settings` are not the defaults."""
    values = {name: getattr(settings, name) for name in SpeakSettings.get_field_names()}
    return {name: value for name, value in values.items() if value != getattr(SpeakSettings, name)}
