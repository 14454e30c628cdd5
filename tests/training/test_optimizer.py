import pytest
import torch

from tercet.training.distributed import DistributedContext
from tercet.training.muon import Muon
from tercet.training.optimizer import create_optimizer
from tercet.training.stage import ParameterGroup, Stage


def get_peak_learning_rates(model, **fields):
    stage = Stage("toy", model, None, None, 1, 0.003, **fields)
    with create_optimizer(stage, DistributedContext("cpu", None), "float32", uses_fsdp=False) as model_optimizer:
        groups = [group for optimizer in model_optimizer.optimizers for group in optimizer.param_groups]
    rates = {parameter: group["peak_lr"] for group in groups for parameter in group["params"]}
    return {name: rates[parameter] for name, parameter in model.named_parameters() if parameter.requires_grad}


def test_parameter_groups_scale_the_learning_rate():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    model[0].bias.requires_grad_(False)
    groups = [ParameterGroup(list(model[0].parameters()), 0.7), ParameterGroup([model[1].weight], 3.0)]
    assert get_peak_learning_rates(model, parameter_groups=groups, muon_parameters=[model[1].weight]) == {
        "0.weight": 0.003 * 0.7,
        "1.weight": 4 * 0.003 * 3.0,
        "1.bias": 0.003,
        "2.weight": 0.003,
        "2.bias": 0.003,
    }


def test_empty_foreign_or_overlapping_parameter_group_is_rejected():
    model = torch.nn.Linear(2, 2)
    for parameters in ([], [torch.nn.Linear(2, 2).weight], [model.bias]):
        groups = [ParameterGroup([model.bias], 2.0), ParameterGroup(parameters, 3.0)]
        with pytest.raises(ValueError, match=r"parameter_groups\[1\]"):
            get_peak_learning_rates(model, parameter_groups=groups)


@pytest.mark.parametrize("shape", [(24, 40), (40, 24)])
def test_muon_matches_torch(shape):
    torch.manual_seed(0)
    actual, expected = (torch.nn.Parameter(torch.ones(shape)) for _ in range(2))
    options = {"lr": 0.1, "weight_decay": 0.1}
    optimizers = (
        Muon([{"params": [actual], **options}]),
        torch.optim.Muon([expected], adjust_lr_fn="match_rms_adamw", **options),
    )
    for _ in range(4):
        actual.grad = expected.grad = torch.randn(shape)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(actual, expected, atol=0.005, rtol=0)
