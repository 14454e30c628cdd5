import json

import pytest
from playwright.sync_api import expect

from tercet.chat.reply_model import Candidate, Reply
from tercet.retrieval.exchanges import Exchange
from tercet.retrieval.index import ExchangeIndex

CHAT_ROUTE = "**/v1/chat/completions"
QUESTION, ANSWER = "where is the hammer?", "it is in the shed."


@pytest.fixture
def tab(open_tab):
    return open_tab()


def get_bubbles(tab):
    return tab.view.locator(".log .bubble")


def test_reply_has_candidates_and_can_be_copied_and_downloaded(tab):
    tab.submit_text("Message", QUESTION)
    expect(get_bubbles(tab)).to_have_text([QUESTION, ANSWER])
    expect(tab.page.locator("[aria-live]")).to_have_text(f"bot: {ANSWER}")
    tab.view.locator("summary", has_text="candidates").press("Enter")
    expect(tab.view.get_by_role("row").nth(1)).to_contain_text(ANSWER)
    transcript = f"You: {QUESTION}\n\nbot: {ANSWER}"
    assert tab.download_file("Download").read_text("utf-8") == transcript + "\n"
    tab.page.evaluate("void (navigator.clipboard.writeText = undefined)")  # as over plain HTTP to another machine
    assert tab.copy_text() == transcript


def test_burst_has_one_bubble_per_line_and_markup_stays_text(tab, server, monkeypatch, markup):
    text, histories = f"{markup}\nㅋㅋ\n{'a' * 200}", []

    def iter_reply_steps(batch, *_):
        histories.extend(batch)
        yield [Reply(text, [Candidate(markup, -1.0, -2.0, True, -2.3)] * 2)]

    monkeypatch.setattr(server.registry.models["bot"].model, "iter_reply_steps", iter_reply_steps)
    tab.submit_text("Message", markup)
    expect(get_bubbles(tab)).to_have_text([markup, *text.split("\n")])
    tab.view.get_by_text("2 candidates").click()
    expect(tab.view.get_by_role("cell", name=markup)).to_have_count(2)
    expect(tab.open_library().locator(".title")).to_have_text(markup)
    tab.submit_text("Message", "one\ntwo")
    expect(get_bubbles(tab)).to_have_count(9)
    assert histories[-1] == [markup, text, "one\ntwo"]


def test_enter_during_composition_does_not_send(tab):
    message, session = tab.get_field("Message"), tab.page.context.new_cdp_session(tab.page)
    message.fill("오늘 날씨 어")
    session.send("Input.imeSetComposition", {"text": "ㄸ", "selectionStart": 1, "selectionEnd": 1})
    session.send("Input.imeSetComposition", {"text": "때", "selectionStart": 1, "selectionEnd": 1})
    session.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    session.send("Input.insertText", {"text": "때"})
    message.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})  # Safari's, after the composition has ended
    expect(message).to_have_value("오늘 날씨 어때")
    expect(get_bubbles(tab)).to_have_count(0)
    tab.page.keyboard.type("?\n")
    expect(get_bubbles(tab)).to_have_text(["오늘 날씨 어때?", "비가 와요."])


def test_blank_message_is_not_sent(tab):
    for text in ("", " \n\t", "\u200b\u3164"):
        tab.submit_text("Message", text)
        expect(tab.error).to_have_text("Type a message first.")
        expect(get_bubbles(tab)).to_have_count(0)
    tab.get_field("Message").fill("a")
    expect(tab.error).to_have_count(0)


def test_failed_request_keeps_the_message_and_offers_a_retry(tab):
    failures = {
        "Cannot reach the server": lambda route: route.abort("connectionrefused"),
        "The server is unavailable (HTTP status 502)": lambda route: route.fulfill(status=502, body="<h1>Bad gateway"),
        "The connection to the server was lost": lambda route: route.fulfill(body=""),
        "not from a Tercet server": lambda route: route.fulfill(body="data: <html>\n\n"),
    }
    for message, handler in failures.items():
        tab.page.route(CHAT_ROUTE, handler, times=1)
        tab.submit_text("Message", QUESTION)
        expect(tab.error).to_contain_text(message)
        expect(tab.error).to_be_in_viewport(ratio=1)
        expect(tab.get_field("Message")).to_have_value(QUESTION)
    tab.get_button("Retry").click()
    expect(get_bubbles(tab)).to_have_text([QUESTION, ANSWER])
    expect(tab.error).to_have_count(0)
    expect(tab.get_field("Message")).to_be_focused()
    expect(tab.get_field("Message")).to_be_empty()


def test_interrupted_reply_is_kept_until_a_retry_replaces_it(tab):
    chunk = json.dumps({"choices": [{"delta": {"content": "it is"}, "finish_reason": None}]})
    tab.page.route(CHAT_ROUTE, lambda route: route.fulfill(body=f"data: {chunk}\n\n"), times=1)
    tab.submit_text("Message", QUESTION)
    expect(tab.error).to_contain_text("was lost")
    tab.reload_page()
    expect(get_bubbles(tab)).to_have_text([QUESTION, "it is"])
    tab.get_button("Reply again").click()
    expect(get_bubbles(tab)).to_have_text([QUESTION, ANSWER])


def test_stop_keeps_the_message_and_the_next_draft(tab):
    tab.hold_requests(CHAT_ROUTE)
    tab.submit_text("Message", QUESTION)
    tab.submit_text("Message", "and the saw?")  # not sent while a reply is in progress
    tab.get_button("Stop").click()
    expect(tab.get_button("Reply again")).to_be_visible()
    expect(get_bubbles(tab)).to_have_text([QUESTION])
    expect(tab.get_field("Message")).to_have_value("and the saw?")
    expect(tab.error).to_have_count(0)


def test_reply_and_story_continue_during_a_word_lookup(tab):
    release_reply, release_story = map(tab.hold_requests, (CHAT_ROUTE, "**/api/think"))
    tab.submit_text("Message", QUESTION)
    tab.open_library().get_by_role("button", name="New conversation").click()
    tab.open_view("Think")
    tab.submit_text("Sentences", "2")
    tab.open_view("Words")
    tab.submit_text("Word", "cat")
    expect(tab.view.locator(".neighbours li")).to_have_count(12)
    release_reply()
    release_story()
    tab.open_view("Think")
    assert len(tab.read_rows()) == 2
    tab.open_view("Chat")
    expect(get_bubbles(tab)).to_have_count(0)
    tab.open_library().locator(".open").click()
    expect(get_bubbles(tab)).to_have_text([QUESTION, ANSWER])


def test_sources_are_shown_as_text_and_survive_a_reload(open_tab, server, monkeypatch, markup):
    exchanges = [Exchange(QUESTION, markup, "2024-03-09T19:02:00"), Exchange("비 와?", "응"), Exchange("tea?", "yes")]
    monkeypatch.setattr(server.registry.models["bot"].model, "memory", ExchangeIndex.build(exchanges, None))
    monkeypatch.setitem(server.registry.models["bot"].card, "memory", True)
    tab = open_tab()
    tab.submit_text("Message", QUESTION)
    tab.wait_until_idle()
    tab.reload_page()
    tab.view.get_by_text("1 source from memory").click()
    expect(tab.view.locator(".sources p")).to_contain_text(["2024-03-09 · score", QUESTION, markup])


def test_sources_need_the_token_which_leaves_the_url_and_reaches_other_tabs(open_tab, server, monkeypatch):
    monkeypatch.setitem(server.registry.models["bot"].card, "memory", True)
    expect(open_tab(query="").view.locator(".hidden-sources")).to_be_visible()
    for tab in (open_tab(), open_tab(query="")):
        expect(tab.view.locator(".hidden-sources")).to_be_hidden()
        assert tab.page.url == f"{server.url}/#chat"


def test_report_has_its_own_styles_and_runs_no_script(open_tab, server, monkeypatch, tmp_path):
    html = """<!doctype html><style>h1 { color: rgb(1, 2, 3) }</style><h1 style="margin-top: 7px">보고서</h1>
        <script>top.ran = 1</script><img src="data:," onerror="top.ran = 1">"""
    (report_file := tmp_path / "report.html").write_text(html, "utf-8")
    monkeypatch.setattr(server.registry.models["bot"], "report_file", report_file)
    monkeypatch.setitem(server.registry.models["bot"].card, "report", True)
    tab = open_tab()
    tab.page.route("**/api/report/bot", lambda route: route.abort(), times=1)
    tab.get_button("Report").click()
    tab.page.get_by_role("dialog").get_by_role("button", name="Retry").click()
    heading = tab.page.frame_locator("iframe").get_by_text("보고서")
    expect(heading).to_have_css("color", "rgb(1, 2, 3)")
    expect(heading).to_have_css("margin-top", "7px")
    heading.click()
    tab.page.keyboard.press("Escape")
    expect(tab.get_button("Report")).to_be_focused()
