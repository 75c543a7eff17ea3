"""CPU batch sampling, prefetched by worker processes.

A batch depends only on the seed and the step, so results do not depend on the worker count.

torch's DataLoader is unsuitable: with the spawn start method it re-runs the user's script in each worker and blocks
until all have started, and a worker's death raises an exception at an arbitrary point.
"""

import logging
import time
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch

from pointmend.learning.methods.base import BatchFn
from pointmend.workers import WorkerPool, count_available_cores, load_result

_MAX_WORKERS = {"cpu": 3, "gpu": 12}
# Workers take seconds to start, so start them only after this much time was spent on sampling.
_SECONDS_BEFORE_WORKERS = 1.0
_log = logging.getLogger(__name__)


def choose_worker_count(device: torch.device, process_count: int) -> tuple[int, bool]:
    """Return the worker count per training process, and whether the workers have dedicated cores."""
    core_count, on_cpu = max(count_available_cores() // process_count, 1), device.type == "cpu"
    spare = core_count - (torch.get_num_threads() if on_cpu else 1)
    return min(spare if spare > 0 else core_count - 1, _MAX_WORKERS["cpu" if on_cpu else "gpu"]), spare > 0


class BatchLoader:
    def __init__(self, batch_fn: BatchFn, seed: tuple[int, ...], worker_count: int, spare_cores: bool):
        """Without `spare_cores`, workers sample only while this process does, so that they never slow the network."""
        self._batch_fn, self._seed, self._worker_count, self._spare_cores = batch_fn, seed, worker_count, spare_cores
        self._pool: WorkerPool | None = None
        self._prefetched: dict[tuple[int, int], Future] = {}  # keyed by (step, batch_size)
        self._sampling_seconds = 0.0

    def get_batch(self, step: int, batch_size: int) -> Any:
        future = self._prefetched.pop((step, batch_size), None)
        try:
            if self._worker_count and self._pool is None and self._sampling_seconds >= _SECONDS_BEFORE_WORKERS:
                self._pool = WorkerPool(self._batch_fn, self._worker_count)
            if (self._spare_cores or future is None) and self._pool and self._pool.is_ready:
                self._prefetch_batches(step, batch_size, self._pool)
            if future is not None:
                return load_result(future)
        # An error in `batch_fn` itself is raised again by the call below.
        except Exception as error:
            _log.warning("Batches are no longer drawn by workers: %r", error)
            self.close()
        start_time = time.monotonic()
        batch = self._batch_fn(batch_size, np.random.default_rng([*self._seed, step]))
        self._sampling_seconds += time.monotonic() - start_time
        return batch

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        self._pool, self._worker_count, self._prefetched = None, 0, {}

    def _prefetch_batches(self, step: int, batch_size: int, pool: WorkerPool) -> None:
        keys = [(step + 1 + offset, batch_size) for offset in range(self._worker_count + self._spare_cores)]
        self._prefetched = {
            key: self._prefetched.get(key) or pool.submit_call(batch_size, np.random.default_rng([*self._seed, key[0]]))
            for key in keys
        }
