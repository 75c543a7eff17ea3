"""Contact sheets of random scans, each with its default mesh and its fitted model, for visual inspection.

    python tests/benchmarks/whole_objects.py OUT SCANS... [--count 50] [--seed 0] [--model M]

Each of SCANS is a directory of category directories, z up. If the sensor is known, the view is 55° in azimuth from it.
"""

import argparse
import random
import time
from collections import Counter
from pathlib import Path

import numpy as np
from mesh_pictures import render_shapes, save_contact_sheet

from pointmend.completion.export import fit_completion, mesh_completion
from pointmend.completion.scan import Scan
from pointmend.formats.collection import find_scans
from pointmend.geometry.cloud import Mesh
from pointmend.inference.model_set import open_model


def time_call(function, completion):
    start = time.process_time()
    return function(completion), time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("scans", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    model = open_model(args.model)
    for directory in args.scans:
        entries = sorted(find_scans(directory), key=lambda entry: entry.path)
        cells = []
        seconds = []
        qualities = Counter()
        random.Random(args.seed).shuffle(entries)
        for entry in entries[: args.count]:
            scan = Scan.from_entry(entry)
            completion, cloud = model.complete_scan(scan), scan.cloud
            mesh, mesh_seconds = time_call(mesh_completion, completion)
            fit, fit_seconds = time_call(fit_completion, completion)
            seconds.append((mesh_seconds, fit_seconds))
            qualities[fit.quality] += 1
            x, y, _ = (1, -0.4, 0) if cloud.sensor is None else cloud.sensor - cloud.world.mean(axis=0)
            shapes = [cloud.world, *(Mesh(item.world, item.faces) for item in (mesh, fit.mesh))]
            caption = f"{len(cells)} {entry.name[:28]}: {fit.name}, {fit.quality}"
            cells.append((caption, list(render_shapes(shapes, np.degrees(np.arctan2(y, x)) + 55))))
        path = args.out / f"{directory.parent.name}-{directory.name}.png"
        save_contact_sheet(cells, 4, path)
        times = "; ".join(
            f"{name} {np.median(column):.2f} s, nine in ten within {np.quantile(column, 0.9):.2f} s"
            for name, column in zip(("mesh", "fit"), np.transpose(seconds), strict=True)
        )
        print(f"{path}: {dict(qualities)}; median CPU time: {times}", flush=True)


if __name__ == "__main__":
    main()
