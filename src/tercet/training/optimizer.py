"""One optimization step: the mean gradient over all processes' batches, clipped, and applied by AdamW and Muon."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from tercet.lm.precision import use_mixed_precision
from tercet.progress import logger
from tercet.training.checkpoint import Weights
from tercet.training.distributed import DistributedContext
from tercet.training.fsdp import distribute_like, gather_full_tensor, is_sharded, shard_model
from tercet.training.loader import SeededLoss
from tercet.training.muon import Muon
from tercet.training.stage import Stage

_MUON_LEARNING_RATE_SCALE = 4


class ModelOptimizer:
    def __init__(
        self,
        stage: Stage,
        distributed: DistributedContext,
        precision: str,
        muon_names: set[str],
        learning_rate_scales: dict[str, float],
    ) -> None:
        """`muon_names` and the keys of `learning_rate_scales` are names of parameters of `stage.model`."""
        self.stage, self.distributed, self.precision, self.muon_names = stage, distributed, precision, muon_names
        self.parameters = {name: p for name, p in stage.model.named_parameters() if p.requires_grad}
        self.weights = {name: parameter.detach() for name, parameter in self.parameters.items()}
        adamw_groups = self._build_groups(learning_rate_scales, uses_muon=False)
        self.optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(adamw_groups, betas=(0.9, 0.95), fused=True)]
        if muon_groups := self._build_groups(learning_rate_scales, uses_muon=True):
            self.optimizers.append(Muon(muon_groups, precision))

    def accumulate_gradients(self, losses: Sequence[SeededLoss]) -> float:
        """Backpropagate the mean of this process's `losses`, and return it.

        Each has its own seed and starts from the same running means, so a batch gives the same result in any process
        and in a resumed run.
        """
        self.stage.model.train()
        running_means, mean_loss = self.stage.running_means, 0.0
        initial_means = [mean.clone() for mean in running_means]
        updated_means = [torch.zeros_like(mean) for mean in running_means]
        for seed, compute_loss in losses:
            _seed_generators(seed, self.distributed.device)
            with use_mixed_precision(self.distributed.device, self.precision):
                loss = compute_loss() / len(losses)
            loss.backward()
            mean_loss += loss.item()
            for mean, initial_mean, updated_mean in zip(running_means, initial_means, updated_means, strict=True):
                updated_mean += mean / len(losses)
                mean.copy_(initial_mean)
        for mean, updated_mean in zip(running_means, updated_means, strict=True):
            mean.copy_(updated_mean)
        return mean_loss

    def apply_gradients(self, learning_rate_factor: float) -> bool:
        """Update the weights. Return False, with no weight changed, if the gradient is not finite."""
        for parameter in self.parameters.values():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        gradients: list[Any] = [parameter.grad for parameter in self.parameters.values()]
        replicated = [gradient for gradient in gradients if not is_sharded(gradient)]
        sharded = [gradient.to_local() for gradient in gradients if is_sharded(gradient)]  # FSDP has averaged these
        self.distributed.all_reduce_mean([*replicated, *self.stage.running_means])
        norm = torch.nn.utils.get_total_norm(replicated)
        if sharded:
            norm = (norm**2 + self.distributed.all_reduce_sum(torch.nn.utils.get_total_norm(sharded) ** 2)).sqrt()
        if not norm.isfinite():
            return False
        torch._foreach_mul_([*replicated, *sharded], (1 / (norm + 1e-6)).clamp(max=1.0))
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * learning_rate_factor
            optimizer.step()
            optimizer.zero_grad()
        return True

    def copy_weights(self) -> Weights:
        return {name: gather_full_tensor(weight).to("cpu", copy=True) for name, weight in self.weights.items()}

    def load_weights(self, weights: Weights) -> None:
        for name, weight in weights.items():
            self.weights[name].copy_(distribute_like(weight, self.weights[name]))

    def iter_checkpoint_tensors(self) -> Iterator[tuple[str, str, torch.Tensor]]:
        """Yield the group, the name and the unsharded value of each tensor that a checkpoint needs."""
        for name, weight in self.weights.items():
            for group, tensor in ({"model": weight} | self._get_parameter_state(name)).items():
                yield group, name, gather_full_tensor(tensor)
        yield from (("averages", str(index), mean) for index, mean in enumerate(self.stage.running_means))

    def load_checkpoint_tensors(self, groups: dict[str, Weights]) -> None:
        self.load_weights(groups["model"])
        for index, mean in groups.get("averages", {}).items():
            self.stage.running_means[int(index)].copy_(mean)
        for state_key in groups.keys() - {"model", "averages"}:
            for name, tensor in groups[state_key].items():
                self._get_parameter_state(name)[state_key] = distribute_like(tensor, self.weights[name])

    def clear_state(self) -> None:
        for optimizer in self.optimizers:
            optimizer.state.clear()

    def _get_parameter_state(self, name: str) -> Weights:
        return self.optimizers[name in self.muon_names].state[self.parameters[name]]

    def _build_groups(self, scales: dict[str, float], uses_muon: bool) -> list[dict[str, Any]]:
        groups: dict[tuple[float, float, bool], list[torch.nn.Parameter]] = {}
        for name, parameter in self.parameters.items():
            if (name in self.muon_names) == uses_muon:
                peak_rate = (_MUON_LEARNING_RATE_SCALE if uses_muon else 1) * self.stage.learning_rate * scales[name]
                weight_decay = self.stage.weight_decay if parameter.ndim > 1 else 0.0
                groups.setdefault((peak_rate, weight_decay, is_sharded(parameter)), []).append(parameter)
        return [
            {"params": parameters, "peak_lr": peak_rate, "weight_decay": weight_decay}
            for (peak_rate, weight_decay, _), parameters in groups.items()
        ]


def _seed_generators(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` formats a stack trace for each uninitialized backend, which takes milliseconds."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


@contextmanager
def create_optimizer(
    stage: Stage, distributed: DistributedContext, precision: str, uses_fsdp: bool
) -> Iterator[ModelOptimizer]:
    """Broadcast rank 0's weights, and yield their optimizer. With `uses_fsdp`, the model is sharded in the block."""
    # FSDP replaces the parameter objects, so they are resolved to names first.
    names = {parameter: name for name, parameter in stage.model.named_parameters()}
    muon_names = {names[parameter] for parameter in stage.muon_parameters}
    scales = _resolve_learning_rate_scales(stage, names)
    distributed.broadcast_tensors(stage.model.state_dict().values())
    should_shard = uses_fsdp and distributed.world_size > 1
    if should_shard and not stage.is_fsdp_compatible:
        logger.warning(f"--fsdp cannot shard the stage '{stage.name}', so each process holds the entire model.")
    with (
        shard_model(stage.model, distributed, precision) if should_shard and stage.is_fsdp_compatible else nullcontext()
    ):
        yield ModelOptimizer(stage, distributed, precision, muon_names, scales)


def _resolve_learning_rate_scales(stage: Stage, names: dict[torch.nn.Parameter, str]) -> dict[str, float]:
    """Return the scale of every parameter by its name."""
    scales: dict[str, float] = {}
    for index, group in enumerate(stage.parameter_groups):
        if len(group.parameters) == 0 or any(p not in names or names[p] in scales for p in group.parameters):
            raise ValueError(
                f"parameter_groups[{index}] of the stage '{stage.name}' must be a non-empty sequence of parameters "
                "of the stage's model that are in no other group."
            )
        scales |= {names[parameter]: group.learning_rate_scale for parameter in group.parameters}
    return dict.fromkeys(names.values(), 1.0) | scales
