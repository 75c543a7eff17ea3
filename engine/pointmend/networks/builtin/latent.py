"""The latent variable that encodes a shape's unobserved part.

`LatentPosterior` infers it from the ground truth in training, and `LatentPrior` samples it given only the scan.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pointmend.networks.builtin.layers import (
    FOURIER_DIM,
    RopeBlock,
    encode_fourier,
    encode_rope,
    fold_positions,
    make_mlp,
)
from pointmend.networks.devices import disable_autocast
from pointmend.networks.tensors import get_constant

_FLOW_STEPS = 5
_FLOW_SAMPLES = 8
_MIN_BATCH_NORM_SIZE = 16


class LatentPrior(nn.Module):
    """A conditional flow from noise to latents, trained by flow matching (Lipman et al., 2023)."""

    def __init__(self, latent_dim: int, width: int, block_count: int):
        super().__init__()
        self.enter, self.leave = nn.Linear(latent_dim + 16, width), nn.Linear(width, latent_dim)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), make_mlp(width, width, width)) for _ in range(block_count)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, latents: Tensor, time: Tensor, context: Tensor) -> Tensor:
        """Return the velocity at (B, K, P) `latents` and (B, K, 1) `time` from 0 (noise) to 1, given (B, W)
        `context`."""
        phases = time * get_constant((1, 2, 3, 5, 8, 12, 18, 27), time.device)
        features = self.enter(torch.cat([latents, phases.sin(), phases.cos()], -1)) + context[:, None]  # (B, K, W)
        for block in self.blocks:
            features = features + block(features)
        return self.leave(self.norm(features)).float()

    @torch.no_grad()
    def sample_latents(self, noise: Tensor, context: Tensor) -> Tensor:
        """Integrate (B, K, P) Gaussian `noise` to latents by the midpoint rule. Zero noise gives the most typical
        latent."""
        latents, step = noise, torch.full_like(noise[..., :1], 1 / _FLOW_STEPS)
        with disable_autocast(noise):
            for index in range(_FLOW_STEPS):
                midpoint = latents + self(latents, step * index, context) * step / 2
                latents = latents + self(midpoint, step * (index + 0.5), context) * step
        return latents

    def compute_loss(self, latents: Tensor, context: Tensor) -> Tensor:
        """Return the flow-matching loss for (B, P) posterior `latents`."""
        target = latents.detach()[:, None].clamp(-6, 6)
        noise = torch.randn(len(target), _FLOW_SAMPLES, target.shape[-1], device=target.device)
        time = torch.rand(len(target), _FLOW_SAMPLES, 1, device=target.device)
        return functional.mse_loss(self(noise + (target - noise) * time, time, context), target - noise)


class LatentPosterior(nn.Module):
    """An encoder from a complete shape to its latent."""

    def __init__(self, code_dim: int, latent_dim: int, block_count: int, width: int = 128):
        super().__init__()
        self.point, self.whole = make_mlp(2 * FOURIER_DIM + 3, width, width), make_mlp(code_dim + 12, 2 * width, width)
        self.blocks = nn.ModuleList(RopeBlock(width, qk_norm=True, gelu=True) for _ in range(block_count))
        self.norm, self.leave = nn.LayerNorm(width), make_mlp(2 * width + 12, 2 * width, latent_dim)
        self.standardise = nn.BatchNorm1d(latent_dim, affine=False, momentum=0.02)

    def forward(
        self, skeleton: Tensor, scan_distances: Tensor, true_box: Tensor, mean_box: Tensor, code: Tensor
    ) -> Tensor:
        """Return (B, P) latents. `skeleton` (B, M, 3) samples the shape evenly, at `scan_distances` (B, M) from the
        scan."""
        extents = true_box[:, 1:] - true_box[:, :1]  # (B, 1, 3)
        diagonal = extents.norm(dim=-1, keepdim=True)
        centred = (skeleton - true_box.mean(1, keepdim=True)) / diagonal
        distances = scan_distances[..., None] / diagonal
        box_coordinates = centred / (extents / diagonal + 0.02)
        features = [
            encode_fourier(centred),
            encode_fourier(box_coordinates),
            distances * 5,
            (distances * 20).tanh(),
            distances.sqrt(),
        ]
        points = self.point(torch.cat(features, -1))  # (B, M, W)
        box_error = ((true_box - mean_box) / diagonal).flatten(1)
        box = torch.cat([box_error * 8, (box_error * 40).asinh()], -1)  # (B, 12)
        summary = self.whole(torch.cat([functional.layer_norm(code, code.shape[1:]), box], -1))[:, None]  # (B, 1, W)
        tokens = torch.cat([points + summary, summary], 1).float()
        rotations = encode_rope(fold_positions(centred, summary.shape[-1]))
        for block in self.blocks:
            tokens = block(tokens, rotations)
        tokens = self.norm(tokens)
        with disable_autocast(tokens):
            latents = self.leave(torch.cat([tokens[:, -1], tokens[:, :-1].mean(1), box], -1).float())
            if len(latents) >= _MIN_BATCH_NORM_SIZE:
                return self.standardise(latents)
            return functional.batch_norm(latents, self.standardise.running_mean, self.standardise.running_var)
