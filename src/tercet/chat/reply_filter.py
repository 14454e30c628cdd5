"""Rejection of replies that are offensive, recite training text, contain a placeholder, or repeat themselves or a turn.

For a rejected hypothesis, the first violating token is banned after its prefix, and decoding is repeated with the same
seed. The prefix is therefore reproduced, and text that has been streamed never has to be retracted.

A model that has memorised a message evades such a ban, by another spacing, case or punctuation, or by inserting a
word. So the filter records the letters of a rejected recitation, and rejects them for the remainder of the reply.
"""

import itertools
import re
from collections.abc import Sequence

from tercet.chat.settings import ReplySettings
from tercet.corpus.blocklist import load_blocklist
from tercet.inference.decoding import Hypothesis, find_repeating_tokens
from tercet.inference.examples import Tokens
from tercet.inference.model import TextModel
from tercet.metrics.ngrams import list_ngrams, split_words
from tercet.privacy.forbidden import TextMatchers, detect_forbidden
from tercet.privacy.recitation import RUN_WORDS, RecitationGuard, extract_letters, split_run_words

_COPIED_SUFFIX_TOKENS = 3
_BLOCKED_WORDS = 4  # consecutive ones of a rejected recitation, beyond its accepted prefix
_NEXT_WORD = re.compile(r"\s\S+")


def load_text_matchers(settings: ReplySettings, recitation_guard: RecitationGuard | None) -> TextMatchers:
    """Return the guards that `settings` enable."""
    blocklist = load_blocklist(settings.blocklist) if settings.offensive_guard else None
    return [matcher for matcher in (blocklist, recitation_guard if settings.recitation_guard else None) if matcher]


class ReplyFilter:
    """The filter for one reply to `turns`."""

    def __init__(
        self,
        model: TextModel,
        turns: Sequence[str],
        matchers: TextMatchers,
        has_repetition_guard: bool,
        control_tokens: Sequence[int] = (),  # always banned
        source_texts: Sequence[str] = (),  # training messages in the prompt, which the model is likely to copy
    ) -> None:
        self.model, self.matchers, self.has_repetition_guard = model, matchers, has_repetition_guard
        self._normalized_turns = {_normalize_text(turn) for turn in (*turns, "")} if has_repetition_guard else set()
        self._control_tokens = list(control_tokens)
        self._banned_by_prefix: dict[tuple[int, ...], list[int]] = {}
        self._source_tokens = model.encode_texts(source_texts) if source_texts else []
        self._guard = next((matcher for matcher in matchers if isinstance(matcher, RecitationGuard)), None)
        # Results of `extract_letters` that a reply must not contain.
        self._blocked_letters = {"".join(run) for text in source_texts for run in self._list_recited_runs(text)}

    def get_banned_tokens(self, prefix: Tokens) -> list[int]:
        """Return the tokens that must not follow the generated tokens `prefix`."""
        repeating_tokens = find_repeating_tokens(prefix) if self.has_repetition_guard else []
        banned_tokens = self._banned_by_prefix.get(tuple(prefix), []) + self._find_reciting_tokens(prefix)
        return self._control_tokens + banned_tokens + repeating_tokens

    def detect_forbidden(self, texts: Sequence[str]) -> list[bool]:
        return [
            is_forbidden or any(map(extract_letters(text).__contains__, self._blocked_letters))
            for text, is_forbidden in zip(texts, detect_forbidden(texts, self.matchers), strict=True)
        ]

    def is_echo(self, text: str) -> bool:
        return _normalize_text(text) in self._normalized_turns

    def ban_violations(self, hypotheses: Sequence[Hypothesis], max_forbidden_count: int = 0) -> bool:
        """Return whether decoding must be repeated: over `max_forbidden_count` are forbidden, or all are echoes."""
        texts = [self.model.decode_tokens(hypothesis.tokens) for hypothesis in hypotheses]
        violations = [
            (hypothesis.tokens, self._count_clean_tokens(hypothesis.tokens))
            for hypothesis, is_forbidden in zip(hypotheses, self.detect_forbidden(texts), strict=True)
            if is_forbidden
        ]
        violations = violations if len(violations) > max_forbidden_count else []
        if not violations and all(map(self.is_echo, texts)):
            violations = [(hypothesis.tokens, 0) for hypothesis in hypotheses if hypothesis.tokens]
        for tokens, position in violations:
            banned_tokens = self._banned_by_prefix.setdefault(tuple(tokens[:position]), [])
            banned_tokens += [tokens[position], *self._block_recitation(tokens, position)]
        return bool(violations)

    def get_stable_prefix(self, tokens: Tokens) -> str:
        """Return the prefix of an unfinished reply that stays accepted whichever tokens follow."""
        text = self.model.decode_tokens(tokens[: self._count_clean_tokens(tokens)]).strip()
        return "" if any(turn.startswith(_normalize_text(text)) for turn in self._normalized_turns) else text

    def _find_reciting_tokens(self, prefix: Tokens) -> list[int]:
        """If `prefix` is copying a source whose next word would make it forbidden, return that word's first tokens.

        Otherwise nearly every candidate would be rejected, and decoded again.
        """
        suffix, banned_tokens = prefix[-_COPIED_SUFFIX_TOKENS:], []
        for tokens in self._source_tokens:
            for end in range(_COPIED_SUFFIX_TOKENS, len(tokens)):
                if tokens[end - _COPIED_SUFFIX_TOKENS : end] == suffix:
                    text = self.model.decode_tokens(prefix)
                    continuation = self.model.decode_tokens(prefix + tokens[end:])[len(text) :]
                    if (word := _NEXT_WORD.match(continuation)) and self.detect_forbidden([text + word[0]])[0]:
                        banned_tokens += [tokens[end], *self._list_variant_tokens(word[0])]
        return banned_tokens

    def _list_variant_tokens(self, spaced_word: str) -> list[int]:
        """Return the first tokens of other forms of `spaced_word`. Each would otherwise cost another decoding."""
        variants = [spaced_word[1:], spaced_word.title(), spaced_word[1:].title(), f"-{spaced_word[1:]}"]
        return [tokens[0] for tokens in self.model.encode_texts(variants)]

    def _list_recited_runs(self, text: str) -> list[tuple[str, ...]]:
        """Return the runs of `text` that the recitation guard matches, each word after `extract_letters`."""
        if not self._guard:
            return []
        runs = list_ngrams(split_run_words(text), RUN_WORDS)
        is_recited = self._guard.match_exact_runs([" ".join(run) for run in runs])
        return [tuple(map(extract_letters, run)) for run in itertools.compress(runs, is_recited)]

    def _block_recitation(self, tokens: Tokens, position: int) -> list[int]:
        """Block what `tokens` recite from `position` on. Return more tokens to ban there, if they recite anything."""
        text, prefix = self.model.decode_tokens(tokens), self.model.decode_tokens(tokens[:position])
        runs, prefix_letters = self._list_recited_runs(text), extract_letters(prefix)
        suffixes = ("".join(run[-count:]) for run in runs for count in (_BLOCKED_WORDS, RUN_WORDS))
        self._blocked_letters.update(letters for letters in suffixes if letters not in prefix_letters)
        word = _NEXT_WORD.match(text, len(prefix))
        return self._list_variant_tokens(word[0]) if runs and word else []

    def _count_clean_tokens(self, tokens: Tokens) -> int:
        """Return the length of the longest prefix of `tokens` that consists of complete words and is not forbidden.

        The prefix of an earlier ban is complete whatever follows it, since it may have been streamed.
        """
        text = self.model.decode_tokens(tokens)
        for length in range(len(tokens) - 1, 0, -1):
            prefix = self.model.decode_tokens(tokens[:length])
            is_complete = text[len(prefix) :][:1].isspace() or tuple(tokens[:length]) in self._banned_by_prefix
            if is_complete and not self.detect_forbidden([prefix])[0]:
                return length
        return 0


def _normalize_text(text: str) -> str:
    return " ".join(split_words(text)) or text.strip()
