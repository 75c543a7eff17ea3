"""One training step: batch loading, autocast, backward pass and weight update. On a GPU it is asynchronous."""

import math
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointmend.errors import is_out_of_memory
from pointmend.learning.methods.base import Losses, Method, StepContext
from pointmend.learning.trainer.cuda_graphs import CudaGraphs
from pointmend.learning.trainer.distributed import ProcessGroup
from pointmend.learning.trainer.loader import BatchLoader, choose_worker_count
from pointmend.learning.trainer.replay_buffer import ReplayBuffer
from pointmend.learning.trainer.step_graph import StepGraph
from pointmend.networks.devices import has_native_bf16, is_asynchronous
from pointmend.networks.tensors import AsyncReadback, collect_tensors, map_tensors, to_device


class StepOutOfMemoryError(Exception):
    """The step ran out of memory before changing any weight, and can be retried with a smaller batch."""


class StepResult:
    """The scalars of one step, copied from the device asynchronously."""

    def __init__(self, norm: Tensor, terms: Mapping[str, Tensor], stats: Mapping[str, float | Tensor]):
        self._terms = list(terms)
        self._stats = {name: None if isinstance(value, Tensor) else value for name, value in stats.items()}
        self._readback = AsyncReadback(
            [norm, *terms.values(), *(value for value in stats.values() if torch.is_tensor(value))]
        )

    def read_values(self) -> tuple[bool, dict[str, float], dict[str, float]]:
        """Return (whether the losses and the gradient norm are finite, losses, stats)."""
        values = iter(self._readback.read_values())
        norm, losses = next(values), {name: next(values) for name in self._terms}
        stats = {name: next(values) if host_value is None else host_value for name, host_value in self._stats.items()}
        return math.isfinite(norm + sum(losses.values())), losses, stats


class TrainStep:
    def __init__(self, method: Method, distributed: ProcessGroup):
        self.method, self.optimizer = method, method.make_optimizer()
        self._distributed = distributed
        self._compute_losses = distributed.wrap_losses(method)
        config = method.config
        device = method.model.device
        self._base_lrs = [group["lr"] for group in self.optimizer.param_groups]
        self._use_bf16 = has_native_bf16(device) if config.precision == "auto" else config.precision == "bf16"
        # Graph capture blocks GPU use by other threads, and a background run may share the GPU with them.
        exclusive = distributed.world_size == 1 and threading.current_thread() is threading.main_thread()
        use_graphs = config.cuda_graphs and is_asynchronous(device) and exclusive
        self._graphs = CudaGraphs(method.model.network) if use_graphs else None
        self._step_graph = (
            StepGraph(self._run_full_step, self._get_state_tensors)
            if use_graphs and method.is_graph_capturable
            else None
        )
        echo_factor = getattr(config, "reuse", 1)
        self._replay_buffer = ReplayBuffer(echo_factor, config.batch_size) if echo_factor > 1 else None
        batch_fn, seed = method.make_batch_fn(), (config.seed, distributed.rank, 2**31)
        self._loader = (
            None
            if batch_fn is None
            else BatchLoader(batch_fn, seed, *choose_worker_count(device, distributed.local_world_size))
        )

    def run_step(self, step: int, progress: float, batch_size: int) -> StepResult:
        method = self.method
        rng = np.random.default_rng([method.config.seed, step, self._distributed.rank])
        torch.manual_seed(int(rng.integers(2**62)))
        method.model.network.train()
        try:
            batch = self._load_batch(step, batch_size, rng) if method.needs_batch(progress) else None
            self._context = context = StepContext(step, progress, batch_size, rng, batch)
            lr_factor = method.get_lr_factor(context)
            replayed = self._step_graph.replay_step(batch, lr_factor) if self._step_graph else None
            if replayed is None:
                call_graphs = self._graphs if self._step_graph is None or self._step_graph.failed else None
                with call_graphs.enable_replay() if call_graphs else nullcontext():
                    losses = self._compute_gradients(context)
        except (RuntimeError, MemoryError) as error:
            # A distributed step cannot be retried: the other ranks are waiting for this rank's gradients.
            if batch_size == 1 or self._distributed.world_size > 1 or not is_out_of_memory(error):
                raise
            self._graphs = self._step_graph = None  # release the graphs' memory
            raise StepOutOfMemoryError from None
        norm, (terms, stats) = replayed or (self._update_weights(lr_factor), losses)
        method.finish_step(context)
        return StepResult(norm, terms, stats)

    def _compute_gradients(self, context: StepContext) -> Losses:
        self.optimizer.zero_grad()
        with torch.autocast(self.method.model.device.type, torch.bfloat16, self._use_bf16):
            losses = self._compute_losses(context)
        total = torch.stack(list(losses.terms.values())).sum()
        if total.requires_grad:
            total.backward()
        return map_tensors(losses, torch.detach)

    def _update_weights(self, lr_factor: float | Tensor) -> Tensor:
        """Clip the gradients, step the optimiser with `lr_factor`, and return the gradient norm."""
        method, device = self.method, self.method.model.device
        norm = torch.nn.utils.clip_grad_norm_(method.get_trainable_parameters(), method.gradient_clip or torch.inf)
        for group, base_lr in zip(self.optimizer.param_groups, self._base_lrs, strict=True):
            group["lr"] = base_lr * lr_factor
        with torch.autocast(device.type, torch.bfloat16, self._use_bf16 and has_native_bf16(device)):
            self.optimizer.step()
        return to_device(norm, device)

    def _run_full_step(self, batch: Any, lr_factor: Tensor) -> tuple[Tensor, Losses]:
        losses = self._compute_gradients(self._context._replace(batch=batch))
        return self._update_weights(lr_factor), losses

    def _get_state_tensors(self) -> list[Tensor]:
        parts = self.method.parts
        return [*parts.parameters(), *parts.buffers(), *collect_tensors(list(self.optimizer.state.values()))]

    def _load_batch(self, step: int, batch_size: int, rng: np.random.Generator) -> Any:
        if self._loader is None:
            return None
        host_batch = self._loader.get_batch(
            step, self._replay_buffer.count_new_pairs(batch_size) if self._replay_buffer else batch_size
        )
        new_batch = to_device(host_batch, self.method.model.device)
        return self._replay_buffer.sample_batch(new_batch, batch_size, rng) if self._replay_buffer else new_batch

    def close(self) -> None:
        if self._loader:
            self._loader.close()
