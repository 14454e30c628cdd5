"""Reading tensors from disk, against torch and transformers."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

from tercet.errors import ModelError
from tercet.inference.weights import Weights
from tercet.storage.tensors import BFLOAT16, narrow_dtype, write_tensors


@pytest.mark.parametrize(
    ("family", "dtype", "is_tied", "has_prefix"),
    [
        ("gpt2", torch.float32, True, False),
        ("gpt2", torch.float16, True, True),
        ("llama", torch.bfloat16, True, False),
        ("qwen3", torch.bfloat16, False, True),
    ],
)
def test_sharded_checkpoint_matches_the_network(build_random_model, tmp_path, family, dtype, is_tied, has_prefix):
    network = build_random_model(family, tie_word_embeddings=is_tied).network.to(dtype)
    (network if has_prefix else network.base_model).save_pretrained(tmp_path, max_shard_size="300KB")
    weights = Weights(tmp_path)
    assert len(weights.files) > 1 and weights.has_tied_embeddings == is_tied
    for name, expected in network.state_dict().items():
        torch.testing.assert_close(torch.from_numpy(weights.read_tensor(name)), expected.float(), atol=0, rtol=0)
    with pytest.raises(ModelError, match=r"has no tensor layers\.9"):
        weights.read_tensor("layers.9.weight")


def test_identity_changes_with_the_tensors_and_the_config_only(save_base, tmp_path):
    directory = shutil.copytree(save_base(), tmp_path / "copy")
    identities = [Weights(directory).identity]
    directory = directory.rename(tmp_path / "renamed")
    assert Weights(directory).identity == identities[0]
    with (directory / "model.safetensors").open("r+b") as stream:
        stream.seek(-1, 2)
        stream.write(b"\x01")
    identities.append(Weights(directory).identity)
    (directory / "config.json").write_text(json.dumps(Weights(directory).config | {"rms_norm_eps": 0.5}))
    assert len({*identities, Weights(directory).identity}) == 3


@pytest.mark.parametrize("size", [0, 5, 100, -1])
def test_truncated_file_raises_model_error(save_base, size):
    file = save_base() / "model.safetensors"
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(ModelError, match=r"Cannot read .*model\.safetensors"):
        Weights(file.parent).read_tensor("lm_head.weight")


def test_shard_outside_the_directory_is_rejected(save_base, tmp_path):
    base = save_base()
    shutil.copy(base / "config.json", tmp_path)
    index = {"weight_map": {"lm_head.weight": str(base / "model.safetensors")}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ModelError, match="has no shard"):
        Weights(tmp_path)


@pytest.mark.parametrize(
    ("values", "expected_dtype"),
    [
        ([1.5, -(2.0**100), 0.0], BFLOAT16),
        ([1 + 2**-10, -3.0], np.float16),
        ([1 + 2**-10, 2.0**100], np.float32),
        ([1 + 2**-10, 2.0**-30], np.float32),
        ([0.1], np.float32),
    ],
)
def test_narrowed_tensor_is_lossless(tmp_path, values, expected_dtype):
    expected = np.array([values, values[::-1]], np.float32).T
    narrowed = narrow_dtype(expected)
    write_tensors(tmp_path / "a.safetensors", {"a": narrowed})
    assert narrowed.dtype == expected_dtype
    np.testing.assert_array_equal(safetensors.torch.load_file(tmp_path / "a.safetensors")["a"].float(), expected)
