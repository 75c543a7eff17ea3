"""The process group of a run under `torchrun`; otherwise a single process.

Each rank trains on separate batches, and DistributedDataParallel averages the gradients. Only rank 0 writes the run
directory, scores checkpoints and reports events.
"""

import atexit
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed, nn

from pointmend.errors import PointmendError
from pointmend.learning.methods.base import Losses, Method, StepContext
from pointmend.networks.devices import select_device


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1  # processes on this machine

    @classmethod
    def from_environment(cls) -> "ProcessGroup":
        if not (distributed.is_available() and distributed.is_torchelastic_launched()):
            return cls()
        if not distributed.is_initialized():
            # Control messages use gloo, so that they never wait for a GPU.
            has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
            distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
            atexit.register(distributed.destroy_process_group)
        return cls(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")))

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def select_device(self, name: str) -> torch.device:
        """Like `select_device`, but assign a separate GPU to each local rank."""
        if self.world_size == 1:
            return select_device(name)
        if name == "cpu" or (name == "auto" and select_device().type != "cuda"):
            return torch.device("cpu")
        if name not in ("auto", "cuda"):
            raise PointmendError(f"under torchrun the device must be auto, cpu or cuda, not {name!r}")
        device = select_device(f"cuda:{self.local_rank}")
        torch.cuda.set_device(device)
        return device

    def run_on_rank_zero[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` on rank 0 only, and broadcast its result or its `PointmendError` to all ranks."""
        if self.world_size == 1:
            return function()
        payload: list[Any] = [None]
        if self.is_rank_zero:
            try:
                payload = [function()]
            except PointmendError as error:
                payload = [error]
        distributed.broadcast_object_list(payload, device=torch.device("cpu"))
        if isinstance(payload[0], PointmendError):
            raise payload[0]
        return payload[0]

    def all_reduce_max(self, values: Sequence[float]) -> Sequence[float]:
        """Return the element-wise maximum of `values` over all ranks."""
        if self.world_size == 1:
            return values
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def wrap_losses(self, method: Method) -> Callable[[StepContext], Losses]:
        """Return `method.compute_losses` with gradients averaged over all ranks, which start from rank 0's weights."""
        if self.world_size == 1:
            return method.compute_losses
        return nn.parallel.DistributedDataParallel(_LossModule(method), find_unused_parameters=True)


class _LossModule(nn.Module):
    """Wraps the entire loss computation for DDP, because a method may call its networks any number of times."""

    def __init__(self, method: Method):
        super().__init__()
        self.method, self.parts = method, method.parts

    def forward(self, context: StepContext) -> Losses:
        losses = self.method.compute_losses(context)
        if not any(term.requires_grad for term in losses.terms.values()):
            # A rank without a differentiable term at this step must still take part in the backward pass.
            name = next(iter(losses.terms))
            losses.terms[name] = losses.terms[name] + 0 * self.method.get_trainable_parameters()[0].sum()
        return losses
