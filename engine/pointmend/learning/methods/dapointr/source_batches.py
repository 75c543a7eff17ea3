"""DAPoinTr's labelled source pairs, each matched to a target scan."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from pointmend.completion.observation import MAX_POINT_COUNT, Observation
from pointmend.geometry.frame import UPRIGHT
from pointmend.learning.data.pairs import Pair, PairBatch, PairSource, make_batch
from pointmend.networks.model import Model


@dataclass
class SourceBatches:
    """A `BatchFn` that returns the indices of random target scans and one source pair for each."""

    pairs: PairSource
    targets: list[Observation]  # only the conditioning is used, not the points
    model: Model  # on the CPU
    redraw_partials: bool

    def __call__(self, batch_size: int, rng: np.random.Generator) -> tuple[list[int], PairBatch]:
        indices = rng.choice(len(self.targets), batch_size, replace=batch_size > len(self.targets)).tolist()
        return indices, make_batch(
            [self._sample_matching_pair(self.targets[index], rng) for index in indices], self.model, rng
        )

    def _sample_matching_pair(self, target: Observation, rng: np.random.Generator) -> Pair:
        """Return a pair with the category and at most the conditioning of `target`, which must not reveal the
        domain."""
        index = self.model.get_category_index(target.category)
        matches = (
            name
            for name in self.pairs.categories
            if name == target.category or 0 <= index == self.model.get_category_index(name)
        )
        category = next(matches, None)
        while not (pair := self.pairs.sample_pair(rng, target.boxed, category)).upright:
            pass
        observation = pair.observation
        if self.redraw_partials and pair.category in ("lamp", "table"):
            observation = replace(observation, points=render_partial_view(pair.truth, rng), sensor=None)
        observation = replace(
            observation,
            category=target.category and pair.category,
            sensor=None if target.sensor is None else observation.sensor,
            boxed=observation.boxed and target.boxed,
            box_size=None if target.box_size is None else observation.box_size,
            # A unit of None disables the size prior. The model's prior is in the target's units.
            unit=observation.unit if observation.size_prior and self.model.get_size_prior(target.category) else None,
        )
        return pair._replace(observation=observation)


def render_partial_view(complete_points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the z-up `complete_points` that pass a 100 × 100 depth-buffer test from a random orthographic view."""
    rotation = Rotation.from_euler("zx", [rng.uniform(0, 2 * np.pi), rng.uniform(-np.pi / 2, np.pi / 2)])
    view_points = rotation.apply(complete_points @ UPRIGHT["y"])
    cells = np.clip((view_points[:, :2] + 1) * 50, 0, 99).astype(int) @ (100, 1)
    depth_buffer = np.full(100 * 100, np.inf)
    np.minimum.at(depth_buffer, cells, view_points[:, 2])
    return complete_points[view_points[:, 2] <= depth_buffer[cells] + 0.04][:MAX_POINT_COUNT]
