"""The input of networks and training methods: a scan that is upright, subsampled and scaled to a diagonal of
about 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from pointmend.completion.instance_fusion.constraints import GroupConstraints
from pointmend.geometry.frame import UPRIGHT, SimilarityTransform, make_yaw_rotation
from pointmend.geometry.sampling import resize_points
from pointmend.geometry.search import sample_farthest_indices
from pointmend.geometry.yaw import estimate_dominant_yaw
from pointmend.networks.base import Hints, Inputs
from pointmend.networks.model import Model, SizePrior
from pointmend.networks.tensors import to_device

MAX_POINT_COUNT = 2048
_MIN_TILT_COSINE = 0.98  # at a larger tilt, the ground's z is undefined
_UNKNOWN = np.full(3, np.nan, np.float32)


@dataclass(frozen=True, eq=False)
class Observation:
    points: np.ndarray  # (n <= MAX_POINT_COUNT, 3) float32, z up, in random order
    sensor: np.ndarray | None = None
    category: str | None = None
    boxed: bool = False  # the complete object's bounding box is centred, faces +x and has a diagonal of 1
    box_size: np.ndarray | None = None  # (3,) extents of that box, if known
    unit: float | None = None  # length of one normalised unit, in scan units
    size_prior: SizePrior | None = None  # in scan units; overrides the model's
    ground: float | None = None  # the ground's z
    metres_per_unit: float | None = None  # metres per scan unit
    constraints: GroupConstraints = GroupConstraints()  # noqa: RUF009

    def to_frame(self, frame: SimilarityTransform) -> "Observation":
        """Return this observation transformed into `frame`, which must preserve the box axes if `boxed` is true."""
        sensor = None if self.sensor is None else frame.to_local(self.sensor)
        unit = None if self.unit is None else self.unit * frame.scale
        is_level = self.ground is not None and frame.axes[2, 2] > _MIN_TILT_COSINE
        ground = float(frame.to_local(np.array([*frame.centre[:2], self.ground]))[2]) if is_level else None
        return replace(self, points=frame.to_local(self.points), sensor=sensor, unit=unit, ground=ground)


def compute_normalisation(points: np.ndarray, axes: np.ndarray) -> SimilarityTransform:
    """Return the transform that centres and scales (N, 3) `points` by their box along `axes`, trimmed by 0.5%."""
    projections, trim_count = np.sort(axes @ points.T, axis=1), len(points) // 200
    low, high = projections[:, trim_count], projections[:, -1 - trim_count]
    return SimilarityTransform(axes, (low + high) / 2 @ axes, max(float(np.linalg.norm(high - low)), 1e-12))


def compute_network_frame(observation: Observation, model: Model, yaw: float = 0.0) -> SimilarityTransform:
    """Return the transform from `observation` to the network's input. `yaw`, in radians, applies unless it is boxed.

    Aligning the scan with the axes and mirroring it into one quadrant reduces the poses that the network must learn.
    """
    points = observation.points
    if model.frame != "scan":
        if not observation.boxed:
            raise ValueError("observation.boxed must be true unless model.frame is 'scan'")
        return SimilarityTransform(UPRIGHT["y"].T)
    if observation.boxed:
        frame = SimilarityTransform()
    else:
        initial_frame = compute_normalisation(points[:768], np.eye(3))
        frame = compute_normalisation(
            points, make_yaw_rotation(estimate_dominant_yaw(initial_frame.to_local(points[:768])) + yaw)
        )
    viewpoint = frame.to_local(points.mean(axis=0) if observation.sensor is None else observation.sensor)
    signs = np.array([1 if viewpoint[0] >= 0 or observation.boxed else -1, 1 if viewpoint[1] >= 0 else -1, 1])
    return replace(frame, axes=frame.axes * signs[:, None])


def make_inputs(observations: Sequence[Observation], model: Model) -> Inputs:
    """Batch `observations`, which must be in the network's frame, on `model.device`."""
    count = model.network.input_points
    clouds = []
    for points in (item.points for item in observations):
        if len(points) > count:
            points = points[sample_farthest_indices(points, count)]
        pad_with_zeros = model.padding == "zeros"
        clouds.append(
            np.pad(points, ((0, count - len(points)), (0, 0))) if pad_with_zeros else resize_points(points, count)
        )

    def stack_rows(rows: Sequence[object], dtype: type) -> torch.Tensor:
        return to_device(np.array(rows, dtype), model.device)

    hints = Hints(
        category=stack_rows([model.get_category_index(item.category) for item in observations], np.int64),
        sensor=stack_rows([_UNKNOWN if item.sensor is None else item.sensor for item in observations], np.float32),
        box_size=stack_rows(
            [_UNKNOWN if item.box_size is None else item.box_size for item in observations], np.float32
        ),
        boxed=stack_rows([item.boxed for item in observations], np.bool_),
        size_prior=stack_rows([_normalise_size_prior(item, model) for item in observations], np.float32),
        ground=stack_rows(
            [np.nan if item.ground is None or item.boxed else item.ground for item in observations], np.float32
        ),
    )
    return Inputs(stack_rows(clouds, np.float32), hints)


def _normalise_size_prior(observation: Observation, model: Model) -> tuple[float, float]:
    prior = observation.size_prior or model.get_size_prior(observation.category)
    if prior is None or observation.unit is None or observation.boxed:
        return np.nan, np.nan
    return prior.diagonal / observation.unit, prior.spread
