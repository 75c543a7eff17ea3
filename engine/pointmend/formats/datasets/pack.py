"""Packs: scans or meshes in one compressed .npz file, which training and adaptation read with NumPy alone.

`pointmend_listing` holds JSON: the format, the kind, and the entries by name. Entry n has the arrays `n.points`,
`n.origin` and, where known, `n.sensor`, `n.metres_per_unit`, `n.ground`, `n.up`, `n.faces`, `n.truth` and
`n.truth_origin`, all in its file's coordinates.
"""

import json
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pointmend.atomic import write_atomically
from pointmend.errors import PointmendError, log_and_suppress
from pointmend.formats.collection import attach_truth, find_scans
from pointmend.formats.datasets.entry import ScanEntry
from pointmend.formats.metadata import METADATA_SIZES, apply_metadata, get_metadata
from pointmend.formats.raw_data import FormatError, RawPointData, wrap_read_errors
from pointmend.formats.reading import read_mesh
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import AXES, Axis

FORMAT_VERSION = 1
MAX_PACKED_POINTS = 16_384  # training uses 2,048 points per scan
_LISTING_KEY = "pointmend_listing"
_ENTRY_KEYS = ("name", "category", "aligned", "held_out")
PackType = Literal["scans", "meshes"]


@dataclass(frozen=True)
class PackedEntry(ScanEntry):
    """Row `index` of the pack at `path`."""

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    @property
    def up(self) -> Axis | None:
        stored = str(self.arrays.get(f"{self.index}.up"))
        return next((axis for axis in AXES if axis == stored), None)

    def load_cloud(self) -> Cloud:
        with wrap_read_errors(self.path):
            raw = apply_metadata(
                RawPointData(()), {name: self.arrays.get(f"{self.index}.{name}") for name in METADATA_SIZES}
            )
            metadata: dict[str, Any] = {"sensor": raw.sensor, "ground": raw.ground, "metres_per_unit": raw.units[0]}
            return Cloud(self._get_rows("points", np.float32), self._get_position("origin"), up=self.up, **metadata)

    def load_truth(self) -> Cloud | None:
        if self.truth_path != self.path:
            return super().load_truth()
        with wrap_read_errors(self.path):
            return Cloud(self._get_rows("truth", np.float32), self._get_position("truth_origin"))

    def load_mesh(self) -> Mesh:
        cloud = self.load_cloud()
        with wrap_read_errors(self.path):
            faces = self._get_rows("faces", np.int32)
            if faces.min() < 0 or faces.max() >= len(cloud) or not np.ptp(cloud.points, axis=0).any():
                raise FormatError(f"the faces of {self.name} are damaged")
        return Mesh(cloud.points, faces, cloud.origin)

    def _get_rows(self, name: str, dtype: type) -> np.ndarray:
        rows = np.atleast_2d(self.arrays[f"{self.index}.{name}"])
        if rows.dtype != dtype or rows.shape[1:] != (3,) or not np.isfinite(rows).all():
            raise FormatError(f"the {name} of {self.name} cannot be used")
        return rows

    def _get_position(self, name: str) -> np.ndarray:
        return self._get_rows(name, np.float64).reshape(3)


def is_pack(path: Path) -> bool:
    """Return whether `path` is an .npz file with a pack listing, rather than a single scan."""
    with log_and_suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return f"{_LISTING_KEY}.npy" in archive.namelist()
    return False


def open_pack(path: Path) -> tuple[PackType, list[PackedEntry]]:
    """Return the pack's type and entries. Their arrays are loaded lazily."""
    with wrap_read_errors(path):
        arrays = np.load(path)
        listing = json.loads(arrays[_LISTING_KEY].item())
        if listing["format"] > FORMAT_VERSION:
            raise PointmendError(f"{path}: written by a newer Pointmend; update to open it")
        truths = {name for name in arrays.files if name.endswith(".truth")}
        entries = [
            PackedEntry(
                path=path, index=n, truth_path=path if f"{n}.truth" in truths else None, arrays=arrays, **stored
            )
            for n, stored in enumerate({key: entry[key] for key in _ENTRY_KEYS} for entry in listing["entries"])
        ]
        if not all(isinstance(entry.name, str) and isinstance(entry.category, str | None) for entry in entries):
            raise FormatError("its listing is damaged")
        return listing["kind"], entries


def list_scans(path: Path, truth: Path | None = None, **options: Any) -> Sequence[ScanEntry]:
    """List scans as `find_scans` does with `options`, but also accept a pack as `path`."""
    if not is_pack(path):
        return find_scans(path, truth, **options)
    if options.get("split") or options.get("columns"):
        raise PointmendError(f"{path}: is a pack, whose split and columns were chosen when it was made")
    entries = open_pack(path)[1]
    return entries if truth is None else attach_truth(entries, truth)


def make_pack_arrays(
    entry: ScanEntry, pack_type: PackType, on_note: Callable[[str], object] | None = None
) -> dict[str, np.ndarray]:
    """Return the arrays of `entry` that training needs. `on_note` receives the reader's notes."""
    if pack_type == "meshes":
        mesh = read_mesh(entry.path)
        return {"points": mesh.vertices, "origin": mesh.origin, "faces": mesh.faces.astype(np.int32)}
    cloud, truth = entry.load_cloud(), entry.load_truth()
    if on_note and cloud.notes:
        on_note(f"{entry.path}: {'; '.join(cloud.notes)}")
    arrays = {"points": _subsample_points(cloud), "origin": cloud.origin}
    arrays |= get_metadata(cloud) | ({"up": np.array(cloud.up)} if cloud.up else {})
    return arrays if truth is None else arrays | {"truth": _subsample_points(truth), "truth_origin": truth.origin}


def write_pack(path: Path, pack_type: PackType, packed: Iterable[tuple[ScanEntry, Mapping[str, np.ndarray]]]) -> None:
    listing, arrays = [], dict[str, np.ndarray]()
    for index, (entry, entry_arrays) in enumerate(packed):
        listing.append({key: getattr(entry, key) for key in _ENTRY_KEYS})
        arrays |= {f"{index}.{name}": values for name, values in entry_arrays.items()}
    if not listing:
        raise PointmendError(f"{path}: not written, as there is nothing to pack")
    arrays[_LISTING_KEY] = np.array(json.dumps({"format": FORMAT_VERSION, "kind": pack_type, "entries": listing}))
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def _subsample_points(cloud: Cloud) -> np.ndarray:
    if len(cloud) <= MAX_PACKED_POINTS:
        return cloud.points
    return cloud.points[np.sort(np.random.default_rng(0).choice(len(cloud), MAX_PACKED_POINTS, replace=False))]
