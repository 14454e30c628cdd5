import shutil

import pytest
import safetensors.torch
import torch

import tercet
from tercet.metrics.ngrams import split_words
from tercet.reasoning.baselines.masked import MaskedDiffusionGenerator


@pytest.mark.parametrize(
    ("method", "epochs"), [("tokens", 6), ("planning-tokens", 6), ("masked-diffusion", 16), ("encoding-diffusion", 16)]
)
@pytest.mark.parametrize("is_dialogue", [True, False], ids=["dialogues", "problems"])
def test_baseline_learns_responses(
    method, epochs, is_dialogue, tmp_path, write_jsonl, stories, space_directory, run_cli
):
    records = [{"turns": s[::2]} if is_dialogue else {"prompt": s[0], "response": s[2]} for s in stories * 30]
    file, directory = write_jsonl(tmp_path / "pairs.jsonl", records), tmp_path / "baseline"
    flags = ["--method", method, "--base", "scratch-tiny", "--epochs", epochs]
    if method in ("planning-tokens", "encoding-diffusion"):
        flags += ["--space", space_directory]
    run_cli("think", "baseline", file, "-o", directory, *flags)
    responses = tercet.load(directory).generate_batch([story[:1] for story in stories], temperature=0)
    pairs = zip(responses, stories, strict=True)
    assert sum(split_words(" ".join(response)) == split_words(story[2]) for response, story in pairs) >= 7
    command = ("think", "generate", directory, stories[0][0])
    assert run_cli(*command, "--temperature", 0).stdout.splitlines() == responses[0]
    assert "--toward does not apply" in run_cli(*command, "--toward", "goats", should_succeed=False).stderr


def test_drafts_avoid_a_repeated_sentence_and_require_tokens(tmp_path):
    """After the opening, a sample repeats it in about half of the documents."""
    documents = [["The goat ran.", second] for second in ("The goat ran.", "Bo sat down.")] * 100
    options = {"base": "scratch-tiny", "epochs": 6}
    tercet.train_baseline(documents, tmp_path / "tokens", **options)
    model, contexts = tercet.load(tmp_path / "tokens"), [["The goat ran."]] * 20
    assert ["The goat ran."] in model.generate_batch(contexts, sentences=1)
    assert ["The goat ran."] not in model.generate_batch(contexts, sentences=1, drafts=16)
    tercet.train_baseline(documents, tmp_path / "masked", method="masked-diffusion", **options | {"epochs": 2})
    with pytest.raises(tercet.TercetError, match="--drafts requires a token baseline"):
        tercet.load(tmp_path / "masked").generate([], drafts=2)


def test_missing_space_is_rejected(run_cli, stories_file, tmp_path):
    command = ("think", "baseline", stories_file, "-o", tmp_path / "baseline", "--method", "planning-tokens")
    assert "needs a --space" in run_cli(*command, should_succeed=False).stderr


def test_canvas_weights_load_from_keys_of_format_4(stories_file, tmp_path):
    directory = tmp_path / "baseline"
    tercet.train_baseline(stories_file, directory, method="masked-diffusion", base="scratch-tiny", epochs=1)
    expected = safetensors.torch.load_file(directory / "canvas.safetensors")
    stored = dict(expected)
    stored["places.weight"] = stored.pop("position_embeddings.weight")
    format_4_directory = shutil.copytree(directory, tmp_path / "format-4")
    safetensors.torch.save_file(stored, format_4_directory / "canvas.safetensors")
    generator = MaskedDiffusionGenerator.load_pretrained(format_4_directory, torch.device("cpu"))
    torch.testing.assert_close(generator.state_dict(), expected, atol=0, rtol=0)
