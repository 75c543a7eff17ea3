"""Labelled training data: partial scans with their complete shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy.spatial.transform import Rotation
from torch import Tensor

from pointmend.completion.observation import MAX_POINT_COUNT, Observation, compute_network_frame, make_inputs
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import SimilarityTransform, make_yaw_rotation
from pointmend.geometry.sampling import resize_points, sample_surface, voxel_downsample_indices
from pointmend.networks.base import Inputs
from pointmend.networks.model import Model, SizePrior
from pointmend.networks.tensors import to_device
from pointmend.synthesis.deform import rotate_randomly
from pointmend.synthesis.library import LIDAR_FRACTIONS, LabelledMesh, ShapeLibrary
from pointmend.synthesis.noisy_scan import simulate_training_scan
from pointmend.synthesis.sensors import make_look_at_axes, simulate_scan

TRUTH_POINT_COUNT = 3072
_YAW_INVARIANT_CATEGORIES = ("lamp", "other")
_CATEGORIES_WITHOUT_FRONT = (*_YAW_INVARIANT_CATEGORIES, "bathtub", "building", "table")
_ELEVATED_PROBABILITIES = {"lamp": 0.6, "other": 0.5, "cabinet": 0.2}  # on furniture, or suspended
_MIN_UPRIGHT_COSINE = 0.96
_CUBE_ROTATIONS = Rotation.create_group("O").as_matrix()
_NON_UPRIGHT_ROTATIONS = _CUBE_ROTATIONS[_CUBE_ROTATIONS[:, 2, 2] < 0.5]


class Pair(NamedTuple):
    observation: Observation
    truth: np.ndarray  # (n, 3) float32 in random order, in the observation's coordinates
    category: str | None  # set even if `observation.category` is None
    upright: bool = True
    front: np.ndarray | None = None  # (3,) facing direction; None if the object has no front
    completeness_weight: float = 0.0  # extra coverage weight for a pseudo-label, which may underestimate the object
    up: np.ndarray | None = None  # (3,) unit vector; None if unknown, or if the object has no upright pose

    def to_frame(self, frame: SimilarityTransform) -> "Pair":
        front = None if self.front is None else frame.axes @ self.front
        up = None if self.up is None else frame.axes @ self.up
        return self._replace(
            observation=self.observation.to_frame(frame), truth=frame.to_local(self.truth), front=front, up=up
        )


class PairSource(Protocol):
    @property
    def categories(self) -> tuple[str, ...]: ...

    def sample_pair(self, rng: np.random.Generator, boxed: bool, category: str | None = None) -> Pair:
        """Return a random pair, of `category` if provided. With `boxed`, it is in the complete shape's frame."""
        ...


@dataclass
class SimulatedPairs:
    """Pairs from a new simulated scan of a library shape per sample."""

    library: ShapeLibrary
    clean: bool = False  # only noiseless, unoccluded, aligned depth views, as the published networks were trained on

    @property
    def categories(self) -> tuple[str, ...]:
        return self.library.categories

    def sample_pair(self, rng: np.random.Generator, boxed: bool, category: str | None = None) -> Pair:
        mesh, category = self.library.sample_shape(rng, category)
        if self.clean:
            points, truth = simulate_scan(mesh, "depth", rng, corrupt=False).points, _sample_truth(mesh, rng)
            pair = Pair(Observation(points[:MAX_POINT_COUNT], None, category, boxed=True), truth, category)
            return _randomise_box_yaw(pair, rng) if category in _YAW_INVARIANT_CATEGORIES else pair
        randomly_oriented = category == "other" and rng.random() < 0.18
        mesh = rotate_randomly(mesh, rng) if randomly_oriented else mesh
        (points, sensor), exterior = simulate_training_scan(LabelledMesh(mesh, category), rng)
        half_extents, boxed = mesh.vertices.max(axis=0), boxed or rng.random() < 0.15
        elevation = (rng.random() < _ELEVATED_PROBABILITIES.get(category, 0.03)) * np.exp(rng.uniform(-1.6, 1.4))
        observation = Observation(
            points[:MAX_POINT_COUNT],
            sensor if rng.random() < (0.35 if boxed else 0.75) else None,
            self._sample_category_hint(category, rng),
            boxed,
            2 * half_extents * rng.normal(1, 0.015, 3) if boxed and rng.random() < 0.4 else None,
            unit=1,
            size_prior=_sample_size_prior(rng) if rng.random() < 0.33 else None,
            ground=rng.normal(-half_extents[2] - elevation, 0.008) if rng.random() < 0.33 else None,
        )
        front = None if category in _CATEGORIES_WITHOUT_FRONT else np.array([1.0, 0, 0])
        pair = Pair(observation, _sample_truth(mesh, rng) if exterior is None else exterior, None, front=front)
        if not randomly_oriented:
            pair = pair._replace(category=category, up=np.array([0.0, 0, 1]))
        return _randomise_box_yaw(pair, rng) if boxed else _randomise_pose(pair, sensor, rng)

    def _sample_category_hint(self, category: str, rng: np.random.Generator) -> str | None:
        """Return `category`, None, or sometimes "other", under which users also file objects of known categories."""
        choice = rng.random()
        if choice < 0.07 and category not in LIDAR_FRACTIONS and "other" in self.categories:
            return "other"
        return category if choice < 0.68 else None


def _sample_truth(mesh: Mesh, rng: np.random.Generator) -> np.ndarray:
    # Voxel downsampling keeps duplicate and overlapping surfaces from being weighted twice.
    truth = sample_surface(mesh, 5000, rng)
    return truth[voxel_downsample_indices(truth, 0.011)]


def _sample_size_prior(rng: np.random.Generator) -> SizePrior:
    """Return a random size prior for a shape with diagonal 1, which is an outlier of it with probability 0.04."""
    log_std = np.exp(rng.uniform(np.log(0.03), np.log(0.2)))
    return SizePrior(np.exp(rng.normal(0, log_std if rng.random() < 0.96 else 0.4)), log_std)


def _randomise_box_yaw(pair: Pair, rng: np.random.Generator) -> Pair:
    """Randomly rotate a boxed `pair` by a multiple of 90°, since a box's yaw need not match the object's front."""
    if rng.random() > (0.7 if pair.category in (*_YAW_INVARIANT_CATEGORIES, None) else 0.05):
        return pair
    axes, extents = make_yaw_rotation(rng.integers(1, 4) * np.pi / 2), pair.observation.box_size
    rotated = replace(pair.observation, box_size=None if extents is None else np.abs(axes @ extents))
    return pair._replace(observation=rotated).to_frame(SimilarityTransform(axes))


def _randomise_pose(pair: Pair, sensor: np.ndarray | None, rng: np.random.Generator) -> Pair:
    """Apply a random yaw, and sometimes a small tilt, the rotation of a camera at `sensor`, or a large rotation."""
    axes, choice = make_yaw_rotation(rng.uniform(0, 2 * np.pi)), rng.random()
    if choice < 0.1:
        axes = Rotation.from_rotvec(rng.normal(0, 0.04, 3)).as_matrix() @ axes
    elif choice < 0.125 and sensor is not None:
        right, camera_up, forward = make_look_at_axes(sensor)
        axes = np.array([right, forward, camera_up] if rng.random() < 0.6 else [right, -camera_up, forward])
    elif choice > 0.965 and pair.up is not None:
        tilt = Rotation.from_euler("zx", [rng.uniform(0, 360), rng.uniform(20, 180)], degrees=True).as_matrix()
        axes = axes @ (
            tilt if rng.random() < 0.3 else _NON_UPRIGHT_ROTATIONS[rng.integers(len(_NON_UPRIGHT_ROTATIONS))]
        )
    if axes[2, 2] < _MIN_UPRIGHT_COSINE:
        pair = pair._replace(observation=replace(pair.observation, ground=None), upright=pair.up is None, front=None)
    return pair.to_frame(SimilarityTransform(axes))


@dataclass
class StoredPairs:
    """User-provided pairs, sampled with random point order and mirroring."""

    pairs: Sequence[Pair]

    def __post_init__(self) -> None:
        self._by_category: dict[str, list[Pair]] = {}
        for pair in self.pairs:
            if pair.category:
                self._by_category.setdefault(pair.category, []).append(pair)

    @property
    def categories(self) -> tuple[str, ...]:
        return tuple(sorted(self._by_category))

    def sample_pair(self, rng: np.random.Generator, boxed: bool, category: str | None = None) -> Pair:
        candidates = self.pairs if category is None else self._by_category[category]
        pair = candidates[int(rng.integers(len(candidates)))]
        shuffled = replace(pair.observation, points=rng.permutation(pair.observation.points))
        pair = pair._replace(observation=shuffled, truth=rng.permutation(pair.truth))
        return pair.to_frame(SimilarityTransform(np.diag([1.0, rng.choice((-1, 1)), 1])))


class PairLabels(NamedTuple):
    category: Tensor  # (B,) index into `model.categories`; their count if not upright; -1 if unknown
    front: Tensor  # (B, 2) NaN when unknown
    completeness_weight: Tensor  # (B,) as in Pair
    up: Tensor  # (B, 3) NaN when unknown


class PairBatch(NamedTuple):
    inputs: Inputs
    truth: Tensor  # (B, N, 3) in the network's frame
    labels: PairLabels


def make_batch(pairs: Sequence[Pair], model: Model, rng: np.random.Generator) -> PairBatch:
    """Batch `pairs` in the network's frame, each with a random yaw of 0° or 90° plus noise."""
    yaws = rng.integers(2, size=len(pairs)) * np.pi / 2 + rng.normal(0, 0.015, len(pairs))
    pairs = [
        pair.to_frame(compute_network_frame(pair.observation, model, yaw))
        for pair, yaw in zip(pairs, yaws, strict=True)
    ]
    point_count = TRUTH_POINT_COUNT if model.frame == "scan" else MAX_POINT_COUNT
    truth = to_device(np.stack([resize_points(pair.truth, point_count) for pair in pairs]), model.device)
    labels = [model.get_category_index(pair.category) if pair.upright else len(model.categories) for pair in pairs]
    inputs = make_inputs([pair.observation for pair in pairs], model)
    fronts = [(np.nan, np.nan) if pair.front is None else pair.front[:2] for pair in pairs]
    arrays = (
        np.array(labels, np.int64),
        np.array(fronts, np.float32),
        np.array([pair.completeness_weight for pair in pairs], np.float32),
        np.array([np.full(3, np.nan) if pair.up is None else pair.up for pair in pairs], np.float32),
    )
    return PairBatch(inputs, truth, PairLabels(*to_device(arrays, model.device)))


def sample_batch(
    source: PairSource, model: Model, batch_size: int, rng: np.random.Generator, boxed: bool = False
) -> PairBatch:
    return make_batch([source.sample_pair(rng, boxed or model.frame != "scan") for _ in range(batch_size)], model, rng)
