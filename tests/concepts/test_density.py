"""Splitting text into segments of equal surprisal."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tercet
from tercet.concepts.space.density import split_by_density
from tercet.concepts.space.surprisal import SurprisalModel
from tercet.corpus.settings import SplitSettings


@given(
    st.text(st.sampled_from(list("ab ,.\n漢字😊\u0301é")) | st.characters(codec="utf-8"), max_size=120),
    st.integers(1, 40),
)
def test_segments_partition_text_within_max_chars(text, max_chars):
    surprisal = np.random.default_rng(0).exponential(size=len(text))
    segments = split_by_density(text, surprisal, SplitSettings(by="density", nats=9, max_chars=max_chars))
    assert "".join(segments) == text
    assert all(0 < len(segment) <= max_chars for segment in segments)


def test_segments_have_equal_surprisal_and_complete_words():
    text = "one two six ten red big cat dog"
    surprisal = np.zeros(len(text))
    surprisal[2::4] = [6, 2, 2, 2, 3, 3, 5, 1]
    segments = split_by_density(text, surprisal, SplitSettings(by="density", nats=6))
    assert segments == ["one ", "two six ten ", "red big ", "cat dog"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("aa bb cc dd ee, ff gg hh ii jj kk ll", "aa bb cc dd ee, "),
        ("하나 둘 셋 넷, 다섯 여섯 일곱", "하나 둘 셋 넷, "),
    ],
)
def test_boundary_at_punctuation_is_preferred(text, expected):
    assert split_by_density(text, np.ones(len(text)), SplitSettings(by="density", nats=len(text) / 2))[0] == expected


def test_surprisal_equals_language_model_loss(build_random_model):
    model, text = build_random_model(), "where is the hammer? 비가 와요."
    input_ids = torch.tensor([[model.eos_token, *model.encode_texts([text])[0]]])
    expected = model.network(input_ids, labels=input_ids).loss.item() * (input_ids.shape[1] - 1)
    surprisal_model = SurprisalModel(model)
    assert surprisal_model.compute_surprisal(text).sum() == pytest.approx(expected, rel=0.02)
    assert len(surprisal_model.compute_surprisal(text * 80)) == 80 * len(text)  # longer than the model's context


def test_space_stores_split_settings_and_surprisal_model(
    run_cli, tmp_path, stories_file, encoder_directory, build_random_model
):
    build_random_model().save_pretrained(tmp_path / "lm")
    density_flags = ("--by", "density", "--surprisal-model", tmp_path / "lm")

    def split_stories(*flags):
        lines = run_cli("concepts", "split", stories_file, *density_flags, *flags).stdout.splitlines()
        return [json.loads(line)["sentences"] for line in lines]

    documents = split_stories()
    assert np.mean(list(map(len, documents))) == pytest.approx(3, abs=0.45)
    space_flags = ("--encoder", encoder_directory, "--decoder", "scratch-tiny", "--epochs", 1, "--nats", 40)
    run_cli("concepts", "space", stories_file, "-o", tmp_path / "space", *density_flags, *space_flags)
    expected = split_stories("--nats", 40)[0]
    shutil.rmtree(tmp_path / "lm")
    thinker_flags = ("--space", tmp_path / "space", "--epochs", 1, "--width", 64)
    run_cli("think", "train", stories_file, "-o", tmp_path / "thinker", *thinker_flags)
    assert len(expected) > 3
    assert tercet.load(tmp_path / "thinker").plan([" ".join(documents[0])]).context == expected
