import csv
from html.parser import HTMLParser

import pytest

import tercet

MARKUP = '"><script>alert(1)</script>'


class ParsedPage(HTMLParser):
    """The start tags of a page, and the texts by their innermost element's class or tag."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self._stack = [], {}, [""]
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self._stack.append(dict(attrs).get("class", tag))

    def handle_endtag(self, tag):
        self._stack.pop()

    def handle_data(self, data):
        self.texts.setdefault(self._stack[-1], []).append(data)


def test_page_shows_masked_chat_as_text(tmp_path, run_cli):
    rows = [("Wren Quill", MARKUP), ("Ann", "call"), ("Ann", "010-1234-5678"), (MARKUP, "좋아 👍"), ("Ann", "ok")]
    with (tmp_path / "chat.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("speaker", "text"), *rows])
    flags = ["--preview", tmp_path / "a.html", "--speaker", "Ann", "--filters", "none"]
    run_cli("chat", "prepare", tmp_path / "chat.csv", "-o", tmp_path / "a.jsonl", *flags)
    page = ParsedPage(tmp_path / "a.html")
    assert page.texts["bubble"] == [MARKUP, "call", "좋아 👍", "ok"] and "<phone>" in page.texts["mark"]
    roles = [attributes["class"] for _, attributes in page.tags if attributes.get("class", "").startswith("turn")]
    assert roles == ["turn other", "turn own"] * 2
    assert not any(tag == "script" or {"src", "href"} & attributes.keys() for tag, attributes in page.tags)
    assert "Quill" not in str(page.texts) and "5678" not in str(page.texts)


@pytest.mark.parametrize("dialogues", [[["a", "b"] * 10_000], [["a", "b"]] * 10_000, [["&\n" * 2000, "b"]] * 200])
def test_page_size_is_bounded(tmp_path, write_jsonl, dialogues):
    write_jsonl(tmp_path / "in.jsonl", [{"turns": turns} for turns in dialogues])
    tercet.prepare_dialogues(tmp_path / "in.jsonl", tmp_path / "a.jsonl", preview=tmp_path / "a.html", filters="none")
    page = (tmp_path / "a.html").read_text("utf-8")
    assert len(page) < 2_100_000 and page.count('class="turn') <= 5000 and "only the beginning" in page


def test_shared_context_is_shown_once(tmp_path, write_jsonl):
    paths = [{"turns": list("abc"), "thread": 1}, {"turns": list("abd"), "weights": [0, 0, 1], "thread": 1}]
    tercet.prepare_dialogues(write_jsonl(tmp_path / "in", paths), tmp_path / "a.jsonl", preview=tmp_path / "a.html")
    assert ParsedPage(tmp_path / "a.html").texts["bubble"] == list("abcbd")


def test_page_is_replaced_only_with_force(tmp_path, dialogues_file):
    page = tmp_path / "a.html"
    page.write_text("previous page")
    with pytest.raises(tercet.TercetError, match="--force"):
        tercet.prepare_dialogues(dialogues_file, tmp_path / "a.jsonl", preview=page)
    assert page.read_text() == "previous page" and not (tmp_path / "a.jsonl").exists()
    with pytest.raises(tercet.TercetError, match="another output"):
        tercet.prepare_dialogues(dialogues_file, page, preview=page, force=True)
    tercet.prepare_dialogues(dialogues_file, tmp_path / "a.jsonl", preview=page, force=True)
    assert page.read_text("utf-8").startswith("<!doctype html>")
