import os

import pytest

from tercet.errors import ModelError
from tercet.inference.hub import find_model_directory
from tercet.lm.names import ENGLISH_ENCODER


def test_download_is_reused_until_it_expires_or_loses_a_file(tmp_path, monkeypatch):
    requests, snapshot = [], tmp_path / "snapshot"
    snapshot.mkdir()

    def download_snapshot(name, allow_patterns):
        requests.append(name)
        (snapshot / "config.json").write_text("{}")
        return str(snapshot)

    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    assert [find_model_directory("owner/model", "--base") for _ in range(2)] == [snapshot] * 2 and len(requests) == 1
    (snapshot / "config.json").unlink()
    assert find_model_directory("owner/model", "--base") == snapshot and len(requests) == 2
    os.utime(next((tmp_path / "cache" / "hub").iterdir()), (0, 0))
    assert find_model_directory("owner/model", "--base") == snapshot and len(requests) == 3


def test_new_process_downloads_without_transformers(download_model, run_python, tmp_path):
    expected = download_model(ENGLISH_ENCODER)
    program = f"from tercet.inference import hub; print(hub.find_model_directory({ENGLISH_ENCODER!r}, '--encoder'))"
    assert run_python("-c", program, TERCET_CACHE=str(tmp_path)).strip() == str(expected)


def test_failed_download_names_the_remedy(monkeypatch):
    def raise_connection_error(name, allow_patterns):
        raise ConnectionError("unreachable")

    monkeypatch.setattr("huggingface_hub.snapshot_download", raise_connection_error)
    with pytest.raises(ModelError, match=r"(?s)unreachable.*pass --encoder DIRECTORY"):
        find_model_directory("owner/model", "--encoder")
