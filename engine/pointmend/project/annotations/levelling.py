"""Levelling of a scan on a user-picked floor plane."""

from dataclasses import replace

import numpy as np

from pointmend.errors import PointmendError
from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.cloud import Cloud, subsample_indices
from pointmend.geometry.frame import UPRIGHT, make_upright_axes
from pointmend.geometry.pca import compute_pca
from pointmend.project.annotations.records import FloorPlane, get_annotation
from pointmend.project.records import Edit
from pointmend.project.scans import Recipe

_INLIER_DISTANCE = 0.01  # as a fraction of the scan's bounding-box diagonal
_MIN_INLIER_FRACTION = 0.05  # below this, the plane rests on isolated contact points and is not refitted


def get_floor_plane(snapshot: Recipe) -> FloorPlane | None:
    """Return the picked floor plane, or None if an explicit up axis overrides it."""
    return (
        get_annotation(snapshot, FloorPlane) if snapshot.record.up == "auto" and not snapshot.record.aligned else None
    )


def get_upright_axes(snapshot: Recipe) -> np.ndarray:
    """Return the (3, 3) row axes of a z-up frame, from the floor plane or else from `snapshot.up`."""
    return make_upright_axes(np.array(floor.upward)) if (floor := get_floor_plane(snapshot)) else UPRIGHT[snapshot.up]


def make_level_edit(snapshot: Recipe, cloud: Cloud, picked_points: np.ndarray) -> Edit:
    """Return an edit that sets the floor through the (3, 3) `picked_points`; up is the side with the centroid."""
    points = cloud.points[subsample_indices(len(cloud), 50_000)] + (cloud.origin - picked_points[0])
    bbox_diagonal, edges = compute_diagonal(points), picked_points[1:] - picked_points[0]
    normal, plane_point = np.cross(*edges), np.zeros(3)
    if np.linalg.norm(normal) <= 0.02 * bbox_diagonal * np.linalg.norm(edges, axis=1).max():
        raise PointmendError("Those three points lie nearly on one line. Pick them further apart.")
    normal /= np.linalg.norm(normal)
    # Three points of a noisy floor give a tilted plane, so refit it to its inliers.
    for _ in range(3):
        inliers = points[np.abs((points - plane_point) @ normal) < _INLIER_DISTANCE * bbox_diagonal]
        if len(inliers) >= max(_MIN_INLIER_FRACTION * len(points), 30):
            pca = compute_pca(inliers)
            plane_point, normal = pca.centroids, pca.normals
    normal *= 1 if ((points - plane_point) @ normal).mean() >= 0 else -1
    x, y, z = normal.tolist()
    edit = Edit("Level on the floor").put_record(
        snapshot.name, FloorPlane((x, y, z), float((plane_point + picked_points[0]) @ normal))
    )
    return edit.put_record(snapshot.name, replace(snapshot.record, up="auto", aligned=False))


def make_auto_up_edit(snapshot: Recipe) -> Edit:
    """Return an edit that removes the floor plane and sets `up` to "auto"."""
    edit = Edit("Set up axis").put_record(snapshot.name, replace(snapshot.record, up="auto", aligned=False))
    return edit.remove_record(FloorPlane, snapshot.name)
