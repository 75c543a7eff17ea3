"""Construction of networks on the meta device."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_SHAPE_PRESERVING_OPS = {"normal_", "uniform_", "kaiming_uniform_", "mul_", "mul", "add", "sub"}


class _SkipInitialisation(TorchFunctionMode):
    """Skips operations that, on the meta device, import torch's compiler, which is slower than importing torch."""

    def __init__(self, max_operation_count: float) -> None:
        super().__init__()
        self._remaining_count = max_operation_count

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        self._remaining_count -= 1
        if self._remaining_count < 0:
            raise ValueError("constructing the network exceeds max_operation_count")
        keywords = kwargs or {}
        if func.__name__ in _SHAPE_PRESERVING_OPS:
            first, *others = *args, *keywords.values()
            if torch.is_tensor(first) and first.is_meta and not any(map(torch.is_tensor, others)):
                return first
        return (torch.rand if func is torch.randn else func)(*args, **keywords)


@contextmanager
def init_empty_weights(max_operation_count: float = math.inf) -> Iterator[None]:
    """Create tensors on the meta device, without allocating memory. Raise ValueError after `max_operation_count`."""
    with torch.device("meta"), _SkipInitialisation(max_operation_count):
        yield
