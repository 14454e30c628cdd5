import pytest
import torch

from tercet.thinking.train.joint import compute_collapse_penalty


@pytest.mark.parametrize("penalty_weight", [0.0, 5.0])
def test_penalty_prevents_encoder_collapse_under_a_prediction_loss(penalty_weight):
    torch.manual_seed(0)
    initial_concepts, encoder = torch.randn(256, 16), torch.nn.Parameter(torch.eye(16))
    optimizer = torch.optim.Adam([encoder], 0.02)
    for _ in range(200):
        concepts = initial_concepts @ encoder
        prediction_loss = (concepts - concepts.roll(1, 0)).square().mean()
        optimizer.zero_grad()
        (prediction_loss + penalty_weight * compute_collapse_penalty(concepts, initial_concepts)).backward()
        optimizer.step()
    singular_values = torch.linalg.svdvals(encoder.detach())
    assert singular_values.min() > 0.6 if penalty_weight else singular_values.max() < 0.05


def test_penalty_detects_rank_collapse_at_constant_variance():
    concepts = torch.randn(256, 16)
    assert compute_collapse_penalty(concepts, concepts) == pytest.approx(0, abs=1e-5)
    assert compute_collapse_penalty(concepts[:, :1].expand(-1, 16), concepts) > 2
