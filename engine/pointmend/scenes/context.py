"""Scene context for extracted objects: the up axis, ground, units, environment and class set."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError
from pointmend.geometry.box import compute_min_upright_box
from pointmend.geometry.cloud import Cloud, subsample_indices
from pointmend.geometry.frame import AXES, Axis, Up, find_nearest_axis, get_axis_frame, make_upright_axes
from pointmend.geometry.pca import compute_pca
from pointmend.geometry.scene.ground import Ground, find_ground
from pointmend.geometry.scene.up_axis import estimate_scene_up
from pointmend.scenes.classes import TRIM_FRACTION, ClassSet, is_plausible
from pointmend.scenes.environment import is_outdoors

Environment = Literal["indoors", "outdoors"]
ENVIRONMENTS: tuple[Environment, ...] = ("indoors", "outdoors")
_SAMPLE_COUNT = 100_000
# A thin floor layer preserves the feet of furniture, and the segmenter classifies the remaining floor points.
_FLOOR_FRACTION, _MAX_FLOOR_THICKNESS = 0.65, 0.026  # of the ground's thickness; in metres
_LEVEL_COSINE = np.cos(np.radians(2))
# In metres. A scene of unknown units is scaled to the height of a room, and a tabletop scene to that of furniture.
_ROOM_HEIGHT, _FURNITURE_HEIGHT, _MIN_ROOM_HEIGHT = 2.5, 1.2, 0.7


@dataclass(frozen=True, eq=False)
class SceneContext:
    ground: Ground  # in the cloud's local coordinates
    origin: np.ndarray  # (3,) of the cloud
    metres_per_unit: float | None  # declared by the file, or inferred
    scale: float  # metres per unit assumed for segmentation; an estimate if the units are unknown
    outdoors: bool
    classes: ClassSet
    assumed: frozenset[str]  # those of "up", "units", "environment" and "classes" that were inferred

    @classmethod
    def from_cloud(
        cls,
        cloud: Cloud,
        up: Up = "z",
        environment: Environment | None = None,
        classes: str | None = None,
        has_calibration: bool = False,
    ) -> "SceneContext":
        """Return the context of `cloud`, inferring `up` if it is "auto", and `environment` and `classes` if None.

        `classes` is parsed by `ClassSet.from_text`. Outdoors with `has_calibration`, it defaults to KITTI's.
        """
        if up not in (*AXES, "auto"):
            raise PointmendError(f"up must be one of {', '.join(AXES)} or auto, not {up!r}")
        if environment not in (*ENVIRONMENTS, None):
            raise PointmendError(f"environment must be {' or '.join(ENVIRONMENTS)}, not {environment!r}")
        stated = {"up": up != "auto", "units": cloud.metres_per_unit, "environment": environment, "classes": classes}
        up = estimate_scene_up(cloud.points) if up == "auto" else up
        ground = find_ground(cloud.points, get_axis_frame(up))
        sample = cloud.points[subsample_indices(len(cloud), _SAMPLE_COUNT)]
        xy, heights = sample @ ground.axes[:2].T, ground.compute_heights(sample)
        width = float(np.hypot(*np.ptp(np.quantile(xy, (0.01, 0.99), axis=0), axis=0)))
        sensor = None if cloud.sensor is None else (cloud.sensor - cloud.origin).astype(np.float32)[None]
        sensor_height = None if sensor is None else float(ground.compute_heights(sensor)[0])
        height = max(float(np.quantile(heights, 0.995)), ground.object_height)
        if units := cloud.metres_per_unit or _infer_units(height, width, sensor_height):
            scale = units if height * units >= _MIN_ROOM_HEIGHT else _FURNITURE_HEIGHT / height
        else:
            scale = _ROOM_HEIGHT / height
        outdoors = environment == "outdoors" if environment else is_outdoors(xy * scale, heights * scale)
        if not outdoors:
            ground = _correct_tilt(ground, cloud.points, sample[np.abs(heights) <= ground.thickness])
            ground = replace(ground, thickness=min(_FLOOR_FRACTION * ground.thickness, _MAX_FLOOR_THICKNESS / scale))
        class_set = ClassSet.from_text(
            classes or ("indoor" if not outdoors else "kitti" if has_calibration else "street")
        )
        assumed = frozenset(name for name, value in stated.items() if not value)
        return cls(ground, cloud.origin, units, scale, outdoors, class_set, assumed)

    @property
    def up(self) -> Axis:
        """The coordinate axis nearest to the ground's up vector, which differs from it in a tilted room."""
        return find_nearest_axis(self.ground.axes[2])

    @property
    def is_metric(self) -> bool:
        """Whether dimensions in metres are meaningful: the units are known, and the scene is not a scale model."""
        return self.metres_per_unit == self.scale

    def describe_assumptions(self) -> dict[str, str]:
        """Return a phrase for each of `assumed`."""
        phrases = {
            "up": f"{self.up} up",
            "units": f"1 unit = {self.scale:.3g} m",
            "environment": ENVIRONMENTS[self.outdoors],
            "classes": f"{self.classes.title} classes",
        }
        return {name: phrase for name, phrase in phrases.items() if name in self.assumed}

    def list_notes(self, option_format: str) -> list[str]:
        """Return notes on the assumptions and the class set. `option_format` formats an option's name, as "--{}"."""
        notes = []
        if assumptions := self.describe_assumptions():
            phrases = ", ".join(f"{phrase} ({option_format.format(name)})" for name, phrase in assumptions.items())
            notes.append(f"{'states no unit; ' * ('units' in assumptions)}assumed {phrases}")
        if names := self.classes.list_undetectable():
            notes.append(f"cannot detect {', '.join(names)}; objects get these classes only from labels or by hand")
        return notes

    def allows_export(self, category: str | None) -> bool:
        """Return whether an object of `category` is exported. Only a class set that the user chose omits any."""
        return "classes" in self.assumed or self.classes.allows_export(category)

    def filter_categories(self, categories: Iterable[str], points: np.ndarray) -> list[str]:
        """Return the `categories` in the class set that are plausible for an object of the (N, 3) local `points`."""
        categories = [name for name in categories if self.classes.find_name(name)]
        if not self.is_metric:
            return categories
        points = points[subsample_indices(len(points), 2000)]
        extents = compute_min_upright_box(points @ self.ground.axes.T, TRIM_FRACTION).size * self.scale
        top_height = float(self.ground.compute_heights(points).max()) * self.scale if self.ground.thickness else np.inf
        return [name for name in categories if is_plausible(name, extents, top_height)]

    def extract_cloud(self, cloud: Cloud, indices: np.ndarray) -> Cloud:
        """Return the points of `cloud` at `indices`, with the ground and the units set so that they are written too."""
        object_cloud = cloud.select_points(indices)
        ground = (
            None
            if (ground_level := self.estimate_ground_level(object_cloud)) is None
            else np.append(self.ground.axes[2], ground_level)
        )
        return replace(object_cloud, metres_per_unit=self.metres_per_unit, ground=ground)

    def estimate_ground_level(self, cloud: Cloud) -> float | None:
        """Return the ground's coordinate along up beneath `cloud`, or None if the object is not on the ground."""
        if not len(cloud) or not self.ground.thickness:
            return None
        points = (cloud.world[subsample_indices(len(cloud), 5000)] - self.origin).astype(np.float32)
        heights = self.ground.compute_heights(points)
        low, lower_quintile, high = np.quantile(heights, (0, 0.2, 1)) * self.scale
        xy = (points - points.mean(axis=0)) @ self.ground.axes[:2].T
        depth = np.ptp(xy @ np.linalg.eigh(xy.T @ xy)[1][:, 0]) * self.scale
        # Legs and wheels are often unobserved: a table may show only its top, and a distant car only its roof.
        only_top = low < 1.5 if self.outdoors else high < 1.15 and depth > 0.5
        is_grounded = (low < 0.55 * high or only_top) and lower_quintile > -0.1 * high
        up = self.ground.axes[2]
        return float(np.median(points @ up - heights) + self.origin @ up) if is_grounded else None

    def apply_context(self, scan: Scan) -> Scan:
        """Return `scan`, an object of this scene, with the scene's ground and units."""
        scan, up = replace(scan, cloud=replace(scan.cloud, metres_per_unit=self.metres_per_unit)), self.ground.axes[2]
        if scan.up != self.up or scan.up_vector is not None or scan.ground is not None:
            return scan  # the user has overridden its orientation or ground
        return replace(
            scan, ground=self.estimate_ground_level(scan.cloud), up_vector=None if np.abs(up).max() == 1 else up
        )


def _correct_tilt(ground: Ground, points: np.ndarray, floor: np.ndarray) -> Ground:
    """Return `ground` refitted along the normal of the `floor` points if they slope: a room's floor is level."""
    if len(floor) < 100:
        return ground
    _, eigenvalues, eigenvectors = compute_pca(floor.astype(float))
    normal = eigenvectors[:, 0] * np.sign(eigenvectors[:, 0] @ ground.axes[2])
    if not 0.85 < normal @ ground.axes[2] < _LEVEL_COSINE or eigenvalues[1] < 25 * eigenvalues[0]:
        return ground
    return find_ground(points, make_upright_axes(normal))


def _infer_units(height: float, width: float, sensor_height: float | None) -> float | None:
    """Return the metres per unit if exactly one of m, cm and mm gives the scene the size of a room or a street.

    `height`, `width` and `sensor_height` are in the scene's units.
    """
    if (_MIN_ROOM_HEIGHT <= height <= 6 and width >= 2.5) or (6 < height <= 30 and width >= max(35, 3 * height)):
        return 1.0 if sensor_height is None or 0.2 <= sensor_height <= 15 else None
    # Require walls of a room's height, to exclude a tabletop scene in a smaller unit.
    for units in (0.01, 0.001):
        if (
            1.8 <= height * units <= 4
            and width * units >= 3
            and (sensor_height is None or 0.2 <= sensor_height * units <= 3)
        ):
            return units
    return None
