"""Time breakdown of a training step of the built-in model, and CLI adaptation to many scans."""

import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from timing import make_step_fn, make_virtual_scans, measure_command, print_cells, print_header, print_row, read_peak_mb

from pointmend.geometry import search
from pointmend.geometry.kernels import torch_kernels
from pointmend.learning.methods.rescan.method import Rescan
from pointmend.learning.methods.sfda import Sfda
from pointmend.learning.methods.supervised import Supervised
from pointmend.learning.muon import Muon
from pointmend.learning.trainer import step
from pointmend.learning.trainer.loader import BatchLoader
from pointmend.networks.builtin.latent_transformer import LatentCompletionTransformer
from pointmend.networks.files import load_model

PARTS = {
    "Network": [
        (LatentCompletionTransformer, "forward"),
        (LatentCompletionTransformer, "forward_with_truth"),
        (torch.Tensor, "backward"),
    ],
    "Optimiser": [(Muon, "step"), (torch.optim.Adam, "step"), (torch.optim.AdamW, "step")],
    "Neighbours": [(search, "find_knn"), (search, "sample_farthest_indices"), (torch_kernels, "solve_assignment")],
    "Drawing pairs": [(BatchLoader, "get_batch")],
}
self_seconds, child_seconds = Counter(), []


def patch_timer(part, owner, name):
    """Return a patch that adds the time of `owner.name`, excluding nested timed calls, to `self_seconds[part]`."""
    original = getattr(owner, name)

    def call_timed(*args, **kwargs):
        child_seconds.append(0.0)
        start = time.process_time()
        result = original(*args, **kwargs)
        elapsed = time.process_time() - start
        self_seconds[part] += elapsed - child_seconds.pop()
        if child_seconds:
            child_seconds[-1] += elapsed
        return result

    return patch.object(owner, name, call_timed)


def profile_steps(scans):
    model = load_model()
    print_header("Step", "ms", "Peak MB", *(f"{part} %" for part in PARTS), "Other data, sensors and losses %")
    for method_class, batch_size in ((Supervised, 24), (Rescan, 16), (Rescan, 160), (Sfda, 8)):
        run_step, count = make_step_fn(method_class, model, scans, batch_size=batch_size), max(1, 96 // batch_size)
        for _ in range(count):  # until every scan has been prepared
            run_step()
        patches = [patch_timer(part, *site) for part, sites in PARTS.items() for site in sites]
        self_seconds.clear()
        for patcher in patches:
            patcher.start()
        start = time.process_time()
        for _ in range(count):
            run_step()
        total = time.process_time() - start
        for patcher in reversed(patches):
            patcher.stop()
        percentages = [100.0 * self_seconds[part] / total for part in PARTS]
        print_cells(
            f"{method_class.name}, batch {batch_size}",
            total / count * 1e3,
            read_peak_mb(),
            *percentages,
            100 - sum(percentages),
        )


def benchmark_adaptation(directory, scans):
    print()
    print_header()
    rng, written = np.random.default_rng(0), 0
    for count in (1000, 10_000):
        for index in range(written, count):
            scan = scans[index % len(scans)]
            (directory / "scans" / scan.category).mkdir(parents=True, exist_ok=True)
            np.save(
                directory / "scans" / scan.category / f"{index}.npy", scan.cloud.points * np.float32(rng.uniform(1, 2))
            )
        written, options = count, ("-o", directory / str(count), "--steps=5", "--set=checkpoints=1", "--device=cpu")
        print_row(f"`adapt`, 5 steps on {count:,} scans", measure_command("adapt", directory / "scans", *options))


sample_scans = make_virtual_scans(16)
with patch.object(step, "choose_worker_count", lambda *_: (0, False)):
    profile_steps(sample_scans)
with tempfile.TemporaryDirectory() as directory:
    benchmark_adaptation(Path(directory), sample_scans)
