"""Collective operations over the processes that `torchrun` started. In a single process they do nothing."""

import atexit
import datetime
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import distributed

from tercet.errors import SettingError, TercetError
from tercet.lm.devices import select_device
from tercet.parallel import get_rank, get_world_size

PROCESS_GROUP_TIMEOUT = datetime.timedelta(days=1)  # the other ranks wait while rank 0 reads the corpus


class DistributedContext:
    """Every process must make the same calls, in the same order."""

    def __init__(self, device: str, batches_per_step: int | None) -> None:
        self.rank, self.world_size = get_rank(), get_world_size()
        self.is_main_process = self.rank == 0
        self.batches_per_step = batches_per_step or self.world_size
        if self.batches_per_step % self.world_size:
            raise SettingError(f"--batches-per-step must be a multiple of the process count, {self.world_size}.")
        if self.world_size > 1:
            if ":" in device or select_device(device).type == "mps":
                raise SettingError("Under torchrun, each process selects its own device. Pass --device cuda or cpu.")
            from accelerate import PartialState

            PartialState(cpu=select_device(device).type == "cpu", timeout=PROCESS_GROUP_TIMEOUT)
            atexit.register(_destroy_process_group)
        self.device = select_device(device)

    def get_local_indices(self, index: int) -> range:
        """Return the global indices of this process's shards in round `index`, or of its batches in step `index`."""
        return range(index * self.batches_per_step + self.rank, (index + 1) * self.batches_per_step, self.world_size)

    def cancel_shutdown(self) -> None:
        """Call after a failure: destroying the process group at exit would deadlock with the waiting ranks."""
        atexit.unregister(_destroy_process_group)

    def run_on_main_process[Value](self, function: Callable[[], Value]) -> Value:
        """Call `function` on rank 0. Every rank returns its result, or raises its `TercetError`."""
        if self.world_size == 1:
            return function()
        try:
            outcome: list[Any] = [function() if self.is_main_process else None]
        except TercetError as error:
            # A subclass outside `tercet.errors` may not be picklable.
            error_type = next(cls for cls in type(error).__mro__ if cls.__module__ == TercetError.__module__)
            outcome = [error_type(str(error))]
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], TercetError):
            raise outcome[0]
        return outcome[0]

    def all_gather[Value](self, value: Value) -> list[Value]:
        """Return the `value` of each process, by rank."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def all_reduce_sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the sum of `tensor` over the processes."""
        if self.world_size == 1:
            return tensor
        distributed.all_reduce(total := tensor.to(self.device, copy=True))
        return total.to(tensor.device)

    def all_reduce_mean(self, tensors: Iterable[torch.Tensor]) -> None:
        """Replace each tensor, in place, with its mean over the processes."""
        if self.world_size > 1:
            for request in [distributed.all_reduce(tensor.div_(self.world_size), async_op=True) for tensor in tensors]:
                request.wait()

    def broadcast_tensors(self, tensors: Iterable[torch.Tensor]) -> None:
        """Overwrite each tensor with its value on rank 0."""
        for tensor in tensors if self.world_size > 1 else ():
            distributed.broadcast(buffer := tensor.to(self.device).contiguous(), 0)
            tensor.copy_(buffer)


def _destroy_process_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
