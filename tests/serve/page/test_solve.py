import json

import pytest
from playwright.sync_api import expect

import tercet

PROBLEM = "Bo calls Cy. Ann calls Bo. Connect Ann to Cy."


@pytest.fixture(scope="module")
def server(reasoner_directory):
    with tercet.Server(reasoner_directory, port=0) as running_server:
        yield running_server


def test_problem_is_solved_step_by_step_and_around_pins(open_tab, reasoner_directory):
    tab = open_tab("")  # the first view that has a model
    labels = tab.view.locator(".settled-label")
    tab.submit_text("Problem", " ")
    expect(tab.error).to_have_text("Type a problem first.")
    tab.override_think_fields()
    tab.submit_text("Problem", PROBLEM)
    reasoner = tercet.load(reasoner_directory)
    *steps, answer = filter(None, reasoner.iter_events([PROBLEM], reasoner.parse_completion_options({"seed": 0})))
    assert tab.read_rows() == answer
    assert tab.copy_text() == "\n".join([PROBLEM, "", *answer])
    expect(labels).to_have_text([next(f"step {s.step}" for s in steps if sentence in s.outline) for sentence in answer])
    tab.view.get_by_role("slider").press("Home")
    assert tab.read_rows() == steps[0].outline
    tab.view.get_by_role("slider").press("End")

    tab.get_field("Text of sentence 1").fill("Ann calls Ed.")
    tab.get_field("Sentences").fill("3")
    tab.get_field("Steps").fill("1")
    tab.submit_text("Problem", "Ed calls Bo. Ann calls Ed. Bo calls Cy. Connect Ann to Cy.")
    rows = tab.read_rows()
    assert len(rows) == 3 and rows[0] == "Ann calls Ed."
    tab.reload_page()
    assert tab.read_rows() == rows
    expect(labels).to_have_text(["given", "step 1", "step 1"])


def test_settled_step_follows_a_sentence_that_moves_or_is_revised(open_tab):
    outlines = [["", "Z."], ["A.", "", "Z."], ["A.", "X.", "", "Z."], ["A.", "B.", "", "Z."], ["A.", "B.", "C.", "Z."]]
    events = [*({"outline": outline} for outline in outlines), {"sentences": outlines[-1]}]
    body = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, events), "[DONE]"])
    tab = open_tab("solve")
    tab.page.route("**/api/think", lambda route: route.fulfill(body=body))
    tab.submit_text("Problem", PROBLEM)
    expect(tab.view.locator(".settled-label")).to_have_text(["step 2", "step 4", "step 5", "step 1"])
    tab.get_field("Problem").fill("Another problem.")
    expect(tab.view.get_by_text("made for a different text")).to_be_visible()
