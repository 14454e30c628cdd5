"""Payment cards: the number, the expiry date and the security code."""

import re
from collections.abc import Iterator

import numpy as np

from tercet.privacy.detectors.numbers import extract_digits, is_quantity, iter_labelled_values, list_nearby_labels
from tercet.privacy.normalization import NormalizedText, Span
from tercet.privacy.prefilter import Prefilter

_GROUP = "[0-9*x]{4}"
_NUMBER = (
    rf"[0-9](?<![0-9][0-9])(?<![0-9][.-][0-9])(?:[0-9]{{3}}(?P<separator>[-./_,\n ]{{1,3}})"
    rf"(?:{_GROUP}[-./_,\n ]{{1,3}}{_GROUP}[-./_,\n ]{{1,3}}[0-9]{{4}}|[0-9]{{6}}(?P=separator)[0-9]{{4,5}})"
    r"|[0-9]{12,18}|(?: ?[0-9]){14,15})(?![0-9])"
)
_EXPIRY = r"(?:0?[1-9]|1[0-2])(?: ?[/.-] ?| |월 ?)?(?:20)?[2-4][0-9]년?|(?:20)?[2-4][0-9]년 ?[01]?[0-9]월"
_MONTH_EXPIRY = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6} '?(?:20)?[2-4][0-9]"
_DETAIL = rf"(?<![0-9$£€/:-])(?<![0-9][.,])(?:{_EXPIRY}|{_MONTH_EXPIRY}|(?P<code>[0-9]{{3,4}}))(?![0-9]|[/:,.-][0-9])"
_MAX_DETAIL_DISTANCE = 30


def select_texts(prefilter: Prefilter) -> np.ndarray:
    return prefilter.has_long_number | (prefilter.has_digits(2) & prefilter.has_label("card", "card-detail"))


def iter_spans(text: NormalizedText) -> Iterator[Span]:
    numbers = [match.span() for match in text.iter_matches(_NUMBER) if _is_card_number(text, match)]
    for span, _, digits, _, distance in iter_labelled_values(text, "card", 4):
        is_ending = re.search(
            r"(?:end(?:s|ing)(?: in| with)?|last (?:4|four)\D*|[끝뒷뒤] ?\w*) ?$", text.get_prefix(span[0], 24)
        )
        if 12 <= len(digits) <= 19 or (distance <= _MAX_DETAIL_DISTANCE and is_ending):
            numbers.append(span)
    yield from numbers
    number_ends = {end for _, end in numbers}
    if not numbers and not any(label.kind == "card-detail" for turn in (text, *text.history) for label in turn.labels):
        return
    for match in text.iter_matches(_DETAIL):
        start, end = match.span()
        follows_number = not number_ends.isdisjoint(range(start - _MAX_DETAIL_DISTANCE, start + 1))
        if not is_quantity(text, match.span()) and (follows_number or _has_detail_label(text, match)):
            number_ends.add(end)
            yield start, end


def _has_detail_label(text: NormalizedText, match: re.Match[str]) -> bool:
    labels = list_nearby_labels(text, match.span(), "card-detail")
    has_card_label = bool(list_nearby_labels(text, match.span(), "card"))
    is_year = re.fullmatch("20[0-9][0-9]", match[0]) is not None
    return not is_year and any(
        distance <= _MAX_DETAIL_DISTANCE
        and (not label.is_weak or has_card_label or (len(match[0]) == 3 and distance < 8))
        for label, distance in labels
    )


def _is_card_number(text: NormalizedText, match: re.Match[str]) -> bool:
    """Apply the Luhn check to an ungrouped number. Accept a grouped one, even if mistyped, unless it lists years."""
    if match["separator"]:
        return not all(re.fullmatch(r"(19|20)\d\d|[1-9]\d00", group) for group in re.findall("[0-9]+", match[0]))
    digits = extract_digits(match[0])
    terms = (sum(divmod(int(digit) * (1 + index % 2), 10)) for index, digit in enumerate(reversed(digits)))
    is_amount = digits.endswith("00000") or is_quantity(text, match.span())
    return sum(terms) % 10 == 0 and digits[0] in "234569" and not is_amount
