"""The generators and verifiers, against independent solvers."""

import collections
import itertools
import json
import random
import re
import unicodedata
from fractions import Fraction

import pytest

import tercet
from tercet.corpus.problems import read_problems, split_prompt
from tercet.privacy.settings import MaskSettings
from tercet.reasoning.task_files import parse_sizes
from tercet.reasoning.tasks import TASKS

VARIANTS = [(name, wording) for name, task in TASKS.items() for wording in task.wordings]


def generate_instances(name, size, count, wording="default"):
    rng = random.Random(0)
    return [TASKS[name].generate_instance(size, rng, wording) for _ in range(count)]


def parse_numbers(sentences):
    return [tuple(map(int, re.findall(r"\d+", sentence))) for sentence in sentences]


@pytest.mark.parametrize(("name", "wording"), VARIANTS)
def test_responses_verify_and_survive_reading(name, wording, tmp_path):
    file, verify_answer = tmp_path / "problems.jsonl", TASKS[name].verify_answer
    assert tercet.write_task(name, file, count=60, wording=wording) == 60
    records = list(map(json.loads, file.read_text("utf-8").splitlines()))
    for record, problem in zip(records, read_problems(file, MaskSettings()), strict=True):
        prompt, response = record["prompt"], record["response"]
        assert problem.prompt == re.findall(r"\S[^.?]*[.?]", prompt)
        assert problem.response == re.findall(r"\S[^.?]*[.?]", response)
        assert verify_answer(prompt, response)
        assert verify_answer(prompt, unicodedata.normalize("NFD", "\n".join(problem.response).lower()))
        for answer in ("", " ".join(problem.response[1:]), f"{response} Done.", f"{response} {problem.response[-1]}"):
            assert not verify_answer(prompt, answer)
    with pytest.raises(ValueError, match="expected"):
        verify_answer("It rained.", "")


@pytest.mark.parametrize("wording", TASKS["stars"].wordings)
def test_star_verifier_rejects_any_changed_name(wording):
    for instance in generate_instances("stars", (3, 4), 20, wording):
        prompt, response = " ".join(instance.prompt), " ".join(instance.response)
        names = set(re.findall(r"\b(?!Walk)[A-Z]\w+|\b\w\w(?=에서|으?로 )", response))
        assert len(names) == 5
        for old, new in itertools.permutations(names, 2):
            assert not TASKS["stars"].verify_answer(prompt, response.replace(old, new, 1))


def test_star_graph_has_the_requested_arms():
    for instance in generate_instances("stars", (3, 16), 5):
        edges = [re.findall(r"[A-Z]\w+", sentence) for sentence in instance.prompt[:-1]]
        assert sorted(collections.Counter(source for source, _ in edges).values()) == [1] * 45 + [3]
        assert len({target for _, target in edges}) == 48 and len(instance.response) == 16


def test_star_verifier_follows_edge_directions():
    prompt = "How does Tom get the news from Amy? Ben hears from Amy. It is Tom whom Ben informs. Tom writes to Amy."
    assert TASKS["stars"].verify_answer(prompt, "Amy passes it to Ben. Ben passes it to Tom.")
    assert not TASKS["stars"].verify_answer(prompt, "Amy passes it to Tom.")


def test_korean_particles_agree_with_the_name():
    text = " ".join(s for instance in generate_instances("stars", (3, 16), 20, "korean") for s in instance.prompt)
    assert all(form in text for form in ("서울로", "부산으로", "대구로", "영월로", "강릉으로"))
    assert not any(form in text for form in ("서울으로", "부산로", "대구으로"))


def test_countdown_verifier_accepts_exactly_the_solutions():
    operations = {
        "plus": lambda a, b: a + b,
        "minus": lambda a, b: a - b,
        "times": lambda a, b: a * b,
        "divided by": lambda a, b: Fraction(a, b) if b else -1,
    }
    solution_count = 0
    for instance in generate_instances("countdown", (3,), 30):
        *numbers, target = (number for (number,) in parse_numbers(instance.prompt))
        assert all(1 <= number <= 99 for number in numbers) and 10 <= target <= 100
        for (a, b, c), first, second in itertools.product(itertools.permutations(numbers), operations, operations):
            middle = operations[first](a, b)
            for left, right in ((middle, c), (c, middle)):
                answer = f"{a} {first} {b} is {int(middle)}. {int(left)} {second} {int(right)} is {target}."
                expected = middle >= 0 and middle == int(middle) and operations[second](left, right) == target
                assert TASKS["countdown"].verify_answer(" ".join(instance.prompt), answer) == expected
                solution_count += expected
    assert solution_count > 60


@pytest.mark.parametrize(
    "answer", ["5 times 2 is 10.", "5 plus 5 is 10. 10 divided by 1 is 10.", "5 divided by 0 is 0."]
)
def test_countdown_uses_each_number_once(answer):
    assert not TASKS["countdown"].verify_answer("You have 5. You have 2. You have 1. Make 10.", answer)


def count_sudoku_solutions(grid):
    def list_candidates(row, column):
        box = (row - 1) // 3, (column - 1) // 3
        peers = (d for (r, c), d in grid.items() if r == row or c == column or ((r - 1) // 3, (c - 1) // 3) == box)
        return set(range(1, 10)).difference(peers)

    candidates = {
        cell: list_candidates(*cell) for cell in itertools.product(range(1, 10), repeat=2) if cell not in grid
    }
    if not candidates:
        return 1
    cell = min(candidates, key=lambda cell: len(candidates[cell]))
    return sum(count_sudoku_solutions(grid | {cell: digit}) for digit in candidates[cell])


@pytest.mark.parametrize("clue_count", [30, 36])
def test_sudoku_has_one_solution(clue_count):
    instances = generate_instances("sudoku", (clue_count,), 6)
    assert len({tuple(instance.response) for instance in instances}) == 6
    for instance in instances:
        clues = {(row, column): digit for row, column, digit in parse_numbers(instance.prompt)}
        assert len(clues) == clue_count and count_sudoku_solutions(clues) == 1


def test_sudoku_verifier_checks_the_clues_and_the_rules():
    instance, other = generate_instances("sudoku", (36,), 2)
    prompt, verify_answer = " ".join(instance.prompt), TASKS["sudoku"].verify_answer
    assert verify_answer(prompt, " ".join(reversed(instance.response)))
    assert not verify_answer(prompt, " ".join(other.response))
    for index, (row, column, digit) in enumerate(parse_numbers(instance.response)):
        answer = list(instance.response)
        answer[index] = f"Row {row} column {column} is {digit % 9 + 1}."
        assert not verify_answer(prompt, " ".join(answer))


def test_held_out_problems_never_occur_in_training(tmp_path):
    """Countdown with two numbers has so few problems that two independent samples would overlap."""

    def write_problems(name, **options):
        tercet.write_task("countdown", tmp_path / name, 2, **options)
        records = map(json.loads, (tmp_path / name).read_text().splitlines())
        return [tuple(sorted(split_prompt(record["prompt"]))) for record in records]

    training, held_out = write_problems("a", count=5000), write_problems("b", count=200, held_out=True, seed=1)
    assert len(set(held_out)) == 200 and set(training).isdisjoint(held_out)
    assert not set(training).isdisjoint(write_problems("c", count=200, seed=1))
    assert write_problems("d", count=100) == training[:100]
    with pytest.raises(tercet.TercetError, match="Lower --count"):
        write_problems("e", count=5000, held_out=True)
    assert not (tmp_path / "e").exists()


def test_sizes_expand_ranges_and_lists():
    assert parse_sizes(TASKS["stars"], ["2-3x4", "3x4,6x2-3"]) == [(2, 4), (3, 4), (6, 2), (6, 3)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["chess"], "stars, countdown"),
        (["stars", "--size", "3"], "ARMSxEDGES"),
        (["stars", "--size", "10x10"], "fewer than 100"),
        (["sudoku", "--size", "40-30"], "--size"),
        (["sudoku", "--size", "10"], "from 23"),
        (["sudoku", "--wording", "korean"], "--wording"),
        (["stars", "--count", "0"], "--count"),
    ],
)
def test_invalid_argument_is_rejected(run_cli, tmp_path, arguments, expected):
    assert expected in run_cli("think", "task", *arguments, "-o", tmp_path / "a", should_succeed=False).stderr
    assert not (tmp_path / "a").exists()


def test_command_cycles_through_sizes_and_keeps_an_existing_file(run_cli, tmp_path):
    command = ("think", "task", "stars", "-o", tmp_path / "a", "--size", "2x2", "--size", "3x8", "--count", 4)
    run_cli(*command)
    assert [json.loads(line)["size"] for line in (tmp_path / "a").read_text().splitlines()] == ["2x2", "3x8"] * 2
    assert "--force" in run_cli(*command, should_succeed=False).stderr


@pytest.mark.parametrize("people_count", [3, 5])
def test_exactly_one_order_satisfies_the_constraints(people_count):
    for seed in range(5):
        instance = TASKS["ordering"].generate_instance((people_count,), random.Random(seed), "default")
        prompt, response, verify_answer = " ".join(instance.prompt), instance.response, TASKS["ordering"].verify_answer
        accepted = [list(order) for order in itertools.permutations(response) if verify_answer(prompt, " ".join(order))]
        assert accepted == [response]
        assert not any(verify_answer(prompt, " ".join(answer)) for answer in (response[1:], response + response[-1:]))
    assert verify_answer("Bo arrives after Al. Bo arrives before Cy. Who?", "Al arrives. Bo arrives. Cy arrives.")
