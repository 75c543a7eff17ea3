import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy

from pointmend.geometry.frame import make_yaw_rotation
from pointmend.geometry.pca import estimate_normals
from pointmend.geometry.sampling import sample_surface
from pointmend.geometry.scene.linkage import LinkageTree
from pointmend.geometry.scene.patches import build_knn_links, find_patches
from pointmend.geometry.scene.repeated_instances import split_row
from pointmend.geometry.scene.voxels import downsample_voxels
from pointmend.geometry.search import find_knn
from pointmend.synthesis.library import generate_shape


def test_split_row_separates_touching_chairs_but_not_sofas():
    def sample_shape(category, seed):
        return sample_surface(generate_shape(category, seed).mesh, 2500, np.random.default_rng(seed))

    chair = sample_shape("chair", 3)
    row = np.concatenate([chair + np.array([0, np.ptp(chair[:, 1]) * index, 0]) for index in range(3)])
    labels = split_row(row @ make_yaw_rotation(0.5)).reshape(3, -1)
    assert sorted(np.median(labels, axis=1)) == [0, 1, 2]
    assert (labels == np.median(labels, axis=1)[:, None]).mean() > 0.95
    assert not any(split_row(sample_shape("sofa", seed)).any() for seed in range(5))


def test_downsampling_respects_max_count_and_maps_points_to_voxels():
    points = np.random.default_rng(0).random((5000, 3), np.float32)
    first_indices, voxel_indices, voxel_size = downsample_voxels(points, 1e-3, 300)
    assert 50 < len(first_indices) <= 300
    assert np.abs(points - points[first_indices[voxel_indices]]).max() <= voxel_size


@given(st.integers(0, 1000), st.integers(2, 12))
def test_tree_of_complete_graph_matches_scipy_average_linkage(seed, count):
    links = np.column_stack(np.triu_indices(count, 1))
    affinities = np.random.default_rng(seed).random(len(links))
    tree = LinkageTree.from_graph(count, links, affinities, np.ones(len(links)))
    expected = hierarchy.average(1 - affinities)
    assert np.allclose(1 - tree.strengths[count:], expected[:, 2])
    assert (tree.sum_subtrees(np.ones((count, 1)))[count:, 0] == expected[:, 3]).all()


def test_patches_do_not_cross_creases_or_colour_boundaries():
    rng = np.random.default_rng(0)
    planes = [
        rng.random((1500, 3)) * size + start for size, start in (((1, 1, 0), 0), ((1, 1, 0), (1, 0, 0)), ((0, 1, 1), 0))
    ]
    points, plane_labels = np.concatenate(planes).astype(np.float32), np.repeat([0, 1, 2], 1500)
    nearest = find_knn(points, points, 12)
    normals, (links, areas) = estimate_normals(points, nearest), build_knn_links(points, nearest)
    assert np.abs(normals[plane_labels == 1, 2]).min() > 0.99
    patches = find_patches(points, normals, np.outer(plane_labels == 1, [0.5, 0, 0]), areas, links)
    counts = np.histogram2d(patches, plane_labels, (patches.max() + 1, 3))[0]
    assert len(counts) < 100
    assert counts.max(axis=1).sum() > 0.98 * len(points)
