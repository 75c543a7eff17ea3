"""Verify and time the CUDA path. Requires only torch, numpy, scipy, numba and safetensors; no installation or download.

The baseline is pure torch in eager float32 on the same GPU. `--device cpu --small` is a dry run.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from timing import make_step_fn, make_virtual_scans, measure_function, print_cells, print_header, sample_chair

from pointmend.completion.pipeline import complete_scan
from pointmend.completion.scan import Scan
from pointmend.formats.datasets.pack import list_scans
from pointmend.formats.writing import write_geometry
from pointmend.geometry import neighbours
from pointmend.geometry.kernels import gpu_kernels, torch_kernels
from pointmend.inference.model_set import open_model
from pointmend.learning.adaptation import adapt_model
from pointmend.learning.data.pairs import sample_batch
from pointmend.learning.data.sources import open_source
from pointmend.learning.evaluation import Evaluation
from pointmend.learning.inputs import RunInputs
from pointmend.learning.methods.dapointr.method import Dapointr
from pointmend.learning.methods.registry import METHODS
from pointmend.learning.methods.rescan.config import RescanConfig
from pointmend.learning.methods.rescan.method import Rescan
from pointmend.learning.methods.sfda import Sfda
from pointmend.learning.methods.supervised import Supervised, SupervisedConfig
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.events import Finished, Step
from pointmend.learning.runs.process import RunProcess
from pointmend.learning.trainer.step import TrainStep
from pointmend.learning.training import train_model
from pointmend.networks.devices import select_device
from pointmend.networks.files import load_model
from pointmend.networks.model import Model
from pointmend.networks.published.snowflake import Snowflake, SnowflakeConfig
from pointmend_app.cli.main import run_cli

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "parts", nargs="*", help="agreement, interfaces, kernels, steps, graphs, training, adaptation, completing"
)
parser.add_argument("--pack", type=Path, help="scans to adapt to (default: generated ones)")
parser.add_argument("--test", type=Path, help="a pack of scans with truth to score on (default: generated ones)")
parser.add_argument("--device", default="cuda")
parser.add_argument("--completions", type=int, default=4000)
parser.add_argument("--small", action="store_true")
args = parser.parse_args()
device = select_device(args.device)
on_gpu = device.type == "cuda"
problems = []


class FallbackLogHandler(logging.Handler):
    def emit(self, record):
        print(record.getMessage())
        problems.extend([record.getMessage()] * (record.levelno >= logging.WARNING))


def run_check(title, check):
    """Return whether `check()` passes; otherwise print its traceback and add it to `problems`."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*AccumulateGrad")
            check()
    except Exception as error:
        traceback.print_exc()
        problems.append(f"{title} failed: {error!r}")
        return False
    return True


def get_synchronised_time():
    if on_gpu:
        torch.cuda.synchronize()
    return time.perf_counter()


def use_torch_kernels():
    return patch.object(gpu_kernels, "run_kernel", lambda name, *arguments: getattr(torch_kernels, name)(*arguments))


def compare_with_baseline(job, make_function, warm_ups, repeats, target=""):
    """Print the times of the functions that `make_function(is_baseline)` returns, and return the optimised one."""
    times_ms = []
    for is_baseline in (True, False):
        with use_torch_kernels() if is_baseline else nullcontext():
            function = make_function(is_baseline)
            measure_function(function, 1 if args.small else warm_ups, get_synchronised_time)
            if on_gpu:
                torch.cuda.reset_peak_memory_stats()
            count = 1 if args.small else repeats
            timing = measure_function(lambda: [function() for _ in range(count)], 1, get_synchronised_time)  # noqa: B023
            times_ms.append(timing.ms / count)
    print_cells(
        job,
        times_ms[1],
        torch.cuda.max_memory_allocated() / 2**20 if on_gpu else "",
        times_ms[0],
        times_ms[0] / times_ms[1],
        target,
    )
    return function


def verify_agreement():
    if on_gpu:
        import triton_checks

        triton_checks.compare_kernels(device, (1, 33, 130, 2048, 16_384))
    scan, model = make_virtual_scans(1)[0], load_model()
    expected = complete_scan(scan, model).raw.points
    model.network.to(device)
    clouds = (torch.from_numpy(points)[None] for points in (expected, complete_scan(scan, model).raw.points))
    distance = neighbours.chamfer(*clouds, squared=False) / np.linalg.norm(np.ptp(expected, axis=0))
    print(f"A completion differs from the CPU's by {distance:.1e} of its size.")
    assert distance < 2e-3


def run_command(*arguments):
    """Run the command line in a new process. Its warnings, such as a fallback from a CUDA graph, are printed."""
    command = [sys.executable, "-m", "pointmend_app", *map(str, arguments), "--device", args.device]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def run_in_process(start_run, step_count):
    """Run `start_run` as the window does, and check that it finishes all `step_count` steps."""
    *_, last_event = RunProcess(start_run).iter_events()
    assert isinstance(last_event, Finished), last_event
    assert last_event.step == step_count, last_event


def verify_interfaces():
    """Start `complete`, each method and `train` from the command line and from the window's run process."""
    step_count = 2 if args.small else 12  # enough to capture and replay CUDA graphs in both phases of dapointr
    settings = {"steps": step_count, "checkpoints": 1, "batch_size": 2 if args.small else 8}
    options = [f"--set={name}={value}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        scans = directory / "scans"
        for scan in make_virtual_scans(2 if args.small else 16):
            write_geometry(scans / f"{scan.name}.ply", scan.cloud)
        checks = {
            "complete, command line": partial(run_command, "complete", scans, "-o", directory / "completions"),
            "train, command line": partial(run_command, "train", "-o", directory / "train-command", *options),
        }
        config = SupervisedConfig.from_settings(**settings, device=args.device)
        start_run = partial(train_model, None, directory / "train-process", config)
        checks["train, run process"] = partial(run_in_process, start_run, step_count)
        for name, method_class in METHODS.items():
            arguments = "adapt", scans, "-o", directory / f"{name}-command", "--method", name, *options
            checks[f"{name}, command line"] = partial(run_command, *arguments)
            config = method_class.config_type.from_settings(**settings, device=args.device)
            inputs = RunInputs(data=str(scans))
            start_run = partial(adapt_model, None, directory / f"{name}-process", config, inputs=inputs)
            checks[f"{name}, run process"] = partial(run_in_process, start_run, step_count)
        print_header("Check", "Result", "Seconds")
        for title, check in checks.items():
            start_time = time.perf_counter()
            passed = run_check(title, check)
            print_cells(title, "passed" if passed else "FAILED", time.perf_counter() - start_time)


def benchmark_kernels():
    print_header("Job", "ms", "Peak MB", "Plain, ms", "Times as fast", "Target")
    for batch, count in ((2, 600),) if args.small else ((16, 2048), (16, 16_384)):
        a, b = (
            torch.from_numpy(np.stack([sample_chair(count, n + side) for n in range(batch)])).to(device)
            for side in (0, 1)
        )
        for job, function in {
            "Chamfer": partial(neighbours.chamfer, a, b, squared=True),
            "16 nearest": partial(neighbours.find_knn, a, a, 16),
            "512 farthest": partial(neighbours.sample_farthest_indices, a, 512),
            "Pairing 120": partial(neighbours.solve_assignment, a[:, :120], b[:, :120]),
        }.items():
            compare_with_baseline(f"{job}, {batch} × {count:,}", lambda _, function=function: function, 2, 5)


def benchmark_steps():
    scans = make_virtual_scans(4 if args.small else 16)
    built_in = load_model()
    snowflake = Model(Snowflake(SnowflakeConfig()))
    for method_class, model, batch_size, target in (
        (Sfda, snowflake, 16, 3),
        (Sfda, built_in, 8, ""),
        (Dapointr, built_in, 8, ""),
        (Rescan, built_in, 16, 5),
        (Rescan, built_in, 160, ""),
        (Supervised, built_in, 256, ""),
    ):
        model.network.to(device).eval()

        def make_function(is_baseline, method_class=method_class, model=model, batch_size=batch_size):
            eager = {"precision": "float32", "cuda_graphs": False} if is_baseline else {}
            return make_step_fn(method_class, model, scans, batch_size=2 if args.small else batch_size, **eager)

        # Training's workers take some seconds to start.
        warm_ups = 30 if method_class is Supervised else 12
        step = compare_with_baseline(
            f"{method_class.name} step of {model.network.name}, batch {batch_size}", make_function, warm_ups, 20, target
        )
        assert step().read_values()[0], f"{method_class.name}'s losses are not finite"
        if on_gpu:
            with warnings.catch_warnings(record=True) as sync_warnings:
                warnings.simplefilter("always")
                torch.cuda.set_sync_debug_mode("warn")
                step()
                torch.cuda.set_sync_debug_mode("default")
            locations = {
                f"{Path(warning.filename).name}:{warning.lineno}"
                for warning in sync_warnings
                if "called a sync" in str(warning.message)
            }
            problems.extend(
                f"a {method_class.name} step waits on the host at {location}" for location in sorted(locations)
            )


def benchmark_graphs():
    """Time a `train` step as one CUDA graph, with a graph for each network call, and without graphs."""
    model, count = load_model(), 1 if args.small else 20
    model.network.to(device)
    print_header("Batch size", "Step graph, ms", "Call graphs, ms", "No graph, ms")
    for batch_size in (2,) if args.small else (24, 256):
        batch, times_ms = sample_batch(open_source(None), model, batch_size, np.random.default_rng(0)), []
        for capture_step, use_graphs in ((True, True), (False, True), (False, False)):
            with (
                patch.object(Supervised, "is_graph_capturable", capture_step),
                patch.object(TrainStep, "_load_batch", return_value=batch),
            ):
                step = make_step_fn(Supervised, model, [], batch_size=batch_size, cuda_graphs=use_graphs)
                measure_function(step, count, get_synchronised_time)
                timing = measure_function(lambda: [step() for _ in range(count)], 1, get_synchronised_time)  # noqa: B023
            times_ms.append(timing.ms / count)
        print_cells(batch_size, *times_ms)


def print_throughput(job, events, directory, target=5000):
    """Print scans per second, both from the median step of the run's second half and over the entire run."""
    steps = [event for event in events if isinstance(event, Step)]
    settings = Run(directory).metadata.settings
    batch_size, late_seconds = settings["batch_size"], [step.seconds for step in steps[len(steps) // 2 :]]
    print(
        f"\n{job}: {len(steps):,} steps of {batch_size} at a rate of {settings['learning_rate']:.1e} in"
        f" {steps[-1].seconds:.0f} s, the first after {steps[0].seconds:.1f} s."
        f" {batch_size / np.median(np.diff(late_seconds)):,.0f} scans a second in a usual step,"
        f" {batch_size * len(steps) / steps[-1].seconds:,.0f} over the run (goal on an H100: {target:,})."
    )


def make_run_settings(minutes):
    return {"device": args.device} | (
        {"steps": 4, "batch_size": 2, "checkpoints": 1} if args.small else {"minutes": minutes}
    )


def benchmark_training():
    with tempfile.TemporaryDirectory() as directory:
        print_throughput(
            "train",
            list(train_model(None, Path(directory), SupervisedConfig.from_settings(**make_run_settings(0.5)))),
            directory,
        )


def benchmark_adaptation():
    generated = make_virtual_scans(4 if args.small else 400)
    tests = [Scan.from_entry(entry, with_truth=True) for entry in list_scans(args.test)] if args.test else None
    test_count = max(len(generated) // 5, 1)
    scans = [Scan.from_entry(entry) for entry in list_scans(args.pack)] if args.pack else None
    scans = scans or [replace(scan, truth=None) for scan in generated[test_count:]]
    config = RescanConfig.from_settings(**make_run_settings(1 / 3))
    with tempfile.TemporaryDirectory() as directory:
        main_run, child_run = Path(directory, "here"), Path(directory, "apart")
        print_throughput("adapt", list(adapt_model(scans, main_run, config)), main_run)
        print_throughput(
            "adapt in a process of its own, as in the window",
            list(RunProcess(partial(adapt_model, scans, child_run, config)).iter_events()),
            child_run,
        )
        for name, spec in (("Source", None), ("Adapted", main_run)):
            evaluation = Evaluation(open_model(spec, args.device))
            for scan in tests or generated[:test_count]:
                evaluation.add_completion(scan, evaluation.model.complete_scan(scan))
            print(f"{name}: cd {evaluation.mean['cd_l2']:.2f}, F at 2% {evaluation.mean['f2']:.3f}")


def benchmark_completion():
    scans, count = make_virtual_scans(2 if args.small else 100), 2 if args.small else args.completions
    with tempfile.TemporaryDirectory() as directory:
        for index in range(count):
            scan = scans[index % len(scans)]
            write_geometry(Path(directory, "scans", scan.category, f"{index}.ply"), scan.cloud)
        start_time = get_synchronised_time()
        assert not run_cli(["complete", f"{directory}/scans", "-o", f"{directory}/done", "--device", args.device])
        print(
            f"\n`complete`: {count / (get_synchronised_time() - start_time):,.0f} scans a second,"
            " file to file (goal on an H100: 500)."
        )


PARTS = {
    "agreement": verify_agreement,
    "interfaces": verify_interfaces,
    "kernels": benchmark_kernels,
    "steps": benchmark_steps,
    "graphs": benchmark_graphs,
    "training": benchmark_training,
    "adaptation": benchmark_adaptation,
    "completing": benchmark_completion,
}
logging.getLogger("pointmend").addHandler(FallbackLogHandler())
logging.getLogger("pointmend").setLevel(logging.INFO)
print(torch.cuda.get_device_name(device) if on_gpu else device, "with torch", torch.__version__)
for part in (name for name in PARTS if not args.parts or name in args.parts):
    run_check(part, PARTS[part])
print("\n" + ("\n".join(problems) or "Every check passed."))
sys.exit(bool(problems))
