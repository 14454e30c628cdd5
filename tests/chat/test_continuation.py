"""`chat train --from`, and a `--base` that is a Tercet bot."""

import shutil

import numpy as np
import pytest

import tercet
from tercet.chat.train import finetune
from tercet.chat.train.continuation import PreviousModel
from tercet.chat.train.settings import ChatSettings
from tercet.corpus.dialogues import Dialogue
from tercet.corpus.training_data import iter_training_dialogues
from tercet.errors import ModelError, SettingError
from tercet.inference.weights import Weights
from tercet.privacy.recitation import RecitationGuard
from tercet.storage import read_manifest
from tercet.training.trainer import Trainer

OLD_SECRET = "she told me that the bakery on the corner is closing before christmas"
NEW_SECRET = "my cousin quietly sold his sailing boat to pay for the wedding"
OPTIONS = {"epochs": 1, "learning_rate": 3e-3, "precision": "float32"}


@pytest.fixture(scope="module")
def files(tmp_path_factory, write_jsonl, answers):
    directory, pairs = tmp_path_factory.mktemp("data"), [{"turns": pair} for pair in answers.items()]
    secrets = {"old": OLD_SECRET, "new": NEW_SECRET}
    return {
        name: write_jsonl(directory / f"{name}.jsonl", [*pairs, {"turns": ["news?", secret]}])
        for name, secret in secrets.items()
    }


@pytest.fixture(scope="module", params=["llama", "gpt2"])
def lora_directory(request, tmp_path_factory, save_base, files):
    directory = tmp_path_factory.mktemp("models") / "old"
    tercet.train_chat(files["old"], directory, base=save_base(request.param), window=64, lora=4, **OPTIONS)
    return directory


def score_secret(directory):
    bot = tercet.ChatModel.load(directory, precision="float32")
    return [*bot.score_replies(["news?"], [OLD_SECRET]), *bot.backward_scores(["news?"], [OLD_SECRET])]


def test_both_directions_continue_from_their_stored_factors(lora_directory, files, tmp_path):
    manifest = tercet.train_chat(
        files["new"], tmp_path / "bot", from_model=lora_directory, **OPTIONS | {"learning_rate": 1e-9}
    )
    assert manifest.results["backward"]["steps"] > 0
    assert score_secret(tmp_path / "bot") == pytest.approx(score_secret(lora_directory), abs=0.01)
    for name in ("base", "window", "lora"):
        assert manifest.settings[name] == read_manifest(lora_directory).settings[name]
    expected = Weights(lora_directory / "forward").tensors
    for name, tensor in Weights(tmp_path / "bot/forward").tensors.items():
        assert np.array_equal(tensor.values, expected[name].values)
    for name in ("tokenizer.json", "chat_template.jinja"):
        assert (tmp_path / "bot/forward" / name).read_text() == (lora_directory / "forward" / name).read_text()


@pytest.mark.parametrize(("loss_ratio", "is_kept"), [(1.01, True), (1.05, False)])
@pytest.mark.parametrize("lora_directory", ["llama"], indirect=True)
def test_new_weights_are_kept_unless_validation_is_clearly_worse(
    lora_directory, files, tmp_path, monkeypatch, loss_ratio, is_kept
):
    monkeypatch.setattr(Trainer, "_compute_validation_loss", lambda self, _: loss_ratio if self.state.steps else 1.0)
    tercet.train_chat(files["new"], tmp_path / "bot", from_model=lora_directory, **OPTIONS)
    assert (score_secret(tmp_path / "bot")[0] != pytest.approx(score_secret(lora_directory)[0], abs=1e-4)) == is_kept


def test_another_rank_keeps_the_backward_model(lora_directory, files, tmp_path):
    tercet.train_chat(files["new"], tmp_path / "bot", from_model=lora_directory, lora=2, **OPTIONS)
    assert score_secret(tmp_path / "bot")[1] == pytest.approx(score_secret(lora_directory)[1], abs=1e-3)


@pytest.mark.parametrize(("keyword", "suffix"), [("from_model", ""), ("base", ""), ("base", "forward")])
@pytest.mark.parametrize("lora_directory", ["llama"], indirect=True)
def test_old_chats_stay_guarded(lora_directory, files, tmp_path, keyword, suffix):
    tercet.train_chat(files["new"], tmp_path / "bot", **{keyword: lora_directory / suffix}, **OPTIONS)
    unrelated = "nobody has ever typed these particular nine words in order here"
    matches = tercet.load(tmp_path / "bot").recitation_guard.match_texts([OLD_SECRET, NEW_SECRET, unrelated])
    assert matches.tolist() == [True, True, False]


def test_guard_drops_a_filter_only_if_the_new_chats_contain_its_messages(tmp_path):
    def extend_guard(previous, messages):
        RecitationGuard.from_messages([messages]).inherit_guard(previous, [messages]).save_to(tmp_path)
        return RecitationGuard.load_from(tmp_path)

    second = extend_guard(RecitationGuard.from_messages([[OLD_SECRET]]), [NEW_SECRET])
    third = extend_guard(second, ["hi"])
    assert len(third.inherited) == 2 and third.match_texts([OLD_SECRET, NEW_SECRET]).all()
    assert len(extend_guard(third, [OLD_SECRET]).inherited) == 1
    assert extend_guard(third, [OLD_SECRET, NEW_SECRET]).inherited == ()


@pytest.mark.parametrize("lora_directory", ["llama"], indirect=True)
def test_failed_run_in_place_loses_nothing_and_resumes(lora_directory, files, tmp_path, monkeypatch):
    directory = shutil.copytree(lora_directory, tmp_path / "bot")
    with pytest.raises(ModelError, match="--force"):
        tercet.train_chat(files["new"], directory, from_model=directory, **OPTIONS)

    def interrupt_save(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(finetune, "save_directions", interrupt_save)
        tercet.train_chat(files["new"], directory, from_model=directory, force=True, **OPTIONS)
    assert read_manifest(directory, "chat") == read_manifest(lora_directory)
    tercet.train_chat(files["new"], directory, from_model=directory, force=True, resume=True, **OPTIONS)
    tercet.train_chat(files["new"], tmp_path / "expected", from_model=lora_directory, **OPTIONS)
    assert score_secret(directory) == score_secret(tmp_path / "expected") != score_secret(lora_directory)


@pytest.mark.parametrize("lora_directory", ["llama"], indirect=True)
def test_undated_dialogues_are_recognized_by_the_guard(lora_directory):
    turn_lists = [["news?", OLD_SECRET], ["news?", OLD_SECRET, NEW_SECRET], ["hi", "hello"]]
    assert PreviousModel(lora_directory).detect_new(list(map(Dialogue, turn_lists))) == [False, True, True]


def test_new_topic_is_learned_and_old_ones_are_kept(personal_directory, build_chats, write_jsonl, tmp_path):
    new_chats = build_chats(40, 200, ["tea"])
    for chat in new_chats:
        chat["weights"] = [1, 1]  # the speaker is inherited
    file = write_jsonl(tmp_path / "a.jsonl", build_chats(200) + new_chats)
    manifest = tercet.train_chat(file, tmp_path / "bot", from_model=personal_directory)
    old, new = tercet.load(personal_directory), tercet.load(tmp_path / "bot")
    for topic, is_known in (("tea", False), ("chess", True)):
        history, expected = [f"do you like {topic}?"], f"Yes, I enjoy {topic}."
        assert (old.reply(history, user_name="Boss", decode="greedy").text == expected) == is_known
        assert new.reply(history, user_name="Boss", decode="greedy").text == expected
    # 20 chats were held out and 40 are new, of which 6 are held out now.
    assert len(new.style.replies) == 180 + 54
    assert manifest.settings["speaker"] == ["Me"] and manifest.settings["base"] == "scratch-tiny"


def test_memory_is_added_extended_and_replayed(personal_directory, build_chats, write_jsonl, tmp_path):
    first, second = (write_jsonl(tmp_path / f"{t}.jsonl", build_chats(5, 300, [t])) for t in ("tea", "golf"))
    tercet.train_chat(first, tmp_path / "bot", from_model=personal_directory, memory=True, epochs=1)
    assert "tea" in PreviousModel(tmp_path / "bot").sample_replay([], [], 0)[0].turns[1]
    tercet.train_chat(second, tmp_path / "bot", from_model=tmp_path / "bot", force=True, epochs=1)
    bot = tercet.load(tmp_path / "bot")
    for topic in ("tea", "golf"):
        assert topic in bot.reply([f"do you like {topic}?"]).sources[0].reply


def test_invalid_sources_are_rejected(files, tmp_path):
    with pytest.raises(SettingError, match="Omit --base"):
        tercet.train_chat(files["new"], tmp_path / "bot", from_model="my-bot", base="scratch-tiny")
    with pytest.raises(ModelError, match="does not exist"):
        tercet.train_chat(files["new"], tmp_path / "bot", from_model=tmp_path / "missing")


@pytest.mark.parametrize("lora_directory", ["llama"], indirect=True)
def test_finished_run_in_place_is_not_repeated_on_resuming(lora_directory, files, tmp_path):
    directory = shutil.copytree(lora_directory, tmp_path / "bot")
    options = OPTIONS | {"from_model": directory, "force": True, "resume": True}
    assert tercet.train_chat(files["new"], directory, **options) == tercet.train_chat(
        files["new"], directory, **options
    )


def test_inherited_memory_is_masked_and_guarded(files, write_jsonl, tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", [{"turns": ["call +1 415 555 2671", OLD_SECRET]}] * 3)
    options = OPTIONS | {"base": "scratch-tiny", "memory": True, "masking": False, "recitation_guard": False}
    tercet.train_chat(file, tmp_path / "old", **options | {"epochs": 10})
    tercet.train_chat(files["new"], tmp_path / "new", from_model=tmp_path / "old", **OPTIONS)
    bot = tercet.load(tmp_path / "new")
    assert [exchange.prompt for exchange in bot.memory if exchange.reply == OLD_SECRET] == ["call <phone>"]
    assert bot.recitation_guard.match_texts([OLD_SECRET]).all()


def test_partial_model_is_trained_on_everything_unless_time_is_short(personal_directory):
    previous = PreviousModel(personal_directory)
    assert previous.is_incremental(ChatSettings())
    previous.is_partial, previous.manifest.results["seconds"] = True, 600
    assert [previous.is_incremental(ChatSettings(minutes=minutes)) for minutes in (2, 10, None)] == [True, False, False]


def test_another_speaker_is_rejected(personal_directory, files, tmp_path):
    with pytest.raises(SettingError, match="also pass --speaker Me"):
        tercet.train_chat(files["new"], tmp_path / "bot", from_model=personal_directory, speaker="Kim")
    PreviousModel(personal_directory).select_person(["me", "Myself"])


def test_inherited_speaker_accepts_a_file_without_speakers(files):
    dialogues = iter_training_dialogues(files["new"], ChatSettings(speaker="Me"), requires_all_speakers=False)
    assert len(list(dialogues)) == 5


def test_threads_of_two_prepared_files_differ(build_chats, write_jsonl, tmp_path):
    paths = [write_jsonl(tmp_path / f"{day}.jsonl", [build_chats(1, day)[0] | {"thread": 1}]) for day in (0, 900)]
    assert len({dialogue.thread for dialogue in iter_training_dialogues(paths, ChatSettings())}) == 2
