"""What the detectors of numbers share: exclusion of dates and quantities, and association of values with labels."""

import bisect
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from tercet.privacy.labels import Label
from tercet.privacy.normalization import MASKED, NormalizedText, Span

_DAY, _MONTH, _YEAR = "(?:[0-2]?[0-9]|3[01])", "(?:0?[1-9]|1[0-2])", "(?:19|20)[0-9][0-9]"
_NON_IDENTIFIER = (
    r"(?=[0-9$€£₩¥])(?<![0-9])(?:[$€£₩¥] ?[0-9]+(?:[.,][0-9]{1,3}(?![0-9])| 000| [0-9]00\b)*"  # price
    r"|(?<![0-9][-./])(?:"
    rf"{_YEAR}(?P<a>[-/]|\. ?){_MONTH}(?P=a){_DAY}|{_DAY}(?P<b>[-./]){_DAY}(?P=b){_YEAR}|{_DAY}/{_DAY}/[0-9][0-9]"
    r"|[0-2]?[0-9]:[0-5][0-9](?::[0-5][0-9])?|[0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?"  # time, thousands
    r"|[1-9][0-9]{0,2}(?:\.[0-9]{3})+,[0-9]+|(?:[0-9]\.[0-9]+|[0-9]+\.[0-9][0-9]?)"  # decimal
    r"|(?![0-9]\.[0-9]\.[0-9]\.[0-9](?![0-9]))(?:(?:25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])\.){3}[0-9]{1,3}"
    r"|97[89]-[0-9]-[0-9-]{9,10}-[0-9]"  # IP address, ISBN
    rf"|{_YEAR}(?:(?: ?[-/] ?| ){_YEAR})+|1[4-9][0-9][0-9][-~–]1[4-9][0-9][0-9]|{_YEAR}~{_YEAR}"
    rf"|[0-9]{{1,2}}\.[0-9]\.[0-9]+(?:(?<=[0-9]{{2}})\.[0-9]+)?"  # years, version
    r")(?![0-9]|[-./][0-9]))"
)
ENGLISH_UNIT = (
    r"(?:%|[€£$]|(?:won(?!')|dollars?|bucks|pounds?|quid|euros?|yuan|rmb|yen|usd|gbp|eur|krw|cents?|grand|percent|"
    r"thousand|million|billion|points?|people|times|steps|words|lines|pages|miles?|met(?:er|re)s?|feet|ft|km|kg|lbs?|"
    r"[kmgt]b|[mg]hz|[mg]bps|secs|seconds?|min(?:ute)?s?|h(?:ou)?rs?|days?|weeks?|months?|years?|[ap]\.?m|o'clock|"
    r"digits?|char(?:acter)?s|calories|blocks?|bed(?:room)?s?)(?![a-z0-9]))"
)
KOREAN_UNIT = (
    r"(?:원(?![하래본해인한])|[만천억]\s?원|만(?![ 가-힣])|달러|년|월(?!요)|일(?![단요])|시간|시(?![도작])"
    r"|분(?!명)|초(?![기대])|개|명(?!의)|"
    r"살(?![아어고])|장(?!소)|회(?![사의])|점(?!심)|등(?!록)|위(?![치에])|퍼|프로|미터|킬로|키로|자리|줄(?!게)"
    r"|글자|인분|마리|칼로리|포인트|번째|잔|권|박(?![가-힣]{2}))"
)
DATE_OR_HOURS = rf"{_YEAR}(?:0[1-9]|1[0-2])[0-3][0-9]|[0-2][0-9][03]0 ?[-~] ?[0-2][0-9][03]0"
_SEPARATOR = r"(?: ?[-._~] ?|/| {1,2}|(?<=[0-9]{2})\) ?-?|(?<!\)) ?\()"
_CHUNK = r"[a-z]{0,12}+[0-9][a-z0-9]{0,40}+"
_VALUE = rf"(?<![a-z0-9])[#*]?{_CHUNK}(?:(?:{_SEPARATOR}|[*#]){_CHUNK}){{0,20}}[#*]{{0,8}}"
_MAX_CHARS_AFTER_LABEL, _MAX_CHARS_BEFORE_LABEL = 70, 45
_MAX_ANSWER_CHARS = 200


class LabelledValue(NamedTuple):
    span: Span
    value: str
    digits: str
    is_weak: bool  # all labels of the value are weak
    distance: int  # characters to the nearest label; for a label in an earlier turn, characters around the value


def extract_digits(text: str) -> str:
    return re.sub("[^0-9]", "", text)


def has_unit(text: NormalizedText, index: int) -> bool:
    """Return whether a unit of measure or a counter word starts at `index`, after an optional space."""
    suffix = text.lower[index : index + 14].removeprefix(" ")
    return bool(re.match(ENGLISH_UNIT, suffix) or (text.has_hangul and re.match(KOREAN_UNIT, suffix)))


def is_quantity(text: NormalizedText, span: Span) -> bool:
    """Return whether the number is ungrouped, in thousands or a range, and has a unit."""
    value = text.lower[span[0] : span[1]]
    is_plain = re.fullmatch(r"\+?[1-9][0-9]*|\+?[0-9]{1,3}(?:[ .][0-9]{3})+|[0-9]{1,4} ?[-~] ?[0-9]{1,4}", value)
    return bool(is_plain) and has_unit(text, span[1])


@functools.lru_cache(maxsize=1)
def blank_non_identifiers(text: NormalizedText) -> str:
    """Return `text.lower` with `;` for each character of a date, time, price, decimal number or version."""
    return re.sub(_NON_IDENTIFIER, lambda match: ";" * len(match[0]), text.lower)


@functools.lru_cache(maxsize=1)
def find_values(text: NormalizedText) -> list[Span]:
    """Return the spans of the runs of words that contain digits, without a trailing quantity."""
    spans = []
    for match in re.finditer(_VALUE, blank_non_identifiers(text)):
        start, end = match.span()
        head, _, tail = match[0].rpartition(" ")
        if re.fullmatch(rf"[0-9]+(?:st|nd|rd|th|s|k|{ENGLISH_UNIT})", tail) or is_quantity(
            text, (end - len(tail), end)
        ):
            end = start + len(head) * (not is_quantity(text, match.span()))
        if end - start >= 3:
            spans.append((start, end))
    return spans


def list_nearby_labels(text: NormalizedText, span: Span, kind: str) -> list[tuple[Label, int]]:
    """Return the labels of `kind` that can refer to `span`, each with its distance in characters."""
    start, end = span
    first = bisect.bisect_left(text.labels, (start - _MAX_CHARS_AFTER_LABEL - 20,))
    last = bisect.bisect_left(text.labels, (end + _MAX_CHARS_BEFORE_LABEL,))
    labels = [
        (label, max(start - label.end, label.start - end, 0)) for label in text.labels[first:last] if label.kind == kind
    ]
    if len(text.lower) <= _MAX_ANSWER_CHARS:
        line = text.get_prefix(start, 80).rpartition("\n")[2] + text.lower[end:].partition("\n")[0]
        for age, turn in enumerate(text.history):
            # An older question accepts only a value that is almost alone on its line.
            if age == 0 or (len(line) <= 20 and MASKED not in text.history[age - 1].lower):
                offset = len(turn.lower) - _MAX_ANSWER_CHARS
                recent_labels = (label for label in turn.labels if label.kind == kind and label.start >= offset)
                accepts_weak = len(line) <= 25 and len(turn.lower) <= 120
                labels += [(label, len(line)) for label in recent_labels if accepts_weak or not label.is_weak]
    return labels


def iter_labelled_values(text: NormalizedText, kind: str, min_digits: int) -> Iterator[LabelledValue]:
    """Yield the values of at least `min_digits` digits near a label of `kind`, or in the answer to one."""
    for start, end in find_values(text):
        digits = extract_digits(text.lower[start:end])
        if len(digits) >= min_digits and (labels := list_nearby_labels(text, (start, end), kind)):
            is_weak, distance = min((label.is_weak, distance) for label, distance in labels)
            yield LabelledValue((start, end), text.lower[start:end], digits, is_weak, distance)


def is_round_number(digits: str) -> bool:
    """Return whether `digits` look like an amount, such as 1500 or 2500000."""
    return digits[0] != "0" and len(digits.rstrip("0")) <= min(4, len(digits) - 2, (len(digits) + 1) // 2)
