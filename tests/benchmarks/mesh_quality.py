"""Complete scans, export their meshes, read them back, and score them beside their clouds.

    python tests/benchmarks/mesh_quality.py SCANS [TRUTH] [--category C] [--every N] [--max-faces N] [--fit]

Meshes go through STL, which joins faces only by their rounded positions and so is the hardest to keep closed.
Solid means closed, at least 65% of the convex hull's volume, and of genus 2 at most. "On scan" is the fraction of the
measured points within 2% of the size of the mesh, and "covered" that of the generated points inside it or within 4%.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial import cKDTree

from pointmend.completion.export import Exporter, ExportOptions
from pointmend.completion.result import Flag
from pointmend.completion.scan import Scan
from pointmend.formats.collection import find_scans
from pointmend.formats.reading import read_mesh
from pointmend.geometry.box import compute_min_upright_box
from pointmend.geometry.meshing.proximity import compute_signed_offsets, sort_faces_spatially
from pointmend.geometry.search import sample_farthest_indices
from pointmend.geometry.surface import sample_surface_cloud
from pointmend.inference.model_set import open_model


def compute_f_score(points, truth):
    """Return the F-score at 2% of the bounding-box diagonal of `truth`, on 2,048 farthest-point samples."""
    points = points[sample_farthest_indices(points - points[0], min(len(points), 2048))]
    diagonal = compute_min_upright_box(truth).diagonal
    precision, recall = (
        (cKDTree(a).query(b)[0] < 0.02 * diagonal).mean() for a, b in ((truth, points), (points, truth))
    )
    return 2 * precision * recall / max(precision + recall, 1e-12)


def measure_mesh(entry, model, exporter, path):
    completion = model.complete_scan(Scan.from_entry(entry))
    start = time.process_time()
    exporter.write_completion(completion, path)
    seconds = time.process_time() - start
    shape, mesh, points = trimesh.load_mesh(path), read_mesh(path), completion.everything.world
    signed_distances = compute_signed_offsets(
        points - mesh.origin, mesh.vertices, sort_faces_spatially(mesh.vertices, mesh.faces)
    )[1]
    signed_distances /= compute_min_upright_box(completion.cloud.world).diagonal
    closed = shape.is_watertight and shape.is_winding_consistent and shape.volume > 0
    genus = shape.body_count - shape.euler_number / 2
    row = {
        "closed": closed,
        "one piece": shape.body_count == 1,
        "solid": closed and shape.volume >= 0.65 * shape.convex_hull.volume and genus <= 2,
        "on scan": (np.abs(signed_distances[completion.flags == Flag.MEASURED]) < 0.02).mean(),
        "covered": (signed_distances[completion.flags == Flag.GENERATED] < 0.04).mean(),
        "faces": len(shape.faces),
        "seconds": seconds,
    }
    if entry.truth_path:
        truth, surface = entry.load_truth().world, sample_surface_cloud(mesh, 16_384, np.random.default_rng(0)).world
        row |= {"cloud F": compute_f_score(completion.cloud.world, truth), "mesh F": compute_f_score(surface, truth)}
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scans", type=Path)
    parser.add_argument("truth", type=Path, nargs="?")
    parser.add_argument("--category")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--max-faces", type=int)
    parser.add_argument("--fit", action="store_true")
    args = parser.parse_args()
    exporter = Exporter(ExportOptions("stl", "mesh", max_faces=args.max_faces, overwrite=True, fit=args.fit), [])
    entries = [entry for entry in find_scans(args.scans, args.truth) if args.category in (None, entry.category)]
    model, rows = open_model(), defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        for entry in entries[:: args.every]:
            rows[entry.category].append(measure_mesh(entry, model, exporter, Path(directory) / "mesh.stl"))
    rows["all"] = [row for category in rows.values() for row in category]
    columns = list(rows["all"][0])
    print(f"{'':11}{'scans':>6}" + "".join(f"{name:>11}" for name in columns))
    for category, category_rows in rows.items():
        means = (np.mean([row[name] for row in category_rows]) for name in columns)
        print(f"{category!s:11}{len(category_rows):6}" + "".join(f"{mean:11.3f}" for mean in means))


if __name__ == "__main__":
    main()
