"""Score a model's completions with the independent scorer: the first tables of docs/results.md.

    python tests/benchmarks/results.py [--model M] [--rows NAME...]

Settings are chosen on the even scans of each set, by sorted name, so the odd ones are also reported separately.
"""

import argparse
import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

import pointmend
from pointmend.completion.scan import Scan
from pointmend.formats.collection import find_scans

DATA = Path(__file__).parents[3] / "shared" / "data"
score_one = runpy.run_path(str(DATA.parent / "tools" / "score.py"))["score_one"]
# Scan directory, ground truth and scan options, by row name.
ROWS = {
    "wild": ("bench/wild/test", "bench/wild/truth", {}),
    "wild hedged": ("bench/wild/test", "bench/wild/truth", {"guess": "hedge"}),
    "aligned": ("bench/aligned/test", "bench/aligned/truth", {"aligned": True}),
    "kinds": ("gaps/kinds/test", "gaps/kinds/truth", {}),
    "kinds hedged": ("gaps/kinds/test", "gaps/kinds/truth", {"guess": "hedge"}),
    "objects": ("real/objects/scans", "real/objects/truth", {}),
    "redwood": ("real/redwood/scans", "real/redwood/truth", {"up": "auto"}),
    "scan2cad": ("real/scan2cad/scans", "real/scan2cad/truth", {}),
    "kitti": ("real/kitti/test", "real/kitti/boxes.json", {}),
    "kitti in metres": ("real/kitti/test", "real/kitti/boxes.json", {"metres_per_unit": 1.0}),
}


def score_scans(model, scans, truth, options):
    """Yield (category, scores, uncertainty) for each scan."""
    boxes, options = json.loads(truth.read_text()) if truth.is_file() else None, dict(options)
    units = options.pop("metres_per_unit", None)
    for entry in sorted(find_scans(scans), key=lambda item: item.name):
        scan = Scan.from_entry(entry)
        scan = replace(scan, cloud=replace(scan.cloud, metres_per_unit=units), **options)
        completion = model.complete_scan(scan)
        reference = boxes[entry.name] if boxes else truth / f"{entry.name}.npy"
        yield entry.category, score_one(completion.cloud.world, reference, scan.aligned), completion.uncertainty


def format_summary(rows):
    keys = [key for key in ("cd", "f", "iou") if key in rows[0][1]]
    means = {
        name: np.mean([[scores[key] for key in keys] for category, scores, _ in rows if category == name], axis=0)
        for name in sorted({category for category, *_ in rows})
    }
    means = {"mean": np.mean(list(means.values()), axis=0), **means}
    cells = {
        name: "{:.1f} / {:.3f}".format(*item) if "cd" in keys else f"{item[0]:.3f}" for name, item in means.items()
    }
    return ", ".join(f"{name} {cell}" for name, cell in cells.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    args = parser.parse_args()
    model = pointmend.load_model(args.model)
    for name in args.rows:
        scans, truth, options = ROWS[name]
        rows = list(score_scans(model, DATA / scans, DATA / truth, options))
        print(f"{name}: {format_summary(rows)}", flush=True)
        if len(rows) > 50:
            print(f"  odd scans: {format_summary(rows[1::2])}")
            if "cd" in rows[0][1]:
                correlation = spearmanr([row[2] for row in rows], [row[1]["cd"] for row in rows]).statistic
                print(f"  Spearman correlation of uncertainty with cd: {correlation:.2f}")


if __name__ == "__main__":
    main()
