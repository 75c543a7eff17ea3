"""Readers for research datasets, which return scans in the canonical frame: y up, facing +x, diagonal 1."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pointmend.formats.cloud_conversion import build_cloud
from pointmend.formats.raw_data import FormatError, RawPointData, check_count, wrap_read_errors
from pointmend.formats.reading import read_mesh
from pointmend.formats.text.rows import load_rows
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import SimilarityTransform, make_yaw_rotation
from pointmend.geometry.surface import sample_surface_cloud

_PCL2PCL_AXES = np.array([[0.0, 0, -1], [0, 1, 0], [1, 0, 0]])  # (x, y, z) to (-z, y, x)
_PCL2PCL_SAMPLES = 20_480


def get_crn_array(file: Any, name: str) -> Any:
    """Return dataset `name` of the open HDF5 `file`. Links and external or virtual datasets raise `FormatError`."""
    import h5py

    if not isinstance(file.get(name, getlink=True), h5py.HardLink) or file[name].external or file[name].is_virtual:
        raise FormatError(f"is no CRN dataset: it does not hold the array '{name}'")
    return file[name]


def read_crn(path: Path, array: str, row: int) -> Cloud:
    with wrap_read_errors(path):
        return build_cloud(read_crn_points(path, array, row))


def read_crn_points(path: Path, array: str, row: int) -> RawPointData:
    import h5py

    with h5py.File(path, "r") as file:
        clouds = get_crn_array(file, array)
        if clouds.ndim != 3 or clouds.shape[2] != 3:
            raise FormatError(f"is no CRN dataset: '{array}' has the shape {clouds.shape}")
        check_count(clouds.shape[1])
        return RawPointData(list(clouds[row].T))


def _to_canonical(cloud: Cloud, transform: SimilarityTransform) -> Cloud:
    attributes = {name: getattr(cloud, name) for name in ("colors", "intensity", "dropped", "notes")}
    return Cloud(transform.to_local(cloud.world), **attributes)


def read_pcl2pcl_mesh(path: Path) -> Cloud:
    """Sample a pcl2pcl mesh. Its bounding box is extended to the floor at y = 0, because the legs may be occluded."""
    mesh = read_mesh(path)
    with wrap_read_errors(path):
        low, high = mesh.world.min(axis=0), mesh.world.max(axis=0)
        low[1] = 0
        samples = sample_surface_cloud(replace(mesh, colors=None), _PCL2PCL_SAMPLES, np.random.default_rng(0))
        return _to_canonical(
            samples, SimilarityTransform(_PCL2PCL_AXES, (low + high) / 2, float(np.linalg.norm(high - low)))
        )


def align_pcl2pcl_kitti(cloud: Cloud) -> Cloud:
    return _to_canonical(cloud, SimilarityTransform(_PCL2PCL_AXES))


def align_pcn_kitti(cloud: Cloud, path: Path) -> Cloud:
    """Align the PCN KITTI car in `path` by its box. This dataset normalises the box's length to 1, not its diagonal."""
    box_path = path.parent.parent / "bboxes" / f"{path.stem}.txt"
    with wrap_read_errors(box_path):
        corners = load_rows(box_path)
        if corners.shape != (8, 3) or not np.isfinite(corners).all() or (corners[3, :2] == corners[0, :2]).all():
            raise FormatError("does not hold the eight corners of a box")
    length_vector = corners[3] - corners[0]
    axes = make_yaw_rotation(np.arctan2(length_vector[1], length_vector[0]))[[0, 2, 1]]
    centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
    return _to_canonical(cloud, SimilarityTransform(axes, centre, float(np.hypot(*length_vector[:2]))))
