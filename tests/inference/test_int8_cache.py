import logging
import shutil
import stat

import numpy as np
import pytest

from tercet import engines
from tercet.inference.int8 import cache


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    engines.load_kernels()  # from the session's cache
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "int8"


@pytest.fixture
def save_model(build_random_model, tmp_path):
    def save_random_model(name, **changes):
        build_random_model("qwen3", **changes).save_pretrained(tmp_path / name)
        return tmp_path / name

    return save_random_model


def compute_logits(directory):
    return engines.load_causal_model(directory, "cpu").engine.prefill_batch([[5, 9, 200]]).logits


def list_sources(cache_directory):
    return sorted(file.read_text().rpartition("/")[2] for file in cache_directory.glob("*/source"))


def test_prepared_entry_is_private_and_is_mapped_after_a_rename(cache_directory, save_model, tmp_path, monkeypatch):
    directory = save_model("model")
    engines.prepare_int8_cache(directory)
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [cache_directory, *cache_directory.rglob("*")])
    monkeypatch.setattr(engines, "convert_network", lambda *_: pytest.fail("converted again"))
    network = engines.load_causal_model(directory.rename(tmp_path / "renamed"), "cpu").engine.network
    assert not network.lm_head.panels.flags.writeable and network.lm_head.panels.ctypes.data % 64 == 0
    assert list_sources(cache_directory) == ["renamed"]


@pytest.mark.parametrize(
    "corrupt_content",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[: len(content) // 2],
        lambda content: content[:200_000] + bytes([content[200_000] ^ 1]) + content[200_001:],
        lambda content: content[:-20] + bytes(12) + content[-8:],
    ],
)
def test_corrupt_entry_is_rebuilt(cache_directory, save_model, corrupt_content):
    directory = save_model("model")
    expected = compute_logits(directory)
    [file] = cache_directory.glob("*/*.int8")
    content = file.read_bytes()
    file.write_bytes(corrupt_content(content))
    np.testing.assert_array_equal(compute_logits(directory), expected)
    assert file.read_bytes() == content


def test_entries_of_deleted_and_replaced_models_are_deleted(cache_directory, save_model):
    directories = [save_model("deleted"), save_model("replaced", rms_norm_eps=1e-4)]
    old_logits = list(map(compute_logits, directories))[1]
    shutil.rmtree(directories[0])
    compute_logits(directories[1])
    assert list_sources(cache_directory) == ["replaced"]
    assert not np.allclose(compute_logits(save_model("replaced", rms_norm_eps=1e-4, initializer_range=0.2)), old_logits)
    assert list_sources(cache_directory) == ["replaced"]


def test_least_recently_used_entry_is_evicted(cache_directory, save_model, monkeypatch):
    first, second, third = (save_model(name, initializer_range=0.1 * len(name)) for name in ("a", "bb", "ccc"))
    for directory in (first, second, first):
        compute_logits(directory)
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 2.5 * next(cache_directory.glob("*/*.int8")).stat().st_size)
    compute_logits(third)
    assert list_sources(cache_directory) == ["a", "ccc"]


def test_model_runs_without_a_writable_cache(cache_directory, save_model, monkeypatch):
    directory, warnings = save_model("model"), []
    expected = compute_logits(directory)
    shutil.rmtree(cache_directory)
    cache_directory.write_text("not a directory")
    monkeypatch.setattr(logging.getLogger("tercet"), "warning", warnings.append)
    np.testing.assert_array_equal(compute_logits(directory), expected)
    assert len(warnings) == 1 and "TERCET_CACHE" in warnings[0]
