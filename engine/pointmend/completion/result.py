"""The result of the completion pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import SimilarityTransform


class Flag(IntEnum):
    MEASURED = 0
    GENERATED = 1
    REJECTED = 2


@dataclass(frozen=True, eq=False)
class Completion:
    """A scan's points in their original order, followed by the generated points. All clouds share the scan's origin."""

    everything: Cloud  # rejected points included
    flags: np.ndarray  # (N,) uint8 of Flag
    point_uncertainty: np.ndarray  # (N,) float32 expected distance to the true surface; 0 for the scan's points
    uncertainty: float  # summary for the scan, as a fraction of the bounding-box diagonal
    raw: Cloud  # the network's fine output
    coarse: Cloud  # the network's coarse output
    category: str | None  # as provided, or else as predicted; None if the prediction is uncertain
    category_predicted: bool
    frame: SimilarityTransform  # from the file's coordinates to the network's
    up: np.ndarray  # (3,) unit vector, upward in the file's coordinates
    looks_tilted: bool = False  # the network classifies the scan as not upright for the specified up axis
    front: np.ndarray | None = None  # (3,) unit vector in the file's coordinates, if the model predicts it
    ground: float | None = None  # coordinate of the ground plane along `up`, if known
    odds: Mapping[str, float] = field(default_factory=dict)  # class probabilities, in descending order
    too_sparse: bool = False  # too few input points: the completion is mostly the model's prior
    borrowed: np.ndarray | None = None  # (N,) mask of the generated points that come from a template's measured points
    lenders: tuple[str, ...] = ()  # names of the template's source scans, by descending contribution
    was_levelled: bool = False  # the scan had no stated up axis and was clearly tilted, so `up` is an estimate

    @property
    def cautions(self) -> list[str]:
        """User-facing warnings, each a predicate whose subject is the scan's name."""
        conditions = {
            "seems to be tilted or on its side; give its up axis, or have it worked out (--up auto)": self.looks_tilted,
            "is tilted, so it was completed about an estimated up axis; give --up z to prevent that": self.was_levelled,
            "has so few points that its completion is mostly the model's guess": self.too_sparse,
        }
        return [warning for warning, applies in conditions.items() if applies]

    @property
    def most_probable_category(self) -> str | None:
        """`category`, or the most probable one if the prediction is uncertain."""
        return self.category or next(iter(self.odds), None)

    @property
    def keep_mask(self) -> np.ndarray:
        """(N,) mask of the measured and generated points."""
        return self.flags != Flag.REJECTED

    @property
    def cloud(self) -> Cloud:
        """The measured and generated points: the default input of export and meshing."""
        return self.everything.select_points(self.keep_mask)
