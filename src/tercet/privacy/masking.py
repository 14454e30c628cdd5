"""Masking of personal data, which a model would otherwise reproduce. Dates, prices and scores are not masked."""

import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tercet.errors import SettingError
from tercet.privacy.detectors import (
    accounts,
    cards,
    codes,
    emails,
    english_addresses,
    english_names,
    identity,
    korean_addresses,
    korean_names,
    passwords,
    phones,
    tokens,
)
from tercet.privacy.detectors.phrases import PhraseDetector, list_name_variants
from tercet.privacy.normalization import NormalizedText, Span
from tercet.privacy.placeholders import PLACEHOLDER_BY_RULE
from tercet.privacy.prefilter import HISTORY_LENGTH, Prefilter

NO_PARENT = -1
_MAX_PASSES = 5


class Detector(NamedTuple):
    select_texts: Callable[[Prefilter], np.ndarray]
    iter_spans: Callable[[NormalizedText], Iterator[Span]]
    has_source_spans: bool = False  # its spans index `NormalizedText.source`, not `lower`


DETECTORS = {
    "token": [Detector(tokens.select_texts, tokens.iter_spans)],
    "email": [Detector(emails.select_texts, emails.iter_spans)],
    "resident-number": [Detector(identity.select_resident_texts, identity.iter_resident_spans)],
    "card": [Detector(cards.select_texts, cards.iter_spans)],
    "account": [Detector(accounts.select_texts, accounts.iter_spans)],
    "id": [Detector(identity.select_texts, identity.iter_spans)],
    "address": [Detector(module.select_texts, module.iter_spans) for module in (english_addresses, korean_addresses)],
    "phone": [Detector(phones.select_texts, phones.iter_spans)],
    "code": [Detector(codes.select_texts, codes.iter_spans)],
    "password": [Detector(passwords.select_texts, passwords.iter_spans)],
    "name": [Detector(module.select_texts, module.iter_spans) for module in (english_names, korean_names)],
}


class Masker:
    """Replaces personal data with placeholders. Each method adds the number of replacements by rule to `counts`.

    `terms` are additional phrases to mask, and `participants` the display names of the chat's speakers.
    """

    def __init__(
        self, terms: Iterable[str] = (), disabled_rules: Iterable[str] = (), participants: Iterable[str] = ()
    ) -> None:
        disabled_rules = set(disabled_rules)
        if unknown_rules := sorted(disabled_rules - PLACEHOLDER_BY_RULE.keys()):
            rule_names = ", ".join(PLACEHOLDER_BY_RULE)
            raise SettingError(
                f"disabled_rules has the unknown rule '{unknown_rules[0]}'. The rules are: {rule_names}."
            )
        self._rules = [rule for rule in PLACEHOLDER_BY_RULE if rule not in disabled_rules]
        self._phrases = {"term": list(terms), "name": [name for p in participants for name in list_name_variants(p)]}

    @functools.cached_property
    def _detectors(self) -> list[tuple[str, Detector]]:
        """The enabled detectors, each with its rule, in order of priority."""
        detectors = []
        for rule in self._rules:
            detectors += [(rule, detector) for detector in DETECTORS.get(rule, ())]
            if self._phrases.get(rule):
                phrases = PhraseDetector(self._phrases[rule])
                detectors.append((rule, Detector(phrases.select_texts, phrases.iter_spans, has_source_spans=True)))
        return detectors

    def has_rule(self, rule: str) -> bool:
        return rule in self._rules

    def mask_text(self, text: str, counts: Counter[str] | None = None) -> str:
        return self.mask_texts([text], counts)[0]

    def mask_turns(self, turns: Sequence[str], counts: Counter[str] | None = None) -> list[str]:
        """Mask the turns of one dialogue, including a bare value that answers an earlier turn."""
        return self.mask_dialogues([turns], counts)[0]

    def mask_dialogues(self, dialogues: Sequence[Sequence[str]], counts: Counter[str] | None = None) -> list[list[str]]:
        """Apply `mask_turns` to each of `dialogues`, in one batch."""
        texts: list[str] = []
        parents: list[int] = []
        for turns in dialogues:
            parents += [len(texts) + index - 1 if index else NO_PARENT for index in range(len(turns))]
            texts += turns
        masked_texts = iter(self.mask_texts(texts, counts, parents))
        return [list(itertools.islice(masked_texts, len(turns))) for turns in dialogues]

    def mask_texts(
        self, texts: Sequence[str], counts: Counter[str] | None = None, parents: Sequence[int] | None = None
    ) -> list[str]:
        """Mask a batch. `parents` has the index of the earlier text that each one answers, or `NO_PARENT`."""
        masked_texts = list(texts)
        if not self._detectors or not texts:
            return masked_texts
        parents = [NO_PARENT] * len(texts) if parents is None else parents
        prefilter = Prefilter(texts, parents)
        selections = np.array([detector.select_texts(prefilter) for _, detector in self._detectors]).T

        @functools.lru_cache(maxsize=64)
        def normalize_turn(index: int) -> NormalizedText:
            return NormalizedText(masked_texts[index], has_spelled_digits=False)

        for index in np.flatnonzero(selections.any(axis=1)).tolist():
            detectors = list(itertools.compress(self._detectors, selections[index].tolist()))
            ancestors = list(itertools.islice(_iter_ancestors(parents, index), HISTORY_LENGTH))
            history = list(map(normalize_turn, ancestors))
            # A replacement changes the context of the remaining values. Repeating makes masking idempotent.
            for _ in range(_MAX_PASSES):
                text = NormalizedText(masked_texts[index], prefilter.has_spelled_digits.item(index), history)
                if not (spans := _find_spans(text, detectors)):
                    break
                masked_texts[index] = _replace_spans(masked_texts[index], spans)
                if all(rule == "name" for _, _, rule in spans):
                    detectors = [(rule, detector) for rule, detector in detectors if rule != "name"]
                if counts is not None:
                    counts.update(rule for _, _, rule in spans)
        return masked_texts


def _iter_ancestors(parents: Sequence[int], index: int) -> Iterator[int]:
    while (index := parents[index]) != NO_PARENT:
        yield index


def _find_spans(text: NormalizedText, detectors: list[tuple[str, Detector]]) -> list[tuple[int, int, str]]:
    """Return disjoint spans with their rules. Overlapping spans merge under the rule of the longest, then the first."""
    candidates = sorted(
        (*(span if detector.has_source_spans else text.get_source_span(span)), priority)
        for priority, (_, detector) in enumerate(detectors)
        for span in detector.iter_spans(text)
    )
    spans: list[tuple[int, int, str]] = []
    best_score = 0, 0
    for start, end, priority in candidates:
        rule, score = detectors[priority][0], (end - start, -priority)
        if spans and start < spans[-1][1]:
            start, previous_end, previous_rule = spans.pop()
            end, rule, score = (
                max(end, previous_end),
                rule if score > best_score else previous_rule,
                max(score, best_score),
            )
        spans.append((start, end, rule))
        best_score = score
    return spans


def _replace_spans(text: str, spans: list[tuple[int, int, str]]) -> str:
    text, parts, position = unicodedata.normalize("NFC", text), [], 0
    for start, end, rule in spans:
        parts += [text[position:start], PLACEHOLDER_BY_RULE[rule]]
        position = end
    return "".join(parts) + text[position:]
