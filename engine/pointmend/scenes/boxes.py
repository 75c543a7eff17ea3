"""The amodal box of an object, from its completion."""

import numpy as np

from pointmend.completion.result import Completion, Flag
from pointmend.geometry.box import Box, compute_bounds, compute_min_upright_box
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.scene.box_fitting import fit_completion_box, move_box_face, rotate_box_axes
from pointmend.networks.categories import resolve_category
from pointmend.scenes.classes import TRIM_FRACTION, get_dimension_range, is_plausible

_MAX_GROUND_OFFSET = 0.5  # up to which a box is extended to the ground, as a fraction of its height
_VEHICLES = ("car", "truck", "cycle")  # whose length is along their heading


def compute_object_box(completion: Completion, reference: Box | None = None) -> Box:
    """Return the upright box of `completion`, with x towards its front, or closest to the x axis of `reference`."""
    world, flags = completion.everything.world, completion.flags
    box = fit_completion_box(world[flags == Flag.MEASURED], world[flags == Flag.GENERATED], completion.up, reference)
    if reference is None and completion.front is not None:
        box = max(
            (rotate_box_axes(box, quarters) for quarters in range(4)),
            key=lambda candidate: candidate.axes[0] @ completion.front,
        )
    if completion.ground is not None:
        ground_offset = float(box.centre @ completion.up - box.size[2] / 2 - completion.ground)
        box = move_box_face(box, 2, -1, ground_offset) if ground_offset < _MAX_GROUND_OFFSET * box.size[2] else box
    return box


def clamp_box_dimensions(box: Box, category: str | None, measured: Cloud, metres_per_unit: float) -> Box:
    """Return `box` with dimensions that are plausible for `category`, still around the `measured` points.

    The bottom face is fixed, and the box grows away from the sensor. It is unchanged if the points exceed the maximum.
    """
    if (dimensions := get_dimension_range(category)) is None:
        return box
    local = (measured.world - box.centre) @ box.axes.T
    if not is_plausible(category, compute_min_upright_box(local, TRIM_FRACTION).size * metres_per_unit):
        return box
    dimensions, bounds = dimensions / metres_per_unit, compute_bounds(local, TRIM_FRACTION)
    extents = bounds[1] - bounds[0]
    if resolve_category(category) not in _VEHICLES:
        dimensions = dimensions if box.size[0] >= box.size[1] else dimensions[:, [1, 0, 2]]
    elif extents[1] > max(extents[0], dimensions[1, 1]):
        box = rotate_box_axes(box)
        bounds = compute_bounds((measured.world - box.centre) @ box.axes.T, TRIM_FRACTION)
    size = box.size.clip(*dimensions)
    growth = size - box.size
    sensor = np.zeros(3) if measured.sensor is None else box.axes @ (measured.sensor - box.centre)
    offset = -np.sign(sensor) * (np.abs(sensor) > box.size / 2) * growth / 2
    # Keep the measured interval inside, or centred if it is the longer one.
    slack = np.maximum(size - (bounds[1] - bounds[0]), 0) / 2
    offset = np.where(growth < 0, offset.clip(bounds.mean(axis=0) - slack, bounds.mean(axis=0) + slack), offset)
    offset[2] = growth[2] / 2
    return Box(box.centre + offset @ box.axes, size, box.axes)
