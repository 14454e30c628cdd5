import unicodedata

import numpy as np
import pytest

from tercet import WordVectors
from tercet.words.record import build_imported_record
from tercet.words.tokens import tokenize_text

EMOJI = [
    "👨‍👩‍👧",
    "👋🏿",
    "☝🏽",
    "🇰🇷",
    "🇯🇵",
    "❤️",
    "❤️‍🔥",
    "1️⃣",
    "🏴\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",
]


def test_each_emoji_sequence_is_one_token():
    expected = [emoji.replace("\ufe0f", "") for emoji in EMOJI]
    assert tokenize_text("go" + "".join(EMOJI) + "now", "prose") == ["go", *expected, "now"]
    assert tokenize_text("⭐\ufe0f ⭐ © 1", "prose") == ["⭐", "⭐", "1"]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_dotted_capital_i_becomes_plain_i(form):
    assert tokenize_text(unicodedata.normalize(form, "İzmir DENİZ izmir"), "prose") == ["izmir", "deniz", "izmir"]


def test_vocabulary_of_an_older_format_still_answers():
    record = build_imported_record(["i\u0307zmir", "👋"], np.eye(2, dtype=np.float32))
    vectors = WordVectors(type(record)(**vars(record) | {"settings": type(record.settings)(dim=2)}))
    assert vectors[["İzmir", "👋🏿"]].tolist() == [[1, 0], [0, 1]]
