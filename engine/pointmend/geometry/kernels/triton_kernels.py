"""Neighbour search, sampling and assignment on a GPU, for float32 clouds. Equivalent to `torch_kernels`."""

# triton reads a kernel's annotations as its own types, and is optional.
# mypy: disable-error-code="no-untyped-def, import-not-found, import-untyped"

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointmend.geometry.kernels import torch_kernels

# Above these sizes, a kernel's values spill out of registers, or torch's sorting is faster.
_MAX_NEIGHBOUR_COUNT, _MAX_SAMPLING_SIZE, _MAX_ASSIGNMENT_SIZE = 32, 16_384, 1024
_QUERY_BLOCK, _REFERENCE_BLOCK = 64, 32
_INFINITY = tl.constexpr(float("inf"))
_NO_KEY = tl.constexpr(2**63 - 1)


@triton.jit
def _load_points(points, rows, mask):
    return (
        tl.load(points + rows * 3, mask=mask, other=0.0),
        tl.load(points + rows * 3 + 1, mask=mask, other=0.0),
        tl.load(points + rows * 3 + 2, mask=mask, other=0.0),
    )


@triton.jit(do_not_specialize=["query_count", "reference_count", "k"])
def _find_knn(
    queries, references, indices, query_count, reference_count, k, QUERIES: tl.constexpr, REFERENCES: tl.constexpr
):
    """Find each rank's neighbour as the smallest key above the last. A key packs a squared distance above an index."""
    blocks = tl.cdiv(query_count, QUERIES)
    cloud = (tl.program_id(0) // blocks).to(tl.int64)
    rows = tl.program_id(0) % blocks * QUERIES + tl.arange(0, QUERIES)
    x, y, z = _load_points(queries + cloud * query_count * 3, rows, rows < query_count)
    last = tl.full([QUERIES], -1, tl.int64)
    rank = 0
    while rank < k:
        min_keys = tl.full([QUERIES, REFERENCES], _NO_KEY, tl.int64)
        start = 0
        while start < reference_count:
            columns = start + tl.arange(0, REFERENCES)
            mask = columns < reference_count
            rx, ry, rz = _load_points(references + cloud * reference_count * 3, columns, mask)
            dx, dy, dz = x[:, None] - rx[None, :], y[:, None] - ry[None, :], z[:, None] - rz[None, :]
            # With its sign bit cleared, a NaN sorts as a large distance.
            bits = (dx * dx + dy * dy + dz * dz).to(tl.int32, bitcast=True) & 0x7FFFFFFF
            keys = (bits.to(tl.int64) << 32) | columns[None, :].to(tl.int64)
            min_keys = tl.where(mask[None, :] & (keys > last[:, None]) & (keys < min_keys), keys, min_keys)
            start += REFERENCES
        last = tl.min(min_keys, axis=1)
        tl.store(indices + (cloud * query_count + rows) * k + rank, last & 0x7FFFFFFF, mask=rows < query_count)
        rank += 1


@triton.jit(do_not_specialize=["size", "count"])
def _sample_farthest(points, indices, size, count, skip_squared, SIZE: tl.constexpr):
    """Sample finite `points`, skipping those whose squared norm is at most `skip_squared`."""
    cloud, rows = tl.program_id(0).to(tl.int64), tl.arange(0, SIZE)
    base = points + cloud * size * 3
    x, y, z = _load_points(base, rows, rows < size)
    distances = tl.where(rows < size, tl.where(x * x + y * y + z * z <= skip_squared, -1.0, _INFINITY), -2.0)
    index, iteration = 0, 0
    while iteration < count:
        tl.store(indices + cloud * count + iteration, index)
        dx, dy, dz = x - tl.load(base + index * 3), y - tl.load(base + index * 3 + 1), z - tl.load(base + index * 3 + 2)
        distances = tl.minimum(distances, dx * dx + dy * dy + dz * dz)
        index = tl.argmax(distances, axis=0, tie_break_left=True)
        iteration += 1


@triton.jit
def _get_element(values, columns, column):
    """Return `values[column]`, or 0 if `column` is out of range."""
    return tl.sum(tl.where(columns == column, values, 0), axis=0)


@triton.jit(do_not_specialize=["size"])
def _solve_assignment(costs, assignment, size, SIZE: tl.constexpr):
    """Assign rows one at a time, each by a shortest augmenting path (Jonker and Volgenant)."""
    cloud, columns = tl.program_id(0).to(tl.int64), tl.arange(0, SIZE)
    mask = columns < size
    potentials, assigned_rows = tl.zeros([SIZE], tl.float32), tl.full([SIZE], -1, tl.int32)
    new_row = 0
    while new_row < size:
        lengths, predecessors = tl.full([SIZE], _INFINITY, tl.float32), tl.full([SIZE], -1, tl.int32)
        unvisited = mask
        row, column, path_length = new_row, -1, 0.0
        while row >= 0:
            reduced = tl.load(costs + (cloud * size + row) * size + columns, mask=mask, other=0.0) - potentials
            candidates = path_length + reduced - _get_element(reduced, columns, column)
            shorter = unvisited & (candidates < lengths)
            lengths, predecessors = tl.where(shorter, candidates, lengths), tl.where(shorter, column, predecessors)
            path_length, column = tl.min(tl.where(unvisited, lengths, _INFINITY), axis=0, return_indices=True)
            unvisited = unvisited & (columns != column)
            row = _get_element(assigned_rows, columns, column)
        potentials = tl.where(mask & ~unvisited, potentials + lengths - path_length, potentials)
        while column >= 0:
            predecessor = _get_element(predecessors, columns, column)
            assigned_rows = tl.where(
                columns == column,
                tl.where(predecessor < 0, new_row, _get_element(assigned_rows, columns, predecessor)),
                assigned_rows,
            )
            column = predecessor
        new_row += 1
    tl.store(assignment + cloud * size + assigned_rows, columns, mask=mask)


def find_knn(queries: Tensor, references: Tensor, k: int) -> Tensor:
    (batch_size, query_count, _), reference_count = queries.shape, references.shape[1]
    if not query_count or not 0 < k <= min(_MAX_NEIGHBOUR_COUNT, reference_count):
        return torch_kernels.find_knn(queries, references, k)
    indices = torch.empty(batch_size, query_count, k, dtype=torch.long, device=queries.device)
    clouds = (queries.contiguous(), references.contiguous())
    grid = (batch_size * triton.cdiv(query_count, _QUERY_BLOCK),)
    _find_knn[grid](*clouds, indices, query_count, reference_count, k, _QUERY_BLOCK, _REFERENCE_BLOCK)
    return indices


def sample_farthest_indices(points: Tensor, count: int, skip_radius: float) -> Tensor:
    batch_size, size, _ = points.shape
    if not 0 < size <= _MAX_SAMPLING_SIZE:
        return torch_kernels.sample_farthest_indices(points, count, skip_radius)
    indices, block_size = torch.empty(batch_size, count, dtype=torch.long, device=points.device), _get_block_size(size)
    finite, skip_squared = points.nan_to_num(0, 0, 0).contiguous(), float(skip_radius**2 if skip_radius > 0 else -1)
    _sample_farthest[(batch_size,)](
        finite, indices, size, count, skip_squared, block_size, num_warps=min(max(block_size // 512, 1), 16)
    )
    return indices


def solve_assignment(costs: Tensor) -> Tensor:
    batch_size, size, _ = costs.shape
    if size > _MAX_ASSIGNMENT_SIZE:
        return torch_kernels.solve_assignment(costs)
    assignment = torch.empty(batch_size, size, dtype=torch.long, device=costs.device)
    _solve_assignment[(batch_size,)](costs.contiguous(), assignment, size, _get_block_size(size), num_warps=1)
    return assignment


def _get_block_size(size: int) -> int:
    """Return the block size for `size` elements. Each block size is compiled separately."""
    return max(triton.next_power_of_2(size), 128)
