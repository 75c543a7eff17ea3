"""Exact nearest neighbours on the CPU, at any size, by packet traversal of a k-d tree."""

from typing import Any

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.kernels.simd import (
    LANE_COUNT,
    broadcast_value,
    is_any_less,
    load_lanes,
    select_if_less,
    store_lanes,
)

_LEAF_SIZE = 24
_SPLIT_SAMPLE_COUNT = 8
# Columns of the node array. A node's children are adjacent, and a leaf's child index is 0.
_START, _END, _CHILD, _AXIS = range(4)


@compile_kernel
def _choose_split(rows: np.ndarray, start: int, end: int) -> tuple[int, float]:
    """Return the axis with the largest extent in a sample of `rows[start:end]`, and the sample's mean on that axis."""
    max_extent, best_axis, mean, stride = -1.0, 0, 0.0, max((end - start) // _SPLIT_SAMPLE_COUNT, 1)
    for axis in range(3):
        minimum = maximum = rows[start, axis]
        total, count = 0.0, 0
        for i in range(start, end, stride):
            minimum, maximum = min(minimum, rows[i, axis]), max(maximum, rows[i, axis])
            total, count = total + rows[i, axis], count + 1
        if maximum - minimum > max_extent:
            max_extent, best_axis, mean = maximum - minimum, axis, total / count
    return best_axis, mean


@compile_kernel
def _partition_rows(rows: np.ndarray, start: int, end: int, axis: int, value: np.float32) -> int:
    """Move the rows below `value` on `axis` to the front, without branching, and return the split index."""
    packed, front = rows.reshape(-1).view(np.complex128), np.uint64(start)
    for i in range(np.uint64(start), np.uint64(end)):
        below = rows[i, np.uint64(axis)] < value
        packed[i], packed[front] = packed[front], packed[i]
        front += np.uint64(below)
    return int(np.int64(front))


@compile_kernel
def _build_tree(points: np.ndarray, leaf_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 4) rows in tree order, each a point and the bits of its index, and the (nodes, 4) node array."""
    rows = np.empty((len(points), 4), np.float32)
    indices = rows.view(np.int32)
    for i in range(len(points)):
        rows[i, 0], rows[i, 1], rows[i, 2], indices[i, 3] = points[i, 0], points[i, 1], points[i, 2], i
    # Memory is committed only for the nodes that are written.
    nodes, node, count = np.empty((2 * len(points), 4), np.int32), 0, 1
    nodes[0, _START], nodes[0, _END] = 0, len(points)
    while node < count:
        start, end, nodes[node, _CHILD] = nodes[node, _START], nodes[node, _END], 0
        if end - start > leaf_size:
            axis, value = _choose_split(rows, start, end)
            split_index = _partition_rows(rows, start, end, axis, np.float32(value))
            if split_index in (start, end):
                split_index = (start + end) // 2
            nodes[node, _CHILD], nodes[node, _AXIS] = count, axis
            nodes[count, _START], nodes[count, _END] = start, split_index
            nodes[count + 1, _START], nodes[count + 1, _END] = split_index, end
            count += 2
        node += 1
    return rows, nodes[:count]


@compile_kernel
def _compute_node_bounds(rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the (nodes, 2, 3) minimum and maximum corners of each node."""
    boxes = np.empty((len(nodes), 2, 3), np.float32)
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, _CHILD]
        for axis in range(3):
            if child:
                minimum = min(boxes[child, 0, axis], boxes[child + 1, 0, axis])
                maximum = max(boxes[child, 1, axis], boxes[child + 1, 1, axis])
            else:
                minimum = maximum = rows[nodes[node, _START], axis]
                for i in range(np.uint64(nodes[node, _START]), np.uint64(nodes[node, _END])):
                    minimum, maximum = min(minimum, rows[i, axis]), max(maximum, rows[i, axis])
            boxes[node, 0, axis], boxes[node, 1, axis] = minimum, maximum
    return boxes


@compile_kernel
def _compute_interval_distance(lanes: Any, minimum: float, maximum: float) -> Any:
    """Return each lane's squared distance from the interval [`minimum`, `maximum`]."""
    low, high = broadcast_value(minimum), broadcast_value(maximum)
    clamped = select_if_less(lanes, low, low, lanes)
    distance = select_if_less(high, clamped, high, clamped) - lanes
    return distance * distance


@compile_kernel
def find_knn(queries: np.ndarray, references: np.ndarray, k: int) -> np.ndarray:
    """Return the (Q, k) indices of the nearest (R, 3) float32 `references`, nearest first. Needs Q >= 1 and k <= R."""
    rows, nodes = _build_tree(references, _LEAF_SIZE)
    boxes = _compute_node_bounds(rows, nodes)
    # Queries that are sparse relative to the references have few nodes in common, so they use smaller packets.
    query_rows, packets = _build_tree(queries, min(LANE_COUNT, 1 + 256 * len(queries) // len(references)))
    indices, query_indices = np.empty((len(queries), k), np.int64), query_rows.view(np.int32)
    packet, stack = np.empty((3, LANE_COUNT), np.float32), np.empty(len(nodes) + 1, np.int32)
    distances, neighbours = np.empty((k, LANE_COUNT), np.float32), np.empty((k, LANE_COUNT), np.float32)
    neighbour_indices = neighbours.view(np.int32)
    for packet_index in range(len(packets)):
        if packets[packet_index, _CHILD]:
            continue
        start, size = packets[packet_index, _START], packets[packet_index, _END] - packets[packet_index, _START]
        for lane in range(LANE_COUNT):
            for axis in range(3):
                packet[axis, lane] = query_rows[start + min(lane, size - 1), axis]
        x, y, z, bound = load_lanes(packet, 0), load_lanes(packet, 1), load_lanes(packet, 2), broadcast_value(np.inf)
        for rank in range(k):
            store_lanes(distances, rank, bound)
            store_lanes(neighbours, rank, broadcast_value(0))
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node = np.uint64(stack[depth])
            box_distance = _compute_interval_distance(x, boxes[node, 0, 0], boxes[node, 1, 0])
            box_distance = box_distance + _compute_interval_distance(y, boxes[node, 0, 1], boxes[node, 1, 1])
            if not is_any_less(
                box_distance + _compute_interval_distance(z, boxes[node, 0, 2], boxes[node, 1, 2]), bound
            ):
                continue
            child = nodes[node, _CHILD]
            if child:
                axis = nodes[node, _AXIS]
                is_right = 2 * packet[axis, 0] > boxes[child, 1, axis] + boxes[child + 1, 0, axis]
                stack[depth], stack[depth + 1] = child + 1 - is_right, child + is_right
                depth += 2
                continue
            nearest = load_lanes(neighbours, 0)
            for i in range(np.uint64(nodes[node, _START]), np.uint64(nodes[node, _END])):
                dx = x - broadcast_value(rows[i, 0])
                dy = y - broadcast_value(rows[i, 1])
                dz = z - broadcast_value(rows[i, 2])
                distance, candidate = dx * dx + dy * dy + dz * dz, broadcast_value(rows[i, 3])
                if k == 1:
                    nearest = select_if_less(distance, bound, candidate, nearest)
                    bound = select_if_less(distance, bound, distance, bound)
                elif is_any_less(distance, bound):
                    # Insertion sort per lane: insert the candidate and drop the farthest entry.
                    for rank in range(k):
                        stored_distance, stored_index = load_lanes(distances, rank), load_lanes(neighbours, rank)
                        bound = select_if_less(distance, stored_distance, distance, stored_distance)
                        store_lanes(distances, rank, bound)
                        store_lanes(
                            neighbours, rank, select_if_less(distance, stored_distance, candidate, stored_index)
                        )
                        distance, candidate = (
                            select_if_less(distance, stored_distance, stored_distance, distance),
                            select_if_less(distance, stored_distance, stored_index, candidate),
                        )
            if k == 1:
                store_lanes(neighbours, 0, nearest)
        for lane in range(size):
            for rank in range(k):
                indices[query_indices[start + lane, 3], rank] = neighbour_indices[rank, lane]
    return indices
