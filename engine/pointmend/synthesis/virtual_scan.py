"""Virtual scans of a mesh in world coordinates, with their ground truth."""

import numpy as np

from pointmend.geometry.cloud import Cloud, Mesh, split_origin
from pointmend.geometry.frame import UPRIGHT, SimilarityTransform, make_yaw_rotation
from pointmend.geometry.metrics import downsample_cloud
from pointmend.geometry.sampling import sample_surface
from pointmend.synthesis.deform import normalise_mesh
from pointmend.synthesis.sensors import Sensor, simulate_scan


def simulate_scan_pair(
    mesh: Mesh, sensor: Sensor, rng: np.random.Generator, *, up: str = "z", aligned: bool = False, corrupt: bool = True
) -> tuple[Cloud, Cloud]:
    """Return a scan of `mesh` and 2,048 uniform points of its complete surface.

    Both are z up, at a random yaw, in the mesh's units and resting on z = 0; or in the canonical frame if `aligned`.
    """
    upright, _ = split_origin(mesh.vertices @ UPRIGHT[up].T)
    extents, shape = np.ptp(upright, axis=0), normalise_mesh(Mesh(upright, mesh.faces))
    transform = SimilarityTransform(UPRIGHT["y"])
    if not aligned:
        transform = SimilarityTransform(
            make_yaw_rotation(rng.uniform(0, 2 * np.pi)),
            np.array([0, 0, extents[2] / 2]),
            float(np.linalg.norm(extents)),
        )
    points, position = simulate_scan(shape, sensor, rng, corrupt)
    partial_cloud = Cloud.from_world(
        transform.to_world(points), sensor=None if position is None else transform.to_world(position)
    )
    return partial_cloud, Cloud.from_world(transform.to_world(downsample_cloud(sample_surface(shape, 16_384, rng))))
