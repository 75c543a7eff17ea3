"""Data echoing: pairs stay on the device and are reused, because a GPU consumes them faster than CPUs simulate them."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from pointmend.networks.tensors import collect_tensors, map_tensors, to_device

_CAPACITY_BATCHES = 64  # a pair's reuses are spread over its time in the buffer


class ReplayBuffer:
    """A ring buffer of rows. A batch is any nested structure of tensors with a leading batch dimension."""

    def __init__(self, echo_factor: int, batch_size: int):
        self._echo_factor, self._capacity = echo_factor, _CAPACITY_BATCHES * batch_size
        self._columns: list[Tensor] = []
        self._write_count = 0

    def count_new_pairs(self, batch_size: int) -> int:
        """Return the number of new pairs per step. It is independent of timing, so that runs are reproducible."""
        return math.ceil(batch_size / self._echo_factor)

    def sample_batch(self, new_batch: Any, batch_size: int, rng: np.random.Generator) -> Any:
        """Store `new_batch`, and return it shuffled with enough stored pairs to reach `batch_size`."""
        tensors = collect_tensors(new_batch)
        count, device = len(tensors[0]), tensors[0].device
        self._columns = self._columns or [tensor.new_empty((self._capacity, *tensor.shape[1:])) for tensor in tensors]
        write_indices = (self._write_count + np.arange(count)) % self._capacity
        self._write_count += count
        replay_indices = rng.integers(min(self._write_count, self._capacity), size=batch_size - count)
        write_indices, read_indices = to_device(
            (write_indices, rng.permutation(np.append(write_indices, replay_indices))), device
        )
        rows = (
            column.index_copy_(0, write_indices, new)[read_indices]
            for column, new in zip(self._columns, tensors, strict=True)
        )
        return map_tensors(new_batch, lambda _: next(rows))
