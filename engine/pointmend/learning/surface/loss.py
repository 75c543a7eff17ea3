"""The surface field's training loss, with augmentation on the training device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pointmend.learning.surface.examples import EXAMPLE_SHAPES, REFINED_QUERY_COUNT
from pointmend.networks.surface_field import (
    LOGIT_DISTANCE,
    PROBE_DISTANCE,
    SurfaceField,
    aggregate_patches,
    compute_grid_bounds,
    sample_features,
)

_REFINED_WEIGHT, _DISTANCE_WEIGHT = 0.6, 0.3


def compute_loss(network: SurfaceField, rows: Tensor) -> Tensor:
    """Return the loss on (B, W) float32 examples, each under a random symmetry of the grid and with jittered bounds."""
    batch_size, sizes = len(rows), [math.prod(shape) for shape in EXAMPLE_SHAPES]
    parts = zip(rows.split(sizes, 1), EXAMPLE_SHAPES, strict=True)
    cloud, labelled, pairs = (part.unflatten(1, shape) for part, shape in parts)
    uniform = torch.rand(4, batch_size, 1, 3, device=rows.device)
    flips = torch.where(uniform[0] < uniform.new_tensor([0.5, 0.5, 0.04]), -1, 1)

    def transform_vectors(vectors: Tensor) -> Tensor:
        flat = vectors.flatten(1, -2)
        return (torch.where(uniform[1, ..., :1] < 0.5, flat[..., [1, 0, 2]], flat) * flips).view(vectors.shape)

    cloud = torch.cat([transform_vectors(cloud[..., :3]), transform_vectors(cloud[..., 3:6]), cloud[..., 6:]], -1)
    queries, offsets, normals = map(transform_vectors, (labelled[..., :3], pairs[..., :3], pairs[..., 3:6]))
    centre, half_extents = compute_grid_bounds(cloud[..., :3])
    half_extents = half_extents * (0.98 + 0.1 * uniform[2])
    centre = centre + half_extents * 0.06 * (uniform[3] - 0.5)
    with torch.autocast("cuda", torch.bfloat16, rows.is_cuda):
        grid = network.encode(cloud, centre, half_extents)
    features, count = sample_features(grid, queries), REFINED_QUERY_COUNT
    with torch.no_grad():
        sides = (queries[:, :count, None] + offsets + normals * (sign * PROBE_DISTANCE) for sign in (-1, 1))
        probes = torch.stack([network.decode(sample_features(grid, side.flatten(1, 2))) for side in sides], -1)
    patches = network.predict_patches(probes.unflatten(1, (count, -1)), normals, pairs[..., 6:])
    refined = network.refine(features[:, :count], *aggregate_patches(offsets, patches))
    targets = (labelled[..., 3] / LOGIT_DISTANCE).clamp(-12, 12)
    in_bounds = ((queries - centre).abs() < half_extents).all(-1)
    coarse_loss = (_compute_errors(network.decode(features), targets) * in_bounds).mean()
    return coarse_loss + _REFINED_WEIGHT * (_compute_errors(refined, targets[:, :count]) * in_bounds[:, :count]).mean()


def _compute_errors(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the Kullback-Leibler divergence of the soft occupancies, plus an L1 term on the truncated distance."""
    divergence = functional.softplus(logits) - functional.softplus(targets) + targets.sigmoid() * (targets - logits)
    return divergence + _DISTANCE_WEIGHT * ((logits / 3).tanh() - (targets / 3).tanh()).abs()
