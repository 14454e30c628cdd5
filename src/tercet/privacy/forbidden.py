"""Detection and redaction of generated text that has a placeholder, or that a guard or a blocklist matches."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from tercet.privacy.placeholders import has_placeholder

REDACTED_SENTENCE = "…"


class TextMatcher(Protocol):
    def match_texts(self, texts: Sequence[str]) -> Iterable[bool]: ...


type TextMatchers = Sequence[TextMatcher]


def detect_forbidden(texts: Sequence[str], matchers: TextMatchers) -> list[bool]:
    """Return, per text, whether it has a placeholder or one of `matchers` matches."""
    matches = [matcher.match_texts(texts) for matcher in matchers]
    return list(map(any, zip(map(has_placeholder, texts), *matches, strict=True)))


def redact_sentences(sentences: Sequence[str], matchers: TextMatchers) -> list[str]:
    """Redact each sentence that is forbidden, by itself or as a continuation of the preceding ones."""
    redacted: list[str] = []
    for sentence in sentences:
        is_forbidden = detect_forbidden([" ".join([*redacted, sentence])], matchers)[0]
        redacted.append(REDACTED_SENTENCE if is_forbidden else sentence)
    return redacted
