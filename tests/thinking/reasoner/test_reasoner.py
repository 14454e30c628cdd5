"""A reasoning model through its public interface. A chain of distinct names has exactly one answer."""

import itertools
import json
import random
import shutil

import pytest

import tercet
from tercet.errors import InputError, SettingError

NAMES = ["Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"]


def build_chain(names, rng=None):
    """Return a prompt with the links in random or reversed order, and its answer."""
    links = [f"{a} calls {b}." for a, b in itertools.pairwise(names)]
    shuffled = rng.sample(links, len(links)) if rng else links[::-1]
    return [" ".join([*shuffled, f"Connect {names[0]} to {names[-1]}."])], links


PROMPT, ANSWER = build_chain(NAMES[:4])


@pytest.fixture(scope="module")
def reasoner(reasoner_directory):
    return tercet.load(reasoner_directory)


def measure_accuracy(reasoner, link_count, names=NAMES, **options):
    rng = random.Random(link_count)
    problems = [build_chain(rng.sample(names, link_count + 1), rng) for _ in range(30)]
    answers = reasoner.generate_batch([prompt for prompt, _ in problems], **options)
    return sum(actual == expected for actual, (_, expected) in zip(answers, problems, strict=True)) / len(problems)


@pytest.mark.parametrize("link_count", [1, 2, 3])
def test_training_sizes_are_solved_with_and_without_the_length(reasoner, link_count):
    assert measure_accuracy(reasoner, link_count) >= 0.6
    assert measure_accuracy(reasoner, link_count, sentences=link_count) >= 0.9


def test_unknown_names_are_copied_and_stay_in_their_own_problem(reasoner):
    assert measure_accuracy(reasoner, 2, names=["Xavier", "Yusuf", "Zelda", "민수"], sentences=2) >= 0.3
    assert reasoner.generate_batch([build_chain(["Xavier", "Zelda"])[0], PROMPT], sentences=3)[1] == ANSWER
    assert " Xavier" not in reasoner.words


@pytest.mark.parametrize("index", [0, 1, -1, -2])
def test_a_pinned_step_is_completed(reasoner, index):
    assert reasoner.generate(PROMPT, pins={index: ANSWER[index]}, sentences=3) == ANSWER
    assert reasoner.generate(PROMPT, pins={index: ANSWER[index]})[index] == ANSWER[index]


def test_a_wrong_pin_is_kept(reasoner):
    assert reasoner.generate(PROMPT, pins={0: "Hal shouts at 3 cats."})[0] == "Hal shouts at 3 cats."
    assert reasoner.generate(PROMPT, pins={0: "Hal calls Gus."}, sentences=1) == ["Hal calls Gus."]


@pytest.mark.parametrize("sentences", [None, 1, 7])
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_step_limit_gives_a_complete_answer(reasoner, steps, sentences):
    options = reasoner.parse_completion_options({"steps": steps, "sentences": sentences})
    *outlines, answer = filter(None, reasoner.iter_events(PROMPT, options))
    assert 1 <= len(outlines) <= steps and outlines[-1].outline == answer
    assert all(answer) and len(answer) == (sentences or len(answer))


def test_batch_equals_single_calls(reasoner):
    prompts = [build_chain(NAMES[:count])[0] for count in (2, 8, 4)] + [["Ann calls. Connect."]]
    expected = [reasoner.generate(prompt, seed=5 + index, plans=4) for index, prompt in enumerate(prompts)]
    assert reasoner.generate_batch(prompts, seed=5, plans=4) == expected
    assert reasoner.generate_batch([]) == []


@pytest.mark.parametrize(
    ("prompt", "options", "error", "message"),
    [
        ([" "], {}, InputError, "from 1 to 512"),
        (["Ann calls Bo. " * 513], {}, InputError, "513 sentences"),
        (["a, " * 65], {}, InputError, "at most 128"),
        ("Ann calls Bo.", {}, InputError, "list of sentences"),
        (PROMPT, {"pins": {3: "Ann calls Bo."}, "sentences": 3}, SettingError, "outside"),
        (PROMPT, {"pins": {10**9: "Ann calls Bo."}}, SettingError, "outside"),
        (PROMPT, {"pins": {0: "Ann calls Bo.", -3: "Bo calls Cy."}, "sentences": 3}, SettingError, "same sentence"),
        (PROMPT, {"pins": {0: "Ann calls Bo. Bo calls Cy."}}, SettingError, "one sentence"),
        (PROMPT, {"toward": "joy"}, SettingError, "no setting 'toward'"),
    ],
)
def test_invalid_input_is_rejected(reasoner, prompt, options, error, message):
    with pytest.raises(error, match=message):
        reasoner.generate(prompt, **options)


def test_command_shows_the_order_of_settling(reasoner_directory, run_cli):
    command = "think", "generate", reasoner_directory, *PROMPT
    result = json.loads(run_cli(*command, "--show-plan", "--json", "--plans", 1).stdout)
    assert result["sentences"] == result["steps"][-1] == tercet.load(reasoner_directory).generate(PROMPT, plans=1)
    settled = [set(outline) - {""} for outline in result["steps"]]
    assert len(settled[0]) == 1 and all(earlier <= later for earlier, later in itertools.pairwise(settled))
    pinned = run_cli(*command, "--sentences", 3, "--pin", 2, ANSWER[1], "--steps", 200)
    assert pinned.stdout.splitlines() == ANSWER
    rejected = run_cli(*command, "--toward", "joy", should_succeed=False)
    assert "--toward does not apply" in rejected.output


def test_a_moved_model_answers_without_torch(reasoner_directory, tmp_path, run_python):
    directory = shutil.copytree(reasoner_directory, tmp_path / "moved")
    program = (
        "import sys, tercet; print(tercet.Thinker.load(sys.argv[1], 'cpu').generate(sys.argv[2:], sentences=3));"
        "assert 'torch' not in sys.modules"
    )
    assert run_python("-c", program, directory, *PROMPT).strip() == str(ANSWER)


def test_answers_of_one_length_are_learned_in_korean(tmp_path, write_jsonl):
    names = ["서울", "부산", "대구", "인천", "광주", "제주"]
    records = [
        {"prompt": f"{a}에서 {b}까지 갑니다.", "response": f"출발은 {a}입니다. 도착은 {b}입니다."}
        for a, b in itertools.permutations(names, 2)
    ]
    file = write_jsonl(tmp_path / "trips.jsonl", records[1:] * 20)
    tercet.train_thinker(file, tmp_path / "model", denoiser_layers=2, batch=90, epochs=10)
    assert " ".join(tercet.load(tmp_path / "model").generate([records[0]["prompt"]])) == records[0]["response"]


def test_a_wide_network_learns(tmp_path, write_jsonl):
    """Only such a network is trained with Muon."""
    file = write_jsonl(tmp_path / "a.jsonl", [{"prompt": f"Ask {name}.", "response": f"{name}."} for name in NAMES] * 8)
    tercet.train_thinker(file, tmp_path / "model", width=256, denoiser_layers=1, batch=32, epochs=10)
    assert tercet.load(tmp_path / "model").generate(["Ask Cy."]) == ["Cy."]


def test_training_rejects_documents_and_the_options_of_a_space(stories_file, tmp_path, write_jsonl):
    with pytest.raises(InputError, match="--space"):
        tercet.train_thinker(stories_file, tmp_path / "model")
    file = write_jsonl(tmp_path / "long.jsonl", [{"prompt": "Go. " * 513, "response": "No."}])
    with pytest.raises(SettingError, match="--window applies only with --space"):
        tercet.train_thinker(file, tmp_path / "model", window=3)
    with pytest.raises(InputError, match="513 sentences"):
        tercet.train_thinker(file, tmp_path / "model")
    assert not (tmp_path / "model").exists()
