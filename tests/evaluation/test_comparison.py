"""`tercet evaluate`."""

import json

import pytest

import tercet
from tercet.errors import InputError, SettingError
from tercet.evaluation.cases import Case, sample_cases
from tercet.evaluation.settings import ComparisonSettings
from tercet.metrics.texts import compute_rouge_l


def test_cases_of_documents_dialogues_and_named_fields():
    documents = [
        "Only one.",
        "비가 왔어요. 우산을 샀어요. 집에 갔어요.",
        {"turns": ["Hi. Who is it?", "Me.", "Who?", "Ann."], "weights": [0, 0, 0, 1]},
    ]
    assert sample_cases(documents, ComparisonSettings()) == [
        Case([["비가 왔어요."]], ["우산을 샀어요.", "집에 갔어요."], is_response=False),
        Case([["Hi.", "Who is it?"], ["Me."], ["Who?"]], ["Ann."], is_response=True),
    ]
    settings = ComparisonSettings(prompt_field="q", response_field="a")
    assert sample_cases([{"q": "Why?", "a": "So."}], settings) == [Case([["Why?"]], ["So."], is_response=True)]
    with pytest.raises(InputError, match="no second sentence"):
        sample_cases(documents[:1], ComparisonSettings())


def test_each_kind_is_scored_on_the_same_cases(concepts_directory, thinker_directory, stories, save_base):
    calls = []

    def count_characters(context, text, reference):
        calls.append((context, reference))
        return len(text)

    models = [concepts_directory, thinker_directory]
    inputs = [*stories[:3], {"prompt": stories[3][0], "response": stories[3][1]}]
    comparison = tercet.evaluate(models, inputs, metrics=count_characters, judge=save_base())
    cases = [(story[0], " ".join(story[1:])) for story in stories[:3]] + [tuple(stories[3][:2])]
    assert calls == cases * 3 and [row.name for row in comparison.rows] == [*map(str, models), "reference"]
    for row in comparison.rows:
        assert row.scores["count_characters"] == sum(map(len, row.texts)) / 4 > 0
        expected = [compute_rouge_l(text, reference) for text, (_, reference) in zip(row.texts, cases, strict=True)]
        assert row.scores["rouge_l"] == pytest.approx(sum(expected) / 4) and row.scores["loss"] > 0
    expected = tercet.load(thinker_directory).generate_batch([story[:1] for story in stories[:3]], sentences=2)
    assert comparison.rows[1].texts[:3] == list(map(" ".join, expected))
    assert (comparison.rows[2].scores["chrf"], comparison.rows[2].standard_errors["chrf"]) == (100, 0)


def test_command_prints_a_metric_from_a_file(tmp_path, concepts_directory, stories_file, run_cli):
    (tmp_path / "metric.py").write_text("def is_long(context, text, reference):\n    return len(reference) > 5\n")
    arguments = "evaluate", concepts_directory, "--data", stories_file, "--judge", "none", "--samples", 2
    arguments += "--sentences", 1, "--metric", f"{tmp_path}/metric.py:is_long"
    header, _, reference_row = run_cli(*arguments, "--examples").stdout.splitlines()[:3]
    assert header.split()[-2:] == ["is_long", "s/case"] and reference_row.split()[-3:] == ["1.000", "±0.000", "-"]
    assert len(json.loads(run_cli(*arguments, "--json").stdout)["contexts"]) == 2


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (lambda text: 1, "raised TypeError"),
        ({"mine": lambda *_: float("nan")}, "The metric mine returned nan"),
        ({"chrf": len}, "Two metrics are named chrf"),
        ("math:pi", "must be a function"),
    ],
)
def test_a_faulty_metric_is_named(metrics, message, concepts_directory, stories):
    with pytest.raises(SettingError, match=message):
        tercet.evaluate(concepts_directory, stories, metrics=metrics, judge="none")
