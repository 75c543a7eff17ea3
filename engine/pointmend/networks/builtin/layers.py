"""Layers and positional encodings of the built-in networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pointmend.geometry.neighbours import find_knn, gather_rows
from pointmend.networks.tensors import get_constant

HEAD_WIDTH = 32
_OCTAVES = 5
FOURIER_DIM = 3 + 6 * _OCTAVES
POINT_FEATURE_DIM = 48
PATCH_FEATURE_DIM = POINT_FEATURE_DIM + 12 + FOURIER_DIM


def make_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs))


def make_head(width: int, outputs: int, gain: float) -> nn.Sequential:
    last = nn.Linear(2 * width, outputs)
    with torch.no_grad():
        last.weight.mul_(gain)
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(inplace=True), last)


def encode_fourier(points: Tensor) -> Tensor:
    """Return the (..., FOURIER_DIM) Fourier features of (..., 3) `points`."""
    phases = (points[..., None] * 2.0 ** torch.arange(1, _OCTAVES + 1, device=points.device)).flatten(-2)
    return torch.cat([points * 2, phases.sin(), phases.cos()], dim=-1)


def encode_patches(points: Tensor, centres: Tensor, neighbour_count: int, point_mlp: nn.Module) -> Tensor:
    """Return (B, T, PATCH_FEATURE_DIM) features of the neighbourhoods of (B, T, 3) `centres` in (B, N, 3) `points`."""
    offsets = (gather_rows(points, find_knn(centres, points, neighbour_count)) - centres[:, :, None]) * 15
    mean = offsets.mean(2)
    covariance = (offsets - mean[:, :, None]).mT @ (offsets - mean[:, :, None])
    # The trace-normalised covariance encodes the normal independently of the density.
    shape = covariance.flatten(2) * 3 / (covariance.diagonal(dim1=2, dim2=3).sum(-1, keepdim=True) + 1e-4)
    pooled = point_mlp(offsets.flatten(0, 2)).view(*offsets.shape[:3], -1).max(2).values
    return torch.cat([pooled, mean, shape, encode_fourier(centres)], dim=-1)


def encode_rope(points: Tensor) -> Tensor:
    """Return the rotary encoding of (B, T, H, 3) `points`: (B, T + 1, H, 16) phasors, the summary token's at
    phase 0."""
    frequencies = get_constant((1.5, 4, 10, 22), points.device)
    phases = functional.pad((points[..., None] * frequencies).flatten(-2), (0, 4, 0, 0, 0, 1))
    return torch.complex(phases.cos(), phases.sin())


def fold_positions(points: Tensor, width: int) -> Tensor:
    """Map box-centred (B, T, 3) `points` to (B, T, heads, 3): unchanged, or with |x|, |y| or both, by head."""
    x, y, z = points.unbind(-1)
    views = [points, points, torch.stack([x.abs(), y, z], -1), torch.stack([x, y.abs(), z], -1)]
    group_count, remainder = divmod(width // HEAD_WIDTH, 4)
    extra_views = [points, torch.stack([x.abs(), y.abs(), z], -1)] if remainder else []
    return torch.stack(views * group_count + extra_views, dim=2)


class RopeBlock(nn.Module):
    """Attention over the tokens and an optional fixed memory, then a feed-forward layer."""

    def __init__(self, width: int, *, qk_norm: bool = False, gelu: bool = False):
        super().__init__()
        self.norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.sharpness = nn.Parameter(torch.full((width // HEAD_WIDTH, 1, 1), 0.4)) if qk_norm else None
        self.feed = make_mlp(width, 3 * width, width)
        if gelu:
            self.feed[1] = nn.GELU()

    def forward(self, tokens: Tensor, rotations: Tensor, memory: Tensor | None = None) -> Tensor:
        """Update (B, R, C) `tokens`.

        `rotations`, from `encode_rope`, covers the (B, M, C) `memory` and then `tokens`.
        """
        normed = self.norm(tokens)
        context = normed if memory is None else torch.cat([memory, normed], dim=1)
        query = _apply_rope(self.query(normed), rotations[:, -tokens.shape[1] :])  # (B, H, R, 32)
        key = _apply_rope(self.key(context), rotations)  # (B, H, M + R, 32)
        value = self.value(context).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
        if self.sharpness is not None:
            query, key = (functional.rms_norm(tensor, (HEAD_WIDTH,), eps=1e-6) for tensor in (query, key))
            query = query * self.sharpness.clamp(max=2).exp()
        tokens = tokens + self.out(_compute_attention(query, key, value).transpose(1, 2).flatten(2))
        return tokens + self.feed(self.feed_norm(tokens).flatten(0, 1)).view_as(tokens)


def _apply_rope(features: Tensor, rotations: Tensor) -> Tensor:
    pairs = torch.view_as_complex(features.float().unflatten(-1, (-1, HEAD_WIDTH // 2, 2)))
    return torch.view_as_real(pairs * rotations).flatten(-2).transpose(1, 2)


def _compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if value.is_cpu and value.dtype == torch.bfloat16:
        # Twice as fast as scaled_dot_product_attention in float32, which is slower still in bf16.
        return ((query * HEAD_WIDTH**-0.5) @ key.mT).softmax(-1) @ value
    return functional.scaled_dot_product_attention(query, key, value)
