import pytest

from tercet.corpus.blocklist import load_blocklist
from tercet.text.language import detect_language

HARMLESS_TEXTS = {
    "sv": "Filmen är slut nu",
    "de": "Das Buch ist sehr dick",
    "es": "Los gatos son negros y el perro es blanco",
    "fr": "Je suis en retard",
    "ro": "Cum te simți și ce faci",
    "id": "Saya sudah beli semen untuk dinding",
}


@pytest.mark.parametrize("language", HARMLESS_TEXTS)
def test_homograph_is_allowed_in_its_language(language):
    assert detect_language(HARMLESS_TEXTS[language]) == language
    assert not load_blocklist().match_texts([HARMLESS_TEXTS[language]]).any()


def test_homograph_is_blocked_in_english_and_other_entries_in_any_language():
    assert load_blocklist().match_texts(["slut", "you are a slut", "die you dick", "det är så fucking bra"]).all()


def test_user_entry_is_blocked_in_any_language(tmp_path):
    (tmp_path / "words.txt").write_text("Slut\n")
    assert load_blocklist(tmp_path / "words.txt").match_texts([HARMLESS_TEXTS["sv"]]).all()
