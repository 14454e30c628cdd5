"""The stored names and hashes of a space, on which saved models depend."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import tercet
from tercet.concepts.space.serialization import compute_space_identity
from tercet.concepts.space.splitting import Splitter
from tercet.storage import Manifest, write_directory_atomically


def rename_tensor_keys(file, replacements):
    tensors = {key: tensor.clone() for key, tensor in load_file(file).items()}
    for current, stored in replacements.items():
        tensors = {key.replace(current, stored): tensor for key, tensor in tensors.items()}
    save_file(tensors, file)


def downgrade_manifest(directory, format_number, setting_names, data):
    file = directory / "tercet.json"
    manifest = json.loads(file.read_text())
    del manifest["checks"]
    manifest["format"], manifest["data"] = format_number, data
    manifest["settings"] = {name: manifest["settings"][name] for name in ["minutes", "epochs", "seed", *setting_names]}
    manifest["files"] = {
        path.relative_to(directory).as_posix(): path.stat().st_size for path in directory.rglob("*.*") if path != file
    }
    file.write_text(json.dumps(manifest))


def test_identity_hash_is_stable():
    """Every concept model stores the identity of its space."""
    data = {"documents": 270, "sentences": 810, "width": 1024, "meaning_width": 32}
    manifest = Manifest("space", 4, {"encoder": "a"}, data, {"decoder": {"steps": 8, "loss": 0.25}})
    assert compute_space_identity(manifest) == "c48deccd22a8002b"


def test_splitter_reads_stored_setting_names(tmp_path):
    stored = {"by": "density", "nats": 12.5, "surprisal_model": "some/model", "sat": "sat-3l-sm", "max_chars": 77}
    with write_directory_atomically(tmp_path / "space", Manifest("space", settings=stored | {"wording": True})):
        pass
    assert Splitter.from_space(tmp_path / "space").settings.to_dict() == stored | {"encoding": "utf-8"}


def test_adapter_with_legacy_tensor_keys_loads(space_directory, tmp_path):
    directory = shutil.copytree(space_directory, tmp_path / "space")
    file = directory / "adapter.safetensors"
    rename_tensor_keys(file, {"offset_projection": "into_layers", "vocabulary_projection": "lexicon"})
    assert set(load_file(file)) == {"gate.bias", "gate.weight", "into_layers.weight", "lexicon"}
    downgrade_manifest(directory, 2, ["encoder", "decoder"], {"sentences": 810})
    actual = tercet.load(directory, device="cpu", precision="float32").decoder.adapter.state_dict()
    torch.testing.assert_close(dict(actual), load_file(space_directory / "adapter.safetensors"), rtol=0, atol=0)


def test_format_1_models_load(encoder_directory, tmp_path, stories, stories_file):
    """They have no lexical layer, token code, noise estimator, codebooks or end-of-text concept, and other keys."""
    directory, sizes = tmp_path / "format-1", {"width": 64, "context_layers": 1, "denoiser_layers": 1}
    options = {"encoder": encoder_directory, "decoder": "scratch-tiny", "epochs": 8, "lexical": False}
    tercet.train_space(stories_file, tmp_path / "space", **options)
    tercet.train_concepts(
        stories_file, directory, space=tmp_path / "space", schedule="cosine", epochs=20, learning_rate=4e-3, **sizes
    )
    for name in ("noise", "codebooks"):
        (directory / f"space/{name}.safetensors").unlink()
    rename_tensor_keys(
        directory / "model.safetensors",
        {"context_encoder.input_projection": "context_in", "context_encoder.layers": "contextualizer"},
    )
    downgrade_manifest(directory / "space", 1, ["encoder", "decoder"], {"sentences": 810})
    downgrade_manifest(directory, 1, ["method", "width", "context_layers", "denoiser_layers", "window"], {"longest": 5})

    model, story = tercet.load(directory), stories[0]
    vectors = model.space.encode(story)
    assert vectors.shape == (3, 32)
    assert model.space.decode(vectors) == story
    with pytest.raises(tercet.TercetError, match="This space has no codebooks"):
        model.space.quantize(vectors)
    assert model.generate(["End of text.", *story[:2]], temperature=0, fidelity=1) == story[2:]
    assert model.generate([])
    output = tmp_path / "quantized"
    tercet.train_concepts(stories_file, output, space=directory / "space", method="quant-c", width=64, epochs=1)
    assert tercet.load(output).method.codebooks.shape[::2] == (16, 32)
