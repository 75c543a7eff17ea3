"""Shared benchmark utilities: timing, peak memory, table output and test data."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Measurement(NamedTuple):
    ms: float
    peak_mb: float  # of the whole process, libraries included


def read_peak_mb(status=None):
    return int(re.search(r"VmHWM:\s*(\d+)", status or Path("/proc/self/status").read_text())[1]) / 1024


def measure_function(function, repeats=3, clock=time.process_time):
    """Return the minimum time of `repeats` calls of `function`, and the peak memory."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak RSS
    times = []
    for _ in range(repeats):
        start = clock()
        function()
        times.append(clock() - start)
    return Measurement(min(times) * 1e3, read_peak_mb())


def measure_script(code, *arguments):
    """Measure `code` in a new interpreter. It reports its own peak RSS, since the OS counter inherits the parent's."""
    report_status = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    before = os.times()
    output = subprocess.check_output(
        [sys.executable, "-c", f"{report_status}\n{code}", *map(str, arguments)], text=True
    )
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return Measurement(seconds * 1e3, read_peak_mb(output))


def measure_command(*arguments):
    return measure_script("from pointmend_app.__main__ import main; raise SystemExit(main())", *arguments)


def print_cells(*cells):
    texts = (
        f"{cell:,.{0 if abs(cell) >= 20 else 1 if abs(cell) >= 10 else 2}f}" if isinstance(cell, float) else cell
        for cell in cells
    )
    print("|", " | ".join(map(str, texts)), "|", flush=True)


def print_header(*titles):
    titles = titles or ("Job", "ms", "Peak MB", "Baseline", "ms", "Times as fast")
    print_cells(*titles)
    print("|---" * len(titles) + "|")


def print_row(job, measurement, baseline="", ms=""):
    print_cells(job, *measurement, baseline, ms, ms and ms / measurement.ms)


def estimate_machine_scale(clock=time.process_time):
    """Return this machine's time relative to the machine of `REFERENCE_MS`, where this matrix product took 80 ms."""
    import torch

    square = torch.rand(2048, 2048)
    return measure_function(lambda: square @ square, 5, clock).ms / 80


# Milliseconds for (forward pass of 1 scan, loss and backward pass of 8): the authors' code on two threads, with pure
# torch replacing their CUDA operators.
REFERENCE_MS = {
    "pcn": (23, 1140),
    "snowflake": (133, 3940),
    "pointr": (104, 2060),
    "adapointr": (166, 3740),
    "dapointr": (508, 12_450),
}


def sample_chair(count, seed=0):
    """Return (count, 3) float32 points on a generated chair."""
    from pointmend.geometry.sampling import sample_surface
    from pointmend.synthesis.library import generate_shape

    return sample_surface(generate_shape("chair", seed).mesh, count, np.random.default_rng([seed, count]))


def sample_half_chair(count):
    points = sample_chair(2 * count)
    return points[np.argsort(points[:, 1])[count:]][np.random.default_rng(0).permutation(count)]


def make_virtual_scans(count):
    """Return `count` simulated scans of generated shapes, with ground truth."""
    from pointmend.completion.scan import Scan
    from pointmend.synthesis.library import generate_shape
    from pointmend.synthesis.virtual_scan import simulate_scan_pair

    rng, scans = np.random.default_rng(0), []
    for index in range(count):
        category = ("chair", "table", "lamp", "car")[index % 4]
        partial_cloud, truth = simulate_scan_pair(generate_shape(category, index).mesh, "depth", rng)
        scans.append(Scan(partial_cloud, f"{category}/{index}", category, truth=truth))
    return scans


def make_step_fn(method_class, model, scans, **settings):
    """Return a function that runs the next training step of `method_class`."""
    from itertools import count

    from pointmend.completion.pipeline import preprocess_for_model
    from pointmend.learning.data.sources import open_source
    from pointmend.learning.data.targets import Target, Targets
    from pointmend.learning.methods.base import Adaptation
    from pointmend.learning.trainer.distributed import ProcessGroup
    from pointmend.learning.trainer.step import TrainStep
    from pointmend.learning.trainer.tuning import resolve_config

    config, steps = resolve_config(method_class.config_type.from_settings(**settings), model.device, 1), count()
    if issubclass(method_class, Adaptation):
        targets = Targets([Target.from_scan(scan, *preprocess_for_model(scan, model)[:2]) for scan in scans])
        method = method_class(config, model.copy(), targets, open_source(None) if method_class.needs_source else None)
    else:
        method = method_class(config, model.copy(), open_source(None))
    step = TrainStep(method, ProcessGroup())
    return lambda: step.run_step(next(steps), 0.0, config.batch_size)
