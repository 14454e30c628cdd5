import json

import pytest

import tercet

HISTORY = ["Bo went to the farm."]


@pytest.fixture(scope="module")
def model_directory(train_tiny_thinker, tmp_path_factory, write_jsonl, stories):
    """A thinking model that is trained on dialogues."""
    dialogues = [{"turns": [story[0], " ".join(story[1:])]} for story in stories * 30]
    return train_tiny_thinker(write_jsonl(tmp_path_factory.mktemp("data") / "dialogues.jsonl", dialogues), epochs=10)


@pytest.fixture(scope="module")
def model(model_directory):
    return tercet.load(model_directory)


@pytest.mark.parametrize("decode", ["mmi", "sample", "beam", "greedy"])
def test_stream_equals_reply_for_every_decoding_method(model, decode):
    options = {"decode": decode, "temperature": 0.3, "fidelity": 1, "initial_noise": 0.3}
    reply = model.reply(HISTORY, **options)
    assert "goat" in reply.text and "".join(model.stream(HISTORY, **options)) == reply.text


def test_max_tokens_and_blocklist_apply(model, tmp_path):
    candidate = model.reply(HISTORY, max_tokens=2).candidates[0]
    assert not candidate.ended and len(candidate.text.split()) <= 2
    (tmp_path / "words.txt").write_text("goat\n")
    assert "goat" not in model.reply(HISTORY, blocklist=tmp_path / "words.txt").text


def test_forward_weight_penalizes_improbable_tokens(model):
    for candidate in model.reply(HISTORY, forward_weight=0).candidates:
        assert candidate.score == candidate.backward
    for candidate in model.reply(HISTORY).candidates:
        assert candidate.backward + candidate.forward < candidate.score < candidate.backward


def test_chat_commands_accept_a_thinking_model(model_directory, run_cli, write_jsonl, tmp_path):
    reply = json.loads(run_cli("chat", "reply", model_directory, *HISTORY, "--json").stdout)
    scores = [candidate["score"] for candidate in reply["candidates"]]
    assert len(scores) > 1 and scores == sorted(scores, reverse=True)
    assert "bot: " in run_cli("chat", "talk", model_directory, input=f"{HISTORY[0]}\n/candidates\n/history\n").stdout
    cases = write_jsonl(tmp_path / "cases.jsonl", [{"turns": [*HISTORY, "Bo bought a goat."]}])
    assert json.loads(run_cli("chat", "evaluate", model_directory, cases, "--json").stdout)["mmi"]["length"] > 2
