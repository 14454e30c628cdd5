import pytest
import torch

from tercet.training.softmax import SampledSoftmax


@torch.no_grad()
def test_sampled_softmax_approximates_full_softmax(build_random_model):
    model = build_random_model(vocab_size=20_000)
    hidden_states, targets = torch.randn(64, 128), torch.randint(20_000, (64,))
    expected = torch.nn.functional.cross_entropy(model.compute_logits(hidden_states), targets).item()
    actual = torch.stack([SampledSoftmax(model)(hidden_states, targets) for _ in range(20)]).mean().item()
    assert actual == pytest.approx(expected, abs=0.02)
