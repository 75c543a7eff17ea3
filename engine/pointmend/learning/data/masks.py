"""PointSFDA's masks and skeletons, shared by training and the GUI."""

from typing import Literal

import torch
from torch import Generator, Tensor

from pointmend.geometry.neighbours import gather_rows, sample_farthest_points
from pointmend.networks.published.blocks import SKIP_RADIUS

# octant: one octant of the scan's bounding box, regardless of its point count. nearest: the N / 8 nearest neighbours of
# a random point.
MaskType = Literal["octant", "nearest"]


def sample_keep_mask(points: Tensor, mask_type: MaskType, generator: Generator | None = None) -> Tensor:
    """Return a (B, N) bool mask of the (B, N, 3) `points` outside a random region. At least one point is kept."""
    batch_size, count, _ = points.shape
    if mask_type == "octant":
        low, high = points.aminmax(dim=1, keepdim=True)
        signs = torch.randint(2, (batch_size, 1, 3), generator=generator, device=points.device) * 2 - 1
        return ((points - (low + high) / 2) * signs <= 0).any(-1)
    centres = gather_rows(points, torch.randint(count, (batch_size, 1), generator=generator, device=points.device))
    nearest = (points - centres).square().sum(-1).topk(count // 8, largest=False).indices
    return torch.ones(batch_size, count, dtype=torch.bool, device=points.device).scatter_(1, nearest, False)


def resample_masked_points(points: Tensor, keep_mask: Tensor, count: int) -> Tensor:
    """Return (B, count, 3): the first `count` points in `keep_mask`, shuffled and padded with random repeats."""
    keep_mask = keep_mask & (keep_mask.cumsum(1) <= count)
    order = torch.rand(keep_mask.shape, device=points.device).masked_fill(~keep_mask, 2).argsort(1)
    counts, indices = keep_mask.sum(1, keepdim=True), torch.arange(count, device=points.device)
    repeats = (torch.rand(len(keep_mask), count, device=points.device) * counts).long()
    return gather_rows(points, order.gather(1, torch.where(indices < counts, indices, repeats)))


def sample_skeleton(fine: Tensor, point_count: int) -> Tensor:
    """Return (B, point_count, 3) farthest-point samples of the teacher's `fine` (B, N, 3), for the student to cover."""
    return sample_farthest_points(fine, min(point_count, fine.shape[1]), SKIP_RADIUS)
