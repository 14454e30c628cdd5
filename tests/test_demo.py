"""The demo, on a corpus that tiny models can memorise, so that every printed line has a known correct value."""

import random
import re

import pytest

from tercet import demo
from tercet.errors import TrainingAbortedError

ANSWERS = dict(zip(demo._QUESTIONS, ["I study biology.", "I play the guitar.", "Yes, a western."], strict=True))
CONTINUATIONS = ["My band plays on Friday.", "The library is open late.", "The oven is already hot."]
REVIEWS = {
    "happy": [["It was wonderful.", "I loved it."], ["I loved it.", "It was wonderful."]],
    "unhappy": [["It was terrible.", "I hated it."], ["I hated it.", "It was so bad."]],
}
FILLERS = [[f"Ann saw the {animal}.", f"The {animal} ran off.", "She went home."] for animal in ("cat", "dog", "goat")]
EPOCHS = {"chat": 14, "space": 12, "concepts": 20, "thinking": 20}


def build_chats(topic_lines):
    """Return chats of question-answer turns, of single turns that are passages, and of single-topic word lists."""
    rng = random.Random(0)
    dialogues = [[turn for pair in rng.choices(list(ANSWERS.items()), k=2) for turn in pair] for _ in range(200)]
    passages = [[*context, sentence] for context, sentence in zip(demo._CONTEXTS, CONTINUATIONS, strict=True)]
    passages += [[*demo._STORY_PROMPT, *review] for reviews in REVIEWS.values() for review in reviews] + FILLERS
    return dialogues + [[" ".join(passage)] for passage in passages] * 30 + [[line] for line in topic_lines]


@pytest.fixture(scope="module")
def demo_run(run_cli, tmp_path_factory, encoder_directory, topic_lines):
    directory = tmp_path_factory.mktemp("demo")
    get_options = demo._get_training_options

    def get_untimed_options(settings, kind):
        return get_options(settings, kind) | {"minutes": None, "epochs": EPOCHS[kind]}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "_read_chats", lambda: build_chats(topic_lines))
        patch.setattr(demo, "_WORDS", ("cat", "plum"))
        patch.setitem(demo._NETWORK_SIZE, "width", 64)
        patch.setattr(demo, "_get_training_options", get_untimed_options)
        bases = "--base", "scratch-tiny", "--decoder", "scratch-tiny", "--encoder", encoder_directory
        return directory, run_cli("demo", "-o", directory, "--precision", "float32", *bases).stdout


def test_neighbours_belong_to_the_same_topic(demo_run, topics):
    for word, topic in (("cat", "animal"), ("plum", "fruit")):
        neighbours = re.search(rf"^  {word} +(.*)", demo_run[1], re.MULTILINE)[1].split(", ")
        assert {word, *neighbours[:5]} == set(topics[topic])


def test_replies_and_continuations_are_the_trained_ones(demo_run):
    assert re.findall(r"→ (.*)", demo_run[1]) == [*ANSWERS.values(), *CONTINUATIONS]


@pytest.mark.parametrize("mood", REVIEWS)
def test_steering_selects_sentences_of_the_requested_mood(demo_run, mood):
    story = re.search(rf"^ +{mood}: +(.*)", demo_run[1], re.MULTILINE)[1]
    sentences = re.split(r"(?<=\.) ", story)
    assert len(sentences) == 2 and set(sentences) <= {sentence for review in REVIEWS[mood] for sentence in review}


def test_models_are_saved_and_the_serve_command_names_them(demo_run):
    directory, output = demo_run
    assert sorted(path.name for path in directory.iterdir()) == ["chat", "concepts", "space", "thinking", "words"]
    served_paths = [str(directory / name) for name in ("chat", "thinking", "words")]
    assert output.splitlines()[-1].split() == ["tercet", "serve", *served_paths]


def test_bundled_chats_yield_enough_dialogues_and_passages():
    chats = demo._read_chats()
    dialogues, passages = demo._extract_dialogues(chats), demo._extract_passages(chats)
    assert len(dialogues) > 1000 and len(passages) > 500
    assert all(len(run) >= 3 for run in dialogues + passages)


def test_time_fractions_add_up_to_the_budget():
    settings = demo.DemoSettings(minutes=10)
    assert sum(demo._get_training_options(settings, kind)["minutes"] for kind in EPOCHS) == pytest.approx(10)


def test_model_that_learned_nothing_is_trained_again_for_longer(tmp_path):
    budgets = []

    def train_model(passages, output, minutes, **options):
        budgets.append(minutes)
        if len(budgets) == 1:
            raise TrainingAbortedError("No better than guessing.")

    directories = dict.fromkeys(("space", "concepts"), tmp_path)
    demo._train_new_network(train_model, tmp_path, directories, demo.DemoSettings(minutes=10), "concepts")
    assert budgets == pytest.approx([0.8, 2.4])
