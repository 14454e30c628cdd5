"""Identity numbers: Korean resident numbers; and national ids, driving licences and passports."""

import re
from collections.abc import Iterator

import numpy as np

from tercet.privacy.detectors.numbers import is_quantity, is_round_number, iter_labelled_values
from tercet.privacy.lexicon import FUNCTION_WORDS
from tercet.privacy.normalization import NormalizedText, Span
from tercet.privacy.prefilter import Prefilter

_RESIDENT_NUMBER = (
    r"[0-9](?<![0-9][0-9])[0-9](?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01])"
    r"(?:[-./_~ ]{0,3}[1-8](?:[0-9]{6}|[0-9]{0,5}[*x]{1,6})|-[1-8])(?![0-9]|-[0-9])"
)
_KNOWN_FORMAT = (
    r"(?<![a-z0-9-])(?:[0-9]{3}(?P<separator>[- ])[0-9]{2}(?P=separator)[0-9]{4}"  # US social security
    r"|[a-z]{2} ?(?:[0-9]{2} ?){3}(?:[b-d]|(?<! )a|a(?! [a-z]))"  # UK national insurance
    r"|[a-z9]{5}[0-9]{6}[a-z9]{2}[0-9][a-z]{2}"  # UK driving licence
    r"|[12][0-9]-[0-9]{2}-[0-9]{6}-[0-9]{2}|[msrgd](?:[0-9]{8}|[0-9]{3}[a-z][0-9]{4})"  # Korean licence and passport
    r"|p[0-9]{12}|[0-9]{3}\.[0-9]{3}\.[0-9]{3}-[0-9]{2}|[stfg][0-9]{7}[a-z]"  # Korean customs code, CPF, NRIC
    r")(?![a-z0-9]|-[0-9])"
)


def select_resident_texts(prefilter: Prefilter) -> np.ndarray:
    return prefilter.has_long_number


def iter_resident_spans(text: NormalizedText) -> Iterator[Span]:
    return (match.span() for match in text.iter_matches(_RESIDENT_NUMBER) if not is_quantity(text, match.span()))


def select_texts(prefilter: Prefilter) -> np.ndarray:
    return prefilter.has_long_number | (
        (prefilter.has_number | (prefilter.is_short & prefilter.has_digits(3))) & prefilter.has_label("id")
    )


def iter_spans(text: NormalizedText) -> Iterator[Span]:
    yield from (match.span() for match in text.iter_matches(_KNOWN_FORMAT) if match[0][:2] not in FUNCTION_WORDS)
    for (start, end), value, digits, is_weak, distance in iter_labelled_values(text, "id", 3):
        is_alphanumeric = len(value) >= 8 and re.search("[a-z]", value) and distance <= 25
        is_partial = (
            len(digits) == 4
            and re.search(r"last (?:4|four)\b|end(?:s|ing)\b|[끝뒷뒤]", text.get_prefix(start, 30))
            and not is_weak
        )
        if not (
            is_alphanumeric or is_partial or (len(digits) >= (8 if is_weak else 6) and not is_round_number(digits))
        ):
            continue
        # A series can be set off from the number: "K 1234567", "서울 12-345678-90", "12345678 Z".
        series = re.search(
            r"(?<![\w'])(?:[a-z]{1,2}[ -]|[a-z]{3,5}-|(?:서울|부산|경기|인천|대구|엠|에스) ?)$",
            text.get_prefix(start, 7),
        )
        if series and series[0].strip() not in {*FUNCTION_WORDS, "ni", "dl", "nr", "ss"}:
            start -= len(series[0])
        suffix = re.match(r"[ -][b-hj-tv-z](?![a-z'])", text.lower[end : end + 3])
        yield start, end + 2 * bool(suffix)
