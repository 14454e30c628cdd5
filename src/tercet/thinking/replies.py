"""Chat replies from a thinking model. With MMI, the plans are ranked before any is decoded."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tercet.chat.reply_filter import ReplyFilter, load_text_matchers
from tercet.chat.reply_model import FALLBACK_REPLY, Candidate, Reply, ReplySteps, validate_history
from tercet.chat.settings import ReplySettings
from tercet.concepts.space.decoder import DecodingOptions
from tercet.concepts.space.prompts import MAX_SENTENCE_TOKENS
from tercet.inference.activity import ActivePredicate
from tercet.inference.decoding import Penalties
from tercet.inference.ranking import rank_candidates
from tercet.inference.steps import replace_yields
from tercet.thinking.constraints import PlanConstraints
from tercet.thinking.plan_decoder import PlanDecoder, get_decoder_context
from tercet.thinking.plan_sampler import PlanSampler
from tercet.thinking.sentence_decoding import PlanDecodingState, iter_decoding_steps
from tercet.thinking.settings import ThinkerGenerateSettings

# A pretrained decoder decodes several plans, so that one remains if the reply filter rejects another.
# A decoder trained from scratch produces ill-formed text for atypical plans, so it samples more conservatively,
# and decodes more plans to choose from.
_PRETRAINED_PLAN_COUNT, _SCRATCH_PLAN_COUNT = 3, 8
_SCRATCH_TEMPERATURE_SCALE = 0.625
_SCRATCH_DEFAULTS = {"initial_noise": 0.5, "drafts": 3}


@dataclass(frozen=True)
class ReplyOptions:
    """The parsed keywords of `Thinker.reply`."""

    reply_settings: ReplySettings
    generate_settings: ThinkerGenerateSettings
    constraints: PlanConstraints
    decoding_options: DecodingOptions

    @classmethod
    def parse_keywords(cls, keywords: Mapping[str, Any], is_decoder_pretrained: bool) -> Self:
        """Parse `keywords`. The defaults for planning and decoding depend on the reply settings among them."""
        constraints, remaining = PlanConstraints.split_keywords(keywords)
        reply = ReplySettings.pop_keywords(remaining)
        is_deterministic = reply.decode in ("greedy", "beam")
        settings = ThinkerGenerateSettings.parse_keywords(
            {"plans": reply.candidates if reply.decode == "mmi" else 1}
            | ({} if is_decoder_pretrained else _SCRATCH_DEFAULTS)
            | ({"initial_noise": 0} if is_deterministic else {})
            | remaining
        )
        temperature = reply.temperature * (1.0 if is_decoder_pretrained else _SCRATCH_TEMPERATURE_SCALE)
        decoding_options = DecodingOptions(
            temperature=0 if is_deterministic else temperature,
            fidelity=settings.fidelity,
            candidate_count={"greedy": 1, "beam": reply.beams}.get(reply.decode, settings.drafts),
            top_k=reply.top_k,
            top_p=reply.top_p,
            uses_beam_search=reply.decode == "beam",
            min_tokens=max(1, reply.min_tokens),
            max_tokens=min(reply.max_tokens + 1, max(MAX_SENTENCE_TOKENS, reply.min_tokens)),
            penalties=Penalties(reply.frequency_penalty, reply.presence_penalty),
        )
        return cls(reply, settings, constraints, decoding_options)

    @property
    def seed(self) -> int:
        return self.reply_settings.seed


@dataclass(frozen=True)
class _ReplyState:
    """The plans that are being decoded for one history."""

    reply_filter: ReplyFilter
    decoding_states: list[PlanDecodingState]
    plan_scores: list[float | None]

    def get_stable_prefix(self) -> str:
        """Return the start of the reply that can no longer change. Among several plans, any may still rank first."""
        return self.decoding_states[0].text if len(self.decoding_states) == 1 else ""

    def build_reply(self, forward_weight: float) -> Reply:
        candidates = rank_candidates(
            (
                _build_candidate(state, plan_score, forward_weight)
                for state, plan_score in zip(self.decoding_states, self.plan_scores, strict=True)
                if state.text
            ),
            filters=[],
            scorers=[
                lambda candidate: not self.reply_filter.is_echo(candidate.text),
                lambda candidate: candidate.ended,
                lambda candidate: candidate.score or 0,
            ],
        )
        return Reply(candidates[0].text if candidates else FALLBACK_REPLY, candidates)


def iter_reply_steps(
    sampler: PlanSampler,
    decoder: PlanDecoder,
    histories: Sequence[Sequence[str]],
    seeds: Sequence[int],
    options: ReplyOptions,
    is_active: ActivePredicate,
) -> ReplySteps:
    """Sample plans for all `histories`, and decode the best ones. Yield after each step, and then the replies."""
    reply, settings = options.reply_settings, options.generate_settings
    matchers = load_text_matchers(reply, decoder.recitation_guard)
    histories = list(map(validate_history, histories))
    planning_steps = sampler.iter_sampling_steps(histories, seeds, options.constraints, settings, is_active)
    groups = yield from replace_yields(planning_steps, [lambda: ""] * len(histories))
    space = decoder.load_decoder_space(settings.decoder_space)
    plan_count = _PRETRAINED_PLAN_COUNT if sampler.space.is_decoder_pretrained else _SCRATCH_PLAN_COUNT
    reply_states = []
    for row, (turns, seed, samples) in enumerate(zip(histories, seeds, groups, strict=True)):
        plans = [sample.plan for sample in samples[:plan_count]]
        reply_filter = ReplyFilter(space.get_conditional_decoder().model, turns, matchers, reply.repetition_guard)
        decoding_states = [
            PlanDecodingState(
                get_decoder_context(plan, settings),
                plan.slots,
                seed,
                reply_filter.detect_forbidden,
                functools.partial(is_active, row),
                reply.max_tokens,
            )
            for plan in plans
        ]
        reply_states.append(_ReplyState(reply_filter, decoding_states, [plan.score for plan in plans]))
    batch = [state for reply_state in reply_states for state in reply_state.decoding_states]
    for _ in iter_decoding_steps(space, batch, options.decoding_options):
        yield [state.get_stable_prefix for state in reply_states]
    forward_weight = float(not space.is_decoder_pretrained) if reply.forward_weight is None else reply.forward_weight
    yield [state.build_reply(forward_weight) for state in reply_states]


def _build_candidate(state: PlanDecodingState, plan_score: float | None, forward_weight: float) -> Candidate:
    mean_log_prob = state.log_prob / (state.token_count + len(state.sentences))
    score = None if plan_score is None else plan_score + forward_weight * mean_log_prob
    return Candidate(state.text, state.log_prob, plan_score, not state.is_truncated, score)
