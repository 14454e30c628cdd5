import shutil

import numpy as np
import pytest

import tercet
from tercet.errors import ModelError, SettingError
from tercet.storage import read_manifest

STEPS_PER_EPOCH = "tercet.thinking.train.reinforce._STEPS_PER_EPOCH"


@pytest.fixture
def model_directory(thinker_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(STEPS_PER_EPOCH, 60)
    return shutil.copytree(thinker_directory, tmp_path / "model")


@pytest.fixture
def prompts_file(write_jsonl, tmp_path):
    return write_jsonl(tmp_path / "prompts.jsonl", [{"text": "Bo."}])  # any of the three stories can follow


def test_guide_increases_the_reward_and_is_selected_by_name(
    model_directory, prompts_file, run_cli, compute_word_frequency, tmp_path
):
    (tmp_path / "rewards.py").write_text("def count_plums(text):\n    return text.count('plum')\n")
    arguments = ("--reward", f"{tmp_path / 'rewards.py'}:count_plums", "--learning-rate", 0.2)
    run_cli("think", "reinforce", model_directory, prompts_file, "--name", "plums", "--sentences", 2, *arguments)
    thinker = tercet.load(model_directory)
    unguided_frequency, guided_frequency = (
        compute_word_frequency(thinker.generate_batch([["Bo."]] * 40, sentences=2, guide=guide), "plum")
        for guide in (None, "plums")
    )
    assert guided_frequency > unguided_frequency + 0.25


@pytest.mark.parametrize("failure", [lambda: 1 / 0, lambda: float("nan"), lambda: None])
def test_failing_reward_aborts_training_and_keeps_the_last_valid_guide(model_directory, prompts_file, failure):
    call_indices = iter(range(1000))
    with pytest.raises(tercet.TercetError, match="last good weights"):
        tercet.reinforce_thinker(
            model_directory,
            prompts_file,
            name="g",
            reward=lambda text: len(text) if next(call_indices) < 500 else failure(),
        )
    assert read_manifest(model_directory / "guides/g").results["guidance"]["steps"] == 2
    saved_weights = (model_directory / "guides/g/guide.safetensors").read_bytes()
    assert np.isfinite(tercet.load(model_directory).sampler.guide_loader.load_guide("g").values).all()
    with pytest.raises(tercet.TercetError, match="is unchanged"):
        tercet.reinforce_thinker(model_directory, prompts_file, name="g", reward=lambda _: failure(), force=True)
    assert (model_directory / "guides/g/guide.safetensors").read_bytes() == saved_weights


def test_mmi_and_classifier_rewards(model_directory, prompts_file, tmp_path, encoder_directory, monkeypatch):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    monkeypatch.setattr(STEPS_PER_EPOCH, 2)
    classifier = str(tmp_path / "classifier")
    AutoModelForSequenceClassification.from_pretrained(encoder_directory).save_pretrained(classifier)
    AutoTokenizer.from_pretrained(encoder_directory, pad_token="<|endoftext|>").save_pretrained(classifier)
    manifest = tercet.reinforce_thinker(
        model_directory, prompts_file, tmp_path / "a", reward="label:label_1", classifier=classifier
    )
    assert 0.3 < manifest.results["guidance"]["first_reward"] < 0.7
    manifest = tercet.reinforce_thinker(model_directory, prompts_file, tmp_path / "b", reward="mmi")
    assert manifest.results["guidance"]["steps"] == 2
    thinker = tercet.load(model_directory)
    assert thinker.plan([], guide=tmp_path / "b") != thinker.plan([])
    with pytest.raises(SettingError, match="label_0, label_1"):
        tercet.reinforce_thinker(model_directory, prompts_file, name="c", reward="label:glad", classifier=classifier)


class TestResume:
    @pytest.fixture
    def train_guide(self, thinker_directory, prompts_file, tmp_path, monkeypatch):
        monkeypatch.setattr(STEPS_PER_EPOCH, 2)
        monkeypatch.setattr("tercet.thinking.train.reinforce.VALIDATION_BATCHES", 1)
        return lambda reward, **options: tercet.reinforce_thinker(
            thinker_directory, prompts_file, tmp_path / "guide", reward=reward, group=2, **options
        )

    @pytest.fixture
    def interrupt_training(self, train_guide, monkeypatch):
        """Train a guide, and fail to save it, so that its checkpoint remains."""

        def fail_to_save(*arguments):
            raise KeyboardInterrupt

        def train_without_saving(reward):
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                patch.setattr("tercet.training.run.TrainingRun.save_model", fail_to_save)
                train_guide(reward)

        return train_without_saving

    def test_different_lambda_is_rejected(self, train_guide, interrupt_training):
        interrupt_training(lambda text: len(text))
        with pytest.raises(ModelError, match="other data or settings"):
            train_guide(lambda text: -len(text), resume=True)
        assert train_guide(lambda text: len(text), resume=True).results["guidance"]["steps"] == 2

    def test_different_closure_is_rejected_and_its_state_is_ignored(self, train_guide, interrupt_training):
        def create_reward(word):
            scored_texts = []

            def count_word(text):
                scored_texts.append(text)
                return text.count(word)

            return count_word

        reward = create_reward("plum")
        interrupt_training(reward)
        with pytest.raises(ModelError, match="other data or settings"):
            train_guide(create_reward("goat"), resume=True)
        assert train_guide(reward, resume=True).results["guidance"]["steps"] == 2

    def test_run_without_a_reward_fingerprint_resumes(self, train_guide, interrupt_training, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr("tercet.thinking.train.rewards.compute_reward_fingerprint", lambda _: "")
            interrupt_training(lambda text: len(text))
        assert train_guide(lambda text: len(text), resume=True).results["guidance"]["steps"] == 2

    def test_reward_file_resumes_in_a_new_process_unless_its_code_is_edited(
        self, train_guide, interrupt_training, thinker_directory, prompts_file, run_python, tmp_path
    ):
        source = """
import torch

WORDS = {"plum", "purple", "market"}
model = torch.nn.Linear(2, 1)
call_count = 0

def count_words(text):
    global call_count
    call_count += 1
    return sum(word in text for word in WORDS) + 0 * model(torch.ones(2)).item()
"""
        file = tmp_path / "rewards.py"
        file.write_text(source)
        interrupt_training(f"{file}:count_words")
        file.write_text(source.replace('"market"', '"farm"'))
        with pytest.raises(ModelError, match="other data or settings"):
            train_guide(f"{file}:count_words", resume=True)
        file.write_text("# A comment that shifts the line numbers.\n" + source)
        script = f"""
import sys, tercet.thinking.train.reinforce
{STEPS_PER_EPOCH} = 2
tercet.reinforce_thinker(*sys.argv[1:4], reward=sys.argv[4], group=2, resume=True)
"""
        arguments = (thinker_directory, prompts_file, tmp_path / "guide", f"{file}:count_words")
        run_python("-c", script, *arguments, PYTHONHASHSEED="1")
        assert read_manifest(tmp_path / "guide").results["guidance"]["steps"] == 2
