"""Everything that one reply is conditioned on."""

from dataclasses import dataclass

import numpy as np

from tercet.chat.layout import ChatLayout
from tercet.chat.preamble import MAX_SOURCES, format_name, format_sources, get_source_capacity, join_preamble
from tercet.chat.style import get_length
from tercet.inference.examples import Tokens
from tercet.retrieval.exchanges import Source
from tercet.retrieval.index import ExchangeIndex
from tercet.text.unicode import replace_surrogates

_MAX_DISPLAY_NAME_CHARACTERS = 100
_MIN_LENGTH_FRACTION = 0.6
_MAX_SCORE_GAP = 0.08  # between the best source and another in the prompt


@dataclass(frozen=True)
class ReplyContext:
    turns: list[str]  # those that fit the window
    prompt: Tokens  # ends with `preamble`
    preamble: Tokens
    sources: list[Source]  # those in `preamble`, best first
    seed: int
    target: np.ndarray | None  # the profile of `Style.sample_target`, if candidates are ranked by likeness

    @property
    def min_characters(self) -> int:
        """Ranking alone cannot reach a long target, since few samples are long. An answer from memory may be brief."""
        return 0 if self.target is None or self.sources else int(_MIN_LENGTH_FRACTION * get_length(self.target))


def parse_user_name(name: str | None) -> str | None:
    """Return a display name in the form that training uses."""
    if not name or not name.strip():
        return None
    from tercet.corpus.speaker_labels import get_short_name  # imports the masking rules, which would slow start-up

    return get_short_name(replace_surrogates([name.strip()[:_MAX_DISPLAY_NAME_CHARACTERS]])[0])


def build_preamble(
    layout: ChatLayout, window: int, query: str, user_name: str | None, memory: ExchangeIndex | None
) -> tuple[Tokens, list[Source]]:
    """Return the preamble of a reply to the turn `query`, and the sources in it."""
    sources = [] if memory is None else memory.search(query, MAX_SOURCES)
    sources = [source for source in sources if source.score >= sources[0].score - _MAX_SCORE_GAP]
    lines = format_sources(layout.model, sources, get_source_capacity(window))
    text = join_preamble(format_name(user_name), lines)
    return layout.encode_contents([text])[0] if text else [], sources[: len(lines)]
