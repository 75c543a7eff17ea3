"""The effect of bf16 on cd in inference and in a short training run. bf16 is forced on even where it is slow."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from timing import make_virtual_scans, print_cells, print_header

from pointmend.completion import inference
from pointmend.completion.pipeline import complete_scan
from pointmend.learning.evaluation import compute_scan_metrics
from pointmend.learning.methods.supervised import SupervisedConfig
from pointmend.learning.runs.directory import Run
from pointmend.learning.training import train_model
from pointmend.networks.files import load_model
from pointmend.networks.registry import NETWORKS

SCANS, STEPS = make_virtual_scans(48), 40


def compute_mean_cd(model, use_bf16=False):
    with patch.object(inference, "has_native_bf16", lambda _: use_bf16):
        return float(np.mean([compute_scan_metrics(scan, complete_scan(scan, model))["cd_l2"] for scan in SCANS]))


def train_briefly(precision="auto", **options):
    config = SupervisedConfig(
        steps=STEPS, batch_size=2, checkpoints=1, device="cpu", precision=precision, learning_rate=3e-4
    )
    with tempfile.TemporaryDirectory() as directory:
        list(train_model(None, Path(directory), config, **options))
        return load_model(Run(directory).get_model_path(STEPS))


def print_comparison(job, float32_cd, bf16_cd):
    print_cells(job, f"{float32_cd:.3f}", f"{bf16_cd:.3f}", 100 * (bf16_cd / float32_cd - 1))


print_header(f"cd of {len(SCANS)} generated scans", "float32", "bf16", "Change, %")
fine_tuned_cds = (compute_mean_cd(train_briefly(precision, model=load_model())) for precision in ("float32", "bf16"))
print_comparison(f"Training the built-in model for {STEPS} more steps", *fine_tuned_cds)
for name in (name for name, network_class in NETWORKS.items() if network_class.completes_in_bf16):
    model = train_briefly(network=name)
    print_comparison(
        f"Completing with {name}, trained for {STEPS} steps",
        compute_mean_cd(model),
        compute_mean_cd(model, use_bf16=True),
    )
