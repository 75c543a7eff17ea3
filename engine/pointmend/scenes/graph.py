"""The segmenter's input: a scene's patches, their neighbours, and features that are invariant to yaw.

Lengths are in room-scale metres: a street is scaled down until its cars are the size of sofas.
"""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse

from pointmend.geometry.cloud import Cloud
from pointmend.geometry.pca import estimate_normals
from pointmend.geometry.scene.clusters import label_components
from pointmend.geometry.scene.patches import build_knn_links, find_patches
from pointmend.geometry.scene.voxels import compute_robust_bounds, downsample_voxels
from pointmend.geometry.search import find_knn
from pointmend.scenes.context import SceneContext
from pointmend.scenes.progress import scale_progress

STREET_DOWNSCALE = 2.5
CONTACT_NEIGHBOUR_COUNT = 6  # a patch's first neighbours are those with the most contacts, or else the nearest
_RANKS = np.array([3, 5, 6, 8, 9, 10, 1, 2, 4, 7, 11, 16, 24, 36, 52, 72])  # of its neighbours, by distance
_VOXEL_SIZE = 0.03
_MAX_VOXEL_COUNT, _MAX_PATCH_COUNT = 1_500_000, 100_000
_MAP_CELL_SIZE, _MAX_MAP_CELL_COUNT = 0.08, 2500
# In front of and behind a patch, where the top-down map is sampled.
_PROBE_DISTANCES = np.array([0.12, 0.25, 0.45, 0.8])


@dataclass(frozen=True, eq=False)
class PatchGraph:
    patches: np.ndarray  # (N,) int32 patch index per point of the cloud, or -1 on the ground
    scale: float  # from the cloud's units
    samples: np.ndarray  # (S, 3) a uniform sample of the points above the ground
    sample_patches: np.ndarray  # (S,) their patch indices
    centres: np.ndarray  # (P, 3) x, y and the height above the ground
    normals: np.ndarray  # (P, 3) towards the side that was probably observed
    colors: np.ndarray  # (P, 3) lightness and two hues; 0 in a scene without colour
    areas: np.ndarray  # (P,)
    neighbours: np.ndarray  # (P, K)
    contacts: np.ndarray  # (P, K) count of the point links between the two patches
    nodes: np.ndarray  # (P, F) float32 features
    edges: np.ndarray  # (P, K, G) float32 features


def build_graph(
    cloud: Cloud, context: SceneContext, thickness_scale: float = 1.0, max_voxel_count: int = _MAX_VOXEL_COUNT
) -> Generator[float, None, PatchGraph | None]:
    """Yield progress, and return the graph, or None if `cloud` is all ground. `thickness_scale` scales the ground
    layer."""
    ground, scale = context.ground, context.scale / (STREET_DOWNSCALE if context.outdoors else 1)
    first_indices, voxel_indices, _ = downsample_voxels(cloud.points, _VOXEL_SIZE / scale, max_voxel_count)
    yield 0.15
    ground_height = ground.thickness * thickness_scale if ground.thickness else -np.inf
    heights = ground.compute_heights(cloud.points[first_indices])
    all_points = np.column_stack([cloud.points[first_indices] @ ground.axes[:2].T, heights]) * scale
    centre = np.append(np.median(all_points[:, :2], axis=0), 0)
    all_points, above_ground = all_points - centre, heights > ground_height
    if not above_ground.any():
        return None
    points = all_points[above_ground].astype(np.float32)
    nearest = find_knn(points, points, min(12, len(points)))
    yield 0.4
    normals, (links, areas) = estimate_normals(points, nearest), build_knn_links(points, nearest)
    colors = _compute_perceptual_colors(
        None if cloud.colors is None else cloud.colors[first_indices[above_ground]], len(points)
    )
    yield 0.5
    patches = find_patches(points, normals, colors, areas, links)
    if (count := patches.max() + 1) > _MAX_PATCH_COUNT:  # as in vegetation, where no surface is smooth
        voxel_count = int(0.8 * len(first_indices) * _MAX_PATCH_COUNT / count)
        return (yield from scale_progress(build_graph(cloud, context, thickness_scale, voxel_count), 0.6, 1))
    yield 0.8
    viewpoint = None
    if cloud.sensor is not None:
        sensor = (cloud.sensor - cloud.origin).astype(np.float32)[None]
        viewpoint = np.append(sensor @ ground.axes[:2].T, ground.compute_heights(sensor)) * scale - centre
    voxel_patches = np.full(len(first_indices), -1, np.int32)
    voxel_patches[above_ground] = patches
    stats = _PatchStatistics(patches, points, normals, colors, areas)
    flags = [context.outdoors, colors.any(), viewpoint is not None]
    fields = _compute_features(stats, patches[links], _TopDownMap(all_points, above_ground), viewpoint, flags)
    # A voxel at the base of an object also contains ground points.
    point_patches = np.where(
        ground.compute_heights(cloud.points) > ground_height, voxel_patches[voxel_indices], np.int32(-1)
    )
    return PatchGraph(point_patches, scale, points, patches, *fields)


def _compute_perceptual_colors(colors: np.ndarray | None, count: int) -> np.ndarray:
    """Return (count, 3) log lightness and two opponent hues of `colors`, which vary little with illumination."""
    if colors is None or not np.ptp(colors, axis=0).any():
        return np.zeros((count, 3))
    return np.log(colors + 20.0) @ np.array([[0.13, 0.13, 0.13], [0.8, -0.8, 0], [0.4, 0.4, -0.8]]).T


def _compute_group_bounds(groups: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.full(groups.max() + 1, np.inf), np.full(groups.max() + 1, -np.inf)
    np.minimum.at(low, groups, values.astype(float))
    np.maximum.at(high, groups, values.astype(float))
    return low, high


def _make_mean_matrix(groups: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    """Return the matrix that computes the mean of rows per label in `groups`, weighted by `weights`."""
    return sparse.csr_array((weights / np.bincount(groups, weights)[groups], (groups, np.arange(len(groups)))))


def _compute_outer_products(vectors: np.ndarray) -> np.ndarray:
    return (vectors[:, :, None] * vectors[:, None]).reshape(len(vectors), -1)


class _PatchStatistics:
    """The area, centre, covariance, normal, colour and height range of each patch."""

    def __init__(
        self, patches: np.ndarray, points: np.ndarray, normals: np.ndarray, colors: np.ndarray, areas: np.ndarray
    ) -> None:
        mean = _make_mean_matrix(patches, areas.astype(float))
        self.areas, self.counts = np.bincount(patches, areas), np.bincount(patches)
        self.centres, self.colors = mean @ points, mean @ colors
        self.covariances = (mean @ _compute_outer_products(points - self.centres[patches])).reshape(-1, 3, 3)
        eigenvalues, eigenvectors = np.linalg.eigh((mean @ _compute_outer_products(normals)).reshape(-1, 3, 3))
        self.normals, self.curvatures = eigenvectors[..., 2], eigenvalues[:, :2]
        self.color_std = np.sqrt(mean @ np.square(colors - self.colors[patches]).sum(axis=1))
        self.low, self.high = _compute_group_bounds(patches, points[:, 2])


class _TopDownMap:
    """A top-down grid: whether each cell has ground points, and the minimum and maximum height of the others."""

    def __init__(self, points: np.ndarray, above_ground: np.ndarray) -> None:
        low, high = compute_robust_bounds(points[:, :2])
        self._corner, self._cell_size = low - 1, max(_MAP_CELL_SIZE, float((high - low).max()) / _MAX_MAP_CELL_COUNT)
        self._shape = ((high - low + 2) / self._cell_size).astype(int) + 1
        cells, heights = self._compute_cell_indices(points), points[:, 2].astype(np.float32)
        maps = np.zeros((3, self._shape.prod()), np.float32)
        maps[0, cells[~above_ground]] = 1
        np.maximum.at(maps[1], cells[above_ground], 3 - heights[above_ground].clip(max=2.9))
        below_ceiling = above_ground & (heights < 2.2)
        np.maximum.at(maps[2], cells[below_ceiling], heights[below_ceiling])
        self._maps = maps.T
        self._ground_density = ndimage.uniform_filter(maps[0].reshape(self._shape), 5).ravel()

    def _compute_cell_indices(self, points: np.ndarray) -> np.ndarray:
        indices = ((points[..., :2] - self._corner) / self._cell_size).clip(0, self._shape - 1).astype(np.int64)
        return indices[..., 0] * self._shape[1] + indices[..., 1]

    def sample_maps(self, points: np.ndarray) -> np.ndarray:
        """Return (..., 4) values at `points`: ground flag, local ground density, 3 - minimum height, maximum height."""
        cells = self._compute_cell_indices(points)
        return np.insert(self._maps[cells], 1, self._ground_density[cells], axis=-1)


def _orient_normals(
    stats: _PatchStatistics, top_map: _TopDownMap, viewpoint: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the normals oriented towards `viewpoint`, or else towards lower observed points, and their confidences."""
    centres, normals = stats.centres, stats.normals
    if viewpoint is not None:
        score = 3 * np.sign(np.einsum("pc,pc->p", viewpoint - centres, normals))
    else:
        horizontal = normals[:, :2] / (np.linalg.norm(normals[:, :2], axis=1, keepdims=True) + 1e-6)
        probes = top_map.sample_maps(
            centres[:, None, None, :2] + horizontal[:, None, None] * np.outer((1, -1), _PROBE_DISTANCES)[..., None]
        )
        lower = (probes[..., 2] > 0) * np.clip((centres[:, 2, None, None] - 3 + probes[..., 2]) / 0.15, -0.5, 1)
        openness = np.maximum(probes[..., 0], lower) + probes[..., 1] + 0.3 * (probes[..., 2] > 0)
        score = (openness[:, 0] - openness[:, 1]) @ (1, 0.8, 0.5, 0.3) * (1 - normals[:, 2] ** 2)
        score += 5 * normals[:, 2] ** 3 * np.where(centres[:, 2] < 1.9, 1, -1)
    return normals * np.where(score < 0, -1, 1)[:, None], np.tanh(np.abs(score) / 2)


def _find_neighbours(centres: np.ndarray, links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, cross_links = len(centres), links[:, links[0] != links[1]]
    nearest = find_knn(centres, centres, min(_RANKS.max() + 1, count))
    neighbours = nearest[:, _RANKS % nearest.shape[1]]
    contacts = sparse.csr_array((np.ones(cross_links.shape[1]), tuple(cross_links)), shape=(count, count))
    contacts = (contacts + contacts.T).tocsr()
    entries = contacts.tocoo()
    order = np.lexsort((-entries.data, entries.row))
    ranks = np.arange(len(order)) - contacts.indptr[entries.row]
    neighbours[entries.row[ranks < CONTACT_NEIGHBOUR_COUNT], ranks[ranks < CONTACT_NEIGHBOUR_COUNT]] = entries.col[
        order
    ][ranks < CONTACT_NEIGHBOUR_COUNT]
    return neighbours, contacts[np.arange(count)[:, None], neighbours].toarray()


def _describe_regions(
    stats: _PatchStatistics, neighbours: np.ndarray, linked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each patch's connected component under the mask `linked`, and (P, 7) features of that component."""
    regions = label_components(len(neighbours), np.nonzero(linked)[0], neighbours[linked])
    mean = _make_mean_matrix(regions, stats.areas)
    offsets = stats.centres[:, :2] - (mean @ stats.centres[:, :2])[regions]
    covariance = (mean @ (_compute_outer_products(offsets) + stats.covariances[:, :2, :2].reshape(-1, 4))).reshape(
        -1, 2, 2
    )
    region_features = [
        np.log(np.bincount(regions, stats.areas)) / 2 + 0.5,
        *np.log(np.sqrt(np.abs(np.linalg.eigvalsh(covariance))) + 0.05).T + 1.3,
        _compute_group_bounds(regions, stats.low)[0].clip(0, 3),
        _compute_group_bounds(regions, stats.high)[1].clip(0, 3) - 1,
    ]
    return regions, np.column_stack([np.array(region_features).T[regions], np.tanh(np.linalg.norm(offsets, axis=1))])


def _compute_features(
    stats: _PatchStatistics, links: np.ndarray, top_map: _TopDownMap, viewpoint: np.ndarray | None, flags: list
) -> tuple:
    """Return the fields of a `PatchGraph` from `centres` onwards."""
    centres, (normals, confidence) = stats.centres, _orient_normals(stats, top_map, viewpoint)
    neighbours, contacts = _find_neighbours(centres, links)
    offsets, other_normals = centres[neighbours] - centres[:, None], normals[neighbours]
    distances, horizontal = np.linalg.norm(offsets, axis=2) + 1e-6, np.linalg.norm(offsets[..., :2], axis=2)
    source_offsets = np.einsum("pkc,pc->pk", offsets, normals)
    target_offsets = np.einsum("pkc,pkc->pk", offsets, other_normals)
    cosines, directions = np.einsum("pkc,pc->pk", other_normals, normals), offsets / distances[..., None]
    radii = sum(
        np.sqrt(np.abs(np.einsum("pkc,pkc->pk", directions, (covariances @ directions[..., None])[..., 0])))
        for covariances in (stats.covariances[:, None], stats.covariances[neighbours])
    )
    gaps, color_deltas = distances - 1.7 * radii, stats.colors[neighbours] - stats.colors[:, None]
    coplanar = (
        (contacts > 0)
        & (np.abs(cosines) > 0.94)
        & (np.abs(source_offsets) + np.abs(target_offsets) < 0.03 + 0.1 * distances)
    )
    planes, plane_features = _describe_regions(stats, neighbours, coplanar)
    components, component_features = _describe_regions(stats, neighbours, contacts > 2)
    edges = [
        *(np.tanh(horizontal) * 2, np.tanh(offsets[..., 2]) * 2, np.log(distances + 0.03) + 1, directions[..., 2]),
        *(
            np.tanh(source_offsets * 12),
            np.tanh(target_offsets * 12),
            np.tanh(source_offsets * 2) * 2,
            np.tanh(target_offsets * 2) * 2,
        ),
        *(
            np.tanh(np.abs(source_offsets) * 20),
            np.tanh(np.abs(target_offsets) * 20),
            (source_offsets - target_offsets) / distances,
        ),
        *(cosines, np.abs(cosines), source_offsets * target_offsets * cosines / distances**2),
        *(np.log1p(contacts) / 1.5, np.tanh(gaps * 10), np.tanh(gaps * 2)),
        *(np.tanh(np.abs(color_deltas[..., 0]) * 4), np.tanh(np.linalg.norm(color_deltas[..., 1:], axis=2) * 6)),
        *(np.tanh((values[neighbours] - values[:, None]) * 8) for values in (stats.low, stats.high)),
        *(values[neighbours] == values[:, None] for values in (planes, components)),
    ]
    probes = top_map.sample_maps(
        centres[:, None] + normals[:, None] * np.array([0, *_PROBE_DISTANCES[:3], *-_PROBE_DISTANCES])[:, None]
    )
    height_deltas = [
        (probes[..., 2] > 0) * np.tanh(2 * (top - centres[:, 2:])) for top in (3 - probes[..., 2], probes[..., 3])
    ]
    nodes = [
        *(values.clip(0, 3) * 1.5 - 1.3 for values in (centres[:, 2], stats.low, stats.high)),
        *(np.tanh(stats.low * 6), np.tanh((centres[:, 2] - 0.45) * 8), np.tanh((centres[:, 2] - 0.75) * 8)),
        *(normals[:, 2], np.abs(normals[:, 2]), confidence, np.sqrt(np.abs(stats.curvatures)) * 3),
        np.log(np.sqrt(np.abs(np.linalg.eigvalsh(stats.covariances))) + 0.004) + np.array([4.5, 3.2, 2.6]),
        *(
            np.sqrt(stats.covariances[:, 2, 2]) * 10,
            np.log(stats.areas) + 3.3,
            np.log(stats.areas / stats.counts) + 6.5,
        ),
        *(np.tanh(stats.color_std * 5), np.tile(flags, (len(centres), 1)), plane_features, component_features),
        *(probes[..., 1], probes[..., 2] > 0, *height_deltas),
    ]
    features = np.column_stack(nodes).astype(np.float32), np.stack(edges, axis=-1, dtype=np.float32)
    return centres, normals, stats.colors, stats.areas, neighbours, contacts, *features
