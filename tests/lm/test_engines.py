import json
import math

import numpy as np
import pytest
import torch

from tercet.engines import create_engine, load_causal_model
from tercet.errors import ModelError, SettingError
from tercet.inference.decoding import DecodingConstraints, SamplingOptions, sample_hypotheses
from tercet.inference.examples import Example
from tercet.inference.int8.packing import ACTIVATION_LIMIT
from tercet.lm.torch_engine import TorchEngine

PROMPTS = [[5, 9, 200, 31, 0], [7, 0], [300, 12, 44, 45, 46, 47, 48, 0]]
LLAMA3_ROPE = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_prefix_cache_does_not_change_logits(build_random_model, precision):
    model = build_random_model()
    engine = create_engine(model, precision)
    batch = engine.prefill_batch([PROMPTS[0]])
    sample_hypotheses(batch, DecodingConstraints(-1, 0, 5), SamplingOptions(), [0], samples_per_prompt=3)
    for prompt in (PROMPTS[0] + PROMPTS[1], PROMPTS[0][:3] + PROMPTS[2]):
        expected = create_engine(model, precision).prefill_batch([prompt]).logits
        torch.testing.assert_close(engine.prefill_batch([prompt]).logits, expected, atol=1e-4, rtol=0)


@torch.no_grad()
def assert_int8_matches_float32(model):
    engine, rng = create_engine(model, "int8"), np.random.default_rng(0)
    lengths = (1, 2, 17, 17, 130, 300, 400)
    examples = [Example.from_continuation([3, 4], rng.integers(300, size=length).tolist()) for length in lengths]
    expected_sums = TorchEngine(model).compute_log_probs(examples)
    for is_high_precision in (False, True):
        errors = np.abs(np.subtract(engine.compute_log_probs(examples, is_high_precision), expected_sums))
        assert (errors < [0.2 * math.sqrt(len(example)) for example in examples]).all()

    batch, sequences = engine.prefill_batch(PROMPTS), PROMPTS
    for _ in range(40):  # sequences branch and end at random, and exceed the KV cache's initial capacity
        parent_indices = rng.integers(len(sequences), size=rng.integers(8, 20)).tolist()
        tokens = rng.integers(300, size=len(parent_indices)).tolist()
        batch.append_tokens(parent_indices, tokens)
        sequences = [sequences[index] + [token] for index, token in zip(parent_indices, tokens, strict=True)]
    expected = torch.stack([model.network(torch.tensor([tokens])).logits[0, -1] for tokens in sequences]).log_softmax(
        -1
    )
    error = ((torch.tensor(batch.logits).log_softmax(-1) - expected).std() / expected.std()).item()
    assert error < (0.06 if ACTIVATION_LIMIT == 127 else 0.1), error  # without VNNI, activations have 7 bits


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("gpt2", {}),
        ("llama", {}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}, "mlp_bias": True}),
        ("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **LLAMA3_ROPE}}),
        ("qwen2", {"tie_word_embeddings": True}),
        ("qwen3", {"head_dim": 64}),
    ],
)
def test_int8_matches_float32(build_random_model, tmp_path, family, changes):
    model = build_random_model(family, **changes)
    assert_int8_matches_float32(model)
    model.network.bfloat16().save_pretrained(tmp_path)
    model.tokenizer.save_pretrained(tmp_path)
    stored, in_memory = load_causal_model(tmp_path, "cpu"), load_causal_model(tmp_path, "cpu", "float32").torch_model
    assert stored.torch_model is None
    for name in ("context_length", "vocabulary_size", "start_token", "eos_token", "special_tokens"):
        assert getattr(stored, name) == getattr(in_memory, name)
    np.testing.assert_array_equal(
        stored.engine.prefill_batch(PROMPTS).logits, create_engine(in_memory).prefill_batch(PROMPTS).logits
    )


def test_rotary_settings_of_transformers_4_are_read(build_random_model, tmp_path):
    model = build_random_model("llama", rope_parameters={"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0})
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["rope_parameters"]
    old_settings = {"rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 4.0}}
    (tmp_path / "config.json").write_text(json.dumps(config | old_settings))
    engines = load_causal_model(tmp_path, "cpu").engine, create_engine(model)
    np.testing.assert_array_equal(*(engine.prefill_batch(PROMPTS).logits for engine in engines))


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("mistral", {}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
        ("gpt2", {"activation_function": "relu"}),
        ("llama", {"intermediate_size": 200}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
    ],
)
def test_unsupported_model_runs_through_torch(build_random_model, tmp_path, family, changes):
    build_random_model(family, **changes).save_pretrained(tmp_path)
    assert isinstance(load_causal_model(tmp_path, "cpu").engine, TorchEngine)
    with pytest.raises(SettingError, match="--precision int8 requires"):
        _ = load_causal_model(tmp_path, "cpu", "int8").engine


def test_tensor_that_contradicts_the_config_is_rejected(build_random_model, tmp_path):
    model = build_random_model("llama")
    model.network.config.intermediate_size = 256
    model.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=r"gate_proj.weight is float32 \(192, 128\)"):
        _ = load_causal_model(tmp_path, "cpu").engine


def test_int8_matches_float32_with_only_avx2(build_random_model, run_python, tmp_path):
    build_random_model("llama").save_pretrained(tmp_path)
    program = f"""
import runpy, torch
from tercet.lm.model import LanguageModel
from tercet.native.target import LANES
model = LanguageModel.load_pretrained({str(tmp_path)!r}, torch.device("cpu"))
runpy.run_path({__file__!r})["assert_int8_matches_float32"](model)
print(LANES)
"""
    assert run_python("-c", program, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="+avx2,+fma").strip() == "8"
