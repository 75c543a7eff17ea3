"""Does correcting the ten most uncertain scans of a category help more than adapting without corrections?

    python tests/benchmarks/simulated_review.py MESHES CATEGORY WORK [--steps 150] [--seed 0]

MESHES holds meshes of one category, y up, that the source model was not trained on. A third of them give the test
scans, and the others 160 scans to adapt on. The corrections are the scans' truth.
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import sem

import pointmend
from pointmend.completion.scan import Feedback, Scan
from pointmend.formats.collection import find_meshes, find_scans
from pointmend.learning.adaptation import adapt_model
from pointmend.learning.evaluation import compute_true_error
from pointmend.learning.methods.rescan.config import RescanConfig
from pointmend_app.cli.main import run_cli

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("meshes", type=Path)
parser.add_argument("category")
parser.add_argument("work", type=Path)
parser.add_argument("--steps", type=int, default=150)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

names = [entry.name for entry in find_meshes(args.meshes)]
if not (args.work / "scans").exists():
    run_cli(["scan", str(args.meshes), "-o", str(args.work), "--views", str(max(2, math.ceil(240 / len(names))))])
entries = find_scans(args.work / "scans", args.work / "truth")
scans = [Scan.from_entry(entry, category=args.category, with_truth=True) for entry in entries]
test = [scan for scan in scans if scan.name.rpartition("_")[0] in names[::3]]
unlabelled = [scan for scan in scans if scan not in test]


def compute_errors(model):
    return np.array([compute_true_error(scan, model.complete_scan(scan)) for scan in test])


source = pointmend.load_model()
unlabelled.sort(key=lambda scan: -source.complete_scan(scan).uncertainty)
before = compute_errors(source)
print(f"{len(unlabelled)} scans to adapt on, {len(test)} to test on\nsource: cd {before.mean():.2f}")
for corrections in (0, 10):
    reviewed = [
        replace(scan, truth=None, feedback=Feedback(approved=scan.truth if rank < corrections else None))
        for rank, scan in enumerate(unlabelled)
    ]
    run_directory = args.work / f"run-{corrections}-{args.seed}"
    *_, finished = adapt_model(reviewed, run_directory, RescanConfig(steps=args.steps, checkpoints=2, seed=args.seed))
    after = compute_errors(pointmend.load_model(run_directory))
    change = f"{np.mean(after - before):+.2f} ± {sem(after - before):.2f} on the row above"
    print(f"adapted with {corrections} corrections: cd {after.mean():.2f} ({change}). {finished}")
    before = after
