import pickle
import unicodedata
from collections import Counter

import pytest

from tercet.corpus.filters import FILTERS
from tercet.corpus.settings import create_masker
from tercet.errors import InputError, SettingError
from tercet.privacy.masking import DETECTORS, Masker
from tercet.privacy.placeholders import PLACEHOLDER_BY_RULE, PLACEHOLDERS
from tercet.privacy.settings import FILTER_NAMES, MaskSettings

MASKER = Masker()
PERSONAL_DATA = {
    "email": ["ann.lee+x@mail.example.co.uk", "a@b.kr"],
    "phone": [
        *("010-1234-5678", "01012345678", "010 1234 5678", "02-123-4567", "+82 10-1234-5678"),
        *("(415) 555-2671", "415.555.2671", "+1 (415) 555-2671", "4155552671", "555-2671"),
        *("+44 20 7946 0958", "020 7946 0958", "07911 123456", "06 12 34 56 78"),
    ],
    "card": ["4111 1111 1111 1111", "4111111111111111", "1234-5678-9012-3456", "3782 822463 10005"],
    "resident-number": ["900101-1234567", "9001011234567", "900101-1******"],
}


@pytest.mark.parametrize(("value", "kind"), [(value, kind) for kind in PERSONAL_DATA for value in PERSONAL_DATA[kind]])
def test_personal_data_is_masked(value, kind):
    counts = Counter()
    texts = [value, f"it is {value}.", f"번호는{value}이에요", f"tel:{value}, ok"]
    texts += [f"{value} 원하시면", f"{value} won't work", f"1) {value}, {value} / {value}"]
    assert MASKER.mask_texts(texts, counts) == [text.replace(value, f"<{kind}>") for text in texts]
    assert counts == {kind: 9}


def test_every_rule_and_filter_is_listed():
    assert ["term", *DETECTORS] == list(PLACEHOLDER_BY_RULE)
    assert tuple(FILTERS["standard"]) == FILTER_NAMES


def test_placeholders_are_not_masked_or_read_as_labels():
    texts = [f"{placeholder} 4821" for placeholder in PLACEHOLDERS]
    assert Masker(terms=["private", "phone"]).mask_texts(texts) == texts


def test_dialogues_of_one_batch_are_independent():
    dialogues = [["what's the wifi password?", "tulip77"], [], ["what's the wifi password?"], ["tulip77"]]
    assert MASKER.mask_dialogues(dialogues) == [[dialogues[0][0], "<password>"], *dialogues[1:]]


def test_terms_match_in_any_case_normal_form_and_with_particles():
    masker = Masker(terms=["Project Öland\n", unicodedata.normalize("NFD", "별빛상사"), "acme", "", "C++"])
    texts = [
        "PROJECT  öland's budget",
        unicodedata.normalize("NFD", "별빛상사에서 Öl"),
        "ＡＣＭＥ는",
        "acmes",
        "c++ job",
    ]
    expected = ["<private>'s budget", "<private>에서 Öl", "<private>는", "acmes", "<private> job"]
    assert masker.mask_texts(texts) == expected


def test_participants_are_masked_only_by_full_name():
    masker = pickle.loads(pickle.dumps(Masker(participants=["Wren Quill (work) 🌻", "탁새롬", "Mum", "My Love"])))
    texts = ["wren quill?", "QUILL, Wren", "wren is late", "탁새롬이랑 가", "새롬아", "mum, my love"]
    assert masker.mask_texts(texts) == ["<name>?", "<name>", "wren is late", "<name>이랑 가", "새롬아", "mum, my love"]


def test_disabled_rule_keeps_only_its_values():
    masker = create_masker(MaskSettings(disable_rules="phone, url"))
    assert masker.mask_text("a@b.kr 010-1234-5678") == "<email> 010-1234-5678"
    assert create_masker(MaskSettings(masking=False), ["Ann Lee"]).mask_text("Ann Lee a@b.kr") == "Ann Lee a@b.kr"


def test_invalid_settings_are_rejected(tmp_path):
    with pytest.raises(SettingError, match="unknown rule 'fone'"):
        MaskSettings(disable_rules="email,fone")
    with pytest.raises(SettingError, match="unknown rule 'url'"):
        Masker(disabled_rules=["url"])
    with pytest.raises(SettingError, match="no effect with --no-masking"):
        MaskSettings(masking=False, mask="terms.txt")
    with pytest.raises(SettingError, match="cannot be a pipe"):
        create_masker(MaskSettings(mask="-"))
    with pytest.raises(InputError, match="does not exist"):
        create_masker(MaskSettings(mask=str(tmp_path / "terms.txt")))
