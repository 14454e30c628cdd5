"""Replies that quote the memory. A small model seldom reproduces a fact from its prompt, and often alters it."""

from collections.abc import Sequence
from typing import NamedTuple

from tercet.chat.layout import ChatLayout
from tercet.chat.mmi import iter_log_prob_steps
from tercet.chat.reply_filter import ReplyFilter
from tercet.chat.reply_model import Candidate, Reply
from tercet.chat.settings import ReplySettings
from tercet.inference.examples import Example, Tokens
from tercet.inference.steps import Steps
from tercet.privacy.forbidden import TextMatchers
from tercet.retrieval.exchanges import Source
from tercet.retrieval.index import ExchangeIndex


class Quote(NamedTuple):
    text: str
    tokens: Tokens  # with the end token
    source: Source

    def iter_reply_steps(self, layout: ChatLayout, prompt: Tokens) -> Steps[Reply]:
        """Return the reply, whose only candidate has the quote's log-probability after `prompt`."""
        [log_prob] = yield from iter_log_prob_steps(layout.model, [Example.from_continuation(prompt, self.tokens)])
        return Reply(self.text, [Candidate(self.text, log_prob, None, True)], [self.source])


def find_quote(
    memory: ExchangeIndex, layout: ChatLayout, turns: Sequence[str], settings: ReplySettings, matchers: TextMatchers
) -> Quote | None:
    """Return the longest quote that answers the last turn, and that the guards and the token limits accept.

    Return None if the reply to an earlier turn was that quote, so that repeating a question reveals nothing more.
    """
    if not (answer := memory.find_answer(turns[-1])):
        return None
    reply_filter = ReplyFilter(layout.model, turns, matchers, settings.repetition_guard)
    max_tokens = min(settings.max_tokens, layout.model.context_length // 2)
    contents, forbidden_flags = layout.encode_contents(answer.quotes), reply_filter.detect_forbidden(answer.quotes)
    for text, content, is_forbidden in zip(answer.quotes, contents, forbidden_flags, strict=True):
        if not is_forbidden and settings.min_tokens <= len(content) < max_tokens:
            return None if reply_filter.is_echo(text) else Quote(text, [*content, layout.end_token], answer.source)
    return None
