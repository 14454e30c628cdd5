"""The trainer's input and result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

# Lazily yields the summed loss and the weight of each validation batch. Any prefix must be a representative sample.
type Validation = Callable[[], Iterable[tuple[float, float]]]


@dataclass(frozen=True)
class Shard[Batch]:
    """A partition of the training data, in memory."""

    build_batches: Callable[[np.random.Generator], Sequence[Batch]]  # for one epoch, in training order
    compute_loss: Callable[[Batch], torch.Tensor]


def build_seeded_validation[Batch](
    load_shard: Callable[[], Shard[Batch]], get_weight: Callable[[Batch], int]
) -> Validation:
    """Return a validation on the shard of `load_shard`, with the same batches and the same noise in every call."""

    def iter_losses() -> Iterator[tuple[float, float]]:
        torch.manual_seed(0)
        shard = load_shard()
        for batch in shard.build_batches(np.random.default_rng(0)):
            yield shard.compute_loss(batch).item() * get_weight(batch), get_weight(batch)

    return iter_losses


@dataclass(frozen=True)
class ParameterGroup:
    """Parameters that train at a multiple of the stage's learning rate."""

    parameters: Sequence[torch.nn.Parameter]
    learning_rate_scale: float


@dataclass(frozen=True)
class Stage:
    """One model to train, with its data and hyperparameters."""

    name: str
    model: torch.nn.Module
    load_shard: Callable[[int], Shard[Any]]  # by index; shard 0 must have at least one batch
    validation: Validation | None
    epochs: int
    learning_rate: float
    parameter_groups: Sequence[ParameterGroup] = ()  # a parameter in no group has the scale 1
    weight_decay: float = 0.01
    muon_parameters: Sequence[torch.nn.Parameter] = ()  # AdamW trains all others
    running_means: Sequence[torch.Tensor] = ()  # that the loss function updates in place
    is_fsdp_compatible: bool = True  # whether every batch calls the same layers in the same order
    max_split_count: int = 1  # a power of two: under a time budget, a batch is split over up to this many steps
    target_steps: int = 300  # batches are split only to reach this step count
    # For a randomly initialized model: the validation loss of random guessing, or infinity if only step 0 measures it.
    untrained_loss: float | None = None
    initial_validation: Validation | None = None  # replaces `validation` at step 0, on the same batches
    initial_loss_tolerance: float = 0.0  # trained weights replace step 0's even if their loss is this fraction higher


@dataclass(frozen=True)
class StageResult:
    """The field names are keys of a manifest's results."""

    steps: int
    epochs: float
    validation_loss: float | None
    initial_validation_loss: float | None = None

    @property
    def is_improved(self) -> bool:
        """False if no validation loss was accepted over that of step 0, so the stage keeps its initial weights."""
        return self.validation_loss is None or self.validation_loss != self.initial_validation_loss
