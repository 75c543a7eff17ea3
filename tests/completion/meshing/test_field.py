import numpy as np
import torch

from pointmend.completion.meshing.field import CloudField, average_patches, interpolate_features
from pointmend.geometry.search import find_knn
from pointmend.networks.surface_field import FeatureGrid, aggregate_patches, load_built_in_field, sample_features


def test_interpolation_kernel_matches_training():
    rng = np.random.default_rng(0)
    features, queries = rng.random((6, 6, 6, 5), np.float32), np.float32(rng.uniform(-1.2, 1.2, (100, 3)))
    grid = FeatureGrid(torch.from_numpy(features).permute(3, 0, 1, 2)[None], torch.zeros(1, 1, 3), torch.ones(1, 1, 3))
    expected = sample_features(grid, torch.from_numpy(queries)[None])[0]
    np.testing.assert_allclose(interpolate_features(features, queries), expected, atol=2e-4)


def test_patch_kernel_matches_training():
    rng = np.random.default_rng(0)
    queries, points = rng.random((2, 60, 3), np.float32) / 10
    patches, neighbours = rng.random((60, 10), np.float32), find_knn(queries, points, 10)
    expected = aggregate_patches(*map(torch.from_numpy, (points[neighbours] - queries[:, None], patches[neighbours])))
    means, radii = average_patches(queries, neighbours, points, patches)
    np.testing.assert_allclose(means, expected[0], atol=2e-3)
    np.testing.assert_allclose(radii, expected[1], atol=1e-4)


def test_volume_is_exact_beside_every_sign_change():
    directions = np.random.default_rng(0).normal(size=(2000, 3))
    cloud = np.zeros((2000, 7), np.float32)
    cloud[:, :3], cloud[:, 6] = 0.28 * directions / np.linalg.norm(directions, axis=1, keepdims=True), 1
    field = CloudField(load_built_in_field(), cloud)
    volume, corner = field.sample_volume(0.012, 1.0)
    nodes = np.argwhere(np.diff(volume > 0, axis=0))
    expected = (field.predict_distances(np.float32(nodes * 0.012 + corner))[0] / 0.012).clip(-1.5, 1.5)
    assert len(nodes) > 1000
    np.testing.assert_allclose(volume[tuple(nodes.T)], expected, atol=1e-3)
