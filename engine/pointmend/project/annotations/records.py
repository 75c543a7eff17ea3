"""Annotation records. Only user edits modify them, never a run or a model."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from pointmend.completion.result import Completion, Flag
from pointmend.completion.scan import Scan
from pointmend.formats.labels.label import Convention
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud
from pointmend.project.records import Record
from pointmend.project.scans import Annotation, Recipe

Verdict = Literal["accepted", "rejected", "flagged"]


def get_annotation[A: Annotation](snapshot: Recipe, annotation_type: type[A]) -> A | None:
    return next((annotation for annotation in snapshot.annotations if isinstance(annotation, annotation_type)), None)


@dataclass(frozen=True, eq=False)
class ObjectLabel(Annotation, kind="labelling"):
    """An object's box and imported label fields. Only `ScanRecord.box` constrains the completion."""

    box: Box | None = None  # None if it is fitted to the points on demand
    number: int | None = None  # unique within its scene
    name: str | None = None  # the category's spelling in the label file
    kitti_fields: tuple[str, ...] = ()
    kitti_box: tuple[str, ...] = ()
    labelcloud_fields: tuple[float, ...] = ()
    automatic: bool = False  # the box was fitted by a click, and is refitted when the points or the category change
    encloses: bool = False  # the object's points are those inside the box, also after it moves
    predicted: str | None = None  # the category, if predicted; a new selection may then change it
    entries: dict[str, str] = field(default_factory=dict)  # as in `BoxLabel`
    occlusion: int | None = None  # KITTI's level, if the user has set it


@dataclass(frozen=True)
class SceneLabelMetadata(Record, kind="scene labelling"):
    """Metadata of a scene's imported label file, keyed by the scene's name."""

    ignored: tuple[str, ...] = ()
    calibration: Path | None = None
    document: str = ""  # as in `BoxLabels`
    convention: Convention | None = None  # as in `BoxLabels`
    background: int = 0  # as in `PointLabels`


@dataclass(frozen=True)
class FloorPlane(Annotation, kind="floor"):
    """A user-picked ground plane. It applies only while the scan's `up` is "auto", so an axis overrides it."""

    affects_input: ClassVar[bool] = True

    upward: tuple[float, float, float]  # unit normal in world coordinates
    level: float  # plane offset along `upward`

    def apply_to_scan(self, scan: Scan) -> Scan:
        is_active = scan.up == "auto" and not scan.aligned
        return replace(scan, up_vector=np.array(self.upward), ground=self.level) if is_active else scan


@dataclass(frozen=True)
class Pin:
    place: tuple[float, float, float]  # position in world coordinates
    text: str = ""


@dataclass(frozen=True)
class Review(Annotation, kind="review"):
    verdict: Verdict | None = None
    prefers_source: bool = False
    tags: tuple[str, ...] = ()
    note: str = ""
    pins: tuple[Pin, ...] = ()

    def for_other_points(self) -> "Review | None":
        """Keep only `tags`, `note` and a "flagged" verdict."""
        remaining = Review("flagged" if self.verdict == "flagged" else None, tags=self.tags, note=self.note)
        return self if remaining == self else None if remaining == Review() else remaining

    def apply_to_training_scan(self, scan: Scan) -> Scan:
        return replace(scan, feedback=replace(scan.feedback, rejected=self.verdict == "rejected"))

    def apply_to_completion(self, scan: Scan, source: Completion, best: Completion) -> Completion:
        return source if self.prefers_source else best


# Annotations are applied in class registration order, so this one overrides those above.
@dataclass(frozen=True, eq=False)
class FrozenCompletion(Annotation, kind="kept completion"):
    """An accepted or corrected completion. All points are float32, relative to `origin`."""

    origin: np.ndarray  # (3,)
    generated: np.ndarray  # (M, 3)
    uncertainty: np.ndarray  # (M,)
    rejected: np.ndarray  # (R, 3) scan points classified as outliers
    erased: np.ndarray  # (E, 3) positions marked as free space
    corrected: bool = False

    def apply_to_training_scan(self, scan: Scan) -> Scan:
        cloud = scan.cloud
        complete_points = np.concatenate(
            [cloud.points[~self._compute_rejected_mask(cloud)], self._get_generated_points(cloud)]
        )
        approved = None if scan.feedback.rejected else Cloud(complete_points, cloud.origin)
        empty = Cloud(self.erased, self.origin) if len(self.erased) else None
        return replace(scan, feedback=replace(scan.feedback, approved=approved, empty=empty))

    def apply_to_completion(self, scan: Scan, source: Completion, best: Completion) -> Completion:
        from pointmend.completion.pipeline import append_generated_points

        cloud, generated = scan.cloud, self._get_generated_points(scan.cloud)
        rejected = self._compute_rejected_mask(cloud)
        flags = np.append(np.where(rejected, Flag.REJECTED, Flag.MEASURED), np.full(len(generated), Flag.GENERATED))
        return replace(
            best,
            everything=append_generated_points(cloud, generated, ~rejected | rejected.all(), best.up),
            flags=flags.astype(np.uint8),
            borrowed=None,
            lenders=(),
            point_uncertainty=np.pad(self.uncertainty, (len(cloud), 0)),
        )

    def _get_generated_points(self, cloud: Cloud) -> np.ndarray:
        return (self.generated + (self.origin - cloud.origin)).astype(np.float32)

    def _compute_rejected_mask(self, cloud: Cloud) -> np.ndarray:
        """Return an (N,) mask of `rejected` in `cloud`, matched by position because edits can change the indices."""
        from scipy.spatial import cKDTree

        if not len(self.rejected):
            return np.zeros(len(cloud), bool)
        tolerance = 1e-6 * float(np.ptp(cloud.points, axis=0).max()) or 1e-30
        tree = cKDTree(self.rejected + (self.origin - cloud.origin))
        return np.isfinite(tree.query(cloud.points, distance_upper_bound=tolerance)[0])
