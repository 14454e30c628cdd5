import json

import pytest

import tercet
from tercet.corpus.problems import Problem
from tercet.metrics.intervals import compute_wilson_interval
from tercet.reasoning.answerers import Answerer, Request
from tercet.reasoning.evaluation import is_correct_answer

STAR_PROMPT = "Rome leads to Oslo. Rome leads to Lima. Go from Rome to {}."
STAR_RECORDS = [
    {"prompt": STAR_PROMPT.format(goal), "response": f"Walk from Rome to {goal}.", "task": "stars", "size": "2x1"}
    for goal in ("Oslo", "Lima")
]


@pytest.fixture(scope="module")
def solver_directory(tmp_path_factory, write_jsonl):
    directory = tmp_path_factory.mktemp("solver")
    file = write_jsonl(directory / "a.jsonl", STAR_RECORDS * 100)
    tercet.train_baseline(file, directory / "model", method="masked-diffusion", base="scratch-tiny", epochs=4)
    return directory / "model"


@pytest.mark.parametrize(
    ("success_count", "count", "expected"),
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
def test_interval_matches_newcombe_1998(success_count, count, expected):
    assert compute_wilson_interval(success_count, count) == pytest.approx(expected, abs=1e-4)


def test_answer_without_a_task_must_match_the_response():
    problem = Problem(["Solve it."], ["x is -3.", "Done."])
    assert is_correct_answer(problem, " X  is -3.\ndone")
    assert not any(is_correct_answer(problem, answer) for answer in ("x is 3. Done.", "x is -3.", ""))


def test_any_valid_solution_of_a_task_is_correct():
    problem = Problem(["You have 2.", "You have 2.", "Make 4."], ["2 plus 2 is 4."], "countdown")
    assert is_correct_answer(problem, "2 times 2 is 4.")


def test_command_reports_each_size_and_step_count(solver_directory, tmp_path, write_jsonl, run_cli):
    unseen_record = {
        "prompt": "Kyiv leads to Riga. Riga leads to Doha. Go from Kyiv to Doha.",
        "response": "Walk from Kyiv to Riga. Walk from Riga to Doha.",
        "task": "stars",
        "size": "10x2",
    }
    file = write_jsonl(tmp_path / "a.jsonl", [unseen_record, *STAR_RECORDS * 3])
    command = ("think", "evaluate", solver_directory, "--data", file, "--limit", 4)
    output = run_cli(*command, "--steps", 2, "--steps", "auto", "--json", "--plot", tmp_path / "a.png").stdout
    actual = [(row["size"], row["steps"], row["count"], row["solved"]) for row in json.loads(output)["rows"]]
    assert actual == [("2x1", 2, 4, 4), ("2x1", None, 4, 4), ("10x2", 2, 1, 0), ("10x2", None, 1, 0)]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    table = run_cli(*command, "--given-length", "--examples").stdout
    assert "51.0% to 100.0%" in table and "answer:    Walk from Rome to Oslo." in table
    assert "--force" in run_cli(*command, "--plot", tmp_path / "a.png", should_succeed=False).stderr
    assert "--steps" in run_cli(*command, "--steps", 0, should_succeed=False).stderr


def test_concept_model_is_evaluated(concepts_directory, stories, tmp_path, write_jsonl):
    file = write_jsonl(tmp_path / "a.jsonl", [{"prompt": story[:2], "response": story[2]} for story in stories])
    [row] = tercet.evaluate_reasoning(concepts_directory, file, given_length=True).rows
    assert (row.task, row.size, row.count) == (None, None, 9) and row.solved >= 5


def test_wrong_model_or_prompt_is_rejected(solver_directory, space_directory, tmp_path, write_jsonl):
    file = write_jsonl(tmp_path / "a.jsonl", [{"prompt": "Count the stars.", "response": "Many.", "task": "stars"}])
    with pytest.raises(tercet.TercetError, match="holds a space model"):
        tercet.evaluate_reasoning([space_directory], file)
    with pytest.raises(tercet.TercetError, match=r"a\.jsonl.*not a stars problem"):
        tercet.evaluate_reasoning([solver_directory], file)


def test_a_baseline_gives_the_most_frequent_of_its_answers(solver_directory, monkeypatch):
    samples = {"a": ["x", "x", "y"], "b": ["x", "y", "z"]}

    def generate_batch(self, contexts, temperature, **options):
        return [[samples[prompt].pop() if temperature else "greedy"] for [prompt] in contexts]

    monkeypatch.setattr(tercet.Baseline, "generate_batch", generate_batch)
    answers = Answerer(solver_directory, "cpu").generate_answers(Request([["a"], ["b"]], None, None, 0, plans=4))
    assert answers == ["x", "greedy"]
