import itertools
import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

import tercet
from tercet.chat.layout import ChatLayout, iter_windows
from tercet.chat.train.settings import ChatSettings
from tercet.chat.train.splits import split_by_thread, split_latest_dialogues
from tercet.corpus.dialogues import Dialogue
from tercet.corpus.training_data import iter_training_dialogues
from tercet.inference.examples import Example
from tercet.lm.encoder import load_encoder
from tercet.lm.packing import pack_examples
from tercet.lm.scoring import compute_log_probs
from tercet.training.bases import choose_base, initialize_embeddings, load_base, train_tokenizer
from tercet.training.policy import compute_advantages


def test_end_token_is_scored_but_first_turn_and_padding_are_not(build_random_model):
    model = build_random_model()
    dialogues = [Dialogue(["where is the hammer?", "it is in the shed.", "yes"]), Dialogue(["a", "b", "c"], [1, 0, 1])]
    for is_backward, expected in (
        (False, ["it is in the shed.", "yes", "c"]),
        (True, ["it is in the shed.", "where is the hammer?", "b"]),
    ):
        examples = ChatLayout.from_model(model).build_examples(dialogues, 64, is_backward)
        assert pack_examples(examples, model.device).targets.tolist() == [
            t for turn in model.encode_texts(expected) for t in (*turn, model.eos_token)
        ]
        assert compute_log_probs(model, examples) == pytest.approx(
            [compute_log_probs(model, [e])[0] for e in examples], abs=1e-3
        )


@given(st.lists(st.tuples(st.integers(1, 40), st.booleans()), max_size=12), st.integers(16, 40))
def test_windows_score_every_trained_token_once(turn_specs, window_size):
    token_ids = itertools.count()
    turns = [
        Example(list(itertools.islice(token_ids, length)), [is_trained] * length)
        for length, is_trained in [(3, False), *turn_specs]
    ]
    examples = list(iter_windows(turns, window_size))
    actual = [token for example in examples for token in itertools.compress(example.tokens, example.is_scored)]
    assert actual == [token for turn in turns if turn.is_scored[0] for token in turn.tokens]
    assert all(len(example) <= window_size and not example.is_scored[0] for example in examples)


def test_training_and_validation_threads_are_disjoint():
    training, validation = split_by_thread([Dialogue(["a", "b"], None, n // 3) for n in range(300)], seed=0)
    assert len(validation) == 15 and not {d.thread for d in training} & {d.thread for d in validation}


def test_prepared_file_is_masked_but_not_filtered_again(tmp_path, write_jsonl):
    file = write_jsonl(tmp_path / "a.jsonl", [{"turns": ["www.x.com", "ann@example.com"]}])
    assert next(iter_training_dialogues(file, ChatSettings())).turns == ["www.x.com", "<email>"]
    assert next(iter_training_dialogues(file, ChatSettings(filters="none"))).turns[1] == "<email>"
    assert next(iter_training_dialogues(file, ChatSettings(masking=False))).turns[1] == "ann@example.com"


def test_korean_tokenizer_has_complete_characters():
    texts = ["오늘 날씨 어때?", "비가 와요."] * 5
    assert (
        choose_base(None, "english", texts) == "scratch-small" and choose_base(None, "english", ["Ça va?"]) == "english"
    )
    tokenizer = train_tokenizer(texts, 100)
    assert all(
        "\ufffd" not in tokenizer.decode([token]) for token in tokenizer.encode("어제 비가 와요?".replace("제", ""))
    )
    assert tokenizer.decode(tokenizer.encode("뷁 😀\n x")) == "뷁 😀\n x"


def test_saved_model_loads_in_transformers(chat_directory):
    tokenizer, network = (
        loader.from_pretrained(chat_directory / "forward") for loader in (AutoTokenizer, AutoModelForCausalLM)
    )
    ids = torch.tensor([tokenizer.encode("where is the hammer?" + tokenizer.eos_token)])
    assert (
        tokenizer.decode(network.generate(ids, max_new_tokens=30)[0, ids.shape[1] :])
        == "it is in the shed." + tokenizer.eos_token
    )


@pytest.mark.parametrize("lora", [0, 8])
def test_pretrained_base_trains_directly_on_an_export(chat_directory, tmp_path, lora):
    (tmp_path / "a.csv").write_text("question,answer\n" + "where is the hammer?,the cat is asleep.\n" * 40)
    tercet.train_chat(
        tmp_path / "a.csv", tmp_path / "m", base=chat_directory / "forward", lora=lora, learning_rate=5e-3, epochs=12
    )
    assert tercet.load(tmp_path / "m").reply(["where is the hammer?"], decode="greedy").text == "the cat is asleep."


def test_resuming_a_finished_run_succeeds_and_changes_nothing(run_cli, chat_directory, dialogues_file, tmp_path):
    directory = shutil.copytree(chat_directory, tmp_path / "m")
    command = "chat", "train", dialogues_file, "-o", directory, "--base", "scratch-tiny", "--window", 96, "--json"
    assert json.loads(run_cli(*command, "--epochs", 14, "--resume").stdout)["data"]["dialogues"] == 200
    assert "--force" in run_cli(*command, "--epochs", 14, should_succeed=False).stderr
    assert "--force" in run_cli(*command, "--epochs", 9, "--resume", should_succeed=False).stderr
    assert (directory / "tercet.json").read_bytes() == (chat_directory / "tercet.json").read_bytes()


def test_group_baseline_removes_the_reward_offset_of_each_history():
    rewards, no_penalties = np.array([[-100.0, -104], [-10, -14]]), np.zeros((2, 2))
    np.testing.assert_allclose(
        compute_advantages(rewards, no_penalties, uses_group_baseline=True), [[2 / 2.1, -2 / 2.1]] * 2
    )
    assert (compute_advantages(rewards, no_penalties, uses_group_baseline=False)[0] < 0).all()
    assert (compute_advantages(rewards, np.array([[5, 0], [5, 0]]), uses_group_baseline=True)[:, 0] < 0).all()


def test_reinforce_increases_the_reward_of_one_sample(tmp_path, write_jsonl):
    """Half the answers identify their question, and the others do not."""
    pairs = [
        (f"tell me of the {thing}", answer) for thing in ("cat", "plum", "saw") for answer in (f"a fine {thing}", "hm")
    ]
    file = write_jsonl(tmp_path / "a.jsonl", [{"turns": pair} for pair in pairs * 30])
    tercet.train_chat(file, tmp_path / "before", base="scratch-tiny", epochs=20)
    tercet.reinforce_chat(tmp_path / "before", file, tmp_path / "after", learning_rate=1e-3, epochs=2)

    def measure_informative_fraction(name):
        replies = tercet.load(tmp_path / name).reply_batch([[question] for question, _ in pairs] * 20, decode="sample")
        return np.mean([reply.text != "hm" for reply in replies])

    assert 1 - measure_informative_fraction("after") < (1 - measure_informative_fraction("before")) / 2


def test_reinforce_keeps_the_initial_model_if_the_reward_decreases(chat_directory, dialogues_file, tmp_path):
    tercet.reinforce_chat(chat_directory, dialogues_file, tmp_path / "m", learning_rate=0.2, minutes=0.02)
    scores = [
        tercet.load(path).score_replies(["where is the hammer?"], ["yes"]) for path in (tmp_path / "m", chat_directory)
    ]
    assert scores[0] == scores[1]


def test_reinforce_is_not_resumed_from_another_model(run_cli, chat_directory, tmp_path, write_jsonl):
    file, tuned = write_jsonl(tmp_path / "a.jsonl", [{"turns": ["hi", "hello"]}]), tmp_path / "tuned"
    for _ in range(2):
        run_cli("chat", "reinforce", chat_directory, file, "-o", tuned, "--resume")
    other = shutil.copytree(tuned, tmp_path / "other")
    assert "--force" in run_cli("chat", "reinforce", other, file, "-o", tuned, "--resume", should_succeed=False).stderr


def test_initial_embeddings_preserve_encoder_similarity(encoder_directory):
    encoder = load_encoder(encoder_directory, torch.device("cpu"))
    model = load_base("scratch-tiny", ["goat plum", "plum goat"] * 5, torch.device("cpu")).model
    initialize_embeddings(model, encoder)
    [goat], [spaced_goat], [plum] = model.encode_texts(["goat", " goat", "plum"])
    embeddings = torch.nn.functional.normalize(model.output_weight)
    assert embeddings[goat] @ embeddings[spaced_goat] > 0.9 > embeddings[goat] @ embeddings[plum]


def test_new_tokenizer_is_trained_without_the_held_out_threads(tmp_path, write_jsonl):
    """A checkpoint stores no tokenizer, so a change of these texts would resume it with other tokens."""
    records = [
        {"turns": [f"{word} {word}", f"{word} indeed{', yes' * 20}"]}
        for word in map("".join, itertools.permutations("wxyz"))
    ]
    options = {"base": "scratch-tiny", "epochs": 7, "recitation_guard": False}
    tercet.train_chat(write_jsonl(tmp_path / "a.jsonl", records), tmp_path / "m", **options)
    training, validation = split_latest_dialogues([Dialogue(record["turns"]) for record in records])
    expected = train_tokenizer([turn for dialogue in training for turn in dialogue.turns], 2000)
    assert validation and tercet.load(tmp_path / "m").forward_model.tokenizer.get_vocab() == expected.get_vocab()
