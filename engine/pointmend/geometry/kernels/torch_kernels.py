"""Neighbour search, sampling and assignment in pure torch: the fallback on any device, and the tests' reference."""

import numpy as np
import torch
from torch import Tensor

_MAX_CHUNK_PAIRS = 1 << 24


def find_knn(queries: Tensor, references: Tensor, k: int) -> Tensor:
    """Return the (B, Q, k) indices of the (B, R, 3) `references` nearest to `queries`, nearest first."""
    chunk_size = max(1, _MAX_CHUNK_PAIRS // (references.shape[0] * references.shape[1]))
    indices = []
    for chunk in queries.split(chunk_size, dim=1):
        squared = (chunk[:, :, None] - references[:, None]).square().sum(-1)
        indices.append(squared.topk(k, largest=False).indices)
    return torch.cat(indices, dim=1)


def sample_farthest_indices(points: Tensor, count: int, skip_radius: float) -> Tensor:
    """Return (B, count) farthest-point indices into (B, N, 3) `points`."""
    distances = torch.full(points.shape[:2], torch.inf, dtype=points.dtype, device=points.device)
    if skip_radius > 0:
        distances.masked_fill_(points.square().sum(-1) <= skip_radius**2, -1)
    indices = [torch.zeros(len(points), dtype=torch.long, device=points.device)]
    rows = torch.arange(len(points), device=points.device)
    for _ in range(count - 1):
        distances = torch.minimum(distances, (points - points[rows, indices[-1], None]).square().sum(-1))
        indices.append(distances.argmax(dim=1))
    return torch.stack(indices, dim=1)


def solve_assignment(costs: Tensor) -> Tensor:
    """Return the (B, M) column per row that minimises the total of finite (B, M, M) `costs`. Solved on the host."""
    from scipy.optimize import linear_sum_assignment

    return torch.from_numpy(np.stack([linear_sum_assignment(matrix)[1] for matrix in costs.cpu().numpy()])).to(
        costs.device
    )
