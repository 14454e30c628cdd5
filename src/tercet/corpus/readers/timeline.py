"""One export of a chat without message ids, in the form in which it is compared with other exports."""

import datetime
import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterator

from tercet.corpus.messages import Message
from tercet.corpus.readers.date_order import SECONDS_PER_DAY
from tercet.corpus.readers.timestamps import to_unix_time


class Timeline:
    def __init__(self, messages: list[Message], file_indices: frozenset[int]) -> None:
        self.messages, self.file_indices = messages, file_indices
        self.texts = [" ".join(unicodedata.normalize("NFC", message.text).split()) for message in messages]
        self.text_indices = [index for index, text in enumerate(self.texts) if text]
        time = next((message.time for message in messages if message.time is not None), 0.0)
        self.times = [time := time if message.time is None else message.time for message in messages]
        self.has_time_of_day = any(time % SECONDS_PER_DAY for time in self.times)
        self.is_dated = messages[0].is_dated

    @functools.cached_property
    def text_counts(self) -> Counter[str]:
        return Counter(self.texts)

    @functools.cached_property
    def unique_indices(self) -> dict[str, int]:
        """The index of each text that occurs once."""
        counts = self.text_counts
        return {self.texts[index]: index for index in self.text_indices if counts[self.texts[index]] == 1}

    @functools.cached_property
    def alternative_times(self) -> list[list[float]]:
        """The times under each other order of day, month and year that is valid. A short export may be misread."""
        days = {time // SECONDS_PER_DAY for time in self.times}
        return [
            [time + shifts[time // SECONDS_PER_DAY] for time in self.times] for shifts in _iter_date_permutations(days)
        ]


def _iter_date_permutations(days: set[float]) -> Iterator[dict[float, float]]:
    """Yield the number of seconds by which a permutation of the date fields shifts each of `days`."""
    for order in itertools.islice(itertools.permutations(range(3)), 1, None):
        shifts = {}
        try:
            for day in days:
                date = datetime.datetime.fromtimestamp(day * SECONDS_PER_DAY, datetime.UTC)
                year, month, day_of_month = ((date.year - 2000, date.month, date.day)[index] for index in order)
                shifts[day] = to_unix_time(date.replace(2000 + year, month, day_of_month)) - day * SECONDS_PER_DAY
        except (ValueError, OverflowError, OSError):
            continue
        if any(shifts.values()):
            yield shifts
