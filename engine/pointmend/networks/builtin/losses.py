"""Loss components for uniform point density. Chamfer distance alone rewards dense clusters among diffuse points."""

import torch
from torch import Tensor

from pointmend.geometry.neighbours import gather_rows, sample_farthest_points, solve_assignment

_VOXEL_SIZE = 0.035
_HASH_SIZE = 16_381


def compute_box_and_diagonal(truth: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (B, 2, 3) minimum and maximum corners and the (B, 1) diagonals of the (B, N, 3) clouds `truth`."""
    low, high = truth.aminmax(dim=1)
    return torch.stack([low, high], dim=1), (high - low).norm(dim=-1, keepdim=True)


def compute_distance_loss(distances: Tensor) -> Tensor:
    """Return a loss that is linear for small `distances`, for sharp surfaces, and quadratic for larger, for missing
    parts."""
    return distances * (1 + 4 * distances.clamp(max=0.3))


@torch.no_grad()
def compute_inverse_density_weights(points: Tensor) -> Tensor:
    """Return (B, N) weights, with mean 1, inversely proportional to the point count of each point's voxel.

    `points` is (B, N, 3), normalised to a bounding-box diagonal of 1.
    """
    voxels = (points.nan_to_num() / _VOXEL_SIZE + torch.rand(3, device=points.device)).floor().long()
    hashes = (voxels[..., 0] * 73_856_093 + voxels[..., 1] * 19_349_663 + voxels[..., 2] * 83_492_791) % _HASH_SIZE
    counts = points.new_zeros(len(points), _HASH_SIZE).scatter_add_(1, hashes, points.new_ones(hashes.shape))
    weights = 1 / counts.gather(1, hashes)
    return weights / weights.mean(1, keepdim=True)


@torch.no_grad()
def assign_targets(anchors: Tensor, truth: Tensor) -> Tensor:
    """Return a distinct target for each of the (B, M, 3) `anchors`, among M farthest-point samples of `truth`."""
    targets = sample_farthest_points(truth[:, :1024], anchors.shape[1])
    return gather_rows(targets, solve_assignment(anchors, targets))
