"""Batched, multi-process completion of a list of scans, for callers that consume one result at a time."""

import logging
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

from pointmend.completion.result import Completion
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError, log_and_suppress
from pointmend.inference.model_set import ModelSet
from pointmend.networks.devices import count_multiprocessors
from pointmend.workers import WorkerPool, count_available_cores, load_result

_BATCH_SIZE = 16
_MAX_PREFETCHED_POINTS = 4_000_000
_MIN_SCANS_FOR_WORKERS = 250  # below this, worker start-up costs more than it saves
_MAX_WORKERS = 14
_MULTIPROCESSORS_PER_WORKER = 9  # each worker uses about 1 GB of GPU memory, so small GPUs get few
_log = logging.getLogger(__name__)


class BatchPredictor:
    """Isolates failures: a failed batch is retried scan by scan, and an error is raised at its scan's index."""

    def __init__(self, loaders: Sequence[Callable[[], Scan]], models: Sequence[ModelSet], batch_size: int = 0):
        self._loaders, self._models, device = loaders, models, models[0].device
        # Batching gives no speed-up on a CPU.
        self._batch_size = batch_size or (1 if device.type == "cpu" else _BATCH_SIZE)
        worker_limit = (
            _MAX_WORKERS if device.type == "cpu" else count_multiprocessors(device) // _MULTIPROCESSORS_PER_WORKER
        )
        self._worker_count = (
            min(worker_limit, _MAX_WORKERS, count_available_cores()) if len(loaders) >= _MIN_SCANS_FOR_WORKERS else 0
        )
        self._pool: WorkerPool | None = None
        self._pending: deque[tuple[dict[int, Scan], Future]] = deque()
        self._results: dict[int, tuple[Scan, list[Completion]]] = {}
        self._next_index = 0

    def get_result(self, index: int) -> tuple[Scan, list[Completion]]:
        """Return the scan of loader `index` and its completion by each model. `index` must increase between calls."""
        self._next_index = max(self._next_index, index)
        self._submit_batches()
        while self._pending and min(self._pending[0][0]) <= index:
            scans, future = self._pending.popleft()
            self._store_results(scans, partial(load_result, future))
        if self._batch_size > 1 and index == self._next_index:
            scans = self._load_batch()
            self._store_results(scans, partial(_complete_batch, self._models, list(scans.values())))
        if index in self._results:
            return self._results.pop(index)
        scan = self._loaders[index]()
        return scan, [model.complete_scan(scan) for model in self._models]

    def _submit_batches(self) -> None:
        if self._worker_count < 2:
            return
        try:
            if self._pool is None:
                self._pool = WorkerPool(partial(_complete_batch, self._models), self._worker_count)
                weakref.finalize(self, self._pool.close)
            while self._pool.is_ready and self._next_index < len(self._loaders) and self._has_capacity():
                if scans := self._load_batch():
                    self._pending.append((scans, self._pool.submit_call(list(scans.values()))))
        except Exception as error:
            _log.warning("Scans are no longer completed by worker processes: %r", error)
            self._worker_count = 0

    def _has_capacity(self) -> bool:
        point_count = sum(len(scan.cloud) for scans, _ in self._pending for scan in scans.values())
        return len(self._pending) < 3 * self._worker_count and point_count < _MAX_PREFETCHED_POINTS

    def _load_batch(self) -> dict[int, Scan]:
        scans: dict[int, Scan] = {}
        for index in range(self._next_index, min(self._next_index + self._batch_size, len(self._loaders))):
            self._next_index = index + 1
            with log_and_suppress(Exception):  # `get_result` calls the loader again, and raises its error
                scans[index] = self._loaders[index]()
            if sum(len(scan.cloud) for scan in scans.values()) > _MAX_PREFETCHED_POINTS:
                break
        return scans

    def _store_results(self, scans: dict[int, Scan], get_completions: Callable[[], list[list[Completion]]]) -> None:
        self._results = {}
        try:
            self._results = dict(zip(scans, zip(scans.values(), get_completions(), strict=True), strict=True))
        except Exception as error:
            # `get_result` retries each scan, and so reports a `PointmendError` itself.
            level = logging.DEBUG if isinstance(error, PointmendError) else logging.WARNING
            _log.log(level, "A batch of %d scans failed, and is retried scan by scan: %r", len(scans), error)


def _complete_batch(models: Sequence[ModelSet], scans: Sequence[Scan]) -> list[list[Completion]]:
    """Return completions indexed by scan, then by model."""
    return [list(completions) for completions in zip(*(model.complete_scans(scans) for model in models), strict=True)]
