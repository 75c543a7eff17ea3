"""A scan and its user-provided metadata."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from pointmend.completion.instance_fusion.constraints import GroupConstraints
from pointmend.errors import PointmendError
from pointmend.formats.datasets.entry import ScanEntry
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import Up, get_axis_frame, make_upright_axes, resolve_up

_MIN_UP_COSINE = 0.85  # cosine
# The rank of a sampled shape, or "hedge" for the mean prediction, which has the lowest Chamfer distance.
Hypothesis = int | Literal["hedge"]


@dataclass(frozen=True, eq=False)
class Feedback:
    """User feedback on a completion. It supervises the next `rescan` run, and changes no completion."""

    approved: Cloud | None = None  # the complete object, as accepted or corrected
    empty: Cloud | None = None  # erased generated points, which mark free space
    rejected: bool = False


@dataclass(frozen=True, eq=False)
class Scan:
    cloud: Cloud
    name: str = "scan"  # for messages and tables
    category: str | None = None
    up: Up = "z"
    aligned: bool = False  # already in the canonical frame, which overrides `up`
    box: Box | None = None  # bounding box of the complete object, which overrides `up` and `aligned`
    truth: Cloud | None = None  # for scoring and display only
    feedback: Feedback = Feedback()
    ground: float | None = None  # coordinate of the ground plane along `up`, in the file's coordinates
    up_vector: np.ndarray | None = None  # a unit vector in the file's coordinates, which overrides `up`
    guess: Hypothesis = 0  # the hypothesis to complete it with; 0 is the best
    constraints: GroupConstraints = GroupConstraints()  # noqa: RUF009
    up_is_stated: bool = True  # False if `up` is only the default, which the estimate replaces for a tilted scan

    def __post_init__(self) -> None:
        if self.up not in get_args(Up):
            raise PointmendError(f"up must be one of {', '.join(get_args(Up))}, not {self.up!r}")
        if self.guess != "hedge" and not isinstance(self.guess, int | np.integer):
            raise PointmendError(f"guess must be a whole number or 'hedge', not {self.guess!r}")

    def with_stored_ground(self) -> "Scan":
        """Return the scan with the plane `cloud.ground` applied, unless `ground`, `up_vector` or `up` overrides it."""
        plane = self.cloud.ground
        if plane is None or self.ground is not None or self.up_vector is not None:
            return self
        if self.up != "auto" and plane[:3] @ self.axes[2] < _MIN_UP_COSINE:
            return self
        return replace(self, up_vector=plane[:3], ground=float(plane[3]))

    @property
    def needs_levelling(self) -> bool:
        return self.up == "auto" and self.up_vector is None

    @property
    def axes(self) -> np.ndarray:
        """(3, 3) rows of a frame whose z is up. Until the scan is levelled, "auto" counts as z."""
        return get_axis_frame(self.up) if self.up_vector is None else make_upright_axes(self.up_vector)

    @classmethod
    def from_entry(
        cls,
        entry: ScanEntry,
        *,
        category: str | None = None,
        up: Up | None = None,
        aligned: bool = False,
        with_truth: bool = False,
    ) -> "Scan":
        """Load `entry`. `category` overrides that of its directory, and `up` that of its format."""
        up, up_is_stated = resolve_up(up, entry.up), bool(up or entry.up)
        truth = entry.load_truth() if with_truth else None
        return cls(
            entry.load_cloud(),
            entry.name,
            category or entry.category,
            up,
            aligned or entry.aligned,
            truth=truth,
            up_is_stated=up_is_stated,
        )
