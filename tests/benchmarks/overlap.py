"""Oriented box IoU for tests and benchmarks."""

from manifold3d import Manifold


def compute_box_iou(first, second):
    """Return the volumetric intersection over union of two oriented boxes."""
    first_hull, second_hull = (Manifold.hull_points(box.corners - first.centre) for box in (first, second))
    intersection = (first_hull ^ second_hull).volume()
    return intersection / (first.size.prod() + second.size.prod() - intersection)
