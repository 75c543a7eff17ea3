"""Asynchronous tensor transfers between the host and a GPU."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor


def map_tensors(nested: Any, function: Callable[[Any], Any]) -> Any:
    """Apply `function` in order to each tensor or array in `nested` tuples, lists, dictionaries and dataclasses."""
    if isinstance(nested, Tensor | np.ndarray):
        return function(nested)
    if isinstance(nested, tuple | list):
        items = [map_tensors(item, function) for item in nested]
        return getattr(nested, "_make", type(nested))(items)
    if isinstance(nested, dict):
        return {key: map_tensors(item, function) for key, item in nested.items()}
    if is_dataclass(nested) and not isinstance(nested, type):
        changed = {field.name: map_tensors(getattr(nested, field.name), function) for field in fields(nested)}
        return replace(nested, **changed)
    return nested


def collect_tensors(nested: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_tensors(nested, tensors.append)
    return tensors


def to_device(nested: Any, device: torch.device) -> Any:
    """Move the arrays and tensors in `nested` to `device`, without the synchronisation of a blocking `.to`."""

    def move_tensor(values: Tensor | np.ndarray) -> Tensor:
        tensor = torch.as_tensor(values)
        if device.type == "cuda" and tensor.is_cpu:
            return tensor.pin_memory().to(device, non_blocking=True)
        return tensor.to(device)

    return map_tensors(nested, move_tensor)


@cache
def get_constant(values: tuple, device: torch.device) -> Tensor:
    """Return `values` as a cached float32 tensor on `device`. It must not be modified."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)


class AsyncReadback:
    """An asynchronous copy of scalars to the host. Reading waits only for the work queued before the copy."""

    def __init__(self, values: list[Tensor]):
        stacked = torch.stack([value.detach().float() for value in values])
        self._copy = stacked.to("cpu", non_blocking=stacked.is_cuda)
        self._event = torch.cuda.current_stream(stacked.device).record_event() if stacked.is_cuda else None

    def read_values(self) -> list[float]:
        if self._event is not None:
            self._event.synchronize()
        return self._copy.tolist()
