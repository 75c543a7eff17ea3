import numpy as np
import pytest
import trimesh

from pointmend.completion.result import Completion, Flag
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import SimilarityTransform, make_yaw_rotation
from pointmend.geometry.sampling import sample_surface


def _make_completion(parts, category, *, keep=None, heading=0.0, origin=(0, 0, 0), blur=0.002, **fields):
    """Return a synthetic completion of `parts`: the +x half measured, the rest generated with relative noise `blur`.

    `keep` maps the points, before their rotation by `heading`, to a keep mask.
    """
    rng, mesh = np.random.default_rng(0), parts if isinstance(parts, Mesh) else parts.to_mesh()
    points = sample_surface(mesh, 4000, rng)
    diagonal = np.linalg.norm(np.ptp(points, axis=0))
    points = points if keep is None else points[keep(points)]
    points = points[np.argsort(-points[:, 0])]
    generated = np.arange(len(points)) >= len(points) // 2
    points = points + rng.normal(0, diagonal, points.shape) * np.where(generated, blur, 0.001)[:, None]
    cloud = Cloud(np.float32(points @ make_yaw_rotation(heading)), np.array(origin, float))
    flags = np.where(generated, Flag.GENERATED, Flag.MEASURED).astype(np.uint8)
    errors, up = np.float32(generated * diagonal * 0.01), np.array([0, 0, 1.0])
    return Completion(cloud, flags, errors, 0.01, cloud, cloud, category, False, SimilarityTransform(), up, **fields)


def _check_solid(mesh):
    """Return `mesh` as a `Trimesh`, after asserting that it is a single watertight body."""
    shape = trimesh.Trimesh(mesh.vertices, mesh.faces)
    assert shape.is_watertight
    assert shape.is_winding_consistent
    assert shape.volume > 0
    assert shape.body_count == 1
    return shape


@pytest.fixture(scope="session")
def make_completion():
    return _make_completion


@pytest.fixture(scope="session")
def check_solid():
    return _check_solid
