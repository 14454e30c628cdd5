"""The interface of every model that replies to a dialogue."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, Unpack

from tercet.errors import InputError
from tercet.inference.activity import ActivePredicate, is_always_active
from tercet.keywords.chat import ReplyKeywords
from tercet.text.unicode import replace_surrogates

if TYPE_CHECKING:  # `--help` imports this module, and must not import Numba
    from tercet.privacy.recitation import RecitationGuard
    from tercet.retrieval.exchanges import Source

FALLBACK_REPLY = "…"  # when every candidate is rejected


@dataclass(frozen=True)
class Candidate:
    text: str
    forward: float  # log P(reply | history)
    backward: float | None  # log P(history | reply) under MMI, unless pruned; for a personal bot, plus a constant
    ended: bool  # false if truncated at `max_tokens`
    score: float | None = None  # the MMI score, unless the candidate was pruned


@dataclass(frozen=True)
class Reply:
    text: str
    candidates: list[Candidate]  # best first
    sources: "list[Source]" = field(default_factory=list)  # the retrieved exchanges in the prompt, best first


@dataclass(frozen=True)
class PendingToken:
    """The state of a reply whose next step only decodes one token, in a forward pass that other replies can share."""

    get_stable_prefix: Callable[[], str]

    def __call__(self) -> str:
        return self.get_stable_prefix()


# Per history: its reply or, until that is complete, a function that returns the prefix which can no longer change.
type ReplySteps = Iterator[Sequence[Reply | Callable[[], str]]]


class SeededSettings(Protocol):
    @property
    def seed(self) -> int: ...


class ReplyModel[ReplyOptions: SeededSettings](abc.ABC):
    recitation_guard: "RecitationGuard | None" = None
    has_continuous_batching = False  # whether separate `iter_reply_steps` generators share forward passes

    @property
    @abc.abstractmethod
    def tokenizer(self) -> Any:
        """The tokenizer whose tokens `max_tokens` counts."""

    @abc.abstractmethod
    def parse_reply_options(self, options: Mapping[str, Any]) -> ReplyOptions:
        """Validate the keywords of `reply`, without modifying `options`."""

    @abc.abstractmethod
    def iter_reply_steps(
        self,
        histories: Sequence[Sequence[str]],
        seeds: Sequence[int],
        settings: ReplyOptions,
        is_active: ActivePredicate = is_always_active,
    ) -> ReplySteps:
        """Reply to `histories` as a batch, yielding after each step. The last step has a `Reply` per active row."""

    def find_sources(self, turns: Sequence[str], settings: ReplyOptions) -> "list[Source]":
        """Return `Reply.sources` of a reply to `turns`, without generating it."""
        return []

    def reply(self, turns: Sequence[str], **options: Unpack[ReplyKeywords]) -> Reply:
        """Reply to the history `turns`, oldest turn first."""
        return self.reply_batch([turns], **options)[0]

    def reply_batch(self, histories: Sequence[Sequence[str]], **options: Unpack[ReplyKeywords]) -> list[Reply]:
        """Return the same replies as one `reply` call for each history, faster. History i uses the seed `seed + i`."""
        settings = self.parse_reply_options(options)
        return self.generate_replies(histories, settings.seed, settings)

    def stream(self, turns: Sequence[str], **options: Unpack[ReplyKeywords]) -> Iterator[str]:
        """Yield chunks whose concatenation is `reply(...).text`. Under MMI there is only one."""
        settings = self.parse_reply_options(options)
        yield from self.iter_reply_chunks(turns, settings.seed, settings)

    def generate_replies(self, histories: Sequence[Sequence[str]], seed: int, settings: ReplyOptions) -> list[Reply]:
        """Like `reply_batch`, with parsed `settings`."""
        *_, replies = self.iter_reply_steps(histories, range(seed, seed + len(histories)), settings)
        return [reply for reply in replies if isinstance(reply, Reply)]

    def iter_reply_chunks(self, turns: Sequence[str], seed: int, settings: ReplyOptions) -> Iterator[str]:
        """Like `stream`, with parsed `settings`."""
        streamed_text = ""
        for [state] in self.iter_reply_steps([turns], [seed], settings):
            text = state.text if isinstance(state, Reply) else state()
            if text.startswith(streamed_text) and text != streamed_text:
                yield text.removeprefix(streamed_text)
                streamed_text = text


def validate_history(turns: Sequence[str]) -> list[str]:
    """Return `turns` with lone surrogates replaced. Raise `InputError` unless it is a non-empty list of strings."""
    if isinstance(turns, str) or not len(turns) or not all(isinstance(turn, str) for turn in turns):
        raise InputError('Pass the history as a list of at least one string, such as ["Hello!"].')
    return replace_surrogates(turns)
