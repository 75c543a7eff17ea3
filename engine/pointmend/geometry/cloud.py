"""Point clouds and meshes: a float64 origin plus local float32 coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pointmend.errors import PointmendError
from pointmend.geometry.frame import Axis


def split_origin(world: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split finite (N, 3) `world` into local float32 coordinates and a float64 origin at the bounding-box centre."""
    if not len(world):
        return np.zeros((0, 3), np.float32), np.zeros(3)
    origin = np.array([(float(column.min()) + float(column.max())) / 2 for column in world.T])
    return np.subtract(world, origin, out=np.empty(world.shape, np.float32), casting="same_kind"), origin


def subsample_indices(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` ascending indices below `count`, jittered because a stride would follow scan lines."""
    if count <= max_count:
        return np.arange(count)
    bin_edges = np.arange(max_count + 1) * count // max_count
    return np.random.default_rng(0).integers(bin_edges[:-1], bin_edges[1:])


@dataclass(frozen=True)
class LasEncoding:
    """The storage of a LAS extra dimension: `value = stored * scale + offset`."""

    dtype: str
    description: str = ""
    scale: float | None = None
    offset: float | None = None
    no_data: float | None = None  # the stored number that marks a missing value


@dataclass(frozen=True, eq=False)
class LasProperties:
    """The parts of a LAS header that LAS output inherits."""

    global_encoding: int
    file_source_id: int
    encodings: Mapping[str, LasEncoding]  # by name in `Cloud.fields`


@dataclass(frozen=True, eq=False)
class Source:
    """The file or array that a cloud was read from."""

    path: Path | None
    row_count: int
    non_finite_rows: np.ndarray  # ascending indices of the rows without finite coordinates
    viewpoint: tuple[float, ...] | None = None  # a PCD's position and quaternion
    height_scale: float = 1.0  # the factor applied to z, where the file's CRS has a separate vertical unit
    las: LasProperties | None = None


@dataclass(frozen=True, eq=False)
class Cloud:
    """Points in a scan's own units. The file's coordinates are `origin + points`.

    Points that are appended to `points` count as generated: their row is -1 and their fields are 0.
    """

    points: np.ndarray  # (N, 3) float32, finite
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))  # (3,) float64
    colors: np.ndarray | None = None  # (N, 3) uint8
    normals: np.ndarray | None = None  # (N, 3) float32
    intensity: np.ndarray | None = None  # (N,) float32
    sensor: np.ndarray | None = None  # (3,) float64 in the file's coordinates; None when unknown
    crs: str | None = None  # well-known text
    dropped: int = 0  # count of the file's rows that are not measurements; `notes` gives the reasons
    metres_per_unit: float | None = None  # only where the file or its format declares a unit
    ground: np.ndarray | None = None  # (4,) a unit normal, upward, and the ground's coordinate along it in the file
    up: Axis | None = None  # only where the format declares it
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)  # the file's other (N,) values, such as LAS classes
    notes: tuple[str, ...] = ()  # messages for the user, each worded to follow the file name
    source: Source | None = None
    # (N,) source row per point; for a surface sample, that of the nearest face vertex. None means 0, 1, 2...
    rows: np.ndarray | None = None

    def __post_init__(self) -> None:
        def pad_values(values: np.ndarray, fill: int) -> np.ndarray:
            added_count = len(self) - len(values)
            return np.pad(values, (0, added_count), constant_values=fill) if added_count else values

        known_count = self.row_count if self.rows is None else len(self.rows)
        if known_count > len(self):  # the points were replaced
            vars(self).update(rows=np.full(len(self), -1), fields={})
        elif known_count < len(self):
            vars(self).update(rows=pad_values(np.arange(known_count) if self.rows is None else self.rows, -1))
        vars(self).update(fields={name: pad_values(values, 0) for name, values in self.fields.items()})

    @classmethod
    def from_world(cls, world: ArrayLike, **attributes: Any) -> Self:
        """Make a cloud from finite (N, 3) coordinates of any magnitude."""
        points, origin = split_origin(np.asarray(world))
        return cls(points, origin, **attributes)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def world(self) -> np.ndarray:
        """(N, 3) float64 in the file's coordinates."""
        return self.points + self.origin

    @property
    def row_count(self) -> int:
        """The number of rows in the source file, including dropped ones."""
        return len(self) if self.source is None else self.source.row_count

    @property
    def height_scale(self) -> float:
        """The factor that converted the file's z to the unit of its x."""
        return self.source.height_scale if self.source else 1.0

    @property
    def generated(self) -> np.ndarray:
        """(N,) mask of the points that were added to those of the file."""
        return np.zeros(len(self), bool) if self.rows is None else self.rows < 0

    def from_rows(self, values: np.ndarray) -> np.ndarray:
        """Map `values`, one per row of the source file, to one per point."""
        return values if self.rows is None else values[self.rows]

    def to_rows(self, values: np.ndarray, fill: int = 0) -> np.ndarray:
        """Map `values`, one per point, to one per row of the source file. Rows without a point get `fill`."""
        if self.rows is None:
            return values
        rows, first_indices = np.unique(self.rows, return_index=True)
        row_values = np.full(self.row_count, fill, values.dtype)
        row_values[rows[rows >= 0]] = values[first_indices[rows >= 0]]
        return row_values

    def with_points(self, generated: np.ndarray) -> Self:
        """Return a cloud of only the (M, 3) local `generated` points, with the same origin and source."""
        cleared: dict[str, Any] = {"colors": None, "normals": None, "intensity": None, "fields": {}}
        return replace(self, points=generated, rows=np.full(len(generated), -1), **cleared)

    def with_sensor_position(self, sensor: ArrayLike) -> Self:
        """Return a copy with its sensor at the (3,) position `sensor`, in file coordinates."""
        position = np.asarray(sensor, float)
        if position.shape != (3,) or not np.isfinite(position).all():
            raise PointmendError(f"a sensor's position must be three finite numbers, not {sensor!r}")
        return replace(self, sensor=position)

    def select_points(self, selection: np.ndarray) -> Self:
        """Return the points in `selection`, a mask or indices, with their attributes."""
        attribute_names = ("points", "colors", "normals", "intensity", "rows")
        selected = {name: values[selection] for name in attribute_names if (values := getattr(self, name)) is not None}
        if self.rows is None and self.source is not None:
            are_indices = isinstance(selection, np.ndarray) and selection.dtype.kind in "iu"
            selected["rows"] = selection.astype(np.intp) % len(self) if are_indices else np.arange(len(self))[selection]
        return replace(self, fields={name: values[selection] for name, values in self.fields.items()}, **selected)


@dataclass(frozen=True, eq=False)
class Texture:
    uv: np.ndarray  # (F, 3, 2) float32 per face corner, from 0 to 1, with the origin at the image's top left
    image: np.ndarray  # (H, W, 3) uint8 sRGB


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles, wound anticlockwise from outside. The file's coordinates are `origin + vertices`."""

    vertices: np.ndarray  # (V, 3) float32
    faces: np.ndarray  # (F, 3) int32
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))  # (3,) float64
    colors: np.ndarray | None = None  # (V, 3) uint8
    method: str | None = None  # "surface" or "model", for a mesh that was built from points
    texture: Texture | None = None  # replaces `colors` in GLB and OBJ files
    # The remaining fields are those of the scan that was meshed; see `with_scan_metadata`.
    source: Source | None = None
    crs: str | None = None
    metres_per_unit: float | None = None
    up: Axis | None = None

    def with_scan_metadata(self, scan: Cloud, up: Axis | None = None) -> Self:
        """Return a copy with the source, CRS, unit and up axis of `scan`, for writers. `up` overrides its axis."""
        return replace(self, source=scan.source, crs=scan.crs, metres_per_unit=scan.metres_per_unit, up=up or scan.up)

    @property
    def world(self) -> np.ndarray:
        """(V, 3) float64 in the file's coordinates."""
        return self.vertices + self.origin
