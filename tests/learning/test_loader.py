import os
import pickle
import subprocess
import sys
from functools import partial

import pytest
import torch

from pointmend.learning.data.pairs import sample_batch
from pointmend.learning.data.sources import open_source
from pointmend.learning.trainer import loader
from pointmend.learning.trainer.loader import BatchLoader, choose_worker_count
from pointmend.networks.tensors import collect_tensors


class CountingBatchFn:
    """Counts calls in this process only; workers unpickle the unwrapped function."""

    def __init__(self, batch_fn):
        self.batch_fn, self.call_count = batch_fn, 0

    def __call__(self, batch_size, rng):
        self.call_count += 1
        return self.batch_fn(batch_size, rng)

    def __reduce__(self):
        return partial, (self.batch_fn,)


@pytest.mark.parametrize("spare_cores", [True, False])
def test_worker_batches_match_serial_batches_even_after_termination(tiny_model, monkeypatch, caplog, spare_cores):
    monkeypatch.setattr(loader, "_SECONDS_BEFORE_WORKERS", 0)
    batch_fn = CountingBatchFn(partial(sample_batch, open_source(None), tiny_model))
    parallel, serial = BatchLoader(batch_fn, (7,), 1, spare_cores), BatchLoader(batch_fn.batch_fn, (7,), 0, False)

    def compare_batches(steps, batch_size):
        for step in steps:
            actual, expected = (
                collect_tensors(batch_loader.get_batch(step, batch_size)) for batch_loader in (parallel, serial)
            )
            torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)

    compare_batches([0], 2)
    parallel._pool._startup_futures[0].result()
    compare_batches(range(1, 7), 2)
    assert batch_fn.call_count == (2 if spare_cores else 4)
    compare_batches([7, 8, 3], 1)
    assert all(len(pickle.dumps(future.result())) < 512 for future in parallel._prefetched.values()), "one atomic write"
    for worker in list(parallel._pool._executor._processes.values()):
        worker.kill()
        worker.join()
    compare_batches(range(4, 10), 1)
    assert "no longer drawn by workers" in caplog.text


def test_workers_do_not_rerun_main_script_and_exit_with_parent(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, operator\n"
        "from pointmend.learning.trainer.loader import BatchLoader, WorkerPool\n"
        "print('began', flush=True)\n"
        "batches = BatchLoader(operator.is_, (0,), 1, True)\n"
        "batches._pool = WorkerPool(batches._batch_fn, 1)\n"
        "print(batches._pool._executor.submit(os.getpid).result(), flush=True)\n"
        "os._exit(0)\n"
    )
    # The pipe closes only after the worker has exited too.
    command, environment = [sys.executable, tmp_path / "script.py"], os.environ | {"TMPDIR": str(tmp_path)}
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    marker, worker_pid = result.stdout.split()
    assert marker == "began"
    assert int(worker_pid) > 0
    assert not list(tmp_path.glob("pointmend-*"))


def test_closing_during_worker_startup_prints_nothing():
    script = (
        "import operator\n"
        "from pointmend.learning.trainer.loader import BatchLoader, WorkerPool\n"
        "batches = BatchLoader(operator.is_, (0,), 1, True)\n"
        "batches._pool = WorkerPool(batches._batch_fn, 1)\n"
        "batches.close()\n"
        "del batches\n"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("cores", "threads", "device", "processes", "expected"),
    [
        (1, 1, "cpu", 1, (0, False)),
        (2, 2, "cpu", 1, (1, False)),
        (2, 1, "cpu", 1, (1, True)),
        (2, 1, "cpu", 2, (0, False)),
        (16, 16, "cuda", 1, (12, True)),
        (16, 1, "cuda", 4, (3, True)),
    ],
)
def test_worker_count_depends_on_available_cores(monkeypatch, cores, threads, device, processes, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert choose_worker_count(torch.device(device), processes) == expected
