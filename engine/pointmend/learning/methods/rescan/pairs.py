"""Rescan's training pairs: generated or estimated shapes, scanned with the calibrated sensor model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pointmend.completion.observation import MAX_POINT_COUNT, Observation
from pointmend.completion.outlier_filter import remove_outliers
from pointmend.completion.priors import NO_PRIOR
from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import SimilarityTransform, make_yaw_rotation
from pointmend.geometry.sampling import sample_surface, voxel_downsample_indices
from pointmend.learning.data.pairs import Pair, PairSource, SimulatedPairs
from pointmend.learning.methods.rescan.config import RescanConfig
from pointmend.learning.methods.rescan.reference_shapes import ReferenceShape
from pointmend.learning.methods.rescan.target_statistics import CategoryStatistics
from pointmend.learning.sensor.model import SensorModel
from pointmend.networks.categories import list_spellings, resolve_category
from pointmend.networks.point_filter import PointFilter
from pointmend.synthesis import corruptions
from pointmend.synthesis.library import LabelledMesh, ShapeLibrary
from pointmend.synthesis.noisy_scan import simulate_noisy_scan
from pointmend.synthesis.sensors import make_look_at_axes
from pointmend.synthesis.shapes import GENERATORS

_REPLAY_FRACTION = 0.12  # of pairs from the source distribution, to prevent forgetting other sensors and poses
# Maximum probability of each shape source, given that no earlier source was selected.
_MAX_REVIEWED, _MAX_TEMPLATE, _MAX_SOURCE, _MAX_PSEUDO_LABEL = 0.6, 0.8, 0.6, 0.5
_PROBABILITY_PER_SHAPE = 0.12  # keeps a few shapes from dominating their category
_SIZE_PRIOR_PROBABILITY = 0.7
_MIN_POINTS_TO_OCCLUDE = 40
# (simulated_fraction, mean_occlusions) for pseudo-labels. Their far side is unreliable, so favour real scans.
_PSEUDO_LABEL_SAMPLING = 0.3, 1.4


class _SamplingOptions(NamedTuple):
    """Parameters for sampling a pair from a `ReferenceShape`."""

    max_log_scale: float
    simulated_fraction: float  # the other pairs use real scans
    mean_occlusions: float = 0.5  # per real scan; at most 2
    completeness_weight: float = 0.0  # as in Pair


@dataclass
class RescanPairs:
    category_stats: Sequence[CategoryStatistics]
    sensor: SensorModel | None
    known_sensor_fraction: float
    point_filter: PointFilter | None
    source: PairSource | None
    config: RescanConfig

    def __post_init__(self) -> None:
        weights = np.sqrt([stats.scan_count for stats in self.category_stats])
        self._category_probabilities = weights / weights.sum()
        self._generated = SimulatedPairs(ShapeLibrary(generated=list(GENERATORS)))

    @property
    def categories(self) -> tuple[str, ...]:
        return tuple(stats.name for stats in self.category_stats if stats.name)

    def sample_pair(self, rng: np.random.Generator, boxed: bool, category: str | None = None) -> Pair:
        stats = self.category_stats[rng.choice(len(self.category_stats), p=self._category_probabilities)]
        generator = str(rng.choice(stats.generators))
        if rng.random() < _REPLAY_FRACTION:
            return self._generated.sample_pair(rng, boxed, generator if rng.random() < 0.5 else None)
        boxed = boxed or rng.random() < stats.boxed_fraction

        def should_sample(max_probability: float, count: int, weight: float) -> bool:
            return rng.random() < min(max_probability, count * max(_PROBABILITY_PER_SHAPE, weight / stats.scan_count))

        max_log_scale, simulated_fraction = self.config.stretch, self.config.rescan_share
        if should_sample(_MAX_REVIEWED, len(stats.reviewed_shapes), 8):
            return self._sample_from_shapes(
                stats.reviewed_shapes, _SamplingOptions(max_log_scale, simulated_fraction), stats, boxed, rng
            )
        if stats.fused_shapes and rng.random() < _MAX_TEMPLATE * stats.fused_fraction:
            return self._sample_from_shapes(
                stats.fused_shapes, _SamplingOptions(0, simulated_fraction), stats, boxed, rng
            )
        if self.source and (names := self._find_source_categories(stats, generator)) and rng.random() < _MAX_SOURCE:
            name = names[int(rng.integers(len(names)))]
            if isinstance(self.source, SimulatedPairs):
                return self._sample_from_mesh(
                    self.source.library.sample_shape(rng, name).mesh, generator, stats, boxed, rng
                )
            return self.source.sample_pair(rng, boxed, name)
        if should_sample(1 if generator == "other" else _MAX_PSEUDO_LABEL, len(stats.pseudo_labels), 1):
            completeness_weight = self.config.recall / (1 if generator == "other" else 3)
            return self._sample_from_shapes(
                stats.pseudo_labels,
                _SamplingOptions(max_log_scale, *_PSEUDO_LABEL_SAMPLING, completeness_weight),
                stats,
                boxed,
                rng,
            )
        return self._sample_from_mesh(
            self._generated.library.sample_shape(rng, generator).mesh, generator, stats, boxed, rng
        )

    def _find_source_categories(self, stats: CategoryStatistics, generator: str) -> Sequence[str | None]:
        """Return the categories of `source` that match `stats`; [None], meaning any, if none matches a target
        category."""
        assert self.source is not None

        def match_categories(name: str | None, generator: str | None) -> list[str]:
            available = self.source.categories if self.source else ()
            return [
                candidate
                for candidate in available
                if list_spellings(candidate)[1] == list_spellings(name)[1]
                or (generator != "other" and generator and resolve_category(candidate) == generator)
            ]

        if any(
            match_categories(stats.name, resolve_category(stats.name)) for stats in self.category_stats if stats.name
        ):
            return match_categories(stats.name, generator)
        return [None]

    def _sample_from_mesh(
        self, mesh: Mesh, generator: str, stats: CategoryStatistics, boxed: bool, rng: np.random.Generator
    ) -> Pair:
        truth = sample_surface(mesh, 5000, rng)
        observation = self._simulate_scan(LabelledMesh(mesh, generator), stats, rng)
        return _add_conditioning(
            Pair(observation, truth[voxel_downsample_indices(truth, 0.011)], generator), stats, boxed, rng
        )

    def _sample_from_shapes(
        self,
        shapes: Sequence[ReferenceShape],
        options: _SamplingOptions,
        stats: CategoryStatistics,
        boxed: bool,
        rng: np.random.Generator,
    ) -> Pair:
        shape = shapes[int(rng.integers(len(shapes)))]
        factors = np.exp(rng.uniform(-options.max_log_scale, options.max_log_scale, 3))
        factors = (factors / compute_diagonal(shape.points * factors)).astype(np.float32)
        if rng.random() < options.simulated_fraction:
            mesh = Mesh(shape.mesh.vertices * factors, shape.mesh.faces)
            observation = self._simulate_scan(LabelledMesh(mesh, "other"), stats, rng)
        else:
            observation = _augment_scan(
                shape.scans[int(rng.integers(len(shape.scans)))], factors, options.mean_occlusions, rng
            )
        truth = rng.permutation(shape.points) * factors
        return _add_conditioning(
            Pair(
                replace(observation, unit=shape.diagonal), truth, None, completeness_weight=options.completeness_weight
            ),
            stats,
            boxed,
            rng,
        )

    def _simulate_scan(self, shape: LabelledMesh, stats: CategoryStatistics, rng: np.random.Generator) -> Observation:
        if self.sensor is None or rng.random() >= self.known_sensor_fraction:
            diagonal = (
                stats.size_prior.diagonal * np.exp(rng.normal(0, stats.size_prior.spread)) if stats.size_prior else 1
            )
            return Observation(simulate_noisy_scan(shape, rng).points[:MAX_POINT_COUNT], unit=diagonal)
        view = self.sensor.sample_view(stats.name, rng)
        points, position, _ = self.sensor.simulate_scan(shape.mesh, view, rng)
        ground = rng.normal(shape.mesh.vertices[:, 2].min(), 0.008) if view.has_ground else None
        return remove_outliers(Observation(points, position, unit=view.diagonal, ground=ground), self.point_filter)


def _augment_scan(
    scan: Observation, factors: np.ndarray, mean_occlusions: float, rng: np.random.Generator
) -> Observation:
    """Return `scan` scaled by `factors`, with up to two occlusions, `mean_occlusions` on average."""
    points, sensor = rng.permutation(scan.points) * factors, None if scan.sensor is None else scan.sensor * factors
    for _ in range(rng.binomial(2, mean_occlusions / 2) if len(points) > _MIN_POINTS_TO_OCCLUDE else 0):
        points = corruptions.occlude_points(
            points, make_look_at_axes(rng.normal(size=3) if sensor is None else sensor + 1e-9), rng
        )
    return Observation(points, sensor, ground=None if scan.ground is None else scan.ground * float(factors[2]))


def _add_conditioning(pair: Pair, stats: CategoryStatistics, boxed: bool, rng: np.random.Generator) -> Pair:
    """Return `pair` with the conditioning of the category in `stats`, and a random yaw unless `boxed`."""
    size_prior = stats.size_prior if stats.size_prior and rng.random() < _SIZE_PRIOR_PROBABILITY else NO_PRIOR
    pair = pair._replace(observation=replace(pair.observation, category=stats.name, boxed=boxed, size_prior=size_prior))
    return pair if boxed else pair.to_frame(SimilarityTransform(make_yaw_rotation(rng.uniform(0, 2 * np.pi))))
