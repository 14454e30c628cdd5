"""Replacing a loaded model under a simulation of Windows' rule: nothing is renamed while a file in it is open."""

import contextlib
import errno
import gc
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tercet
from tercet.errors import ModelError
from tercet.storage import Manifest, mapping, write_directory_atomically

pytestmark = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="open files are listed through /proc")


def list_open_files():
    names = [line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            names.append(descriptor.readlink())
    return list(map(Path, names))


@pytest.fixture(autouse=True)
def windows_rule(monkeypatch):
    def restrict_rename(rename):
        def rename_unless_open(source, target):
            paths = Path(source).resolve(), Path(target).resolve()
            if any(file.is_relative_to(path) for file in list_open_files() for path in paths):
                raise PermissionError(errno.EACCES, "Access is denied", source)
            rename(source, target)

        return rename_unless_open

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, restrict_rename(getattr(os, name)))
    monkeypatch.setattr(mapping, "CAN_RENAME_MAPPED_FILES", False)


def test_mapped_model_cannot_be_replaced_and_stays_intact(tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "CAN_RENAME_MAPPED_FILES", True)
    tercet.WordVectors(["a"], [[1]]).save(tmp_path / "m")
    old = tercet.load(tmp_path / "m")
    with pytest.raises(ModelError, match="Close any program"):
        tercet.WordVectors(["b"], [[2]]).save(tmp_path / "m", force=True)
    assert tercet.load(tmp_path / "m").words == old.words == ["a"]
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_loaded_vectors_are_trained_further_and_saved_in_place(tmp_path, topic_lines):
    tercet.WordVectors.train(topic_lines[:300], subwords=True).save(tmp_path / "m")
    old = tercet.load(tmp_path / "m")
    expected = old["cat"].copy()
    old.train_further(["cat zebra"] * 50).save(tmp_path / "m", force=True)
    assert "zebra" in tercet.load(tmp_path / "m").words and np.array_equal(old["cat"], expected)


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("fixture", ["chat_directory", "thinker_directory", "reasoner_directory"])
def test_model_in_use_is_replaced_and_keeps_its_results(request, tmp_path, fixture, precision):
    directory = shutil.copytree(request.getfixturevalue(fixture), tmp_path / "m")
    model, prompt = tercet.load(directory, precision=precision), ["Bo calls Cy.", "Connect Bo to Cy."]
    generate_text = model.reply if fixture == "chat_directory" else model.generate
    expected = generate_text(prompt, seed=0)
    gc.collect()
    assert [file.name for file in list_open_files() if file.is_relative_to(directory)] == []
    with write_directory_atomically(directory, Manifest("words"), force=True):
        pass
    assert generate_text(prompt, seed=0) == expected
