"""The published networks with random weights, against the reference implementations' times scaled to this machine.

Like the references, they are timed by the wall clock on two threads, so the machine must be idle.
"""

import sys
import time
from functools import partial
from statistics import geometric_mean

import numpy as np
import torch
from timing import (
    REFERENCE_MS,
    estimate_machine_scale,
    measure_function,
    print_cells,
    print_header,
    print_row,
    sample_chair,
)

from pointmend.completion.inference import run_network
from pointmend.completion.observation import Observation, make_inputs
from pointmend.networks.devices import has_native_bf16
from pointmend.networks.model import Model
from pointmend.networks.registry import NETWORKS

torch.set_num_threads(2)
CLOCK = time.perf_counter
USE_BF16 = has_native_bf16(torch.device("cpu"))


def measure_network(name, batch_sizes):
    network = NETWORKS[name](NETWORKS[name].config_type())
    clouds = np.stack([sample_chair(2048, n) for n in range(8)])

    def make_chair_inputs(count):
        return make_inputs([Observation(clouds[n % 8]) for n in range(count)], Model(network))

    def run_step(batch=make_chair_inputs(8), truth=torch.from_numpy(clouds)):  # noqa: B008
        network.zero_grad()
        with torch.autocast("cpu", enabled=USE_BF16):
            total = sum(network.supervised_losses(batch, network(batch), truth).values())
        total.backward()

    network.eval()
    measurements = [
        measure_function(partial(run_network, make_chair_inputs(count), Model(network)), 1 + 8 // count, CLOCK)
        for count in batch_sizes
    ]
    network.train()
    return *measurements, measure_function(run_step, 2, CLOCK)


print("In bf16, where Pointmend uses it.\n" if USE_BF16 else "In float32.\n")
print_header()
speedups = []
for name in sys.argv[1:] or REFERENCE_MS:
    scale = estimate_machine_scale(CLOCK)
    (one, ten, step), (forward_ms, step_ms) = measure_network(name, (1, 10)), (ms * scale for ms in REFERENCE_MS[name])
    print_row(f"{name}, forward of 1", one, "original", forward_ms)
    print_row(f"{name}, forward of 10", ten)
    print_row(f"{name}, step of 8", step, "original", step_ms)
    speedups.append((forward_ms / one.ms, step_ms / step.ms))
for job, ratios in zip(("forward", "step"), zip(*speedups, strict=True), strict=True):
    print_cells(f"Geometric mean, {job}", "", "", "", "", geometric_mean(ratios))
