"""Disable each step of merging in turn: the ablation table of docs/results.md.

    python tests/benchmarks/merging.py [--sets NAME...] [--odd] [--every N]

Prints each score's change in percent of its mean, with a paired 95% interval. The network runs once per scan.
"""

import argparse
import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointmend.completion.merging.config import DEFAULT_MERGE_CONFIG as DEFAULT
from pointmend.completion.merging.merge import merge_prediction
from pointmend.completion.pipeline import preprocess_for_model
from pointmend.completion.scan import Scan
from pointmend.completion.shape_completion import ShapeRequest, complete_shapes
from pointmend.formats.collection import find_scans
from pointmend.networks.files import load_model

DATA = Path(__file__).parents[3] / "shared" / "data"
score_one = runpy.run_path(str(DATA.parent / "tools" / "score.py"))["score_one"]
SETS = {"wild": "bench/wild", "any": "any_objects", "kitti": "real/kitti"}


def update_stage(stage, **fields):
    return replace(DEFAULT, **{stage: replace(getattr(DEFAULT, stage), **fields)})


ABLATIONS = {
    "isolated points": update_stage("rejection", isolation_ratio=np.inf),
    "floor points": update_stage("rejection", floor_tolerance=0),
    "smoothing": update_stage("smoothing", factor=0),
    "symmetric copies": update_stage("symmetry", min_support=np.inf),
    "rotated copies": update_stage("symmetry", quarter_turns=()),
    "free-space test of copies": update_stage("symmetry", max_free_space_fraction=1),
    "diffuse points": update_stage("diffuse", voxel_sizes=()),
    "upsampling": update_stage("upsampling", samples_per_cell=0),
    "points on the scan": replace(DEFAULT, min_scan_distance=0),
    "points in free space": replace(DEFAULT, free_space_margin=np.inf),
}


def score_variants(scan, truth, model):
    """Yield the scores of `scan` with the default config, and then with each of `ABLATIONS`."""
    observation, frame, spacing = preprocess_for_model(scan, model)
    measured = frame.to_local(scan.cloud.world)
    [shape] = complete_shapes([ShapeRequest(observation, measured, spacing)], model)
    for config in (DEFAULT, *ABLATIONS.values()):
        merged = merge_prediction(measured, spacing, shape.observation, shape.prediction, config)
        scores = score_one(frame.to_world(np.concatenate([measured[~merged.rejected], merged.generated])), truth, False)
        yield [scores[key] for key in ("cd", "f", "iou") if key in scores]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--odd", action="store_true", help="use the odd scans instead of the even ones")
    parser.add_argument("--every", type=int, default=1)
    args, model = parser.parse_args(), load_model()
    for name in args.sets:
        directory, rows = DATA / SETS[name], []
        boxes = json.loads((directory / "boxes.json").read_text()) if name == "kitti" else None
        for entry in sorted(find_scans(directory / "test"), key=lambda item: item.name)[args.odd :: 2 * args.every]:
            truth = boxes[entry.name] if boxes else directory / "truth" / f"{entry.name}.npy"
            rows.append(list(score_variants(Scan.from_entry(entry), truth, model)))
        baseline, *variants = np.swapaxes(rows, 0, 1)
        print(f"{name}, {len(rows)} scans: {'iou' if boxes else 'cd, f'} {baseline.mean(axis=0).round(3)}")
        for step, scores in zip(ABLATIONS, variants, strict=True):
            changes = 100 * (scores - baseline) / baseline.mean(axis=0)
            intervals = zip(changes.mean(axis=0), 1.96 * changes.std(axis=0, ddof=1) / len(rows) ** 0.5, strict=True)
            print(f"  {step:28}", *(f"{mean:+.2f} ± {radius:.2f}" for mean, radius in intervals), sep="   ", flush=True)


if __name__ == "__main__":
    main()
