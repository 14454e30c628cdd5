"""The report of a training, and the likeness in `chat evaluate`."""

import dataclasses
import html
import json
import random
import shutil
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest

import tercet
from tercet.chat.report import build, turns
from tercet.chat.report.advice import list_advice
from tercet.chat.report.figures import AuditFigures, ReportFigures, format_report
from tercet.chat.report.likeness import Likeness, fit_authorship
from tercet.cli import talk
from tercet.corpus.dialogues import Dialogue
from tercet.corpus.settings import ExportSettings
from tercet.metrics.likeness import Proportion
from tercet.retrieval.exchanges import Source
from tercet.storage import REPORT_FILE, read_manifest

TOPICS = ["tea", "rain", "soup", "jazz", "chess", "snow", "cake", "golf"]
MARKUP = '<script>alert("x")</script><img src=x onerror=y>'


def create_dialogue(index):
    topic, other_topic = random.Random(index).sample(TOPICS, 2)
    date = f"2024-{1 + index // 28:02}-{1 + index % 28:02}T10:00:00"
    texts = [f"Do you enjoy {topic.upper()}?", f"omg {topic} lol\n{other_topic} too"]
    return Dialogue(texts, [0, 1], index, ["Bo", "Ann"], [date] * 2)


DIALOGUES = list(map(create_dialogue, range(250)))
INPUTS = build.ReportInputs(
    training=DIALOGUES[:225],
    held_out=DIALOGUES[225:],
    turn_count=225,
    loss_before=5.0,
    loss_after=1.0,
    epochs=0.4,
    corpus={"messages": 500, "is_prepared": False, "masked": {"phone": 2}, "removed": {"url": 3}},
    settings=ExportSettings(),
    precision="float32",
)


@pytest.fixture(scope="module")
def chats_file(tmp_path_factory, write_jsonl):
    records = [{name: getattr(d, name) for name in ("turns", "thread", "speakers", "dates")} for d in DIALOGUES]
    return write_jsonl(tmp_path_factory.mktemp("data") / "chats.jsonl", records)


@pytest.fixture(scope="module")
def trained_bot(tmp_path_factory, chats_file, run_cli):
    directory = tmp_path_factory.mktemp("models") / "bot"
    flags = ["--base", "scratch-tiny", "--epochs", 5, "--window", 64, "--speaker", "Ann"]
    return SimpleNamespace(directory=directory, result=run_cli("chat", "train", chats_file, "-o", directory, *flags))


@pytest.fixture
def bot_directory(trained_bot, tmp_path):
    return shutil.copytree(trained_bot.directory, tmp_path / "bot")


def write_and_read_report(directory, inputs=INPUTS, seconds=1e6):
    build.write_report(directory, inputs, seconds)
    return read_manifest(directory, "chat").results["report"], (directory / REPORT_FILE).read_text("utf-8")


def list_tags(page):
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.feed(page)
    return tags


def test_report_has_the_figures_and_ten_exchanges(bot_directory, monkeypatch):
    monkeypatch.setattr(build, "_MAX_TIME_RATIO", 1e6)
    figures, page = write_and_read_report(bot_directory)
    likeness = figures["likeness"]
    assert (figures["learned_turns"], figures["held_out_turns"], likeness["replies"]) == (90, 25, 25)
    assert likeness["person"]["value"] == 1 and likeness["others"]["value"] == 0 and likeness["bot"]["value"] > 0.8
    assert likeness["discriminator"]["count"] == 25 and figures["audit"]["eligible"] == 0
    assert page.count('class="turn bot"') == page.count("Do you enjoy") == 10
    for text in ("90 of 225", "5.00 before, 1.00 after", "phone 2", "url 3", "40% of the turns. Raise --minutes"):
        assert text in page and text in format_report(figures)
    assert "omg" not in (bot_directory / "tercet.json").read_text()


def test_page_is_masked_and_escaped_without_masking(bot_directory):
    texts = [f"Is this Wren Quill? {MARKUP}", "call +1 415 555 2671 or wren@example.com"]
    dialogue = Dialogue(texts, [0, 1], speakers=["Wren Quill", "Ann"])
    inputs = dataclasses.replace(INPUTS, held_out=[dialogue], settings=ExportSettings(masking=False))
    figures, page = write_and_read_report(bot_directory, inputs)
    assert figures["replies"] == 1 and html.escape(MARKUP) in page and "<mark>&lt;phone&gt;</mark>" in page
    assert not any(secret in page for secret in ("2671", "example.com", "Quill"))
    assert not list_tags(page) & {"script", "img", "link", "src", "href", "onerror"}


def test_no_model_is_loaded_without_time(bot_directory, monkeypatch, caplog):
    monkeypatch.setattr(build, "ChatModel", None)
    figures, page = write_and_read_report(bot_directory, seconds=build.choose_report_seconds(10))
    assert (figures["replies"], figures["likeness"], figures["audit"]) == (0, None, None)
    assert "tercet chat evaluate" in page and "tercet chat audit" in page and "incomplete" not in caplog.text


def test_deadline_keeps_the_completed_replies(trained_bot, monkeypatch):
    bot, cases = tercet.ChatModel.load(trained_bot.directory, precision="float32"), turns.list_turns(DIALOGUES, {"Ann"})
    cases, settings = [turn for turn in cases if turn.is_own_reply][:12], bot.parse_reply_options({"decode": "greedy"})
    expected, clock = turns.generate_replies(bot, cases, settings), iter(range(10**6))
    monkeypatch.setattr(turns, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    turns.generate_replies(bot, cases, settings, deadline=1e6)
    tick_count = next(clock)
    actual = turns.generate_replies(bot, cases, settings, deadline=1.5 * tick_count)
    assert 0 < len(actual) < len(cases) and actual == expected[: len(actual)]


@pytest.mark.parametrize("name", ["audit_dialogues", "render_report", "add_optional_file"])
def test_failure_leaves_a_working_model(bot_directory, monkeypatch, caplog, name):
    def raise_error(*arguments):
        raise MemoryError("injected")

    monkeypatch.setattr(build, name, raise_error)
    build.write_report(bot_directory, INPUTS, 1e6)
    assert "injected" in caplog.text and tercet.ChatModel.load(bot_directory, precision="float32").reply(["Hi?"]).text


def test_page_is_optional_and_belongs_to_the_model(bot_directory, chats_file):
    write_and_read_report(bot_directory, seconds=0)
    (bot_directory / REPORT_FILE).rename(bot_directory.parent / REPORT_FILE)
    assert REPORT_FILE in read_manifest(bot_directory, "chat").files
    (bot_directory / REPORT_FILE).write_text("stale")
    tercet.train_chat(chats_file, bot_directory, force=True, base="scratch-tiny", epochs=1, window=64)
    assert not any(file.read_text("utf-8") == "stale" for file in bot_directory.glob("report*"))


def test_turns_that_paths_share_count_once():
    first = Dialogue(["a", "b", "c", "d"], [0, 1, 0, 1], 7, ["Bo", "Ann"] * 2)
    second = Dialogue(["a", "b", "e", "f"], [0, 0, 0, 1], 7, ["Bo", "Ann", "Cy", "Ann"])
    listed = turns.list_turns([second, first], {"Ann"})
    assert sorted(turn.text for turn in listed if turn.is_own) == ["b", "d", "f"]
    assert sorted(turn.text for turn in listed if not turn.is_own) == ["a", "c", "e"]


def test_classifier_is_not_trained_on_held_out_texts():
    listed = turns.list_turns([Dialogue(["Hello?", "an unusually long and repeated reply"], [0, 1])] * 20, ())
    assert fit_authorship(listed, [], 100) and fit_authorship(listed, listed[-1:], 100) is None


def create_rate(value):
    return Proportion.from_fraction(value, 300)


GOOD_LIKENESS = Likeness(300, 40, 42, create_rate(0.55), 5, create_rate(0.7), create_rate(0.7), None, create_rate(0.1))
GOOD_FIGURES = ReportFigures(
    5000, 5000, 2, 500, 4, 3, None, True, True, replies=300, likeness=GOOD_LIKENESS, audit=AuditFigures(9, 9, True, {})
)


@pytest.mark.parametrize(
    ("changes", "likeness_changes", "expected"),
    [
        ({}, {}, "No figure is poor"),
        ({"learned_turns": 1000}, {}, "20% of the turns"),
        ({"loss_after": 4}, {}, "hardly fell"),
        ({"is_masked": False}, {}, "--no-masking"),
        ({"is_personal": False}, {}, "--speaker"),
        ({"replies": 30}, {}, "time for 30 replies"),
        ({"audit": AuditFigures(9, 9, True, {"prefix": {"guard_off": 1, "guard_on": 0}})}, {}, "export has no guard"),
        ({"audit": AuditFigures(9, 9, True, {"prefix": {"guard_off": 1, "guard_on": 1}})}, {}, "--mask"),
        ({"corpus": {"messages": 100, "removed": {"language": 40}}}, {}, "--disable-rules"),
        ({}, {"bot": create_rate(0.3)}, "less often"),
        ({}, {"others": create_rate(0.7)}, "cannot tell the person"),
        ({}, {"discriminator": create_rate(0.9)}, "easy to tell"),
        ({}, {"bot_length": 90}, "--max-tokens"),
    ],
)
def test_each_poor_figure_gets_one_piece_of_advice(changes, likeness_changes, expected):
    likeness = dataclasses.replace(GOOD_LIKENESS, **likeness_changes)
    [advice] = list_advice(dataclasses.replace(GOOD_FIGURES, likeness=likeness, **changes))
    assert expected in advice


def test_evaluate_reports_likeness_as_python_does(trained_bot, chats_file, run_cli):
    arguments = ["chat", "evaluate", trained_bot.directory, chats_file, "--decode", "greedy", "--limit", 20]
    actual = json.loads(run_cli(*arguments, "--json").stdout)
    expected = tercet.evaluate_likeness(trained_bot.directory, chats_file, limit=20)
    assert list(actual) == ["greedy", "likeness"] and actual["likeness"] == dataclasses.asdict(expected)
    assert expected.replies == 20 and expected.person.value == 1 and expected.bot.value > 0.8 and expected.base is None


def test_evaluate_reads_an_export_and_rates_the_base(tmp_path, save_base, run_cli):
    lines = [
        f"3/{1 + index // 3}/24, {1 + index % 3 * 4}:0{offset} PM - {speaker}: {text.splitlines()[0]}\n"
        for index, dialogue in enumerate(DIALOGUES[:60])
        for offset, (speaker, text) in enumerate(zip(dialogue.speakers, dialogue.turns, strict=True))
    ]
    (file := tmp_path / "chat.txt").write_text("".join(lines))
    tercet.train_chat(file, tmp_path / "bot", base=save_base(), epochs=1, precision="float32")
    arguments = ["chat", "evaluate", tmp_path / "bot", file, "--limit", 10, "--max-tokens", 4, "--precision", "float32"]
    assert "--speaker with one of: Bo, Ann" in run_cli(*arguments, should_succeed=False).stderr
    output = run_cli(*arguments, "--speaker", "ann").stdout
    assert "untuned base's" in output and "person's own replies    100%" in output and "bleu" not in output


def test_terminal_shows_each_message_of_a_burst_and_the_sources(monkeypatch, capsys):
    conversation = SimpleNamespace(
        model=SimpleNamespace(memory=object()),
        stream_reply=lambda message: iter(["omg\nye", "s"]),
        list_sources=lambda: [Source("Any pets?", "a cat\nHodu", "2024-03-09T07:00:00", 0.612)],
    )
    monkeypatch.setattr(talk, "_iter_input_lines", lambda is_interactive: iter(["A cat?", "/sources"]))
    monkeypatch.setattr(talk, "sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True)))
    talk.run_conversation(conversation)
    assert capsys.readouterr().out.splitlines() == [
        *("bot: omg", "bot: yes", "1. 2024-03-09 07:00, score 0.61"),
        *("   other: Any pets?", "   person: a cat", "   person: Hodu"),
    ]
