import pytest

from tercet.corpus.blocklist import load_blocklist
from tercet.corpus.filters import FILTERS, FilterContext
from tercet.corpus.trigrams import TrigramCounts
from tercet.text.word_hashing import scan_texts


def list_violations(text, filters, trigram_counts=None):
    context = FilterContext(load_blocklist(), trigram_counts or TrigramCounts())
    batch = scan_texts(["the first", text, "the last"])
    return [name for name, is_rejected in FILTERS[filters].items() if is_rejected(batch, context)[1]]


@pytest.mark.parametrize(
    ("text", "standard", "paper"),
    [
        ("see https://a.example/b for it", ["url"], ["url"]),
        ("it is on WWW.x.com", ["url"], ["url"]),
        ("write to ann@www.example.com and/or me", [], []),
        ("no no no, not that", [], ["repetition"]),
        ("a Spam spam, spam spam", ["repetition"], ["repetition"]),
        ("ㅋㅋ ㅋㅋ ㅋㅋ ㅋㅋ", [], ["repetition", "language"]),
        ("ha ha ha ha", [], ["repetition", "language"]),
        ("no no no no, not that", [], ["repetition"]),
        ("😂 ❤️ " * 30, [], ["language"]),
        ("ok", [], ["language"]),
        ("ㅋㅋㅋ", [], ["language"]),
        ("오늘 뭐 먹을까?", [], ["language"]),
        ("2024-03-09 19:02, $1,234.56, 3-2, 10:45, 99.5%", [], ["language"]),
        ("=-" * 30, ["language"], ["language"]),
        ("he said [sic] that >_<", [], ["markup"]),
        ("a [link](page)", ["markup"], ["markup"]),
        ("> you said\nand I say", ["markup"], []),
        ("the cat " * 101, ["length"], ["length"]),
        ("what the “FUCK”…", ["offensive"], ["offensive"]),
        ("이 병신아", ["offensive"], ["language", "offensive"]),
    ],
)
def test_text_violates_expected_filters(text, standard, paper):
    assert [list_violations(text, filters) for filters in ("standard", "paper", "none")] == [standard, paper, []]


def test_bland_filter_requires_90_percent_of_trigrams_with_count_over_1000():
    counts, text = TrigramCounts(), "I do not know what you mean by that at all"
    counts.add_texts(scan_texts([text] * 1000))
    assert list_violations(text, "standard", counts) == []
    counts.add_texts(scan_texts([text]))
    assert list_violations(text.upper(), "standard", counts) == ["bland"]
    assert list_violations(text + " Ann Lee", "standard", counts) == []
    assert list_violations("I do", "standard", counts) == []


def test_blocklist_matches_only_offensive_texts():
    harmless = ["Scunthorpe classes", "Moby Dick", "blow", "job", "big bad wolves"]
    harmless += ["시발점", "전염병", "보지 마", "고양이 새끼", "날씨발표"]
    assert not load_blocklist().match_texts(harmless).any()
    assert load_blocklist().match_texts(["a blow job", "ASSHOLES", "씨발놈아", "ㅅㅂ", "🖕"]).all()


def test_user_entries_extend_bundled_blocklist(tmp_path):
    file = tmp_path / "blocklist.txt"
    file.write_text("# mine\nBad Wolves\n\n전염\n", "utf-8")
    is_match = load_blocklist(file).match_texts(["big bad wolves!", "전염돼", "bad", "shit"])
    assert is_match.tolist() == [True, True, False, True]
    file.write_text("bad\n")
    assert load_blocklist(file).match_texts(["전염돼", "bad"]).tolist() == [False, True]
