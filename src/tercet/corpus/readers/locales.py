"""The words of dates and times in every CLDR locale. Babel's data takes 0.3 s to load, so it is loaded on first use."""

import functools
import pickle
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import regex

_WORD = regex.compile(r"[\p{L}\p{M}\u200c\u200d]+")
_FIXED_MIDPOINTS = {"am": 6.0, "pm": 18.0, "midnight": 0.0, "noon": 12.0}

NameIndex = dict[str, dict[str, float]]  # the value of each name, by locale


@dataclass
class CalendarNames:
    """Names are the words of `split_words`, concatenated."""

    months: NameIndex = field(default_factory=lambda: defaultdict(dict))
    day_periods: NameIndex = field(default_factory=lambda: defaultdict(dict))  # the value is the hour of the midpoint
    literals: set[str] = field(default_factory=set)  # weekdays, eras, and the words of patterns, such as "at"


def split_words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


@functools.cache
def load_calendar_names() -> CalendarNames:
    from babel import localedata

    names, rules_by_language = CalendarNames(), dict[str, Any]()
    for locale in sorted(localedata.locale_identifiers()):
        # `localedata.load` would retain all data of every locale, which takes over 100 MB.
        with open(localedata.resolve_locale_filename(locale), "rb") as file:  # noqa: PTH123
            data = pickle.load(file)
        language = locale.partition("_")[0]
        rules = data.get("day_period_rules", {}).get(None) or rules_by_language.get(language, {})
        rules_by_language.setdefault(language, rules)
        for month, name in _iter_names(data.get("months")):
            names.months[name][locale] = month
        periods_by_name = defaultdict[str, set[str]](set)
        for period, name in _iter_names(data.get("day_periods")):
            periods_by_name[name].add(period)
        for name, periods in periods_by_name.items():
            if (midpoint := _compute_midpoint(periods, rules)) is not None:
                names.day_periods[name][locale] = midpoint
        names.literals.update(name for _, name in _iter_names(data.get("days")))
        for kind in ("date_formats", "time_formats", "datetime_formats"):
            for pattern in data.get(kind, {}).values():
                text = pattern if isinstance(pattern, str) else getattr(pattern, "format", "")
                names.literals.update(split_words(regex.sub(r"%\(\w+\)s", " ", text)))
    # Babel omits the patterns that join a date and a time with a preposition, and the Buddhist era.
    names.literals.update(split_words("at à às a las la um om alle ore kl klo o v u в о pukul saat lúc BE พ ค ศ"))
    return names


def _iter_names(contexts: Any) -> Iterator[tuple[Any, str]]:
    for widths in (contexts or {}).values():
        for width in ("wide", "abbreviated"):
            if isinstance(widths, Mapping) and isinstance(widths.get(width), Mapping):  # otherwise an alias
                for key, name in widths[width].items():
                    if isinstance(name, str) and not any(map(str.isdecimal, name)):
                        yield key, "".join(split_words(name))


def _compute_midpoint(periods: set[str], rules: Any) -> float | None:
    """Return the central hour of `periods`, which share a name, as the French night and morning share `matin`."""
    if fixed_periods := [period for period in _FIXED_MIDPOINTS if period in periods]:
        return _FIXED_MIDPOINTS[fixed_periods[0]]
    spans = [(rule["from"] // 3600, rule["before"] // 3600) for period in periods for rule in rules.get(period, ())]
    hours = {(start + offset) % 24 for start, end in spans for offset in range((end - start) % 24)}
    first_hour = min((hour for hour in hours if (hour - 1) % 24 not in hours), default=None)
    return None if first_hour is None else (first_hour + len(hours) / 2) % 24


def resolve_names(names: Iterable[str], index: NameIndex) -> dict[str, float]:
    """Return the value of each known name, in the locales that have most of `names`: languages disagree on some."""
    known_names = sorted(set(names) & index.keys())
    scores = Counter(locale for name in known_names for locale in index[name])
    values = {}
    for name in known_names:
        best_score = max(scores[locale] for locale in index[name])
        candidates = Counter(value for locale, value in index[name].items() if scores[locale] == best_score)
        values[name] = candidates.most_common(1)[0][0]
    return values
