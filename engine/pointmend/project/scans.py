"""Scan and scene records, and their conversion to a `Scan`."""

import hashlib
from dataclasses import astuple, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np

from pointmend.completion.result import Completion
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError
from pointmend.formats.datasets.entry import ScanEntry
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import Up
from pointmend.project.file_tracking import FileFingerprint, FileStat, ReadOptions, get_file_stat
from pointmend.project.records import Record, collect_paths, encode_record, map_paths

if TYPE_CHECKING:
    from pointmend.scenes.context import SceneContext


@dataclass(frozen=True, eq=False)
class SceneRecord(Record, kind="scene"):
    """A room or street from which objects are extracted, keyed by its name."""

    path: Path
    up: Up = "z"
    sensor: tuple[float, float, float] | None = None  # overrides the file's sensor position
    columns: tuple[str, ...] | None = None
    metres_per_unit: float | None = None  # overrides the file's; inherited by its objects
    format_1: bool = False  # its objects' indices refer to the points of the format-1 reader
    keep_all_rows: bool = False  # as for `read_scene`
    environment: Literal["indoors", "outdoors"] | None = None  # None if it is inferred
    classes: str | None = None  # as for `ClassSet.from_text`; None if it follows the environment

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(
            columns=self.columns, is_scene=True, format_1=self.format_1, keep_all_rows=self.keep_all_rows
        )


@dataclass(frozen=True, eq=False)
class ScanRecord(Record, kind="scan"):
    """A scan, keyed by its name. Its points come from `entry`, or else are the `indices` of a `scene`."""

    entry: ScanEntry | None = None
    scene: str | None = None
    indices: np.ndarray | None = None  # (N,) into the scene's cloud
    category: str | None = None
    up: Up = "z"
    aligned: bool = False
    box: Box | None = None
    erased: np.ndarray | None = None  # (K,) into `Recipe.load_original_cloud()`
    excluded: bool = False  # from runs
    metres_per_unit: float | None = None  # overrides the file's or the scene's
    format_1: bool = False  # its edits refer to the points of the format-1 reader

    def __post_init__(self) -> None:
        if self.entry is None and (self.scene is None or self.indices is None):
            raise ValueError("ScanRecord requires `entry`, or both `scene` and `indices`")

    @property
    def has_point_edits(self) -> bool:
        """Whether the record has scene indices, erased points or a box."""
        return self.entry is None or self.erased is not None or self.box is not None

    @property
    def has_truth(self) -> bool:
        return self.entry is not None and self.entry.truth_path is not None


class Annotation(Record):
    """Base class of records that are keyed by scan name, are removed with the scan, and may affect its results."""

    affects_input: ClassVar[bool] = False  # whether `apply_to_scan` is overridden

    def for_other_points(self) -> Self | None:
        """Return this annotation without its point-dependent data: `self` if it has none, None if nothing remains."""
        return None

    def apply_to_scan(self, scan: Scan) -> Scan:
        """Return `scan` as modified for completion."""
        return scan

    def apply_to_training_scan(self, scan: Scan) -> Scan:
        """Return `scan` as modified for training."""
        return scan

    def apply_to_completion(self, scan: Scan, source: Completion, best: Completion) -> Completion:
        """Return the completion to export. `best` is the adapted model's completion if any, else `source`."""
        return best


def is_safe_name(name: str) -> bool:
    """Return whether `name`, used as a relative path, stays inside the output directory."""
    paths = (PurePosixPath(name), PureWindowsPath(name))
    return bool(paths[0].parts) and not any(path.is_absolute() or ".." in path.parts for path in paths)


@lru_cache(maxsize=1)
def _read_scene(path: Path, read_options: ReadOptions, file_stat: FileStat | None) -> Cloud:
    return read_options.load_cloud(path)


def load_scene(scene: SceneRecord) -> Cloud:
    """Return the points of `scene`. The last scene is cached, since each of its objects reads it."""
    cloud = _read_scene(scene.path, scene.read_options, get_file_stat(scene.path) if scene.path.is_file() else None)
    cloud = _apply_units(cloud, scene.metres_per_unit)
    return cloud if scene.sensor is None else replace(cloud, sensor=np.array(scene.sensor))


def get_scene_context(scene: SceneRecord) -> "SceneContext":
    """Return the ground plane and units of `scene`. The last result is cached."""
    file_stat = get_file_stat(scene.path) if scene.path.is_file() else None
    return _compute_scene_context(astuple(scene), file_stat)


@lru_cache(maxsize=1)
def _compute_scene_context(fields: tuple, file_stat: FileStat | None) -> "SceneContext":
    from pointmend.formats.labels.files import find_calibration
    from pointmend.scenes.context import SceneContext

    scene = SceneRecord(*fields)
    has_calibration = find_calibration(scene.path) is not None
    return SceneContext.from_cloud(load_scene(scene), scene.up, scene.environment, scene.classes, has_calibration)


def _apply_units(cloud: Cloud, metres_per_unit: float | None) -> Cloud:
    return replace(cloud, metres_per_unit=metres_per_unit) if metres_per_unit else cloud


@dataclass(frozen=True, eq=False)
class Recipe:
    """An immutable, thread-safe snapshot of the records needed to load one scan."""

    name: str
    record: ScanRecord
    scene: SceneRecord | None
    annotations: tuple[Annotation, ...]
    file_digests: tuple[str, ...]  # of the scan's input files
    is_stale: bool  # the file's points changed after the project last accepted it
    fingerprint: FileFingerprint | None = None  # of that file, when last accepted

    @property
    def path(self) -> Path:
        """The file that contains the points."""
        return collect_paths(self.scene or self.record)[0]

    @property
    def up(self) -> str:
        """The up axis for display."""
        return "y" if self.record.aligned else "z" if self.record.up == "auto" else self.record.up

    @property
    def read_options(self) -> ReadOptions:
        if entry := self.record.entry:
            return ReadOptions(
                entry.layout,
                entry.index,
                entry.columns,
                format_1=self.record.format_1,
                keep_all_rows=entry.keep_all_rows,
            )
        return self.scene.read_options if self.scene else ReadOptions()

    @property
    def depends_on_points(self) -> bool:
        """Whether any record of the scan would be invalid for different points."""
        return self.record.has_point_edits or any(
            annotation.for_other_points() is not annotation for annotation in self.annotations
        )

    @cached_property
    def version(self) -> str:
        """Cache key: equal for snapshots that load the same `Scan`, so that an edit invalidates cached results."""
        record = replace(self.record, excluded=False)
        input_annotations = (annotation for annotation in self.annotations if annotation.affects_input)
        return _compute_digest(
            self.name,
            self.file_digests,
            self.is_stale and self.depends_on_points,
            record,
            self.scene,
            *input_annotations,
        )

    @cached_property
    def annotated_version(self) -> str:
        """Cache key like `version`, for results that also depend on all annotations."""
        return _compute_digest(self.version, *self.annotations)

    def load_original_cloud(self) -> Cloud:
        """Return the scan's points, including erased ones."""
        if self.record.entry is not None:
            return self._verify_unchanged(self.read_options.load_cloud(self.record.entry.path))
        if self.scene is None or self.record.indices is None:
            raise PointmendError(f"{self.name}: its scene is no longer in the project")
        scene = self._verify_unchanged(load_scene(self.scene))
        return scene.select_points(self._validate_indices(self.record.indices, scene))

    def load_cloud(self) -> Cloud:
        cloud, erased = _apply_units(self.load_original_cloud(), self.record.metres_per_unit), self.record.erased
        return (
            cloud
            if erased is None
            else cloud.select_points(np.delete(np.arange(len(cloud)), self._validate_indices(erased, cloud)))
        )

    def load(self) -> Scan:
        record, cloud = self.record, self.load_cloud()
        truth = record.entry.load_truth() if record.entry else None
        scan = Scan(cloud, self.name, record.category, record.up, record.aligned, record.box, truth=truth)
        for annotation in self.annotations:
            scan = annotation.apply_to_scan(scan)
        return get_scene_context(self.scene).apply_context(scan) if self.scene and not record.entry else scan

    def load_for_run(self) -> Scan:
        scan = self.load()
        for annotation in self.annotations:
            scan = annotation.apply_to_training_scan(scan)
        return scan

    def _verify_unchanged(self, cloud: Cloud) -> Cloud:
        """Return `cloud` if the file matches `fingerprint`. Call after reading: the file may change at any time."""
        if self.fingerprint and self.depends_on_points and not self.fingerprint.matches_file(self.path):
            raise PointmendError(
                f"{self.path}: has changed since points were picked or reviewed in it; put the old file back, or use"
                " File > Accept Changed Files"
            )
        return cloud

    def _validate_indices(self, indices: np.ndarray, cloud: Cloud) -> np.ndarray:
        if len(indices) and not 0 <= indices.min() <= indices.max() < len(cloud):
            raise PointmendError(f"{self.path}: has fewer points than were picked in it")
        return indices.astype(np.intp)


def _compute_digest(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        # Exclude paths, so that cached results stay valid when files move.
        text, arrays = (
            encode_record(map_paths(part, lambda _: Path())) if isinstance(part, Record) else (ascii(part), None)
        )
        digest.update(text.encode() + (arrays or b""))
    return digest.hexdigest()[:24]
