"""Completing and meshing, from Python and on the command line."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from timing import (
    REFERENCE_MS,
    estimate_machine_scale,
    measure_command,
    measure_function,
    measure_script,
    print_header,
    print_row,
    sample_half_chair,
)

import pointmend
from pointmend_resources import SAMPLES

PATHS = sorted(SAMPLES.glob("*/*_1.pcd"))


def measure_per_item(items, function):
    measurement = measure_function(lambda: [function(item) for item in items], 2)
    return measurement._replace(ms=measurement.ms / len(items))


def benchmark_cli(directory):
    print_row("`--help`", measure_command("--help"), "bare Python", measure_script("").ms)
    print_row("`info`", measure_command("info", PATHS[0]), "import numpy", measure_script("import numpy").ms)
    torch_ms = measure_script("import torch").ms
    for count in (1, 10, 100):
        scans = directory / f"{count}/chair"
        scans.mkdir(parents=True)
        for index in range(count):
            shutil.copy(PATHS[index % len(PATHS)], scans / f"{index}.pcd")
        measurement = measure_command("complete", scans.parent, "-o", directory / f"{count}-done", "--device=cpu")
        print_row(f"`complete`, {count} scans", measurement, "import torch", torch_ms)


def benchmark_api():
    model, forward_ms = pointmend.load_model(device="cpu"), REFERENCE_MS["snowflake"][0] * estimate_machine_scale()
    complete = partial(pointmend.complete, model=model)
    print_row(
        "Complete a sample scan, from its file",
        measure_per_item(PATHS, complete),
        "original SnowflakeNet, forward",
        forward_ms,
    )
    print_row(
        "Mesh it",
        measure_per_item([complete(path) for path in PATHS], pointmend.to_mesh),
        "5 times that",
        5 * forward_ms,
    )
    for count in (20_000, 1_000_000, 10_000_000):
        print_row(
            f"Complete {count:,} points",
            measure_function(partial(complete, sample_half_chair(count), category="chair"), 1),
        )


print_header()
with tempfile.TemporaryDirectory() as directory:
    benchmark_cli(Path(directory))
benchmark_api()
