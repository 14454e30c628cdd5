"""Passwords: a distinctive string near a label, or plain words where the sentence gives them as the password."""

import re
from collections.abc import Iterator

import numpy as np

from tercet.privacy.detectors.codes import extend_over_keys
from tercet.privacy.detectors.numbers import ENGLISH_UNIT, blank_non_identifiers, has_unit, list_nearby_labels
from tercet.privacy.detectors.passphrases import iter_passphrase_spans
from tercet.privacy.normalization import NormalizedText, Span
from tercet.privacy.prefilter import Prefilter

_STRING = r"(?<![!-~])(?=[!-~]{0,100}[0-9!@#$%^&*_A-Z])[!-~]{4,100}+(?![!-~])"
_MIXED_SCRIPT_STRING = (
    r"(?<!\S)(?!비번|비밀|암호|패스|현관|번호|와이파이|와파|pw|pass)"
    r"(?:[가-힣]{2,8}|[a-z]{2,20}[가-힣]{1,8})[0-9]{2,}[!-~]*"
)
# Words, digits and a symbol, with a capital letter, need no label: Summer2024!
_COMPLEX_STRING = (
    r"(?<![!-~])(?=[!-~]{0,30}[A-Z])(?=[!-~]{0,30}[a-z]{2})(?=[!-~]{0,30}[0-9])"
    r"(?=[!-~]{0,30}(?:[!#$%^*][A-Za-z0-9]|[0-9]{2}[!@#$*]))[A-Za-z0-9!@#$%^*_]{8,30}(?![!-~])"
)
_LEADING_LABEL = r"(?i)(?:[a-z_]{0,20}(?:pass(?:word|wd)?|pwd?)[:=]+|pw-|[(\[\"':=>-])*"
_ORDINARY_STRING = (
    rf"[0-9.]+(?:st|nd|rd|th|s|g|k|p|x|-?{ENGLISH_UNIT})[a-z-]*|wpa2?-?\w*|802\.11\w*|wi-?fi[0-9]?|covid-?19|1password"
    r"|(?:win(?:dows)?|ios|iphone|ps|xbox|galaxy|sha|md|utf|base|mp)-?[0-9]{1,3}|.*(?:://|www\.).*"
    r"|.*\.(?:com|net|org|kr)\b.*"
    r"|&[a-z]+;.*|@[a-z_]+"
)
_MAX_WEAK_DISTANCE = 45


def select_texts(prefilter: Prefilter) -> np.ndarray:
    return prefilter.has_label("password") | (prefilter.is_short & prefilter.has_digits(1))


def iter_spans(text: NormalizedText) -> Iterator[Span]:
    if len(text.lower) <= 100:
        yield from (match.span() for match in re.finditer(_COMPLEX_STRING, text.cased))
    if not any(label.kind == "password" for turn in (text, *text.history) for label in turn.labels):
        return
    for match in re.finditer(_STRING, text.cased):
        prefix = re.match(_LEADING_LABEL, match[0])
        start = match.start() + (prefix.end() if prefix else 0)
        span = start, start + len(text.cased[start : match.end()].rstrip(".,;:?)]\"'~"))
        if _is_password(text, span):
            yield extend_over_keys(text, span)
    for match in text.iter_matches(None, _MIXED_SCRIPT_STRING):
        labels = list_nearby_labels(text, match.span(), "password")
        if any(not label.is_weak for label, _ in labels) and not has_unit(text, match.end()):
            yield match.span()
    yield from iter_passphrase_spans(text)


def _is_password(text: NormalizedText, span: Span) -> bool:
    value = text.cased[span[0] : span[1]]
    labels = list_nearby_labels(text, span, "password")
    if len(value) < 4 or not labels or re.fullmatch(_ORDINARY_STRING, value.lower()):
        return False
    is_weak, distance = min((label.is_weak, distance) for label, distance in labels)
    if is_weak and distance > _MAX_WEAK_DISTANCE:
        return False
    if not re.search("[A-Za-z]", value):
        number = blank_non_identifiers(text)[span[0] : span[1]]
        is_year = re.fullmatch("(?:19|20)[0-9][0-9]", value) and text.get_prefix(span[0], 3) == "in "
        is_counted = has_unit(text, span[1]) or text.lower[span[1] : span[1] + 1] in ("호", "동")
        return len(re.findall("[0-9]", number)) >= (8 if is_weak else 4) and not is_year and not is_counted
    if re.search("[0-9]", value):
        return len(value) >= (6 if is_weak else 4)
    has_symbol = re.search(r"[A-Za-z][!@#$%^&*_]+[A-Za-z]|[A-Za-z]{4}[!*^]*[@#$%&]|^[!@#$][A-Za-z]{4}", value)
    is_camel_case = not is_weak and distance <= 25 and len(value) >= 8 and re.search("[a-z]{2}[A-Z][a-z]", value)
    return len(value) >= 6 and bool(has_symbol or is_camel_case)
