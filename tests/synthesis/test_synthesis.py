import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointmend.errors import PointmendError
from pointmend.geometry.sampling import sample_surface
from pointmend.geometry.search import compute_nearest_distances
from pointmend.synthesis.deform import normalise_mesh, splice_meshes
from pointmend.synthesis.library import LabelledMesh, ShapeLibrary, generate_shape
from pointmend.synthesis.noisy_scan import simulate_training_scan
from pointmend.synthesis.primitives import MeshBuilder
from pointmend.synthesis.scan_scenarios import (
    add_surface_clutter,
    simulate_airborne_scan,
    simulate_dense_scan,
    simulate_street_scan,
)
from pointmend.synthesis.sensors import render_depth_points, simulate_scan
from pointmend.synthesis.shapes import GENERATORS

seeds = st.integers(0, 2**31)
CUBE = normalise_mesh(MeshBuilder().add_box((0, 1), (0, 1), (0, 1)).to_mesh())
HALF_EXTENT = 0.5 / 3**0.5


@pytest.mark.parametrize("category", GENERATORS)
@given(seed=seeds)
def test_generators_return_reproducible_normalised_meshes(category, seed):
    mesh = generate_shape(category, seed).mesh
    assert np.linalg.norm(np.ptp(mesh.vertices, axis=0)) == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(mesh.vertices.min(axis=0), -mesh.vertices.max(axis=0), atol=1e-5)
    assert 0 <= mesh.faces.min() <= mesh.faces.max() < len(mesh.vertices)
    np.testing.assert_array_equal(mesh.vertices, generate_shape(category, seed).mesh.vertices)


def test_depth_rendering_hits_only_the_nearest_face():
    hits = render_depth_points(CUBE, np.array([3.0, 0, 0]), 0.02, 0.02)
    np.testing.assert_allclose(hits[:, 0], HALF_EXTENT, atol=1e-6)
    assert len(hits) == pytest.approx((2 * HALF_EXTENT / (0.02 * (3 - HALF_EXTENT) / 3)) ** 2, rel=0.1)


def test_lidar_points_lie_on_rings_and_fused_scans_have_no_sensor():
    rng = np.random.default_rng(3)
    assert simulate_scan(CUBE, "fused", rng).sensor is None
    hits = render_depth_points(CUBE, np.array([5.0, 0, 0]), 0.01, 0.1)
    assert len(np.unique(hits[:, 2].round(5))) == 7


@given(seeds, st.sampled_from(["depth", "lidar", "fused"]), st.sampled_from(list(GENERATORS)))
def test_scan_points_lie_on_mesh_surface(seed, sensor, category):
    rng, mesh = np.random.default_rng(seed), generate_shape(category, seed).mesh
    surface = sample_surface(mesh, 15_000, rng)
    assert (
        np.quantile(compute_nearest_distances(simulate_scan(mesh, sensor, rng, corrupt=False).points, surface), 0.95)
        < 0.02
    )
    corrupted = simulate_scan(mesh, sensor, rng).points
    assert len(corrupted) >= 4
    assert np.median(compute_nearest_distances(corrupted, surface)) < 0.02


def test_surface_samples_are_uniform_by_area_in_any_prefix():
    slab = MeshBuilder().add_box((0, 4), (0, 1), (0, 1)).to_mesh()
    points = sample_surface(slab, 9000, np.random.default_rng(0))[:3000]
    assert np.isin(points[:, 0], (0, 4)).mean() == pytest.approx(2 / 18, abs=0.02)


def test_splice_meshes_joins_upper_and_lower_parts():
    cone = normalise_mesh(MeshBuilder().add_lathe([(0.01, 0), (0.01, 0.6), (1, 1)]).to_mesh())
    points = sample_surface(splice_meshes(CUBE, cone, 0.5), 4000, np.random.default_rng(0))
    radii = np.abs(points[:, :2]).max(axis=1)
    assert radii[points[:, 2] < -0.1].max() < 0.2 < np.median(radii[points[:, 2] > 0.1])


def test_library_samples_from_meshes_and_generators():
    library, rng = ShapeLibrary([LabelledMesh(CUBE, "crate")], ["lamp"]), np.random.default_rng(0)
    assert {library.sample_shape(rng).category for _ in range(30)} == {"crate", "lamp"}
    with pytest.raises(PointmendError, match="no shapes"):
        ShapeLibrary()


@given(seeds, st.sampled_from(list(GENERATORS)))
def test_training_scans_are_finite_and_near_their_shape(seed, category):
    rng = np.random.default_rng(seed)
    shape = ShapeLibrary(generated=[category]).sample_shape(rng)
    scan, _ = simulate_training_scan(shape, rng)
    assert scan.points.dtype == np.float32
    assert np.abs(scan.points).max() < 1.5
    assert np.quantile(compute_nearest_distances(scan.points, sample_surface(shape.mesh, 8000, rng)), 0.25) < 0.04


def test_dense_scan_truth_excludes_interior_surfaces():
    nested = MeshBuilder().add_box((0, 1), (0, 1), (0, 1)).add_box((0.3, 0.7), (0.3, 0.7), (0.3, 0.7))
    scan, truth = simulate_dense_scan(normalise_mesh(nested.to_mesh()), np.random.default_rng(0))
    np.testing.assert_allclose(np.abs(truth).max(axis=1), HALF_EXTENT, atol=1e-5)
    assert compute_nearest_distances(sample_surface(CUBE, 500, np.random.default_rng(0)), truth).max() < 0.03
    assert len(scan.points) > 2000


def test_airborne_scans_hit_mostly_the_roof():
    scans = [simulate_airborne_scan(CUBE, np.random.default_rng(seed)) for seed in range(8)]
    assert np.mean([(scan.points[:, 2] > HALF_EXTENT - 0.02).mean() for scan in scans]) > 0.7


def test_street_scan_sensor_is_at_roof_height():
    mesh = generate_shape("person", 1).mesh
    height = np.ptp(mesh.vertices[:, 2])
    sensor_heights = [simulate_street_scan(mesh, "person", np.random.default_rng(seed)).sensor[2] for seed in range(8)]
    np.testing.assert_allclose(np.array(sensor_heights) / height + 0.5, 1.13, atol=0.32)


def test_surface_clutter_stands_on_the_mesh():
    added = add_surface_clutter(CUBE, np.random.default_rng(0)).vertices[len(CUBE.vertices) :]
    assert added[:, 2].min() == pytest.approx(HALF_EXTENT, abs=1e-4)
