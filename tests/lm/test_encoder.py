import json

import numpy as np
import pytest
import tokenizers
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoTokenizer, BertConfig, BertModel, PreTrainedTokenizerFast

from tercet.engines import load_sentence_encoder
from tercet.errors import ModelError
from tercet.inference.encoder import SentenceTooLongError
from tercet.inference.int8.bert import Int8SentenceEncoder
from tercet.lm.encoder import MeanEncoder, ModularEncoder, load_encoder

CPU = torch.device("cpu")
SENTENCES = ["Ann went to the farm.", "Bo.", "The drill was red, and the plum that Cy bought was purple.", "비가 와요."]


@pytest.fixture(scope="module")
def bert_directory(tmp_path_factory, encoder_directory):
    directory, tokenizer = tmp_path_factory.mktemp("bert"), AutoTokenizer.from_pretrained(encoder_directory)
    tokenizer.pad_token = tokenizer.eos_token
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 256}
    network = BertModel(BertConfig(vocab_size=len(tokenizer), initializer_range=0.08, **sizes))
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * (parameter.ndim == 1)
    network.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def save_modular_model(bert_directory, directory, pooling_mode, layers=(), prompt=None, **pooling_options):
    model = SentenceTransformer(
        modules=[
            modules.Transformer(str(bert_directory)),
            modules.Pooling(128, pooling_mode, **pooling_options),
            *layers,
        ],
        device="cpu",
        **{"prompts": {"query": prompt}, "default_prompt_name": "query"} if prompt else {},
    )
    model.save(str(directory), create_model_card=False)
    return model


def build_dense_layer(**options):
    torch.manual_seed(0)
    return modules.Dense(128, 128, **options)


@torch.no_grad()
def test_int8_bert_matches_transformers(bert_directory, tmp_path):
    reference, sentences = load_encoder(bert_directory, CPU), SENTENCES * 40
    load_sentence_encoder(bert_directory, "cpu").save_pretrained(tmp_path)
    for directory in (bert_directory, tmp_path):  # from the cache, and from a copy
        encoder = load_sentence_encoder(directory, "cpu")
        assert isinstance(encoder, Int8SentenceEncoder)
        actual = encoder.encode_sentences(sentences)
        assert torch.cosine_similarity(torch.tensor(actual), reference.embed_batch(sentences)).min() > 0.999
        np.testing.assert_array_equal(actual, reference.encode_sentences(sentences))  # converted in memory
        assert encoder.compute_fingerprint() == reference.compute_fingerprint()
    with pytest.raises(SentenceTooLongError, match="at most 512"):
        encoder.encode_sentences(["farm " * 600])


def test_inaccurate_int8_bert_is_not_used(bert_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path))
    monkeypatch.setattr("tercet.inference.int8.bert._MIN_COSINE", 1.0)
    encoder = load_sentence_encoder(bert_directory, "cpu")
    np.testing.assert_allclose(encoder.encode_sentences(SENTENCES), encoder.embed_batch(SENTENCES).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("pooling_mode", "has_dense", "prompt"),
    [("mean", False, None), ("cls", False, None), ("max", True, None), ("mean", False, "The ")],
)
def test_saved_encoder_matches_sentence_transformers(bert_directory, tmp_path, pooling_mode, has_dense, prompt):
    layers = [modules.Dense(128, 24)] if has_dense else []
    reference = save_modular_model(bert_directory, tmp_path / "original", pooling_mode, layers, prompt)
    original = load_encoder(tmp_path / "original", CPU)
    original.save_pretrained(tmp_path / "copy")
    reloaded = load_sentence_encoder(tmp_path / "copy", "cpu")
    assert isinstance(reloaded, Int8SentenceEncoder) == (pooling_mode == "mean" and not prompt)
    assert reloaded.compute_fingerprint() == original.compute_fingerprint()
    expected = reference.encode(SENTENCES, normalize_embeddings=True)
    assert np.sum(reloaded.encode_sentences(SENTENCES) * expected, 1).min() > 0.999


def test_custom_module_code_is_rejected(tmp_path):
    (tmp_path / "modules.json").write_text(json.dumps([{"path": "", "type": "custom.Module"}]))
    with pytest.raises(ModelError, match="never run"):
        load_encoder(tmp_path, CPU)


def build_fixed_encoder():
    """Return a `MeanEncoder` whose weights and tokens depend on no random generator."""
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[UNK]": 0, "it": 1, "May": 2, "영화를": 3}, "[UNK]"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    network = BertModel(BertConfig(vocab_size=4, **sizes))
    for index, (_, weight) in enumerate(sorted(network.state_dict().items())):
        weight.copy_((torch.arange(weight.numel()).view_as(weight) + index) / 64)
    return MeanEncoder(network, PreTrainedTokenizerFast(tokenizer_object=backend))


def test_mean_encoder_fingerprint_matches_saved_plans():
    expected = "a7b8fc8d2d4972cade23b3d371cdbd36ee8cc28a2b9148f96dd0381ce795e5bc"
    assert build_fixed_encoder().compute_fingerprint() == expected


def test_modular_fingerprint_ignores_repr_and_added_defaults(bert_directory, tmp_path, monkeypatch):
    save_modular_model(bert_directory, tmp_path, "cls", [build_dense_layer()])
    encoder = load_encoder(tmp_path, CPU)
    expected = encoder.compute_fingerprint()
    for module_class in {type(module) for module in encoder.network.modules()}:
        monkeypatch.setattr(module_class, "__repr__", lambda self: "another format")
    monkeypatch.setattr(modules.Pooling, "config_keys", [*modules.Pooling.config_keys, "new_option"])
    monkeypatch.setattr(modules.Pooling, "new_option", "default", raising=False)
    del encoder.network[2].use_residual  # as in a library version without this option
    assert encoder.compute_fingerprint() == expected


def test_modular_fingerprint_distinguishes_settings(bert_directory, tmp_path):
    variants = [
        {"pooling_mode": "cls"},
        {"pooling_mode": "max"},
        {"pooling_mode": ("cls", "max")},
        {"pooling_mode": ("max", "cls")},
        {"pooling_mode": "max", "prompt": "The "},
        {"pooling_mode": "max", "prompt": "A "},
        {"pooling_mode": "max", "prompt": "A ", "include_prompt": False},
        {"pooling_mode": "max", "layers": [build_dense_layer()]},
        {"pooling_mode": "max", "layers": [build_dense_layer(activation_function=torch.nn.Identity())]},
        {"pooling_mode": "max", "layers": [build_dense_layer(use_residual=True)]},
        {"pooling_mode": "max", "layers": [modules.Normalize(), build_dense_layer()]},
    ]
    fingerprints = set()
    for index, variant in enumerate(variants):
        save_modular_model(bert_directory, tmp_path / str(index), **variant)
        fingerprints.add(ModularEncoder(tmp_path / str(index), CPU).compute_fingerprint())
    assert len(fingerprints) == len(variants)
