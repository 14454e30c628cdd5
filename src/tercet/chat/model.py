"""The chat model. It samples replies, and ranks them by the likelihood of the history given each reply (MMI)."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from tercet.chat.context import ReplyContext, build_preamble, parse_user_name
from tercet.chat.layout import ChatLayout
from tercet.chat.likeness import LikenessRanker, TokenFrequencies, compute_frequency_penalties
from tercet.chat.loading import load_chat_parts
from tercet.chat.mmi import MmiRanker
from tercet.chat.quotes import Quote, find_quote
from tercet.chat.reply_filter import ReplyFilter, load_text_matchers
from tercet.chat.reply_model import (
    FALLBACK_REPLY,
    Candidate,
    PendingToken,
    Reply,
    ReplyModel,
    ReplySteps,
    validate_history,
)
from tercet.chat.reply_state import ReplyState, iter_hypothesis_groups
from tercet.chat.settings import ReplySettings
from tercet.chat.style import Style
from tercet.engines import wrap_model
from tercet.errors import InputError, SettingError
from tercet.inference.activity import ActivePredicate, is_always_active
from tercet.inference.decoding import (
    DecodingConstraints,
    Penalties,
)
from tercet.inference.examples import Example, Tokens
from tercet.inference.int8.engine import Int8Engine
from tercet.inference.int8.sequence_batch import Int8SequenceBatch
from tercet.inference.model import CausalModel, TextModel
from tercet.inference.ranking import rank_candidates
from tercet.inference.steps import Steps, replace_yields, run_steps
from tercet.inference.tokenizer import Tokenizer, check_tokenizer
from tercet.metrics.ngrams import is_parroting
from tercet.privacy.forbidden import TextMatchers
from tercet.privacy.recitation import RecitationGuard
from tercet.retrieval.exchanges import Source
from tercet.retrieval.index import ExchangeIndex
from tercet.storage import PathLike
from tercet.text.unicode import replace_surrogates

_MAX_ATTEMPTS = 12  # to decode a reply that the filter accepts
_MAX_BATCH_SEQUENCES = 128
_PARROTING_TURN_COUNT = 3  # the backward score rewards copying from any turn, not only the last


class ChatModel(ReplyModel[ReplySettings]):
    def __init__(
        self,
        forward_model: TextModel,
        backward_model: TextModel | None,
        window: int | None = None,
        precision: str = "auto",
        forward_weight: float = 0.0,
        backward_weight: float = 1.0,
        recitation_guard: RecitationGuard | None = None,
        style: Style | None = None,
        memory: ExchangeIndex | None = None,
        reply_defaults: Mapping[str, Any] | None = None,
        token_frequencies: TokenFrequencies = (),
    ) -> None:
        self.forward_model = wrap_model(forward_model, precision)
        backward_model = self.forward_model if backward_model is forward_model else backward_model
        self.backward_model = None if backward_model is None else wrap_model(backward_model, precision)
        self.window = min(window or forward_model.context_length, forward_model.context_length)
        self.is_fine_tuned = window is not None
        self.forward_weight, self.backward_weight = forward_weight, backward_weight
        self.recitation_guard, self.style, self.memory = recitation_guard, style, memory
        self.reply_defaults, self.token_frequencies = dict(reply_defaults or {}), token_frequencies
        self.layout = ChatLayout.from_model(self.forward_model)
        self.engine = self.forward_model.engine
        self.has_continuous_batching = isinstance(self.engine, Int8Engine)

    @classmethod
    def load(
        cls, name: PathLike, backward: PathLike | None = None, device: str = "auto", precision: str = "auto"
    ) -> Self:
        """Load a Tercet chat model, or any causal model by its directory or hub name."""
        parts = load_chat_parts(name, backward, device, precision)
        return cls(precision=precision, **vars(parts))

    @property
    def tokenizer(self) -> Tokenizer:
        return self.forward_model.tokenizer

    def parse_reply_options(self, options: Mapping[str, Any]) -> ReplySettings:
        return ReplySettings.parse_keywords({**self.reply_defaults, **options})

    def find_sources(self, turns: Sequence[str], settings: ReplySettings) -> list[Source]:
        history = validate_history(turns)
        quote = self._find_quote(history, settings, load_text_matchers(settings, self.recitation_guard))
        return [quote.source] if quote else self._build_context(history, 0, settings).sources

    def iter_reply_steps(
        self,
        histories: Sequence[Sequence[str]],
        seeds: Sequence[int],
        settings: ReplySettings,
        is_active: ActivePredicate = is_always_active,
    ) -> ReplySteps:
        """Yield after each forward pass. The stable prefix of a sampled or greedy reply grows a word at a time."""
        replies: list[Reply | Callable[[], str]] = [str] * len(histories)  # `str()` is the empty prefix
        matchers = load_text_matchers(settings, self.recitation_guard)
        batch_size = max(1, _MAX_BATCH_SEQUENCES // settings.sequence_count)
        for row_indices in itertools.batched(range(len(histories)), batch_size):
            states = []
            for index in filter(is_active, row_indices):
                turns = validate_history(histories[index])
                if quote := self._find_quote(turns, settings, matchers):
                    prompt, _ = self._build_prompt(turns[-1:], len(quote.tokens))
                    replies[index] = yield from replace_yields(quote.iter_reply_steps(self.layout, prompt), replies)
                else:
                    states.append(self._create_state(index, turns, seeds[index], settings, matchers))
            for has_pending_token in self._iter_filtered_steps(states, settings, is_active):
                is_streamed = has_pending_token and settings.decode in ("sample", "greedy")
                for state in states:
                    replies[state.row_index] = PendingToken(state.get_stable_prefix) if is_streamed else str
                yield replies
            for state in states:
                replies[state.row_index] = str
                if is_active(state.row_index):
                    steps = self._iter_selection_steps(state, settings)
                    replies[state.row_index] = yield from replace_yields(steps, replies)
        yield replies

    def score_replies(self, turns: Sequence[str], replies: Sequence[str]) -> list[float]:
        """Return log P(reply and its end token | history) per reply. The history is truncated as in `reply`."""
        turns, contents = validate_history(turns), self.layout.encode_contents(_validate_replies(replies))
        if not contents:
            return []
        prompt, _ = self._build_prompt(turns, min(ReplySettings.max_tokens, self.forward_model.context_length // 2))
        if (length := max(map(len, contents)) + 1) > (capacity := self.forward_model.context_length - len(prompt)):
            raise InputError(f"A reply has {length:,} tokens, and at most {capacity:,} fit after this history.")
        examples = [Example.from_continuation(prompt, [*content, self.layout.end_token]) for content in contents]
        return self.engine.compute_log_probs(examples, is_high_precision=True)

    def backward_scores(self, turns: Sequence[str], replies: Sequence[str]) -> list[float]:
        """Return log P(history | reply) per reply. The turns are scored last to first, each with its end token."""
        ranker, replies = self._create_ranker(self.forward_weight), _validate_replies(replies)
        scores = run_steps(ranker.iter_backward_steps(validate_history(turns), list(dict.fromkeys(replies))))
        return [scores[reply] for reply in replies]

    @functools.cached_property
    def backward_layout(self) -> ChatLayout:
        return ChatLayout.from_model(self._require_backward_model())

    def _create_ranker(self, forward_weight: float) -> MmiRanker:
        # Without backward fine-tuning, the scores differ by under a nat, which low precision would not resolve.
        model, is_high_precision = self._require_backward_model(), not self.is_fine_tuned
        return MmiRanker(model, self.backward_layout, is_high_precision, self.backward_weight, forward_weight)

    def _require_backward_model(self) -> CausalModel:
        if self.backward_model is None:
            raise SettingError(
                "MMI needs a backward model. Pass one with --backward, or use --decode sample.", "backward"
            )
        return self.backward_model

    def _find_quote(self, turns: list[str], settings: ReplySettings, matchers: TextMatchers) -> Quote | None:
        if self.memory is None or not (settings.memory and self._is_ranked_by_likeness(settings)):
            return None
        return find_quote(self.memory, self.layout, turns, settings, matchers)

    def _create_state(
        self, row_index: int, turns: list[str], seed: int, settings: ReplySettings, matchers: TextMatchers
    ) -> ReplyState:
        model = self.forward_model
        if settings.decode == "mmi" and not self._is_ranked_by_likeness(settings):
            self._require_backward_model()
        context = self._build_context(turns, seed, settings)
        if settings.max_tokens > (capacity := model.context_length - len(context.prompt)):
            raise SettingError(f"--max-tokens must be at most {capacity} to fit the model's context.", "max_tokens")
        source_texts = [source.reply for source in context.sources]
        reply_filter = ReplyFilter(
            model, turns, matchers, settings.repetition_guard, self.layout.control_tokens, source_texts
        )
        return ReplyState(row_index, context, reply_filter)

    def _is_ranked_by_likeness(self, settings: ReplySettings) -> bool:
        return self.style is not None and settings.likeness and settings.decode == "mmi"

    def _build_context(self, turns: list[str], seed: int, settings: ReplySettings) -> ReplyContext:
        has_names = self.style is not None and self.style.has_names
        user_name = parse_user_name(settings.user_name) if has_names else None
        memory = self.memory if settings.memory else None
        preamble, sources = build_preamble(self.layout, self.window, turns[-1], user_name, memory)
        max_reply_tokens = min(settings.max_tokens, self.forward_model.context_length - 1)
        prompt, prompt_turns = self._build_prompt(turns, max_reply_tokens, len(preamble))
        style = self.style if self._is_ranked_by_likeness(settings) else None
        target = style.sample_target(turns, user_name, seed) if style else None
        return ReplyContext(prompt_turns, prompt + preamble, preamble, sources, seed, target)

    def _build_prompt(
        self, turns: list[str], max_reply_tokens: int, preamble_length: int = 0
    ) -> tuple[Tokens, list[str]]:
        if not self.is_fine_tuned:  # a fine-tuned model's tokenizer was checked on its training text
            check_tokenizer(self.tokenizer, self.forward_model.name, turns[-1:], min_fraction=0.5)
        max_tokens = max(self.window - max_reply_tokens, self.window // 2)
        max_tokens = min(max_tokens, self.forward_model.context_length - max_reply_tokens)
        return self.layout.build_prompt(turns, max(1, max_tokens - preamble_length))

    def _iter_filtered_steps(
        self, states: list[ReplyState], settings: ReplySettings, is_active: ActivePredicate
    ) -> Iterator[bool]:
        """Decode all `states`, then repeat for those whose hypotheses the filter rejects."""
        # Dropping a few candidates is much cheaper than decoding all again, but would change an older bot's replies.
        tolerance = settings.candidates // 2 if self._is_ranked_by_likeness(settings) else 0
        for _ in range(_MAX_ATTEMPTS):
            if not states:
                return
            yield from self._iter_decoding_steps(states, settings, is_active)
            states = [
                s for s in states if is_active(s.row_index) and s.reply_filter.ban_violations(s.hypotheses, tolerance)
            ]

    def _iter_decoding_steps(
        self, states: list[ReplyState], settings: ReplySettings, is_active: ActivePredicate
    ) -> Iterator[bool]:
        """Update each state's hypotheses. Yield false during the prefill, and true after each token."""
        batch = self.engine.prefill_batch([state.context.prompt for state in states])
        if isinstance(batch, Int8SequenceBatch):
            yield from replace_yields(batch.iter_prefill_steps(), False)
            for index, state in enumerate(states):
                state.cache_reply = functools.partial(batch.cache_continuation, index)
        is_sampled = settings.likeness and settings.decode in ("mmi", "sample")
        penalties = compute_frequency_penalties(self.token_frequencies if is_sampled else (), settings.temperature)
        constraints = DecodingConstraints(
            self.layout.end_token,
            settings.min_tokens,
            settings.max_tokens,
            lambda index, tokens: states[index].get_banned_tokens(tokens, self.layout.end_token, settings.max_tokens),
            lambda index: is_active(states[index].row_index),
            Penalties(settings.frequency_penalty, settings.presence_penalty, constants=penalties),
        )
        for groups in iter_hypothesis_groups(batch, constraints, settings, [s.context.seed for s in states]):
            for state, hypotheses in zip(states, groups, strict=True):
                state.hypotheses = hypotheses
            if not isinstance(batch, Int8SequenceBatch) or batch.is_pending:
                yield True

    def _iter_selection_steps(self, state: ReplyState, settings: ReplySettings) -> Steps[Reply]:
        """Rank echoes last. Under MMI, then prefer a reply that is not parroting, has ended, and scores higher."""
        reply_filter, context = state.reply_filter, state.context
        texts = [self.forward_model.decode_tokens(hypothesis.tokens).strip() for hypothesis in state.hypotheses]
        # Forbidden texts are dropped before scoring, since the longest reply limits the history that is scored.
        is_accepted = [not is_forbidden for is_forbidden in reply_filter.detect_forbidden(texts)]
        accepted = list(itertools.compress(zip(texts, state.hypotheses, strict=True), is_accepted))
        candidates = [Candidate(text, h.log_prob, None, h.has_stop_token) for text, h in accepted]
        preferences: list[Callable[[Candidate], float]] = [lambda candidate: not reply_filter.is_echo(candidate.text)]
        if settings.decode == "mmi":
            recent_turns = context.turns[-_PARROTING_TURN_COUNT:] if settings.repetition_guard else []
            preferences += [
                lambda candidate: not any(is_parroting(candidate.text, turn) for turn in recent_turns),
                lambda candidate: candidate.ended,
            ]
            forward_weight = self.forward_weight if settings.forward_weight is None else settings.forward_weight
            yield  # so that the last token and the first scoring pass are separate steps
            if self.style and self._is_ranked_by_likeness(settings):
                ranker = LikenessRanker(self.forward_model, self.layout, self.style, forward_weight)
                steps = ranker.iter_ranking_steps(context, candidates, [h.tokens for _, h in accepted], preferences)
            else:
                mmi_ranker = self._create_ranker(forward_weight)
                steps = mmi_ranker.iter_ranking_steps(context.turns, candidates, preferences, settings.pruning)
            candidates = yield from steps
        else:
            candidates = rank_candidates(candidates, (), preferences)
        if candidates and state.cache_reply:
            state.cache_reply(state.hypotheses[texts.index(candidates[0].text)].tokens)
        return Reply(candidates[0].text if candidates else FALLBACK_REPLY, candidates, context.sources)


def _validate_replies(replies: Sequence[str]) -> list[str]:
    if isinstance(replies, str) or not all(isinstance(reply, str) for reply in replies):
        raise InputError('Pass `replies` as a list of strings, such as ["Hello."].')
    return replace_surrogates(replies)
