"""CUDA graphs for a network's forward pass and losses, whose many small kernels are bound by launch overhead.

A call that recurs in consecutive steps is captured between steps. The graph is used only if it matches the eager call's
outputs and gradients and is faster. All other calls run eagerly.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from pointmend.networks.base import Network
from pointmend.networks.tensors import collect_tensors, map_tensors

_GRAPHED_METHODS = ("forward", "forward_with_truth", "supervised_losses")
_MAX_CAPTURE_ATTEMPTS = 8
_TOLERANCE = 0.03  # relative; GPU summation order varies, and bf16 has about two significant digits
_log = logging.getLogger(__name__)

FlatFunction = Callable[..., tuple[Tensor, ...]]


def _unflatten_tensors(structure: Any, tensors: Sequence[Tensor]) -> Any:
    remaining = iter(tensors)
    return map_tensors(structure, lambda _: next(remaining))


def _clone_leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


class _MethodCall(nn.Module):
    """One call of a network method, wrapped as a module with flat tensor inputs and outputs."""

    def __init__(self, network: Network, name: str, arguments: tuple[tuple, dict]):
        super().__init__()
        self.network, self.name, self.arguments = network, name, map_tensors(arguments, _clone_leaf)
        self.use_autocast = torch.is_autocast_enabled(self.device.type)
        self.output_structure: Any = None  # nesting of the returned tensors

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def run_eager(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        args, kwargs = _unflatten_tensors(self.arguments, tensors)
        with torch.autocast(self.device.type, torch.bfloat16, self.use_autocast, cache_enabled=False):
            result = getattr(type(self.network), self.name)(self.network, *args, **kwargs)
        self.output_structure = map_tensors(result, lambda _: torch.empty(0))
        return tuple(collect_tensors(result))

    forward = run_eager

    def profile_function(self, function: FlatFunction) -> tuple[Tensor, Tensor, float]:
        """Return the flattened outputs and gradients of `function`, and the seconds taken by both passes."""
        tensors = [_clone_leaf(tensor) for tensor in collect_tensors(self.arguments)]
        leaves = [tensor for tensor in (*tensors, *self.parameters()) if tensor.requires_grad]
        torch.manual_seed(0)
        start_time = time.perf_counter()
        outputs = [tensor.float() for tensor in function(*tensors)]
        total = torch.stack([tensor.sin().mean() for tensor in outputs]).sum()
        gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
        flat = [torch.cat([tensor.detach().flatten() for tensor in group]).cpu() for group in (outputs, gradients)]
        return flat[0], flat[1], time.perf_counter() - start_time


def _capture_call(call: _MethodCall) -> FlatFunction:
    """Capture `call` with detached aliases of its parameters, which share their memory.

    A graph binds its leaves' gradient nodes to the capture stream; the parameters' nodes must stay on the training
    stream.
    """
    parameters = {name: parameter for name, parameter in call.named_parameters() if parameter.requires_grad}
    samples = collect_tensors(call.arguments)

    def call_functional(*tensors: Tensor) -> tuple[Tensor, ...]:
        weights = dict(zip(parameters, tensors[len(samples) :], strict=True))
        return torch.func.functional_call(call, weights, tensors[: len(samples)])

    graph = _make_graphed_callable(
        call, call_functional, (*samples, *(parameter.detach().requires_grad_() for parameter in parameters.values()))
    )
    return lambda *tensors: graph(*tensors, *parameters.values())


@contextmanager
def forbid_host_sync() -> Iterator[None]:
    """Raise on any host synchronisation, which cannot be captured; a failed capture is hard to recover from."""
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)


def _make_graphed_callable(call: _MethodCall, function: FlatFunction, samples: tuple[Tensor, ...]) -> FlatFunction:
    with torch.cuda.device(call.device):
        with forbid_host_sync():
            call.run_eager(*collect_tensors(call.arguments))
        # torch's built-in warm-up would keep its last outputs, and their stream's nodes, alive during the capture.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            call.profile_function(call.run_eager)
        return torch.cuda.make_graphed_callables(function, samples, 0, allow_unused_input=True)  # type: ignore[return-value]


def _capture_and_verify(call: _MethodCall) -> FlatFunction | None:
    saved_buffers = [buffer.clone() for buffer in call.buffers()]
    try:
        *expected, eager_seconds = min(
            (call.profile_function(call.run_eager) for _ in range(3)), key=lambda profile: profile[2]
        )
        graph = _capture_call(call)
        *actual, seconds = min((call.profile_function(graph) for _ in range(3)), key=lambda profile: profile[2])
    except Exception as error:
        _log.warning("The network's %s runs without a CUDA graph: %r", call.name, error)
        return None
    finally:
        for buffer, saved in zip(call.buffers(), saved_buffers, strict=True):
            buffer.copy_(saved)
    if not all((a - b).norm() <= _TOLERANCE * b.norm() for a, b in zip(actual, expected, strict=True)):
        _log.warning("The network's %s runs without a CUDA graph, which gave other results", call.name)
        return None
    _log.info(
        "The network's %s takes %.1f ms as a CUDA graph, %.1f without", call.name, seconds * 1e3, eager_seconds * 1e3
    )
    return graph if seconds < eager_seconds else None


class CudaGraphs:
    def __init__(self, network: Network):
        self._network = network
        # Keyed by call signature and ordinal within the step, because a graph has one set of activation buffers.
        self._graphs: dict[tuple, tuple[_MethodCall, FlatFunction | None]] = {}
        self._call_counts: Counter[tuple] = Counter()
        self._previous_keys: set[tuple] = set()
        self._pending_captures: dict[tuple, _MethodCall] = {}

    @contextmanager
    def enable_replay(self) -> Iterator[None]:
        """Wrap one step's calls. The previous step must have finished its backward pass and released its losses."""
        while self._pending_captures and len(self._graphs) < _MAX_CAPTURE_ATTEMPTS:
            key, call = self._pending_captures.popitem()
            with torch.random.fork_rng([call.device] if call.device.type == "cuda" else []):
                self._graphs[key] = call, _capture_and_verify(call)
        self._previous_keys = {
            (signature, ordinal) for signature, count in self._call_counts.items() for ordinal in range(1, count + 1)
        }
        self._call_counts.clear()
        self._pending_captures.clear()
        vars(self._network).update({name: _GraphedMethod(self, name) for name in _GRAPHED_METHODS})
        try:
            yield
        finally:
            for name in _GRAPHED_METHODS:
                del vars(self._network)[name]

    def _dispatch_call(self, name: str, args: tuple, kwargs: dict) -> Any:
        network, arguments = self._network, (args, kwargs)
        if torch.is_grad_enabled() and network.training:
            shapes = repr(map_tensors(arguments, lambda tensor: (tensor.shape, tensor.dtype, tensor.requires_grad)))
            signature = name, shapes, torch.is_autocast_enabled(), *(module.training for module in network.modules())
            self._call_counts[signature] += 1
            key = signature, self._call_counts[signature]
            call, graph = self._graphs.get(key, (None, None))
            if call is not None and graph is not None:
                # Clone, because the next replay overwrites the graph's output buffers.
                return _unflatten_tensors(
                    call.output_structure, [tensor.clone() for tensor in graph(*collect_tensors(arguments))]
                )
            if call is None and key in self._previous_keys and len(self._graphs) < _MAX_CAPTURE_ATTEMPTS:
                self._pending_captures[key] = _MethodCall(network, name, arguments)
        return getattr(type(network), name)(network, *args, **kwargs)


@dataclass
class _GraphedMethod:
    graphs: CudaGraphs
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.graphs._dispatch_call(self.name, args, kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> MethodType:
        """Bind the original method to a deep copy of the network that is made during a step."""
        network_copy = memo[id(self.graphs._network)]
        return MethodType(getattr(type(network_copy), self.name), network_copy)
