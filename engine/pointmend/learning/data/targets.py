"""Target scans, reduced to the data that adaptation needs: about 25 kB each."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pointmend.completion.instance_fusion.constraints import GroupConstraints
from pointmend.completion.observation import Observation
from pointmend.completion.scan import Scan
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import SimilarityTransform
from pointmend.geometry.metrics import downsample_cloud
from pointmend.learning.runs.directory import UNCATEGORISED

_VALIDATION_FRACTION = 0.2
_MAX_VALIDATION_COUNT = 32
_MIN_COUNT_TO_SPLIT = 10


@dataclass(frozen=True, eq=False)
class Target:
    """An unlabelled scan. All points are in the observation's coordinates."""

    name: str
    observation: Observation
    approved: np.ndarray | None = None  # as in Feedback
    empty: np.ndarray | None = None
    rejected: bool = False

    @classmethod
    def from_scan(cls, scan: Scan, observation: Observation, world_to_normalised: SimilarityTransform) -> "Target":
        def normalise_cloud(cloud: Cloud | None) -> np.ndarray | None:
            return (
                None if cloud is None or not len(cloud) else downsample_cloud(world_to_normalised.to_local(cloud.world))
            )

        feedback = scan.feedback
        approved, empty = normalise_cloud(feedback.approved), normalise_cloud(feedback.empty)
        return cls(scan.name, observation, approved, empty, feedback.rejected)

    @property
    def constraints(self) -> GroupConstraints:
        return self.observation.constraints

    @property
    def category(self) -> str:
        return self.observation.category or UNCATEGORISED

    @property
    def name_hash(self) -> int:
        """CRC-32 of `name`: a sort key that gives the same subsets for every method and seed."""
        return zlib.crc32(self.name.encode(errors="replace"))

    @property
    def is_reviewed(self) -> bool:
        return self.approved is not None or self.empty is not None


@dataclass(frozen=True)
class Targets:
    """The training scans of an adaptation method."""

    scans: Sequence[Target]

    def __len__(self) -> int:
        return len(self.scans)

    def sample_indices(self, count: int, rng: np.random.Generator) -> list[int]:
        """Return `count` random indices, without replacement if there are enough scans."""
        return rng.choice(len(self), count, replace=count > len(self)).tolist()


def split_targets(targets: Sequence[Target]) -> tuple[list[Target], list[Target]]:
    """Return (training, validation) targets. A category with fewer than `_MIN_COUNT_TO_SPLIT` scans is in both.

    Approved scans are also in both: only they expose errors that the source model makes on the unmasked scan too.
    """
    train_targets, validation_targets = [], []
    for category in sorted({target.category for target in targets}):
        members = sorted(
            (target for target in targets if target.category == category),
            key=lambda target: (target.is_reviewed, target.constraints.joined is not None, target.name_hash),
        )
        held_out_count = (
            min(_MAX_VALIDATION_COUNT, round(len(members) * _VALIDATION_FRACTION))
            if len(members) >= _MIN_COUNT_TO_SPLIT
            else 0
        )
        train_targets += [target for rank, target in enumerate(members) if rank >= held_out_count or target.is_reviewed]
        approved = [target for target in members[held_out_count:] if held_out_count and target.approved is not None]
        validation_targets += members[: held_out_count or None] + approved[:_MAX_VALIDATION_COUNT]
    return train_targets, validation_targets
