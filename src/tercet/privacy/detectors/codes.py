"""PINs, one-time codes and door codes."""

import re
from collections.abc import Iterator

import numpy as np

from tercet.privacy.detectors.numbers import LabelledValue, is_round_number, iter_labelled_values
from tercet.privacy.normalization import NormalizedText, Span
from tercet.privacy.prefilter import Prefilter

_MAX_DIGITS = 12
_MAX_WEAK_DISTANCE = 40
_OTHER_NUMBER_PREFIX = (
    r"\b(?:(?:error|status|area|exit|country|dress|source|promo|discount|tax|http|zip|post|postal|dialling) ?code"
    r"(?: is| was)?|room|flight|flight is|bus|route|platform|page|year|since|in the|port|version|for|about|around"
    r"|by|of|gate)\W{1,2}$"
    r"|(?:에러|오류|할인|쿠폰) ?(?:코드)?\w? ?$"
)
_KEYPAD_SEQUENCE = r"(?<![\w#*])(?:[#*][0-9]{3,8}[#*]|[0-9]{4,8}#|#[0-9]{3,4}[#*][0-9]{4}[#*]?)(?![a-z0-9#*])"
_KOREAN_KEY_NAME = "(?:별표?|샵|우물정자?|열쇠|종|호출)"
_PARTIAL_PIN = r"(?:비번|비밀 ?번호) ?[앞뒤뒷] ?(?:[두2] ?자리)?[은는:]? ?([0-9]{2})(?![0-9자])"


def select_texts(prefilter: Prefilter) -> np.ndarray:
    return prefilter.has_label("code") & (prefilter.has_number | (prefilter.is_short & prefilter.has_digits(2)))


def iter_spans(text: NormalizedText) -> Iterator[Span]:
    yield from (match.span() for match in text.iter_matches(_KEYPAD_SEQUENCE))
    yield from (match.span(1) for match in text.iter_matches(None, _PARTIAL_PIN))
    for span, value, digits, _, distance in iter_labelled_values(text, "phone", 6):
        if len(value) == len(digits) == 6 and distance <= 10 and not is_round_number(digits):
            yield span  # "the number they sent": too short for a phone number
    for labelled_value in iter_labelled_values(text, "code", 2):
        if _is_code(text, labelled_value):
            start, end = labelled_value.span
            affix = re.match(r"(?:pin|code|otp)(?=[0-9])", labelled_value.value)
            letter = re.search(r"(?<![a-z])[a-z]-$", text.get_prefix(start, 3))  # as in "G-482913"
            yield extend_over_keys(text, (start + (affix.end() if affix else -2 * bool(letter)), end))


def extend_over_keys(text: NormalizedText, span: Span) -> Span:
    """Include the names of the keypad's symbol keys before and after a code: "열쇠 1004 종"."""
    key_name = _KOREAN_KEY_NAME if text.has_hangul else r"(?:star|hash|pound)\b"
    prefix = re.search(rf"(?<!\w){key_name} ?$", text.get_prefix(span[0], 7))
    suffix = re.compile(rf"(?: ?{key_name} ?[0-9]{{3,6}})?(?: ?{key_name}(?![로일거]))?").match(text.lower, span[1])
    return span[0] - (len(prefix[0]) if prefix else 0), suffix.end() if suffix else span[1]


def _is_code(text: NormalizedText, labelled_value: LabelledValue) -> bool:
    (start, end), value, digits, is_weak, distance = labelled_value
    prefix = text.get_prefix(start, 24)
    if len(digits) > _MAX_DIGITS or re.match(r"[호층동]", text.lower[end : end + 1]):
        return False
    if len(digits) > 8 and re.match(r"01[0-9]|07|[0-9]{3}\W[0-9]{3}\W[0-9]{4}", value):
        return False  # a phone number
    follows_label = re.search(
        r"(?:code|pin|combo|combination|lock|safe|코드|번호)(?:'?s| is| was| to|[은는])?[ :=]*$", prefix
    )
    if len(digits) == 2:
        return bool(follows_label) and len(value) >= 5 and value.isalnum()
    if re.search(_OTHER_NUMBER_PREFIX, prefix) and not (prefix.endswith("gate ") and len(digits) > 3):
        return False
    if not is_weak:
        return len(digits) > 3 or distance <= 20
    is_year = re.fullmatch("(?:19|20)[0-9][0-9]", value) and re.search(r"\b(?:in|from|until|the|a|to) $", prefix)
    is_plausible = len(digits) > 3 and "/" not in value and not is_round_number(digits) and not is_year
    return bool(follows_label) or (is_plausible and distance <= _MAX_WEAK_DISTANCE)
