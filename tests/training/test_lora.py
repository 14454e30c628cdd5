import copy

import peft
import pytest
import torch

from tercet.inference.examples import Example
from tercet.lm.scoring import compute_log_probs
from tercet.training import frozen
from tercet.training.frequency_bias import compute_log_ratios, fit_output_update
from tercet.training.lora import LoraAdapter

TOKENS = torch.arange(5, 69)[None]


def compute_mean_loss(model, examples):
    return -sum(compute_log_probs(model, examples)) / sum(example.scored_count for example in examples)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize(
    ("kernel", "tolerance"), [(None, 1e-4), ("unpacked", 1e-4), ("float32", 1e-4), ("bfloat16", 0.1), ("int8", 0.25)]
)
def test_logits_gradients_and_merge_match_peft(build_random_model, family, kernel, tolerance):
    model = build_random_model(family)
    reference = peft.get_peft_model(
        copy.deepcopy(model.network), peft.LoraConfig(r=4, lora_alpha=4, target_modules="all-linear")
    ).eval()
    adapter = LoraAdapter(model, 4)
    if kernel not in (None, "unpacked", *frozen.list_kernels([], "auto")):
        pytest.skip(f"this CPU has no {kernel} kernel")
    if kernel:
        adapter.pack_weights(kernel, lambda: model.network(TOKENS + 100, labels=TOKENS).loss)
    pairs = [
        (factor, reference.base_model.model.get_parameter(f"{name}.default.weight"))
        for name, factor in model.network.named_parameters()
        if factor.requires_grad
    ]
    for actual, expected in pairs:
        expected.data.copy_(actual.data.normal_(std=0.05))
    outputs = [network(TOKENS, labels=TOKENS) for network in (model.network, reference)]
    for output in outputs:
        output.loss.backward()
    gradients = [torch.cat([factor.grad.flatten() for factor in side]) for side in zip(*pairs, strict=True)]
    for actual, expected in (gradients, [output.logits for output in outputs]):
        assert (actual - expected).norm() < tolerance * expected.norm()
    tensors = adapter.extract_updates(model.network.state_dict())
    merged = {name: torch.from_numpy(tensor.merge_update()) for name, tensor in tensors.items()}
    torch.testing.assert_close(merged, dict(reference.merge_and_unload().state_dict()))


def test_int8_sums_do_not_overflow_when_inputs_align_with_weights():
    """A single input channel rotates into a vector of constant magnitude, so every product is at its maximum."""
    weight, sample = torch.eye(256), torch.cat([torch.ones(1, 256), -torch.ones(1, 256)])
    for sign in (1, -1):
        torch.testing.assert_close(frozen.pack_int8(weight, sample)(sign * weight), sign * weight, atol=0.03, rtol=0)


@pytest.mark.parametrize(("seconds", "expected"), [(0.9, "unpacked"), (0.5, "bfloat16")])
def test_lower_precision_requires_a_minimum_speedup(monkeypatch, seconds, expected):
    monkeypatch.setattr(frozen, "measure_seconds", lambda functions: [1.0, seconds])
    assert frozen.choose_kernel(["unpacked", "bfloat16"], torch.ones(64, 64)) == expected
    assert not {"bfloat16", "int8"} & set(frozen.list_kernels([torch.ones(64, 64)], "float32"))


@torch.no_grad()
def test_frequency_bias_lowers_the_loss_only_if_the_counts_are_correct(build_random_model):
    model = build_random_model()
    model.network.transformer.ln_f.bias += 1  # a pretrained model's hidden states also have a large mean
    tokens = torch.randint(20, 40, (30, 24), generator=torch.Generator().manual_seed(0))
    examples = [Example.from_continuation(row[:1], row[1:]) for row in tokens.tolist()]
    predicted = model.compute_logits(model.compute_hidden_states(tokens)).softmax(-1).mean((0, 1))
    log_ratios = compute_log_ratios(torch.bincount(tokens.flatten(), minlength=len(predicted)).float(), predicted)
    assert not fit_output_update(model, -log_ratios, examples, 60)[0].any()
    initial_loss = compute_mean_loss(model, examples)
    model.output_weight.addr_(*fit_output_update(model, log_ratios, examples, 60))
    assert compute_mean_loss(model, examples) < initial_loss - 0.5
