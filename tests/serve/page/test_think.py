import json
import re

import pytest
from playwright.sync_api import expect

THINK_ROUTE = "**/api/think"
PROMPT = "Bo went to the farm."


@pytest.fixture
def tab(open_tab):
    """A tab with a story of four sentences."""
    tab = open_tab("think")
    # Decode at random, since the overfitted model otherwise repeats the words of a sentence that is decoded again.
    tab.override_think_fields(temperature=2, fidelity=0, drafts=1)
    tab.get_field("Sentences").fill("4")
    tab.submit_text("Prompt", PROMPT)
    assert len(tab.read_rows()) == 4
    return tab


def test_replan_changes_only_that_sentence(tab):
    original = tab.read_rows()
    tab.get_button("Re-plan sentence 2").click()
    revised = tab.read_rows()
    assert [old != new for old, new in zip(original, revised, strict=True)] == [False, True, False, False]
    expect(tab.view.locator(".story")).to_have_text(" ".join([PROMPT, *revised]))
    expect(tab.get_button("Re-plan sentence 2")).to_be_focused()
    tab.get_field("Text of sentence 3").fill("Unpinned, but not generated.")
    tab.get_button("Pin sentence 3").click()
    tab.get_field("Text of sentence 1").fill("")
    tab.get_button("Re-plan sentence 4").click()
    *kept, last = tab.read_rows()
    assert kept == ["", revised[1], "Unpinned, but not generated."] and last not in ("", revised[3])
    for _ in range(2):
        tab.get_button("Previous version").click()
    assert tab.read_rows() == original


def test_edits_and_pins_are_kept_as_shown_when_planning_again(tab, markup):
    original = tab.read_rows()
    tab.get_field("Text of sentence 1").fill(markup)  # without Enter
    tab.get_button("Pin sentence 4").click()
    assert tab.read_rows() == [markup, *original[1:]]
    expect(tab.get_button("Re-plan sentence 4")).to_be_disabled()
    tab.submit_text("Sentences", "1")
    expect(tab.error).to_contain_text("The pins need at least 2 sentences")
    tab.get_field("Toward").fill("The goat was brown.")
    with tab.page.expect_request(THINK_ROUTE) as request_info:
        tab.submit_text("Sentences", "5")
    assert request_info.value.post_data_json["toward"] == "The goat was brown."
    first, *middle, last = tab.read_rows()
    assert (first, last) == (markup, original[3]) and len(middle) == 3 and middle[:2] != original[1:3]
    expect(tab.view.get_by_role("button", pressed=True)).to_have_count(2)


def test_edit_during_a_replan_is_kept(tab):
    release_request = tab.hold_requests(THINK_ROUTE)
    tab.get_button("Re-plan sentence 1").click()
    tab.get_field("Text of sentence 2").fill("비가 왔다.")
    release_request()
    assert tab.read_rows()[1] == "비가 왔다."
    expect(tab.view.get_by_text("Version 2 of 2")).to_be_visible()
    expect(tab.get_field("Text of sentence 2")).to_be_focused()


def test_failed_replan_keeps_the_story_and_shows_the_error_in_its_row(tab):
    original = tab.read_rows()
    tab.page.route(THINK_ROUTE, lambda route: route.abort(), times=1)
    tab.get_button("Re-plan sentence 4").click()
    expect(tab.view.locator(".rows li").nth(3).get_by_role("alert")).to_contain_text("Cannot reach the server")
    expect(tab.error).to_be_in_viewport(ratio=1)
    assert tab.read_rows() == original
    tab.get_button("Retry").click()
    expect(tab.view.get_by_text("Version 2 of 2")).to_be_visible()
    expect(tab.error).to_have_count(0)


def test_story_and_plan_are_exported_as_shown(tab, run_cli, thinker_directory):
    tab.get_field("Text of sentence 2").fill("비가 왔다.")
    rows = tab.read_rows()
    story = " ".join([PROMPT, *rows])
    assert tab.copy_text() == story
    assert tab.download_file("Download").read_text("utf-8") == story + "\n"
    result = run_cli("think", "speak", thinker_directory, tab.download_file("Download plan"), "--json")
    assert json.loads(result.stdout)["sentences"] == rows


def test_story_and_pins_survive_a_reload_and_a_new_story(tab):
    tab.get_button("Pin sentence 3").click()
    rows = tab.read_rows()
    tab.get_field("Away from").fill("How sad.")
    tab.reload_page()
    assert tab.read_rows() == rows
    tab.open_library().get_by_role("button", name="New story").click()
    expect(tab.get_field("Prompt")).to_be_empty()
    assert tab.read_rows() == []
    tab.open_library().locator(".open").click()
    assert tab.read_rows() == rows
    expect(tab.get_field("Away from")).to_have_value("How sad.")
    expect(tab.view.get_by_role("button", pressed=True)).to_have_accessible_name("Pin sentence 3")


def test_steps_are_read_only_and_playback_ends_at_the_result(tab):
    rows, slider = tab.read_rows(), tab.view.get_by_role("slider")
    slider.press("Home")
    expect(slider).to_have_attribute("aria-valuetext", re.compile(r"^Step 1 of \d+$"))
    expect(tab.get_button("Pin sentence 1")).to_be_disabled()
    expect(tab.get_field("Text of sentence 1")).not_to_be_editable()
    tab.get_button("Replay the steps").click()
    expect(slider).to_have_attribute("aria-valuetext", "Result")
    assert tab.read_rows() == rows
    tab.page.emulate_media(reduced_motion="no-preference")
    tab.get_button("Plan again").click()
    expect(tab.view.get_by_text("Version 2 of 2")).to_be_visible()
    expect(slider).to_have_attribute("aria-valuetext", "Result")
    expect(tab.get_field("Text of sentence 1")).to_be_editable()
