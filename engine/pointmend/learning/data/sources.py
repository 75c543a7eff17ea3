"""Labelled source data from files: meshes to scan, or scans paired with ground truth."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointmend.completion.preprocessing.normalisation import preprocess_scan
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError
from pointmend.formats.collection import ScanEntry, find_meshes
from pointmend.formats.datasets.pack import PackedEntry, is_pack, list_scans, open_pack
from pointmend.formats.reading import read_mesh
from pointmend.geometry.box import compute_min_upright_box
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import UPRIGHT, Up, get_axis_frame, resolve_up
from pointmend.learning.data.pairs import TRUTH_POINT_COUNT, Pair, PairSource, SimulatedPairs, StoredPairs
from pointmend.synthesis.deform import normalise_mesh
from pointmend.synthesis.library import LabelledMesh, ShapeLibrary
from pointmend.synthesis.shapes import GENERATORS


def load_upright_mesh(entry: ScanEntry, up: Up) -> LabelledMesh:
    if up == "auto":
        raise PointmendError(f"{entry.path}: a mesh's up axis must be given, not auto")
    mesh = entry.load_mesh() if isinstance(entry, PackedEntry) else read_mesh(entry.path)
    return LabelledMesh(normalise_mesh(Mesh(mesh.vertices @ UPRIGHT[up].T, mesh.faces)), entry.category or "other")


def open_source(
    path: Path | None,
    *,
    truth: Path | None = None,
    up: Up | None = None,
    aligned: bool = False,
    generators: str = "auto",
    clean: bool = False,
    boxed: bool = False,
) -> PairSource:
    """Open meshes (y up by default) or pairs (z up by default) at `path`; None selects the built-in generators.

    Pairs are a dataset, scans with a `truth` directory, or a directory with `scans` and `truth` subdirectories. With
    `boxed`, they are transformed into the ground truth's frame. `generators` and `clean` are as in `SupervisedConfig`.
    `path` may be a pack.
    """
    shapes = []
    if path is not None:
        pack_type, all_entries = open_pack(path)[0] if is_pack(path) else None, list_scans(path, truth)
        entries = [entry for entry in all_entries if entry.truth_path and not entry.held_out]
        if entries:
            return _load_pairs(entries, resolve_up(up), aligned, boxed)
        if truth is not None:
            raise PointmendError(f"{truth}: holds the truth of no scan in {path}")
        if pack_type == "scans":
            raise PointmendError(f"{path}: holds scans without truth; pack them with --truth, or meshes with --meshes")
        shapes = [load_upright_mesh(entry, up or "y") for entry in (all_entries if pack_type else find_meshes(path))]
    generated = [] if generators == "none" else list(GENERATORS)
    if shapes and generators != "all":
        generated = [name for name in generated if name != "other" and any(name == shape.category for shape in shapes)]
    return SimulatedPairs(ShapeLibrary(shapes, generated), clean)


def _load_pairs(entries: Sequence[ScanEntry], up: Up, aligned: bool, boxed: bool) -> StoredPairs:
    pairs, rng = [], np.random.default_rng(0)
    for entry in entries:
        scan = Scan(
            entry.load_cloud(), entry.name, entry.category, up, aligned or entry.aligned, truth=entry.load_truth()
        )
        assert scan.truth is not None
        truth = scan.truth.world[rng.permutation(len(scan.truth))[:TRUTH_POINT_COUNT]]
        if boxed and not scan.aligned:
            axes = get_axis_frame(up)
            box = compute_min_upright_box(truth @ axes.T)
            scan = replace(scan, box=replace(box, centre=box.centre @ axes, axes=box.axes @ axes))
        observation, world_to_normalised, _ = preprocess_scan(scan)
        pairs.append(Pair(observation, world_to_normalised.to_local(truth), entry.category))
    return StoredPairs(pairs)
