"""The state of an adapted model besides its weights: templates and the point filter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pointmend.geometry.registration.oriented_cloud import OrientedPointCloud
from pointmend.geometry.registration.range_images import IMAGE_SIZE, RangeImages
from pointmend.networks.point_filter import PointFilter


@dataclass(frozen=True, eq=False)
class Template:
    """A shape fused from several scans, upright and in scan units."""

    category: str | None
    members: tuple[str, ...]  # the scans' names
    surface: OrientedPointCloud  # their fused points
    member_indices: np.ndarray  # (N,) index into `members` for each point of `surface`
    fill: np.ndarray  # (M, 3) float32 generated points in unobserved regions
    fill_errors: np.ndarray  # (M,) float32 expected distance of each to the true surface
    must_link_keys: tuple[str, ...] = ()  # the members' `GroupConstraints.joined` keys

    @property
    def complete_points(self) -> np.ndarray:
        return np.concatenate([self.surface.points, self.fill])


@dataclass(frozen=True, eq=False)
class AdaptationState:
    templates: tuple[Template, ...] = ()
    point_filter: PointFilter | None = None  # None if the sensor produces no outliers

    def __bool__(self) -> bool:
        return bool(self.templates or self.point_filter)

    def __deepcopy__(self, _: object) -> "AdaptationState":
        return self

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return a JSON-serialisable description and named arrays."""
        arrays, entries = dict[str, np.ndarray](), []
        for index, template in enumerate(self.templates):
            surface = template.surface
            values = (
                surface.points,
                surface.normals,
                *surface.images,
                template.member_indices,
                template.fill,
                template.fill_errors,
            )
            arrays |= {f"template/{index}/{name}": array for name, array in zip(_ARRAY_NAMES, values, strict=True)}
            entries.append(
                [template.category, template.members, template.must_link_keys, surface.noise, surface.spacing]
            )
        if self.point_filter:
            arrays |= self.point_filter.to_arrays()
        return {"templates": entries, "filter": len(self.point_filter.layers) if self.point_filter else 0}, arrays

    @classmethod
    def from_arrays(cls, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "AdaptationState":
        """Invert `to_arrays`.

        Raise KeyError, TypeError or ValueError if `description` and `arrays` are inconsistent.
        """
        templates = []
        for index, (category, members, must_link_keys, noise, spacing) in enumerate(description["templates"]):
            values = [arrays[f"template/{index}/{name}"] for name in _ARRAY_NAMES]
            _validate_template(values, len(members))
            if not all(isinstance(name, str) for name in (category or "", *members, *must_link_keys)):
                raise TypeError("a template's category, member or key is not a string")
            if not (0 <= noise < np.inf and 0 < spacing < np.inf):
                raise ValueError("a template's noise or spacing is out of range")
            points, normals, cameras, depths, member_indices, fill, errors = values
            surface = OrientedPointCloud(points, normals, RangeImages(cameras, depths), float(noise), float(spacing))
            templates.append(
                Template(category, tuple(members), surface, member_indices, fill, errors, tuple(must_link_keys))
            )
        layer_count = description["filter"]
        return cls(tuple(templates), PointFilter.from_arrays(arrays, layer_count) if layer_count else None)


_ARRAY_NAMES = ("points", "normals", "cameras", "depths", "owners", "fill", "fill_errors")


def _validate_template(values: list[np.ndarray], member_count: int) -> None:
    """Raise ValueError on invalid shapes, values or indices, since compiled kernels do no bounds checks."""
    points, _, cameras, _, member_indices, fill, _ = values
    n, v, m = len(points), len(cameras), len(fill)
    shapes = [(n, 3), (n, 3), (v, 3, 4), (v, IMAGE_SIZE, IMAGE_SIZE), (n,), (m, 3), (m,)]
    is_valid = [array.shape for array in values] == shapes and all(np.isfinite(array).all() for array in values)
    dtypes = [array.dtype for array in values if array is not member_indices]
    is_valid = is_valid and member_indices.dtype.kind == "i" and all(dtype == np.float32 for dtype in dtypes)
    if not (
        is_valid and np.ptp(points, axis=0).any() and 0 <= member_indices.min() <= member_indices.max() < member_count
    ):
        raise ValueError("a template's arrays have invalid shapes, dtypes, values or member indices")
