"""Parsing of the date and time formats of chat logs and spreadsheets."""

import datetime
import functools
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from tercet.corpus.readers.date_order import SECONDS_PER_DAY, count_inversions, select_day_first
from tercet.corpus.readers.locales import load_calendar_names, resolve_names, split_words
from tercet.progress import logger

# The patterns cover English and East Asian timestamps without Babel. `parse_timestamp` covers all locales.
_MONTHS = split_words("January February March April May June July August September October November December")
_MONTH = rf"(?i:{'|'.join(month[:3] for month in _MONTHS)})[a-zA-Z]*\.?"
_DAY_PERIOD = r"(?i:[ap]\.?\s?m\.?)|오전|오후|凌晨|清晨|早上|上午|中午|下午|傍晚|晚上|午前|午後|vorm\.|nachm\."
_COMMON_DAY_PERIODS = {  # the hour of the midpoint of each
    **dict.fromkeys(("am", "오전", "凌晨", "清晨", "早上", "上午", "午前", "vorm"), 6),
    **dict.fromkeys(("pm", "오후", "下午", "傍晚", "晚上", "午後", "nachm"), 18),
    "中午": 12,
}

DATE = (
    r"(?:\d{1,4}\s?[-/.년年]\s?\d{1,2}\s?[-/.월月]\s?\d{1,4}[.일日]?"
    rf"|{_MONTH}\s\d{{1,2}},?\s\d{{4}}|\d{{1,2}}[\s-]{_MONTH},?[\s-]\d{{2,4}})"
)
TIME = rf"(?:(?:{_DAY_PERIOD})\s?)?\d{{1,2}}[:.]\d\d(?:[:.]\d\d)?(?:\s?(?:{_DAY_PERIOD}))?"
DATE_TIME = rf"(?P<date>{DATE})(?:,?\s(?:at|à|um|klo|kl\.|a las)|,|\s-)?\s(?P<time>{TIME})"

BIDI_MARKS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069\ufeff"
DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe58\ufe63\uff0d"

_PUNCTUATION = str.maketrans(dict.fromkeys(BIDI_MARKS) | dict.fromkeys(DASHES, "-") | {"\u2236": ":", "\u066b": "."})
_COMMON_TIMESTAMP = re.compile(DATE_TIME)
_CLOCK = re.compile(r"(?<![0-9])([0-9]{1,2})(?:[:.]| ?h ?)([0-9]{2})(?:(?:[:.]| min )([0-9]{2}))?(?![0-9])")
_CELL = re.compile(
    rf"(?:[A-Za-z]+day,? |[A-Z][a-z]{{2}},? )?(?P<date>{DATE})"
    rf"(?:(?:,? at|,| -)?[\sT]+(?P<time>{TIME})(?:\.\d+)?(?: ?(?:[A-Z]{{1,4}}|[-+]\d\d:?\d\d))?)?"
)
_FIELD_ORDERS = ((2, 1, 0), (2, 0, 1), (0, 1, 2))  # the indices of the year, month and day in DMY, MDY and YMD
_EPOCH_ORDINAL = datetime.date(1970, 1, 1).toordinal()
_BUDDHIST_YEARS = range(2550, 2580)  # 2007 to 2036
_PERSIAN_YEARS = range(1385, 1425)  # 2006 to 2045
_PERSIAN_EPOCH = -492_634
_MAX_TIMESTAMP_CHARS = 100
_EPOCH_SERIAL_DATE = 25_569  # 1970-01-01 as a spreadsheet's serial date


class Timestamp(NamedTuple):
    date: str
    time: str


class ParsedTimes(NamedTuple):
    times: list[float | None]  # Unix times, with None for an invalid date or time
    is_dated: bool  # see `Message.is_dated`


def to_unix_time(value: datetime.datetime) -> float:
    """Convert `value` to seconds, treating a naive time as UTC."""
    return (value if value.tzinfo else value.replace(tzinfo=datetime.UTC)).timestamp()


def parse_iso_or_unix_time(text: str) -> float | None:
    """Convert an ISO 8601 time, or a Unix time in seconds or milliseconds, to seconds. Return `None` for other text."""
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text) / (1000 if float(text) > 1e11 else 1)
    try:
        return to_unix_time(datetime.datetime.fromisoformat(text))
    except ValueError:
        return None


def parse_time_column(cells: Sequence[str], source_name: object = "the table") -> ParsedTimes:
    """Convert a table's column to Unix times, with `None` for a cell that is not a time."""
    times = [parse_iso_or_unix_time(cell) for cell in cells]
    if all(re.fullmatch(r"(?:[345]\d{4}(?:\.\d+)?)?", cell) for cell in cells):  # serial dates, which count days
        times = [None if days is None else round((days - _EPOCH_SERIAL_DATE) * SECONDS_PER_DAY) for days in times]
        return ParsedTimes(times, is_dated=True)
    timestamps = {row: value for row, cell in enumerate(cells) if times[row] is None and (value := _parse_cell(cell))}
    resolved = resolve_timestamps(list(timestamps.values()), source_name)
    for row, time in zip(timestamps, resolved.times, strict=True):
        times[row] = time
    return ParsedTimes(times, resolved.is_dated)


def _parse_cell(cell: str) -> Timestamp | None:
    if match := _CELL.fullmatch(normalize_characters(cell)):
        return Timestamp(match["date"], match["time"] or "0:00")
    return parse_timestamp(cell) or parse_timestamp(f"{cell} 0:00")


def normalize_characters(text: str) -> str:
    """Return `text` with ASCII digits, spaces and hyphens, and without directional marks."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text).translate(_PUNCTUATION)
    return re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)


def parse_timestamp(text: str) -> Timestamp | None:
    """Split `text` into a date and a time of day, in any locale. Return `None` if it contains anything else."""
    if len(text) > _MAX_TIMESTAMP_CHARS:
        return None
    text = normalize_characters(text).strip()
    if match := _COMMON_TIMESTAMP.fullmatch(text):
        return Timestamp(match["date"], match["time"])
    for clock in reversed(list(_CLOCK.finditer(text))):  # a date with dots resembles a clock
        before, after = re.split("([0-9]+)", text[: clock.start()]), re.split("([0-9]+)", text[clock.end() :])
        numbers = before[1::2] + after[1::2]
        if len(numbers) not in (2, 3) or max(map(len, numbers)) > 4 or (len(before) > 1 and len(after) > 1):
            continue
        if (names := _classify_words(tuple(before[::2]), tuple(after[::2]))) is not None:
            month, day_period = names
            time = ":".join(filter(None, clock.groups())) + (f" {day_period}" if day_period else "")
            if len(numbers) == 3 or month:
                return Timestamp("/".join(numbers) if len(numbers) == 3 else f" {month} ".join(numbers), time)
    return None


@functools.lru_cache(maxsize=4096)
def _classify_words(before: tuple[str, ...], after: tuple[str, ...]) -> tuple[str, str] | None:
    """Return the month and day period among the texts `before` and `after` the clock; `None` for an unknown word."""
    month = day_period = ""
    has_numeric_month = len(before) + len(after) == 5
    for index, text in enumerate(before + after):
        words = split_words(re.sub("^ ?[年月日년월일]", " ", text))
        while words:
            names = load_calendar_names()
            for length in range(len(words), 0, -1):
                name = "".join(words[:length])
                is_next_to_clock = index in (len(before) - 1, len(before))
                is_month = name in names.months and not has_numeric_month
                is_day_period = name in names.day_periods and is_next_to_clock
                if is_month and not (is_day_period and (month or not before[1:])):
                    month = max(name, month, key=len)  # `de` is a preposition, and a month in another language
                elif is_day_period:
                    day_period = day_period if day_period and name in names.literals else name
                elif name not in names.literals:
                    continue
                del words[:length]
                break
            else:
                return None
    return month, day_period


def resolve_timestamps(timestamps: Sequence[Timestamp], source_name: object) -> ParsedTimes:
    """Convert all `timestamps` of the file `source_name` to Unix times.

    The order of day, month and year is the one with the most valid dates, then the fewest out of sequence, then the
    smallest sum of intervals: swapping day and month turns intervals of days into months. If day-first and
    month-first order differ only in the last criterion, `select_day_first` decides.
    """
    dates = [date for date, _ in itertools.groupby(timestamp.date for timestamp in timestamps)]
    months, seconds = _resolve_months(set(dates)), _resolve_times_of_day({timestamp.time for timestamp in timestamps})

    def compute_cost(field_order: tuple[int, int, int]) -> tuple[int, int, int]:
        days = [day for date in dates if (day := _parse_date(date, field_order, months[date])) is not None]
        return -len(days), count_inversions(days), sum(abs(b - a) for a, b in itertools.pairwise(days))

    def convert_timestamps(field_order: tuple[int, int, int]) -> list[float | None]:
        days = {date: _parse_date(date, field_order, months[date]) for date in dates}
        return [
            None if (day := days[date]) is None or time not in seconds else day * SECONDS_PER_DAY + seconds[time]
            for date, time in timestamps
        ]

    costs = {field_order: compute_cost(field_order) for field_order in _FIELD_ORDERS}
    field_order, (day_first, month_first, year_first) = min(costs, key=costs.__getitem__), _FIELD_ORDERS
    times = convert_timestamps(field_order)
    if field_order == year_first or costs[day_first][:2] != costs[month_first][:2]:
        return ParsedTimes(times, is_dated=True)
    differing_dates = (
        d for d in dates if _parse_date(d, day_first, months[d]) != _parse_date(d, month_first, months[d])
    )
    if (example := next(differing_dates, None)) is None:
        return ParsedTimes(times, is_dated=True)
    readings = convert_timestamps(day_first), convert_timestamps(month_first)
    if (is_day_first := select_day_first(*readings, example, source_name)) is not None:
        return ParsedTimes(readings[0] if is_day_first else readings[1], is_dated=True)
    logger.warning(
        f"The dates in {source_name}, such as {example}, do not show whether the day or the month is first, so its "
        "dialogues get no dates. To keep them, write them like 2024-03-09, or export a longer period."
    )
    return ParsedTimes(times, is_dated=False)


def _resolve_months(dates: set[str]) -> dict[str, int]:
    """Return the month that each date names, or 0 if it names none."""
    names = {date: "".join(split_words(re.sub(r"(?<=\d)\s?[年月日년월일]", "", date))) for date in dates}
    distinct_names = set(names.values()) - {""}
    months: dict[str, float] = {
        name: number for name in distinct_names for number, month in enumerate(_MONTHS, 1) if name[:3] == month[:3]
    }
    if any(name not in months or not _MONTHS[int(months[name]) - 1].startswith(name) for name in distinct_names):
        months |= resolve_names(distinct_names, load_calendar_names().months)
    return {date: int(months.get(name, 0)) for date, name in names.items()}


def _parse_date(date: str, field_order: tuple[int, int, int], month: int) -> int | None:
    """Return the number of days since 1970-01-01, or `None` if `date` is invalid."""
    numbers = [int(number) for number in re.findall(r"\d+", date)]
    if len(numbers) == 2:
        year, day = numbers if numbers[0] > 99 else numbers[::-1]
    else:
        year, month, day = numbers if numbers[0] > 99 else (numbers[index] for index in field_order)
    if year in _PERSIAN_YEARS and 1 <= month <= 12 and 1 <= day <= 30 + (month <= 6):
        day_of_year = 30 * (month - 1) + min(month - 1, 6) + day
        return _PERSIAN_EPOCH + 365 * year + (8 * year + 21) // 33 + day_of_year  # 8 leap years in 33
    if year < 100:
        year += 2500 if year + 2500 in _BUDDHIST_YEARS else 2000
    try:
        return datetime.date(year - 543 * (year in _BUDDHIST_YEARS), month, day).toordinal() - _EPOCH_ORDINAL
    except ValueError:
        return None


def _resolve_times_of_day(times: set[str]) -> dict[str, int]:
    """Return the number of seconds since midnight of each valid time."""
    names = {time: "".join(split_words(time)) for time in times}
    midpoints: dict[str, float] = dict(_COMMON_DAY_PERIODS)
    if set(names.values()) - midpoints.keys() - {""}:
        midpoints = resolve_names(names.values(), load_calendar_names().day_periods) | midpoints
    seconds_by_time = {}
    for time, name in names.items():
        hours, minutes, seconds = [*map(int, re.findall(r"\d+", time)), 0][:3]
        if name and hours <= 12:  # select the half of the day that is nearer to the midpoint of the day period
            hours = hours % 12 + 12 * (6 < (hours % 12 + 0.5 - midpoints[name]) % 24 < 18)
        if hours <= 24 and minutes < 60 and seconds <= 60:
            seconds_by_time[time] = 3600 * hours + 60 * minutes + seconds
    return seconds_by_time
