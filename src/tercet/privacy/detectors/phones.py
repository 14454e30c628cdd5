"""Phone numbers in international format, and in the national format of a region that is not known."""

import functools
import itertools
import re
from collections.abc import Iterator

import numpy as np

from tercet.privacy.detectors.numbers import (
    DATE_OR_HOURS,
    blank_non_identifiers,
    extract_digits,
    is_quantity,
    is_round_number,
    iter_labelled_values,
)
from tercet.privacy.normalization import NormalizedText, Span
from tercet.privacy.prefilter import Prefilter

_RUN = (
    r"(?=[0-9+(])(?<![0-9])(?![1-9]\) )(?:\(?\+ ?|\((?=[0-9]{1,5}\)))?[0-9]"
    r"(?:(?:[-./_~*() ]{0,3}|에 ?| ?다시 ?)[0-9]){6,}"
)
_MENTION = r"@(\+[0-9]{7,})"
_MIN_DIGITS, _MAX_DIGITS = 7, 15
# These formats are accepted even if the number is not assigned, since a mistyped number is still private.
_KNOWN_FORMAT = (
    r"(?:1[-. ]?)?(?:\([0-9]{3}\)[-. ]{0,3}|[0-9]{3}[-./_ ]{1,3})[0-9]{3}[-./_ ]{0,3}[0-9]{4}"  # North America
    r"|1?[2-9][0-9]{9}|[2-9][0-9][0-9](?<!00)-(?![0-9][0-9][05]0)[0-9]{4}"
    r"|\(?(?:0\W{0,2}[1-9]|82\W?0?1)(?:\D{0,4}[0-9]){7,10}"  # a trunk prefix, or Korea's country code
)
_NUMBER_LIST = r"(?:[0-9]{1,3}-[0-9]{1,3} ?)+|(?:[0-9]{1,2}/[0-9]{1,2}[ ~-]*)+|(?:[0-9]{1,3}0[ /-]+)+[0-9]+0"


def select_texts(prefilter: Prefilter) -> np.ndarray:
    return prefilter.has_long_number


def iter_spans(text: NormalizedText) -> Iterator[Span]:
    yield from (match.span(1) for match in text.iter_matches(_MENTION))
    for run in re.finditer(_RUN, blank_non_identifiers(text)):
        if not is_quantity(text, run.span()):
            yield from _split_run(text, run)
    for span, value, digits, is_weak, distance in iter_labelled_values(text, "phone", _MIN_DIGITS - 1):
        is_plausible = len(digits) <= _MAX_DIGITS and not is_round_number(digits)
        is_near = len(digits) >= _MIN_DIGITS or (distance <= 12 and not is_weak)
        if is_plausible and is_near and not re.fullmatch(r"(?:[0-9]{1,2}-[0-9]{1,2} ?){1,5}|.*[a-z].*", value):
            yield span[0] - (text.get_prefix(span[0], 1) in ("+", "(")), span[1]


def _split_run(text: NormalizedText, run: re.Match[str]) -> Iterator[Span]:
    """Yield the phone numbers in a run of digit groups, which may hold several, or other numbers next to one."""
    words = [match.span() for match in re.compile(r"[(+]*(?:(?<=\+) )?[0-9]+").finditer(run.string, *run.span())]
    digit_counts = list(itertools.accumulate(len(extract_digits(run.string[start:end])) for start, end in words))
    remaining_digit_counts = [digit_counts[-1] - count for count in digit_counts]
    first = 0
    while first < len(words):
        start = words[first][0]
        # Prefer the longest number, unless it leaves too few digits for the next one.
        last_indices = range(min(first + _MAX_DIGITS, len(words)) - 1, first - 1, -1)
        for last in sorted(last_indices, key=lambda index: 0 < remaining_digit_counts[index] < 9):
            end = words[last][1]
            is_delimited = all(
                index in run.span() or run.string[index + offset] in " /" for index, offset in ((start, -1), (end, 0))
            )
            if is_delimited and _is_phone_number(text, (start, end), (start, end) == run.span()):
                yield start, end
                first = last
                break
        first += 1


def _is_phone_number(text: NormalizedText, span: Span, is_complete_run: bool) -> bool:
    value, prefix = text.lower[span[0] : span[1]], text.get_prefix(span[0], 1)
    digits = extract_digits(value)
    if not _MIN_DIGITS <= len(digits) <= _MAX_DIGITS + 2:
        return False
    if "+" in value or (value.startswith("00") and len(digits) > 10) or (prefix == "@" and value.isdecimal()):
        is_single_number = is_complete_run and 10 <= len(digits.removeprefix("00")) <= 12
        return (
            is_single_number
            or _is_possible_international(digits.removeprefix("00"))
            or (is_complete_run and len(digits) >= 10)
        )
    if is_round_number(digits) or re.fullmatch(_NUMBER_LIST, value):
        return False
    if re.fullmatch(_KNOWN_FORMAT, value):
        return is_complete_run or value[0] in "0(" or not re.fullmatch(r"1 .*", value)
    is_in_identifier = re.search(r"[a-z=*]$|(?<!wa\.me)/$", text.get_prefix(span[0], 6))
    if not is_complete_run or is_in_identifier:
        return False
    if span[0] in text.spelled_starts:
        return len(set(digits)) > 2
    groups = re.findall("[0-9]+", value)
    is_date = re.fullmatch(DATE_OR_HOURS, value)
    is_list = (
        len(groups) > 2
        and max(map(len, groups)) < 3
        and (groups == sorted(groups, key=int) or len(set(map(len, groups))) > 1)
    )
    has_enough_digits = len(digits) >= 9 or (len(digits) == 8 and len(groups[0]) == 4 and not digits.endswith("00"))
    return has_enough_digits and not is_date and not is_list and _is_valid_in_any_region(digits)


def _is_possible_international(digits: str) -> bool:
    import phonenumbers

    try:
        number = phonenumbers.parse(f"+{digits}")
    except phonenumbers.NumberParseException:
        return False
    return phonenumbers.is_possible_number_with_reason(number) == phonenumbers.ValidationResult.IS_POSSIBLE


@functools.lru_cache(maxsize=4096)
def _is_valid_in_any_region(digits: str) -> bool:
    """Try `digits` as a national number of each calling code, and as an international one without its plus sign."""
    import phonenumbers

    if len(digits) > 10 and _is_possible_international(digits):
        return True
    # The regions' metadata is loaded on demand, so populous regions without a trunk prefix come first.
    calling_codes = dict.fromkeys([91, 86, 55, 52, 39, 34, 48, 852, 65, 49, *phonenumbers.COUNTRY_CODE_TO_REGION_CODE])
    return len(digits) <= 13 and any(
        phonenumbers.is_valid_number(phonenumbers.PhoneNumber(code, int(digits))) for code in calling_codes
    )
