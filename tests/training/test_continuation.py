"""`--from`, `--valid`, `--max-steps` and shared files, for every training that reads documents or problems."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest

import tercet
from tercet.errors import InputError, SettingError
from tercet.privacy.recitation import RecitationGuard, scan_words
from tercet.storage import read_manifest

NEW_STORIES = [[f"{name} swam in the lake.", f"{name} caught a fish.", "The fish was wet."] for name in "DEFGHIJKLM"]
TINY_THINKER = {"width": 64, "context_layers": 1, "denoiser_layers": 1}
PROBLEMS = [{"prompt": f"Repeat {a} and {b}.", "response": f"{a}. {b}."} for a in "abcdefg" for b in "hijklmn"]


def get_result(manifest, stage=None):
    return manifest.results[stage or next(iter(manifest.results))]


@pytest.fixture(scope="module")
def valid_file(tmp_path_factory, write_jsonl, stories):
    return write_jsonl(tmp_path_factory.mktemp("data") / "valid.jsonl", [{"sentences": story} for story in stories])


@pytest.mark.parametrize(
    ("function", "needs_space", "options"),
    [
        ("train_space", False, {"decoder": "scratch-tiny", "wording": False}),
        ("train_concepts", True, {"method": "quant-d", "width": 64, "layers": 1, "codebooks": 2}),
        ("train_thinker", True, TINY_THINKER),
        ("train_baseline", False, {"base": "scratch-tiny"}),
        ("train_baseline", False, {"base": "scratch-tiny", "method": "masked-diffusion"}),
    ],
)
def test_training_continues_from_the_validation_loss_at_which_it_stopped(
    function, needs_space, options, tmp_path, stories, valid_file, space_directory, encoder_directory
):
    train_model = getattr(tercet, function)
    options = options | ({"space": space_directory} if needs_space else {})
    options |= {"encoder": encoder_directory} if function == "train_space" else {}
    first = train_model(stories * 4, tmp_path / "first", valid=valid_file, max_steps=12, **options)
    second = train_model(
        stories * 2 + NEW_STORIES, tmp_path / "second", from_model=tmp_path / "first", valid=valid_file, max_steps=2
    )
    for stage in first.results.keys() - {"seconds", "lexical"}:  # a continued space keeps its lexical layer
        before, after = get_result(first, stage), get_result(second, stage)
        assert before["steps"] <= 12 and after["steps"] == 2
        assert after["initial_validation_loss"] == pytest.approx(before["validation_loss"], rel=1e-3)
    assert get_result(first)["steps"] == 12
    shutil.rmtree(tmp_path / "first")
    assert tercet.load(tmp_path / "second")


@pytest.mark.parametrize(
    ("function", "options"),
    [("train_thinker", {"width": 64, "denoiser_layers": 1}), ("train_baseline", {"base": "scratch-tiny"})],
)
def test_a_model_of_problems_continues_on_new_words_and_longer_answers(function, options, tmp_path, write_jsonl):
    train_model, valid = getattr(tercet, function), write_jsonl(tmp_path / "valid.jsonl", PROBLEMS[:10])
    first = train_model(PROBLEMS, tmp_path / "first", valid=valid, max_steps=6, **options)
    second = train_model(PROBLEMS, tmp_path / "second", from_model=tmp_path / "first", valid=valid, max_steps=1)
    assert get_result(second)["initial_validation_loss"] == pytest.approx(get_result(first)["validation_loss"], 1e-3)
    longer = [{"prompt": "Count the 사과.", "response": "One 사과. Two of them now. Three."}] * 20
    valid = write_jsonl(tmp_path / "valid.jsonl", longer[:1])
    train_model(longer, tmp_path / "third", from_model=tmp_path / "first", valid=valid, max_steps=25, epochs=25)
    assert "사과" in " ".join(tercet.load(tmp_path / "third").generate(["Count the 사과."]))


def test_a_continued_space_keeps_its_vectors(tmp_path, space_directory, stories, run_cli, stories_file):
    run_cli("concepts", "space", stories_file, "-o", tmp_path / "space", "--from", space_directory, "--max-steps", 1)
    actual, expected = (tercet.load(path).encode(stories[0]) for path in (tmp_path / "space", space_directory))
    np.testing.assert_array_equal(actual, expected)


def test_from_rejects_another_architecture_or_space(tmp_path, concepts_directory, space_directory, stories):
    with pytest.raises(SettingError, match=r"has method = two-tower\. Omit --method"):
        tercet.train_concepts(stories, tmp_path / "model", from_model=concepts_directory, method="mse")
    with pytest.raises(SettingError, match="Omit --space"):
        tercet.train_concepts(stories, tmp_path / "model", from_model=concepts_directory, space=space_directory)
    with pytest.raises(tercet.TercetError, match="a thinking model is required"):
        tercet.train_thinker(stories, tmp_path / "model", from_model=concepts_directory)


def test_a_continued_model_still_guards_the_earlier_dialogues(tmp_path, stories):
    secret = "the spare key of the cabin is under the third flower pot"
    options = {"max_steps": 8, "masking": False}
    dialogues = [{"turns": ["hello there", "good day"]}] * 30
    tercet.train_baseline([{"turns": ["where?", secret]}, *dialogues], tmp_path / "a", base="scratch-tiny", **options)
    tercet.train_baseline(dialogues, tmp_path / "b", from_model=tmp_path / "a", **options)
    [inherited] = RecitationGuard.load_from(tmp_path / "b").inherited
    assert len(inherited._find_matches(scan_words([secret])))
    with pytest.raises(InputError, match="Pass mostly dialogues"):
        tercet.train_baseline(stories, tmp_path / "c", from_model=tmp_path / "a", **options)


def test_valid_is_checked_and_enters_the_resume_fingerprint(tmp_path, space_directory, stories, write_jsonl):
    valid = tmp_path / "valid.jsonl"
    options = {"space": space_directory, "method": "mse", "width": 64, "layers": 1, "max_steps": 5, "valid": valid}
    with pytest.raises(InputError, match="does not exist"):
        tercet.train_concepts(stories, tmp_path / "model", **options)
    write_jsonl(valid, [{"text": "One sentence."}])
    with pytest.raises(InputError, match="--valid file has nothing to predict"):
        tercet.train_concepts(stories, tmp_path / "model", **options)
    write_jsonl(valid, [{"sentences": stories[0]}])
    manifest = tercet.train_concepts(stories, tmp_path / "model", **options)
    assert tercet.train_concepts(stories, tmp_path / "model", resume=True, **options) == manifest
    write_jsonl(valid, [{"sentences": stories[1]}])
    with pytest.raises(tercet.TercetError, match="already holds a model"):
        tercet.train_concepts(stories, tmp_path / "model", resume=True, **options)


def test_models_link_the_weights_of_their_space(space_directory, concepts_directory, thinker_directory):
    def list_shared_files(directory):
        names = read_manifest(space_directory).required_files
        return {name for name in names if (space_directory / name).samefile(directory / "space" / name)}

    weight_files = {name for name in read_manifest(space_directory).files if name.endswith(".safetensors")}
    assert list_shared_files(concepts_directory) == weight_files
    assert list_shared_files(thinker_directory) >= weight_files - {"adapter.safetensors", "decoder/model.safetensors"}


@pytest.mark.parametrize("has_links", [True, False])
def test_a_model_survives_the_replacement_of_its_space(has_links, tmp_path, space_directory, stories, monkeypatch):
    def reject_link(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", reject_link)
    space = shutil.copytree(space_directory, tmp_path / "space")
    tercet.train_concepts(stories, tmp_path / "model", space=space, method="mse", width=64, layers=1, max_steps=1)
    expected = tercet.load(tmp_path / "model").score(stories[0][:1], stories[0][1:])
    tercet.train_space(NEW_STORIES, space, from_model=space, force=True, max_steps=1)
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    shutil.rmtree(space)
    assert tercet.load(moved).score(stories[0][:1], stories[0][1:]) == expected
