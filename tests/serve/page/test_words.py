import itertools

import numpy as np
import pytest
from matplotlib.axes import Axes
from playwright.sync_api import expect

import tercet
from tercet.words.plot import plot_words

READ_MARKERS = """markers => markers.map((marker) => ({
  word: marker.querySelector("title").textContent,
  point: marker.querySelector("circle").getBoundingClientRect().toJSON(),
  label: marker.querySelector("text").getBoundingClientRect().toJSON(),
}))"""


@pytest.fixture
def tab(open_tab):
    return open_tab("words")


def read_markers(tab):
    tab.wait_until_idle()
    return tab.view.locator(".marker").evaluate_all(READ_MARKERS)


def test_each_query_replaces_the_previous_result_or_error(tab, topics, markup):
    neighbours = tab.view.locator(".neighbours button")
    tab.submit_text("Word", "cat")
    expect(neighbours).to_have_count(12)
    assert {*neighbours.all_text_contents()[:6]} == {*topics["animal"][1:], markup.replace(" ", "/")}
    tab.submit_text("Word", "zebra")
    expect(tab.error).to_contain_text("'zebra' is not in the vocabulary")
    expect(neighbours.first).to_be_hidden()
    tab.get_field("As").fill("red")
    tab.get_field("is to").fill("blue")
    tab.submit_text("so is", "saw")
    expect(tab.view.locator(".query")).to_have_count(3)
    expect(tab.error).to_have_count(0)
    word = neighbours.first.text_content()
    assert word in topics["tool"]
    neighbours.first.click()
    expect(tab.view.get_by_role("heading")).to_have_text(f"Nearest to {word}")


def test_map_has_the_orientation_of_the_plot(tab, model_directories, monkeypatch, tmp_path):
    tab.submit_text("Word", "plum")
    markers, plotted_points = read_markers(tab), {}
    monkeypatch.setattr(Axes, "annotate", lambda _, word, point, **__: plotted_points.update({word: point}))
    words = [marker["word"] for marker in markers]
    plot_words(tercet.load(model_directories["words"]), tmp_path / "map.svg", words[::-1])
    expected = np.array([plotted_points[word] for word in words])
    actual = np.array([[marker["point"]["x"], -marker["point"]["y"]] for marker in markers])
    assert min(np.corrcoef(expected[:, axis], actual[:, axis])[0, 1] for axis in (0, 1)) > 0.999


def test_labels_are_inside_the_map_and_overlap_nothing(tab):
    def assert_no_overlap():
        markers, frame = read_markers(tab), tab.view.locator(".map").evaluate("map => map.getBoundingClientRect()")
        labels, points = ([marker[part] for marker in markers] for part in ("label", "point"))
        assert len(labels) == 13
        for a, b in [*itertools.combinations(labels, 2), *itertools.product(labels, points)]:
            assert (
                a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
            )
        for label in labels:
            assert frame["left"] <= label["left"] and label["right"] <= frame["right"]
            assert frame["top"] <= label["top"] and label["bottom"] <= frame["bottom"]

    for width, word in [(1200, "red"), (320, "cat")]:
        tab.page.set_viewport_size({"width": width, "height": 700})
        tab.submit_text("Word", word)
        assert_no_overlap()
    coincident_points = [{"word": f"{index}{'긴' * 40}", "x": 0, "y": 0} for index in range(13)]
    tab.page.route("**/api/words", lambda route: route.fulfill(json={"neighbours": [], "map": coincident_points}))
    tab.submit_text("Word", "cat")
    assert_no_overlap()
