"""Closed surfaces from scalar volumes. Values are positive inside. Values and positions are in grid cells."""

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.meshing.decimation import simplify_mesh
from pointmend.geometry.meshing.topology import MeshArrays, label_vertex_components, remove_unused_vertices
from pointmend.geometry.search import compute_nearest_distances, find_knn

_MIN_MAGNITUDE, _MAX_MAGNITUDE = 0.02, 2.0  # their ratio keeps vertices off the nodes, where several would coincide


def extract_isosurface(volume: np.ndarray) -> MeshArrays:
    """Return the outward surface of a volume of signed distances, with enclosed cavities filled."""
    from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
    from vtkmodules.vtkCommonDataModel import vtkImageData
    from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

    values = _fill_cavities(volume)
    if values.max() < 0:
        return np.empty((0, 3)), np.empty((0, 3), np.int64)
    image = vtkImageData()
    image.SetDimensions(values.shape[::-1])  # VTK's x varies fastest
    image.GetPointData().SetScalars(numpy_to_vtk(values.ravel()))
    contour = vtkFlyingEdges3D()
    contour.SetInputData(image)
    contour.SetValue(0, 0.0)
    contour.ComputeNormalsOff()
    contour.ComputeScalarsOff()
    contour.Update()
    surface = contour.GetOutput()
    vertices = np.ascontiguousarray(vtk_to_numpy(surface.GetPoints().GetData())[:, ::-1], float)
    faces = vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    return vertices, np.ascontiguousarray(faces[:, ::-1], np.int64)


@compile_kernel
def _fill_cavities(volume: np.ndarray) -> np.ndarray:
    """Return clamped values that are negative on the border and wherever a flood from it reaches, and only there."""
    size_x, size_y, size_z = volume.shape
    source = volume.ravel()
    values = np.full(volume.shape, -_MAX_MAGNITUDE, np.float32)
    flat, queue, count = values.ravel(), np.empty(volume.size, np.int32), 0
    for i in range(1, size_x - 1):
        for j in range(1, size_y - 1):
            for k in range(1, size_z - 1):
                magnitude = min(max(abs(volume[i, j, k]), _MIN_MAGNITUDE), _MAX_MAGNITUDE)
                is_seed = min(i, j, k, size_x - 1 - i, size_y - 1 - j, size_z - 1 - k) == 1 and volume[i, j, k] <= 0
                values[i, j, k] = -magnitude if is_seed else magnitude
                queue[count] = (i * size_y + j) * size_z + k
                count += is_seed
    while count:
        count -= 1
        node = queue[count]
        for step in (-size_y * size_z, size_y * size_z, -size_z, size_z, -1, 1):
            neighbour = np.uint64(node + step)
            if flat[neighbour] > 0 and source[neighbour] <= 0:
                flat[neighbour], queue[count] = -flat[neighbour], neighbour
                count += 1
    return values


@compile_kernel
def _get_node_range(start: float, end: float, radius: float, size: int) -> tuple[int, int]:
    return max(int(min(start, end) - radius), 0), min(int(max(start, end) + radius) + 2, size)


@compile_kernel
def add_capsules(volume: np.ndarray, starts: np.ndarray, ends: np.ndarray, radius: float) -> None:
    """Unite the solid, in place, with capsules around the segments from (N, 3) `starts` to `ends`."""
    for index in range(len(starts)):
        ax, ay, az = starts[index, 0], starts[index, 1], starts[index, 2]
        dx, dy, dz = ends[index, 0] - ax, ends[index, 1] - ay, ends[index, 2] - az
        for i in range(*_get_node_range(ax, ax + dx, radius, volume.shape[0])):
            for j in range(*_get_node_range(ay, ay + dy, radius, volume.shape[1])):
                for k in range(*_get_node_range(az, az + dz, radius, volume.shape[2])):
                    x, y, z = i - ax, j - ay, k - az
                    t = min(max((x * dx + y * dy + z * dz) / (dx * dx + dy * dy + dz * dz + 1e-12), 0.0), 1.0)
                    distance = np.sqrt((x - t * dx) ** 2 + (y - t * dy) ** 2 + (z - t * dz) ** 2)
                    volume[i, j, k] = max(volume[i, j, k], radius - distance)


def smooth_volume(volume: np.ndarray, ridge_gain: float) -> np.ndarray:
    """Return `volume` without its highest frequencies.

    The blur's residual is blurred and added back, so that sheets remain. Where it is positive, as in thin parts, it is
    added `ridge_gain` more times.
    """
    blurred = _blur_volume(volume)
    residual = _blur_volume(volume - blurred)
    return blurred + residual + ridge_gain * residual.clip(0)


def fill_leaky_cavities(volume: np.ndarray, max_opening: int) -> None:
    """Fill, in place, the cavities that a cube wider than `max_opening` cells cannot reach from the border."""
    from scipy import ndimage

    size = (max_opening + 1) | 1  # odd, so that the cube is centred
    is_blocked = np.pad(ndimage.maximum_filter(volume > 0, size, mode="constant"), 1)
    labels, label_count = ndimage.label(~is_blocked)
    if label_count > 1:
        volume[ndimage.maximum_filter(labels[1:-1, 1:-1, 1:-1] > 1, size + 2, mode="constant") & (volume < 0)] = 0.5


def _blur_volume(volume: np.ndarray) -> np.ndarray:
    for axis in range(3):
        source = np.moveaxis(volume, axis, 0)
        volume = volume.copy()
        interior = np.moveaxis(volume, axis, 0)[1:-1]
        interior += 0.5 * (source[:-2] + source[2:])
        interior *= 0.5
    return volume


def build_offset_surface(points: np.ndarray, radius: float) -> MeshArrays:
    """Return the outer surface of balls of `radius` around (N, 3) points, in the points' own unit-sized frame."""
    cell_size = radius / 1.1
    corner = points.min(axis=0) - 4 * cell_size
    nodes = (points - corner).astype(float) / cell_size
    volume = np.full(np.ceil(nodes.max(axis=0)).astype(int) + 5, -_MAX_MAGNITUDE, np.float32)
    add_capsules(volume, nodes, nodes, radius / cell_size)
    vertices, faces = extract_isosurface(volume)
    return simplify_mesh(vertices * cell_size + corner, faces, 0.2 * radius, 12 * radius)


def extract_connected_surface(
    volume: np.ndarray, points: np.ndarray, min_fraction: float, max_gap: float, strut_radius: float
) -> MeshArrays:
    """Return one body: the component that is nearest to the most of the (N, 3) `points`, with others held by struts.

    Another component stays if it is nearest to `min_fraction` of the points, or to proportionally fewer if its gap to
    the main one is below `max_gap`.
    """
    vertices, faces = extract_isosurface(volume)
    labels = label_vertex_components(faces, len(vertices))
    if not labels.any():
        return vertices, faces
    fractions = np.bincount(labels[find_knn(points, vertices, 1)[:, 0]], minlength=labels.max() + 1) / len(points)
    main_label, gaps = fractions.argmax(), np.full(len(fractions), max_gap)
    is_main = labels == main_label
    np.minimum.at(gaps, labels[~is_main], compute_nearest_distances(vertices[~is_main], vertices[is_main]))
    is_kept = fractions >= min_fraction * np.maximum(gaps / max_gap, 0.25)
    ranking = [main_label, *(label for label in np.flatnonzero(is_kept) if label != main_label)]
    anchor = vertices[labels == ranking[0]][:1]
    if len(ranking) > 1:
        volume = volume.copy()
        add_capsules(volume, *_plan_struts([vertices[labels == label] for label in ranking]), strut_radius)
        vertices, faces = extract_isosurface(volume)
        labels = label_vertex_components(faces, len(vertices))
    is_selected = labels == labels[find_knn(anchor, vertices, 1)[0, 0]]
    return remove_unused_vertices(vertices, faces[is_selected[faces[:, 0]]])


def _plan_struts(components: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of the edges of a minimum spanning tree over the components' (V, 3) vertices."""
    candidates = [vertices[:: 1 + len(vertices) // 400] for vertices in components[1:]]
    labels = np.repeat(np.arange(1, len(components)), [len(vertices) for vertices in candidates])
    starts = np.concatenate(candidates)
    ends, lengths, newest, chosen = starts.copy(), np.full(len(starts), np.inf), 0, []
    is_detached = np.ones(len(starts), bool)
    while is_detached.any():
        nearest = components[newest][find_knn(starts, components[newest], 1)[:, 0]]
        distances = np.linalg.norm(nearest - starts, axis=1)
        is_nearer = is_detached & (distances < lengths)
        ends[is_nearer], lengths[is_nearer] = nearest[is_nearer], distances[is_nearer]
        chosen.append(np.where(is_detached, lengths, np.inf).argmin())
        newest = labels[chosen[-1]]
        is_detached &= labels != newest
    return starts[chosen], ends[chosen]
