"""Dispatch to triton kernels, with a torch fallback where one is missing, raises or gives a wrong result."""

import logging
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

import torch
from torch import Tensor

from pointmend.geometry.kernels import torch_kernels

KernelName = Literal["find_knn", "sample_farthest_indices", "solve_assignment"]
_selected_kernels: dict[tuple[KernelName, torch.device], Callable[..., Tensor]] = {}
_log = logging.getLogger(__name__)


def run_kernel(name: KernelName, first: Tensor, *arguments: Any) -> Tensor:
    """Run the triton equivalent of `torch_kernels.<name>` on float32 tensors, or that function itself."""
    fallback, key = getattr(torch_kernels, name), (name, first.device)
    if _selected_kernels.get(key) is not fallback:
        # A kernel is recompiled for each size class, so any call can fail.
        try:
            with torch.cuda.device_of(first):
                if key not in _selected_kernels:
                    _selected_kernels[key] = (
                        _load_verified_kernel(name, first.device) if find_spec("triton") else fallback
                    )
                return _selected_kernels[key](first, *arguments)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            _log.warning("Plain torch replaces the triton kernel for %s: %s: %s", name, type(error).__name__, error)
            _selected_kernels[key] = fallback
    return fallback(first, *arguments)


def _load_verified_kernel(name: KernelName, device: torch.device) -> Callable[..., Tensor]:
    kernel = getattr(import_module("pointmend.geometry.kernels.triton_kernels"), name)
    # Integers this small give exact float32 sums, and this seed gives no ties.
    points = torch.randint(-900, 900, (2, 150, 3), generator=torch.Generator().manual_seed(0)).float()
    queries = points[:, :70].flip(0)
    costs = ((queries[:, :20, None] - points[:, None, :20]).square().sum(-1) / 64).round()
    sample: Any = {
        "find_knn": (queries, points, 3),
        "sample_farthest_indices": (points, 20, 500.0),
        "solve_assignment": (costs,),
    }[name]
    actual = kernel(*(argument.to(device) if isinstance(argument, Tensor) else argument for argument in sample))
    if not torch.equal(actual.cpu(), getattr(torch_kernels, name)(*sample)):
        raise ArithmeticError("it disagrees with the reference")
    return kernel
