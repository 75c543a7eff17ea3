"""Invalid returns are dropped and reported; similar valid points are preserved."""

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from pointmend.formats.datasets.entry import ScanEntry
from pointmend.formats.reading import describe_file, make_cloud, read_mesh, read_scan
from pointmend.migration import load_format_1_cloud

UTM = (400_000, 5_800_000, 120)


def sample_cube(count, centre=(0, 0, 0), seed=0):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, (count, 3)) + centre


@settings(max_examples=120)
@given(
    centre=st.sampled_from([(0, 0, 3), (-40, 25, 1), UTM]),
    count=st.sampled_from([60, 600, 20_000]),
    fraction=st.sampled_from([0, 0.01, 0.6, 0.99]),
    sentinel=st.sampled_from([0, -9999, -999, 99999, -9999.99, -32768, 65535, 1e30, -3.4028235e38]),
    only_z=st.booleans(),
    seed=st.integers(0, 9),
)
def test_sentinels_are_dropped_without_precision_loss(centre, count, fraction, sentinel, only_z, seed):
    points = sample_cube(count, centre, seed)
    invalid_count = min(50_000, max(1, int(count * fraction / (1 - fraction))))
    invalid_points = sample_cube(invalid_count, centre, 10)
    invalid_points[:, 2 * (only_z and (sentinel != 0 or centre == UTM)) :] = sentinel
    order = np.random.default_rng(seed).permutation(count + invalid_count)
    cloud = make_cloud(np.vstack([points, invalid_points])[order])
    assert cloud.dropped == invalid_count
    assert f"dropped {invalid_count:,} row" in cloud.notes[0]
    np.testing.assert_allclose(cloud.world, points[order[cloud.rows]], rtol=0, atol=1e-5)


@pytest.mark.parametrize("count", [600, 20_000])
def test_zeros_inside_a_sweep_are_dropped(count):
    assert make_cloud(np.vstack([sample_cube(count), np.zeros((3, 3))])).dropped == 3


@pytest.mark.parametrize("sensor_position", [(1.2, 0.3, 0.4), (-1, -1, -1), (0.9, 0, 0)])
def test_translated_zero_returns_are_dropped(sensor_position):
    cloud = make_cloud(np.vstack([sample_cube(3000), np.tile(sensor_position, (200, 1))]) + UTM)
    assert (len(cloud), cloud.dropped) == (3000, 200)


@pytest.mark.parametrize("count", [600, 20_000])
@pytest.mark.parametrize("sentinel", [65.535, -99.99, 999, -8888])
@pytest.mark.parametrize(("invalid_count", "first_axis"), [(1, 0), (80, 2), (30_000, 2)])
def test_device_specific_sentinel_is_dropped(count, sentinel, invalid_count, first_axis):
    invalid_points = sample_cube(invalid_count, seed=1)
    invalid_points[:, first_axis:] = sentinel
    cloud = make_cloud(np.vstack([sample_cube(count), invalid_points]))
    assert (len(cloud), cloud.dropped) == (count, invalid_count)


def test_each_drop_reason_gets_a_note(tmp_path):
    np.save(tmp_path / "a.npy", np.vstack([sample_cube(50, UTM), [[0] * 3, [-9999] * 3, [-999] * 3, [np.nan] * 3]]))
    info = describe_file(tmp_path / "a.npy")
    assert (info.points, info.dropped, len(info.notes)) == (50, 4, 4)
    assert info.min[1] > 5_799_999


@pytest.mark.parametrize(
    "points",
    [
        np.mgrid[:5, :5, :5].reshape(3, -1).T,  # a corner at zero
        np.mgrid[:2, :2, :2].reshape(3, -1).T * [20, 1, 1],
        np.mgrid[-999:-990, 9990:10_000, 65530:65536].reshape(3, -1).T,
        np.vstack(
            [sample_cube(500) * [1, 1, 0], sample_cube(500, (0, 0, 0.75)) * [1, 1, 0] + [0, 0, 0.75]]
        ),  # a floor at zero
        np.vstack([sample_cube(300), np.tile(sample_cube(300)[-1], (1748, 1))]),  # padded with its last point
        np.vstack([sample_cube(20), np.tile(sample_cube(20)[-1], (2028, 1))]),
        sample_cube(300)[np.random.default_rng(0).integers(0, 300, 2048)],  # sampled with replacement
        np.vstack([sample_cube(300), [[3, 3, 4]]]),
        np.vstack([np.insert(np.mgrid[:9, :9].reshape(2, -1).T, k, end, 1) for k in range(3) for end in (0, 8)]),  # CAD
        np.repeat(np.mgrid[:20, :20, :20].reshape(3, -1).T, 2, axis=0),
        np.vstack([sample_cube(50) * [1, 1, 0] + [0, 0, z] for z in (1, 21)]),  # the two ends of a shaft
        np.vstack([sample_cube(50) * [1, 1, 0] + [0, 0, z] for z in range(1, 40)]),
    ],
)
def test_valid_points_are_preserved(points):
    cloud = make_cloud(points)
    assert (len(cloud), cloud.notes) == (len(points), ())


@pytest.mark.parametrize("shape", [trimesh.creation.cone(1, -20), trimesh.creation.box(bounds=[[0] * 3, [1, 1, 9999]])])
def test_duplicate_mesh_vertices_are_preserved(tmp_path, shape):
    shape.export(tmp_path / "a.stl")
    assert len(read_mesh(tmp_path / "a.stl").faces) == len(shape.faces)


def test_format_1_preserves_all_finite_rows(tmp_path):
    np.save(tmp_path / "a.npy", np.vstack([np.zeros((9, 3)), [[np.nan] * 3], sample_cube(50, (2, 2, 2))]))
    assert (len(load_format_1_cloud(ScanEntry("a", None, tmp_path / "a.npy"))), len(read_scan(tmp_path / "a.npy"))) == (
        59,
        50,
    )
