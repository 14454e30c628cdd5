"""The rules for inconsistent names and pronouns."""

import pytest

from tercet.metrics.consistency import find_inconsistency, fit_name_genders

GENDERS = {"Ann": "female", "Tom": "male", "Sam": "any"}


@pytest.mark.parametrize(
    ("opening", "sentences", "expected"),
    [
        ("Ann ran.", ["She fell.", "Ann got up."], None),
        ("Ann ran.", ["She fell.", "He got up."], "He"),
        ("Ann ran.", ["She met her brother.", "He waved."], None),
        ("Ann ran.", ["She met a friend.", "He waved."], None),
        ("Ann ran.", ["Tom fell."], "Tom"),
        ("Ann ran.", ["She met Tom.", "Tom fell, and he cried."], None),
        ("Sam ran.", ["She fell."], None),
        ("Zorb ran.", ["He fell."], None),
        ("Ann ran.", ["Then I fell."], "I"),
        ("Ann ran.", ['She said "I saw him".'], None),
        ("I ran.", ["We fell.", "She laughed."], "She"),
    ],
)
def test_first_unresolved_word_is_found(opening, sentences, expected):
    assert find_inconsistency(opening, sentences, GENDERS) == expected


def test_name_has_the_gender_of_its_stories_first_pronoun():
    stories = [
        ["Ann ran.", "She saw him."],
        ["Sam ran.", "He fell."],
        ["Sam sat.", "She read."],
        ["One day he had one."],
    ]
    assert fit_name_genders([*stories * 3, ["Zed ran.", "He fell."]]) == {"Ann": "female", "Sam": "any"}
