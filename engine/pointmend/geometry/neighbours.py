"""Neighbour search, sampling and Chamfer distances on batched tensors, dispatched to a kernel by device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointmend.geometry import search
from pointmend.geometry.kernels import gpu_kernels, torch_kernels


def _has_cpu_kernel(points: Tensor) -> bool:
    return points.device.type == "cpu" and points.dtype == torch.float32


def _dispatch_kernel(name: gpu_kernels.KernelName, first: Tensor, *arguments: Any) -> Tensor:
    if first.is_cuda and all(
        argument.dtype == torch.float32 for argument in (first, *arguments) if isinstance(argument, Tensor)
    ):
        return gpu_kernels.run_kernel(name, first, *arguments)
    return getattr(torch_kernels, name)(first, *arguments)


def _to_numpy(points: Tensor) -> np.ndarray:
    # A diverged network must produce a non-finite loss, not an error in the search.
    return points.detach().nan_to_num(0, 0, 0).numpy()


@torch.no_grad()
def find_knn(queries: Tensor, references: Tensor, k: int) -> Tensor:
    """Return the (B, Q, k) indices of the (B, R, 3) `references` nearest to the (B, Q, 3) `queries`, nearest first."""
    if not _has_cpu_kernel(references):
        return _dispatch_kernel("find_knn", queries, references, k)
    pairs = zip(_to_numpy(queries), _to_numpy(references), strict=True)
    return torch.from_numpy(
        np.stack([search.find_knn(query_cloud, reference_cloud, k) for query_cloud, reference_cloud in pairs])
    )


@torch.no_grad()
def sample_farthest_indices(points: Tensor, count: int, skip_radius: float = 0.0) -> Tensor:
    """Return (B, count) indices into (B, N, 3) `points`, as `search.sample_farthest_indices` defines them."""
    if not _has_cpu_kernel(points):
        return _dispatch_kernel("sample_farthest_indices", points, count, skip_radius)
    return torch.from_numpy(
        np.stack([search.sample_farthest_indices(cloud, count, skip_radius) for cloud in _to_numpy(points)])
    )


@torch.no_grad()
def solve_assignment(points: Tensor, targets: Tensor) -> Tensor:
    """Return the (B, M) one-to-one assignment of (B, M, 3) `points` to `targets` with the least squared distance."""
    # Standardising the clouds and subtracting column minima keep the optimal assignment and speed up the solver.
    points, targets = (_standardise_points(cloud.float()) for cloud in (points, targets))
    with torch.autocast(points.device.type, enabled=False):
        costs = (points.square().sum(-1, keepdim=True) - 2 * points @ targets.mT).nan_to_num(0, 0, 0)
    return _dispatch_kernel("solve_assignment", costs - costs.amin(1, keepdim=True))


def _standardise_points(points: Tensor) -> Tensor:
    centred = points - points.mean(1, keepdim=True)
    return centred / (centred.square().mean((1, 2), keepdim=True) + 1e-20).sqrt()


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """Gather (B, N, C) `rows` at (B, ...) `indices` into (B, ..., C). Gradients flow to `rows`."""
    batch_size, count, channels = rows.shape
    offsets = torch.arange(batch_size, device=rows.device)[:, None] * count
    gathered = rows.reshape(-1, channels).index_select(0, (indices.reshape(batch_size, -1) + offsets).flatten())
    return gathered.view(*indices.shape, channels)


def sample_farthest_points(points: Tensor, count: int, skip_radius: float = 0.0) -> Tensor:
    """Return the (B, count, 3) points at `sample_farthest_indices`."""
    return gather_rows(points, sample_farthest_indices(points, count, skip_radius))


def compute_nearest_distances(queries: Tensor, references: Tensor, *, squared: bool) -> Tensor:
    """Return the (B, Q) distance from each query to its nearest reference, differentiable in both arguments."""
    squares = (queries - gather_rows(references, find_knn(queries, references, 1)[..., 0])).square().sum(-1)
    # The gradient of the square root is infinite at 0.
    return squares if squared else (squares + 1e-12).sqrt()


def compute_directed_chamfer(queries: Tensor, references: Tensor, *, squared: bool) -> Tensor:
    """Return the mean of `compute_nearest_distances` over points and batch."""
    return compute_nearest_distances(queries, references, squared=squared).mean()


def chamfer(first: Tensor, second: Tensor, *, squared: bool) -> Tensor:
    """Return CD-L2, the sum of both directed distances, if `squared`; otherwise CD-L1, their mean."""
    total = compute_directed_chamfer(first, second, squared=squared) + compute_directed_chamfer(
        second, first, squared=squared
    )
    return total if squared else total / 2
