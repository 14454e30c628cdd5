import json
from pathlib import Path

import pytest

from tercet import storage
from tercet.errors import ModelError


def save_model(directory, content, force=False):
    with storage.write_directory_atomically(directory, storage.Manifest("words"), force) as staging_directory:
        (staging_directory / "weights.npy").write_text(content)


def test_replacing_a_model_requires_force(tmp_path):
    save_model(tmp_path / "m", "old")
    with pytest.raises(ModelError, match="--force"):
        save_model(tmp_path / "m", "new")
    save_model(tmp_path / "m", "new", force=True)
    assert (tmp_path / "m/weights.npy").read_text() == "new"
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_other_directory_is_never_replaced(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    for destination in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(ModelError, match="not a Tercet model"):
            save_model(destination, "new", force=True)
    assert (tmp_path / "thesis.txt").read_text() == "mine"


def test_user_files_survive_replacement(tmp_path):
    save_model(tmp_path / "m", "old")
    (tmp_path / "m/notes.txt").write_text("mine")
    save_model(tmp_path / "m", "new", force=True)
    assert (tmp_path / "m/notes.txt").read_text() == "mine"
    assert list(storage.read_manifest(tmp_path / "m").files) == [".gitignore", "README.md", "weights.npy"]


def test_write_failure_preserves_the_old_model(tmp_path):
    save_model(tmp_path / "m", "old")
    with (
        pytest.raises(ZeroDivisionError),
        storage.write_directory_atomically(tmp_path / "m", storage.Manifest("words"), True) as staging_directory,
    ):
        (staging_directory / "weights.npy").write_text(str(1 / 0))
    assert (tmp_path / "m/weights.npy").read_text() == "old"


def test_crash_between_renames_restores_the_old_model(tmp_path, monkeypatch):
    save_model(tmp_path / "m", "old")
    rename = Path.rename
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "rename", lambda path, to: 1 / 0 if path.name == ".m.saving" else rename(path, to))
        save_model(tmp_path / "m", "new", force=True)
    assert storage.read_manifest(tmp_path / "m", "words").kind == "words"
    assert (tmp_path / "m/weights.npy").read_text() == "old"


def test_invalid_directory_error_names_the_cause(tmp_path):
    with pytest.raises(ModelError, match="does not exist"):
        storage.read_manifest(tmp_path / "m")
    save_model(tmp_path / "m", "complete")
    with pytest.raises(ModelError, match="holds a words model, but a chat model"):
        storage.read_manifest(tmp_path / "m", "chat")
    (tmp_path / "m/weights.npy").write_text("short")
    with pytest.raises(ModelError, match=r"weights\.npy is missing or corrupt"):
        storage.read_manifest(tmp_path / "m", "words")
    (tmp_path / "m/tercet.json").write_text(json.dumps({"kind": "words", "format": 99}))
    with pytest.raises(ModelError, match="Upgrade"):
        storage.read_manifest(tmp_path / "m")


def test_edited_card_is_valid_and_survives_replacement(tmp_path):
    save_model(tmp_path / "m", "old")
    save_model(tmp_path / "m", "new", force=True)
    assert not (tmp_path / "m/README.md.old").exists()
    (tmp_path / "m/README.md").write_text("license: mit")
    assert storage.read_manifest(tmp_path / "m", "words").kind == "words"
    save_model(tmp_path / "m", "newer", force=True)
    assert (tmp_path / "m/README.md.old").read_text() == "license: mit"


@pytest.mark.parametrize("name", ["../a", "a/../../b", "/a", "C:\\a", "..\\a"])
def test_manifest_may_list_no_file_outside_its_directory(tmp_path, name):
    (tmp_path / "tercet.json").write_text(json.dumps({"kind": "space", "files": {name: 1}}))
    with pytest.raises(ModelError, match="outside its directory"):
        storage.read_manifest(tmp_path)
