"""Month names in dates that also contain a preposition."""

import datetime

import pytest
from babel.dates import format_date

from tercet.corpus.readers.timestamps import parse_time_column


@pytest.mark.parametrize("locale", ["es", "pt", "gl"])
@pytest.mark.parametrize("style", ["long", "full"])
def test_preposition_de_is_not_read_as_december(locale, style):
    dates = [datetime.datetime(2024, month, 9, 19, 2, tzinfo=datetime.UTC) for month in range(1, 13)]
    cells = [f"{format_date(date, style, locale)}, 19:02" for date in dates]
    assert [parse_time_column([cell]).times[0] for cell in cells] == [date.timestamp() for date in dates]
