from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from pointmend.completion.meshing.methods import build_mesh
from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.meshing.proximity import compute_signed_offsets
from pointmend.geometry.sampling import sample_surface
from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler
from pointmend.synthesis.shapes import GENERATORS, supports


def compute_signed_distances(points, mesh):
    """Return the signed distances from `points` to `mesh`, negative inside it."""
    return compute_signed_offsets(np.asarray(points) - mesh.origin, mesh.vertices, mesh.faces)[1]


def make_table():
    return supports.make_legs(ParameterSampler(1), 0.4, 0.7, 0.72, 0.025).add_box(
        (-0.42, 0.42), (-0.72, 0.72), (0.72, 0.76)
    )


def test_noisy_car_with_holes_is_solid(make_completion, check_solid):
    def select_points(points):
        return (points[:, 2] > 0.4) & ((points[:, 2] < 1.0) | (points[:, 2] > 1.3))

    shape = check_solid(
        build_mesh(
            make_completion(GENERATORS["car"](ParameterSampler(1)), "van", keep=select_points, blur=0.015, heading=1)
        )
    )
    assert shape.volume > 0.7 * shape.convex_hull.volume
    assert shape.euler_number == 2


def test_chest_of_drawers_is_solid(make_completion, check_solid):
    chest = MeshBuilder().add_box((-0.25, 0.25), (-0.6, 0.6), (0, 0.9))
    for level in (0.22, 0.45, 0.68):
        chest.add_box((-0.24, 0.24), (-0.59, 0.59), (level, level + 0.015))
    shape = check_solid(build_mesh(make_completion(chest, "dresser")))
    assert shape.volume > 0.85 * shape.convex_hull.volume


def test_cup_cavity_is_preserved(make_completion, check_solid):
    cup = MeshBuilder().add_lathe([(0, 0), (0.03, 0), (0.04, 0.1)], capped=False)
    for category in ("mug", None):
        mesh = build_mesh(make_completion(cup, category))
        check_solid(mesh)
        assert (compute_signed_distances([(0, 0, 0.02), (0, 0, 0.06), (0, 0, 0.1)], mesh) > 0.01).all()


def test_table_top_is_planar_and_legs_are_separate(make_completion, check_solid):
    mesh = build_mesh(make_completion(make_table(), "table", blur=0.008))
    check_solid(mesh)
    top = np.column_stack([np.random.default_rng(0).uniform(-0.3, 0.3, (200, 2)), np.full(200, 0.8)])
    assert compute_signed_distances(top, mesh).std() < 0.003
    assert compute_signed_distances(top, mesh).mean() == pytest.approx(0.04, abs=0.01)
    assert compute_signed_distances([(0, 0, 0.45)], mesh) > 0.15


def test_mesh_includes_parts_missing_from_fitted_model(make_completion, check_solid):
    """A measured dome on the top, and a generated arm at the back."""
    parts = make_table().add_sphere((0.22, 0.3, 0.76), 0.13).add_tube([(-0.4, -0.4, 0.74), (-0.45, -0.4, 1.05)], 0.03)
    completion = make_completion(parts, "table", keep=lambda points: np.abs(points[:, 2] - 0.68) > 0.04)
    mesh = build_mesh(completion)
    check_solid(mesh)
    assert np.quantile(compute_signed_distances(completion.cloud.world, mesh), 0.99) < 0.04
    assert np.abs(compute_signed_distances([(0.22, 0.3, 0.89), (-0.45, -0.4, 1.04)], mesh)).max() < 0.04


def test_unmatched_shape_is_watertight(make_completion, check_solid):
    parts = (
        MeshBuilder()
        .add_sphere((0, 0, 0), 1, side_count=24)
        .add_sphere((0.4, 1.2, 0.9), 0.6)
        .add_tube([(0, 0, 0), (0.5, -1.9, 1.2)], 0.2)
    )

    def select_points(points):
        return (np.linalg.norm(points, axis=1) > 0.97) & (np.linalg.norm(points - (-1, 0, 0), axis=1) > 0.35)

    completion = make_completion(parts, "sculpture", keep=select_points)
    mesh = build_mesh(completion)
    assert check_solid(mesh).volume > 4
    assert compute_signed_distances([(0, 0, 0)], mesh) < -0.7
    assert (
        np.quantile(np.abs(compute_signed_distances(completion.cloud.world[completion.flags == 0], mesh)), 0.9) < 0.04
    )


def test_complete_scan_is_not_replaced_by_fitted_model(make_completion):
    """The top has a hole, which no generator produces."""
    top = MeshBuilder().add_lathe([(0.3, 0.7), (0.5, 0.7), (0.5, 0.73), (0.3, 0.73), (0.3, 0.7)], capped=False)
    parts = top.add_radial(MeshBuilder().add_tube([(0.4, 0, 0), (0.4, 0, 0.7)], 0.03), 4)
    cloud = Cloud(sample_surface(parts.to_mesh(), 20_000, np.random.default_rng(0)))
    overrides = {"everything": cloud, "flags": np.zeros(20_000, np.uint8), "point_uncertainty": np.zeros(20_000)}
    mesh = build_mesh(replace(make_completion(parts, "table"), **overrides))
    assert compute_signed_distances([(0, 0, 0.72)], mesh) > 0.25
    assert np.abs(compute_signed_distances(cloud.world[:500], mesh)).mean() < 0.01


def test_model_is_used_only_if_it_agrees_unless_overruled(make_completion):
    table = make_completion(make_table(), "table")
    ring = make_completion(
        MeshBuilder().add_lathe([(1, 0), (1.2, 0), (1.2, 0.3), (1, 0.3), (1, 0)], capped=False), "chair"
    )
    assert build_mesh(table).method == "model"
    assert build_mesh(table, method="surface").method == "surface"
    assert build_mesh(ring).method == "surface"
    assert build_mesh(ring, method="model").method == "model"


def test_detail_and_max_faces_set_face_count(make_completion, check_solid):
    completion = make_completion(make_table(), "table")
    coarse, fine = (len(build_mesh(completion, detail).faces) for detail in (0.5, 1))
    assert fine > 2 * coarse
    assert len(check_solid(build_mesh(completion, max_faces=300)).faces) <= 300


@settings(max_examples=8)
@given(
    seed=st.integers(0, 999),
    extents=st.sampled_from([(1, 1, 1), (1, 1, 0), (0, 0, 1), (1000, 20, 1)]),
    category=st.sampled_from(["chair", "cup", None]),
    flags=st.sampled_from([(0,), (1,), (0, 1, 2)]),
)
def test_any_completion_gives_watertight_mesh(make_completion, seed, extents, category, flags):
    cloud = Cloud.from_world(np.random.default_rng(seed).random((60, 3)) * extents)
    overrides = {
        "everything": cloud,
        "flags": np.resize(np.uint8(flags), 60),
        "point_uncertainty": np.zeros(60, np.float32),
    }
    mesh = build_mesh(replace(make_completion(make_table(), category), **overrides))
    shape = trimesh.Trimesh(mesh.vertices, mesh.faces)
    assert shape.is_watertight
    assert shape.volume > 0


def test_too_few_points_are_rejected(make_completion):
    with pytest.raises(PointmendError, match="16 distinct points"):
        build_mesh(make_completion(make_table(), "table", keep=lambda points: np.arange(len(points)) < 9))
