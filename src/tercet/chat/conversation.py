"""The state of an interactive conversation with a reply model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from tercet.chat.reply_model import Candidate, ReplyModel
from tercet.chat.settings import ReplySettings
from tercet.keywords.chat import ReplyKeywords

if TYPE_CHECKING:
    from tercet.retrieval.exchanges import Source

_MAX_HISTORY_TURNS = 256  # passed to the model, so that a long conversation does not slow down


class Conversation:
    """Holds the history. Each reply has a new seed, so a message that is undone and resent gets another reply."""

    def __init__(self, model: ReplyModel[Any], **options: Unpack[ReplyKeywords]) -> None:
        self.model, self.settings = model, model.parse_reply_options(options)
        self.turns: list[str] = []
        self._reply_seeds: list[int] = []  # of each reply in `turns`
        self._message_count = 0  # including undone messages

    def stream_reply(self, message: str) -> Iterator[str]:
        """Yield the reply in chunks. The exchange is added to the history once the reply is complete."""
        seed, reply = (self.settings.seed + self._message_count) % 2**32, ""
        self._message_count += 1
        for chunk in self.model.iter_reply_chunks([*self.turns, message][-_MAX_HISTORY_TURNS:], seed, self.settings):
            reply += chunk
            yield chunk
        self.turns += [message, reply]
        self._reply_seeds.append(seed)

    def undo_exchange(self) -> None:
        """Remove the last message and its reply."""
        del self.turns[-2:], self._reply_seeds[-1:]

    def clear_history(self) -> None:
        del self.turns[:], self._reply_seeds[:]

    def list_candidates(self) -> list[Candidate]:
        """Regenerate the candidates of the last reply, best first, with none of them pruned."""
        if not self.turns:
            return []
        history = self._get_last_history()
        settings = replace(self.settings, pruning=False) if isinstance(self.settings, ReplySettings) else self.settings
        return self.model.generate_replies([history], self._reply_seeds[-1], settings)[0].candidates

    def list_sources(self) -> "list[Source]":
        """Return the exchanges that were retrieved for the last reply, best first."""
        return self.model.find_sources(self._get_last_history(), self.settings) if self.turns else []

    def _get_last_history(self) -> list[str]:
        return self.turns[-_MAX_HISTORY_TURNS - 1 : -1]
