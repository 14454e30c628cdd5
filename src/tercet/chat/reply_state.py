"""The state of one reply while its candidates are decoded, and the choice of the decoder."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tercet.chat.context import ReplyContext
from tercet.chat.reply_filter import ReplyFilter
from tercet.chat.settings import ReplySettings
from tercet.inference.decoding import (
    DecodingConstraints,
    Hypothesis,
    SamplingOptions,
    iter_beam_steps,
    iter_sampling_steps,
)
from tercet.inference.examples import Tokens
from tercet.inference.protocols import SequenceBatch


@dataclass
class ReplyState:
    row_index: int  # of the history in the batch
    context: ReplyContext
    reply_filter: ReplyFilter
    hypotheses: Sequence[Hypothesis] = ()
    cache_reply: Callable[[Tokens], None] | None = None  # keeps a hypothesis in the prefix cache, for the next turn

    def get_stable_prefix(self) -> str:
        return self.reply_filter.get_stable_prefix(self.hypotheses[0].tokens)

    def get_banned_tokens(self, prefix: Tokens, end_token: int, max_tokens: int) -> list[int]:
        """Return the filter's tokens, and `end_token` if `prefix` is too short and has half of `max_tokens` left."""
        min_characters = self.context.min_characters if 2 * len(prefix) < max_tokens else 0
        is_short = min_characters > 0 and len(self.reply_filter.model.decode_tokens(prefix)) < min_characters
        return self.reply_filter.get_banned_tokens(prefix) + [end_token] * is_short


def iter_hypothesis_groups(
    batch: SequenceBatch, constraints: DecodingConstraints, settings: ReplySettings, seeds: Sequence[int]
) -> Iterator[Iterable[Sequence[Hypothesis]]]:
    """Decode by `settings.decode`, and yield the hypotheses of each prompt after each token."""
    if settings.decode == "beam":
        return iter_beam_steps(batch, constraints, settings.beams)
    top_k, count = 1 if settings.decode == "greedy" else settings.top_k, settings.sequence_count
    options = SamplingOptions(top_k, settings.top_p, settings.temperature)
    return (itertools.batched(step, count) for step in iter_sampling_steps(batch, constraints, options, seeds, count))
