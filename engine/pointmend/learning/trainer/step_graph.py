"""A full training step (losses, gradients and weight update) as one CUDA graph.

The graph is used only if its outputs and updated weights match the eager step's.
"""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pointmend.learning.trainer.cuda_graphs import forbid_host_sync
from pointmend.networks.tensors import collect_tensors, map_tensors

_WARM_UP_STEPS = 3  # eager steps that initialise the optimiser state and compile kernels
# Relative. GPU summation order varies, and the update amplifies errors in the smallest gradients.
_OUTPUT_TOLERANCE, _UPDATE_TOLERANCE = 0.03, 0.25
_log = logging.getLogger(__name__)

# Maps (batch, learning-rate factor) to nested, detached tensors. It mutates only the state tensors.
StepFunction = Callable[[Any, Tensor], Any]


class StepGraph:
    def __init__(self, step_fn: StepFunction, get_state: Callable[[], list[Tensor]]):
        """`get_state` returns every tensor that `step_fn` modifies in place."""
        self._step_fn, self._get_state, self._step_count = step_fn, get_state, 0
        self._replay: Callable[[], Any] | None = None
        self._batch: Any = None
        self._lr_factor = torch.zeros(())
        self.failed = False

    def replay_step(self, batch: Any, lr_factor: float) -> Any:
        """Return the outputs of `step_fn`, which the next replay overwrites; None if the caller must run the step."""
        self._step_count += 1
        if self.failed or self._step_count <= _WARM_UP_STEPS:
            return None
        if self._replay is None:
            self._batch = map_tensors(batch, torch.clone)
            self._lr_factor = torch.ones((), device=collect_tensors(batch)[0].device)
            self._replay = self._capture_and_verify()
        if self._replay is None:
            self.failed, self._batch = True, None
            return None
        torch._foreach_copy_(collect_tensors(self._batch), collect_tensors(batch))
        self._lr_factor.fill_(lr_factor)
        return self._replay()

    def _capture_and_verify(self) -> Callable[[], Any] | None:
        state, device = self._get_state(), self._lr_factor.device
        initial_state = [tensor.detach().clone() for tensor in state]

        def run_eager() -> Any:
            return self._step_fn(self._batch, self._lr_factor)

        @torch.no_grad()
        def restore_state() -> None:
            for current, initial in zip(state, initial_state, strict=True):
                current.copy_(initial)

        def run_trial(function: Callable[[], Any]) -> tuple[Tensor, Tensor]:
            restore_state()
            torch.manual_seed(0)
            outputs = torch.stack([tensor.float() for tensor in collect_tensors(function())])
            updates = [
                current.detach() - initial
                for current, initial in zip(state, initial_state, strict=True)
                if current.requires_grad
            ]
            return outputs, torch.cat([tensor.flatten() for tensor in updates])

        try:
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                expected, replay = run_trial(run_eager), _capture_step(run_eager, device)
                actual = run_trial(replay)
        except Exception as error:
            _log.warning("The step does not run as one CUDA graph: %r", error)
            return None
        finally:
            restore_state()
        pairs = zip(actual, expected, (_OUTPUT_TOLERANCE, _UPDATE_TOLERANCE), strict=True)
        if not all((value - reference).norm() <= tolerance * reference.norm() for value, reference, tolerance in pairs):
            _log.warning("The step does not run as one CUDA graph, which gave other results")
            return None
        _log.info("The step runs as one CUDA graph")
        return replay


def _capture_step(step_fn: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
    with torch.cuda.device(device):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()), forbid_host_sync():
            step_fn()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            outputs = step_fn()

    def replay_graph() -> Any:
        graph.replay()
        return outputs

    return replay_graph
