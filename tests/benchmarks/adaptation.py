"""The true error before and after adapting, for each set, method and seed, by the independent scorer.

    python tests/benchmarks/adaptation.py WORK [--sets repeats sensor ...] [--methods rescan ...] [--seeds 0 1 2]
                                          [--minutes 5 | --steps N] [--set NAME=VALUE] [--every K]

Runs and scores are cached in WORK, so an interrupted benchmark resumes. Use a new directory for new weights.
`half` and `twice` score the runs of `wild` on its test objects at those sizes. Settings are chosen on the even scans,
by sorted name, so the odd ones are also reported separately.
"""

import argparse
import importlib.util
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointmend.completion.scan import Scan
from pointmend.formats.collection import find_scans
from pointmend.geometry.cloud import Cloud
from pointmend.inference.model_set import open_model
from pointmend.learning.adaptation import adapt_model, get_method_class
from pointmend.learning.runs.directory import Run, is_run
from pointmend.learning.runs.events import Finished

SHARED = Path(__file__).resolve().parents[3] / "shared"
# The data subdirectory, the set whose runs are scored, and the scale of the test objects.
SETS = {
    "repeats": ("gaps/repeats", "repeats", 1),
    "sensor": ("gaps/sensor", "sensor", 1),
    "kinds": ("gaps/kinds", "kinds", 1),
    "kitti": ("real/kitti", "kitti", 1),
    "wild": ("bench/wild", "wild", 1),
    "half": ("bench/wild", "wild", 0.5),
    "twice": ("bench/wild", "wild", 2),
}


def load_scorer():
    spec = importlib.util.spec_from_file_location("score", SHARED / "tools/score.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run_adaptation(data, directory, method, settings):
    if (
        is_run(directory)
        and isinstance(last_event := (Run(directory).read_events() or [None])[-1], Finished)
        and not last_event.stopped
    ):
        return
    scans, start_time = [Scan.from_entry(entry) for entry in find_scans(data / "adapt")], time.process_time()
    *_, last_event = adapt_model(
        scans, directory, get_method_class(method).config_type.from_settings(**settings), resume=is_run(directory)
    )
    cost = f"{last_event.step} steps, {time.process_time() - start_time:.0f} CPU-seconds in this process"
    print(f"{directory.name}: {cost}. {last_event.summary}", *last_event.findings, sep="\n  ", flush=True)


def compute_scores(data, scale, model, path, stride, baseline=None):
    """Return the Chamfer distance or box IoU by scan name. Categories that use the source model reuse `baseline`."""
    scores = json.loads(path.read_text()) if path.exists() else {}
    boxes = json.loads((data / "boxes.json").read_text()) if (data / "boxes.json").exists() else None
    models, score = open_model(model), load_scorer().score_one
    source_categories = (
        {category for category, step in Run(model).read_selected_steps().items() if not step} if baseline else ()
    )
    entries = find_scans(data / "test")[::stride]
    for entry in (item for item in entries if item.name not in scores):
        if entry.category in source_categories:
            scores[entry.name] = baseline[entry.name]
            continue
        scan = Scan.from_entry(entry)
        if scale != 1:
            scan = replace(scan, cloud=Cloud.from_world(scan.cloud.world * scale, sensor=scan.cloud.sensor * scale))
        truth = boxes[entry.name] if boxes else data / "truth" / f"{entry.name}.npy"
        scores[entry.name] = float(
            score(models.complete_scan(scan).cloud.world / scale, truth, False)["iou" if boxes else "cd"]
        )
    path.write_text(json.dumps(scores))
    return {entry.name: scores[entry.name] for entry in entries}


def print_row(title, baseline, adapted_scores):
    """Print the mean before and after adaptation, overall and per category with the change's 95% confidence
    interval."""
    cells, means = [], []
    for category in sorted({name.split("/")[0] for name in baseline}):
        names = [name for name in baseline if name.startswith(f"{category}/")]
        old = np.array([baseline[name] for name in names])
        new = np.mean([[after[name] for name in names] for after in adapted_scores], axis=0)
        interval = 1.96 * (new - old).std() / np.sqrt(max(len(old) - 1, 1)) / old.mean()
        cells.append(
            f"{category} {old.mean():.3g} to {new.mean():.3g} ({new.mean() / old.mean() - 1:+.0%} ± {interval:.0%})"
        )
        means.append((old.mean(), new.mean()))
    old, new = np.mean(means, axis=0)
    print(f"| {title} | {old:.3g} | {new:.3g} | {new / old - 1:+.0%} | {'; '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=list(SETS))
    parser.add_argument("--methods", nargs="+", default=["rescan", "sfda", "dapointr"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--steps", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting, as JSON")
    parser.add_argument("--every", type=int, default=1, metavar="K", help="score every Kth test scan")
    args = parser.parse_args()
    settings = {name: json.loads(value) for name, value in (item.split("=") for item in args.set)}
    budget_label = "-".join([f"{args.steps}steps" if args.steps else f"{args.minutes:g}min", *args.set])
    args.work.mkdir(parents=True, exist_ok=True)
    for name in args.sets:
        relative_path, training_set, scale = SETS[name]
        data = SHARED / "data" / relative_path
        baseline = compute_scores(data, scale, None, args.work / f"{name}-source.json", args.every)
        for method in args.methods:
            adapted_scores = []
            for seed in args.seeds:
                run = f"{method}-{budget_label}-{seed}"
                directory = args.work / f"{training_set}-{run}"
                run_adaptation(
                    data, directory, method, {"minutes": args.minutes, "steps": args.steps, "seed": seed, **settings}
                )
                adapted_scores.append(
                    compute_scores(data, scale, directory, args.work / f"{name}-{run}.json", args.every, baseline)
                )
            print_row(f"{name} | {method}, {budget_label}, {len(adapted_scores)} seeds", baseline, adapted_scores)
            print_row("  odd scans | ", dict(sorted(baseline.items())[1::2]), adapted_scores)


if __name__ == "__main__":
    main()
