"""Bank accounts: account numbers, sort codes, routing numbers, IBANs and BICs."""

import re
from collections.abc import Iterator

import numpy as np

from tercet.privacy.detectors.numbers import (
    DATE_OR_HOURS,
    extract_digits,
    find_values,
    is_round_number,
    iter_labelled_values,
)
from tercet.privacy.normalization import NormalizedText, Span
from tercet.privacy.prefilter import Prefilter

_IBAN = (
    r"(?<![a-z0-9])[a-z]{2} ?[0-9]{2}[ -]?(?:[a-z]{4}(?![a-z]{2}))?"
    r"(?:[ -]?(?:[a-z]{0,3}[0-9])+[a-z]{0,3}(?![a-z0-9])){1,9}"
)
_BIC = r"(?:swift|bic)(?: code)?(?: is|[:=는은])? ?([a-z]{6}[a-z0-9]{2}(?:[a-z0-9]{3})?)(?![a-z0-9])"
_SORT_CODE_AND_NUMBER = (
    r"[0-9]{6} [0-9]{8}|(?:[0-9]{2}[- ]){2}[0-9]{2}[ /]+[0-9]{8}|[0-9]{8}[ /]+[0-9]{2}(?:[- ][0-9]{2}){2}"
)
_SORT_CODE_NEAR_NUMBER = r"(?<![0-9-])([0-9]{2}-[0-9]{2}-[0-9]{2})[^0-9-]{1,20}([0-9]{8})(?![0-9])"
_KOREAN_FORMAT = r"(?!0[1-7][0-9]?-[0-9]{3,4}-[0-9]{4}$)[0-9]{3,6}(?:-[0-9]{1,8}){2,3}|[1-9][0-9]{13,19}"
_PHONE_FORMAT = r"01[0-9]\D*[0-9]{4}\D*[0-9]{4}"


def select_texts(prefilter: Prefilter) -> np.ndarray:
    return prefilter.has_long_number | prefilter.has_words("bic") | (prefilter.has_words("swift") & prefilter.is_short)


def iter_spans(text: NormalizedText) -> Iterator[Span]:
    yield from (match.span() for match in text.iter_matches(_IBAN) if _is_iban(match[0]))
    for match in text.iter_matches(_BIC):
        if text.cased[slice(*match.span(1))].isupper() or re.search(r"[0-9]|xxx$|^....(?:gb|de|fr|us|kr)", match[1]):
            yield match.span(1)
    yield from (match.span(index) for match in text.iter_matches(_SORT_CODE_NEAR_NUMBER) for index in (1, 2))
    for start, end in find_values(text):
        value = text.lower[start:end]
        digits = extract_digits(value)
        is_unlabelled_account = len(digits) >= 11 and re.fullmatch(f"{_SORT_CODE_AND_NUMBER}|{_KOREAN_FORMAT}", value)
        is_international_phone = text.get_prefix(start, 1) == "+" or re.match("1-[0-9]{3}-|00[1-9]|82-", value)
        if is_unlabelled_account and not is_round_number(digits) and not is_international_phone:
            yield start, end
    for span, value, digits, is_weak, distance in iter_labelled_values(text, "account", 3):
        is_sort_code = re.fullmatch(r"[0-9]{2}([- .])[0-9]{2}\1[0-9]{2}", value)
        is_long = (
            len(digits) >= (8 if is_weak else 6)
            or (distance <= (12 if len(digits) > 4 else 1) and not is_weak)
            or is_sort_code
        )
        is_phone = text.get_prefix(span[0], 1) == "+" or (is_weak and re.fullmatch(_PHONE_FORMAT, value))
        if (
            is_long
            and not is_phone
            and not re.fullmatch(DATE_OR_HOURS, value)
            and (is_sort_code or not is_round_number(digits))
        ):
            yield span


def _is_iban(value: str) -> bool:
    """Accept a valid checksum (ISO 13616), or a mistyped IBAN of a country where it is in everyday use."""
    compact = re.sub("[ -]", "", value)
    if not 15 <= len(compact) <= 34:
        return False
    remainder = int("".join(str(int(character, 36)) for character in compact[4:] + compact[:4])) % 97
    return remainder == 1 or re.match("gb|de|fr|es|nl|ie|ch|pt|pl|se|dk|fi|(?:it|be|at|no)[0-9]", value) is not None
