"""The loss of word vectors on held-out text."""

import json
import random

import pytest

import tercet
from tercet.errors import InputError


@pytest.mark.parametrize("method", ["skip-gram", "cbow"])
def test_validation_loss_matches_the_kernel_on_similar_text_only(method, tmp_path, topic_lines):
    similar, shuffled = tmp_path / "similar.txt", tmp_path / "shuffled.txt"
    similar.write_text("\n".join(topic_lines[:500]))
    shuffled.write_text(" ".join(random.Random(0).sample(similar.read_text().split(), 4000)))
    options = {"method": method, "dim": 16, "workers": 1, "epochs": 3}
    first, second = (tercet.WordVectors.train(topic_lines[500:], valid=file, **options) for file in (similar, shuffled))
    assert len(first.validation_losses) == 3 and (first.vectors == second.vectors).all()
    assert first.validation_losses[-1] == pytest.approx(first.losses[-1], rel=0.1)
    assert second.validation_losses[-1] > 1.5 * first.validation_losses[-1]


def test_command_reports_it_and_rejects_unknown_words(tmp_path, topic_lines, run_cli):
    (file := tmp_path / "text.txt").write_text("\n".join(topic_lines[:300]))
    result = run_cli("words", "train", file, "-o", tmp_path / "model", "--valid", file, "--epochs", 2, "--json")
    expected = json.loads(result.stdout)["results"]["validation_loss"]
    assert len(expected) == 2 and tercet.load(tmp_path / "model").validation_losses == expected
    file.write_text("전혀 다른 단어")
    with pytest.raises(InputError, match="has two words of the vocabulary"):
        tercet.WordVectors.train(topic_lines[:300], valid=file)
