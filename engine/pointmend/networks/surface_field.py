"""The implicit surface network: a 3D U-Net predicts a coarse field, and nearby points' tangent planes refine it.

Coordinates are z up, aligned with the object's sides, with a bounding-box diagonal of about 1. A logit is the signed
distance in units of `LOGIT_DISTANCE`, positive inside, and shrinks towards 0 where the surface is uncertain.
"""

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pointmend.tensor_files import cast_floats, read_tensors, write_tensors
from pointmend_resources import MODELS

WEIGHTS_PATH = MODELS / "surface.safetensors"
LOGIT_DISTANCE = 0.003
DESCRIPTOR_WIDTH, _SIGNED_DESCRIPTOR_COUNT = 8, 3
PROBE_DISTANCE = 0.007
_LATENT_WIDTH = 4


@dataclass(frozen=True)
class FieldConfig:
    resolution: int = 32
    widths: tuple[int, int, int] = (24, 48, 96)
    feature_width: int = 24


class FeatureGrid(NamedTuple):
    features: Tensor  # (B, C, R, R, R) float32
    centre: Tensor  # (B, 1, 3)
    half_extents: Tensor  # (B, 1, 3)


def compute_grid_bounds(points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (B, 1, 3) centre and half extents of the grid around (B, N, 3) points. Cells need not be cubes."""
    low, high = points.amin(1, keepdim=True), points.amax(1, keepdim=True)
    diagonal = (high - low).norm(dim=-1, keepdim=True)
    return (low + high) / 2, torch.maximum((high - low) * 0.53 + 0.02 * diagonal, 0.1 * diagonal)


class ResidualConv(nn.Module):
    """A pre-activation 3 x 3 x 3 convolution on a channels-last (B, X, Y, Z, C) grid."""

    def __init__(self, width: int):
        super().__init__()
        self.norm, self.conv = nn.LayerNorm(width), nn.Conv3d(width, width, 3, padding=1, bias=False)

    def forward(self, grid: Tensor) -> Tensor:
        activated = functional.gelu(self.norm(grid)).permute(0, 4, 1, 2, 3)
        if activated.is_cpu and torch.backends.mkldnn.is_available():
            # For a batch of one, `Conv3d` selects a kernel that is several times slower.
            ones = (1, 1, 1)  # padding, stride and dilation
            output = torch.mkldnn_convolution(activated, self.conv.weight, None, ones, ones, ones, 1)
            return grid + output.permute(0, 2, 3, 4, 1)
        return grid + self.conv(activated).permute(0, 2, 3, 4, 1)


def _fold_cells(grid: Tensor) -> Tensor:
    """Space to depth: (B, 2R, 2R, 2R, C) -> (B, R, R, R, 8C)."""
    batch_size, size, width = grid.shape[0], grid.shape[1] // 2, grid.shape[-1]
    return grid.reshape(batch_size, size, 2, size, 2, size, 2, width).permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4)


def _unfold_cells(grid: Tensor) -> Tensor:
    """Depth to space: (B, R, R, R, 8C) -> (B, 2R, 2R, 2R, C)."""
    batch_size, size = grid.shape[0], grid.shape[1] * 2
    return grid.unflatten(-1, (2, 2, 2, -1)).permute(0, 1, 4, 2, 5, 3, 6, 7).reshape(batch_size, size, size, size, -1)


def _make_mlp(input_width: int, width: int, output_width: int, activation: type[nn.Module]) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_width, width),
        activation(),
        nn.Linear(width, width),
        activation(),
        nn.Linear(width, output_width),
    )


def _compress_range(logits: Tensor) -> Tensor:
    return logits / (2 + logits.abs() / 3)


class SurfaceField(nn.Module):
    def __init__(self, config: FieldConfig):
        super().__init__()
        self.config, (fine, middle, coarse) = config, config.widths

        def make_stage(width: int, depth: int) -> nn.Sequential:
            return nn.Sequential(*(ResidualConv(width) for _ in range(depth)))

        self.point_mlp = nn.Sequential(nn.Linear(24, 64), nn.GELU(), nn.Linear(64, 31))
        self.stem, self.cell_mlp = nn.Linear(64, fine), nn.Linear(6, fine)
        self.encoder_fine, self.down_fine = make_stage(fine, 1), nn.Linear(8 * fine, middle)
        self.encoder_middle, self.down_middle = make_stage(middle, 2), nn.Linear(8 * middle, coarse)
        self.bottleneck = make_stage(coarse, 4)
        self.up_middle, self.decoder_middle = nn.Linear(coarse, 8 * middle), make_stage(middle, 2)
        self.up_fine, self.decoder_fine = nn.Linear(middle, 8 * fine), make_stage(fine, 2)
        self.feature_head = nn.Sequential(nn.LayerNorm(fine), nn.Linear(fine, config.feature_width))
        self.occupancy_mlp = _make_mlp(config.feature_width, 64, 1, nn.GELU)
        self.patch_mlp = _make_mlp(DESCRIPTOR_WIDTH + 3, 32, 3 + _LATENT_WIDTH, nn.ReLU)
        self.blend_mlp = _make_mlp(config.feature_width + 2 + 2 * (7 + _LATENT_WIDTH), 48, 4, nn.ReLU)

    def encode(self, cloud: Tensor, centre: Tensor, half_extents: Tensor) -> FeatureGrid:
        """`cloud` is (B, N, 7): position, outward direction or 0, and 1 if measured, -1 if generated, 0 if padding."""
        size = self.config.resolution
        aspect = functional.normalize(half_extents, dim=-1).log() + 0.6
        axis = torch.linspace(-1, 1, size, device=cloud.device)
        coordinates = torch.stack(torch.meshgrid(axis, axis, axis, indexing="ij"), -1).expand(
            len(cloud), -1, -1, -1, -1
        )
        cell_features = torch.cat([coordinates, aspect[:, None, None].expand_as(coordinates)], -1) * 0.3
        pooled = self._pool_points((cloud[..., :3] - centre) / half_extents, cloud[..., 3:6], cloud[..., 6:], aspect)
        fine = self.encoder_fine(self.stem(pooled) + self.cell_mlp(cell_features))  # R^3
        middle = self.encoder_middle(self.down_fine(_fold_cells(fine)))  # (R / 2)^3
        coarse = self.bottleneck(self.down_middle(_fold_cells(middle)))  # (R / 4)^3
        middle = self.decoder_middle(middle + _unfold_cells(self.up_middle(coarse)))
        features = self.feature_head(self.decoder_fine(fine + _unfold_cells(self.up_fine(middle))))
        return FeatureGrid(features.float().permute(0, 4, 1, 2, 3), centre, half_extents)

    def _pool_points(self, points: Tensor, directions: Tensor, flags: Tensor, aspect: Tensor) -> Tensor:
        """Average the features of (B, N, 3) points in [-1, 1] per cell and flag, into (B, R, R, R, 64)."""
        batch_size, size = len(points), self.config.resolution
        position = (points + 1) * (size / 2)
        cell = position.floor().clamp(0, size - 1)
        offset = (position - cell) * 2 - 1
        weight = flags.abs() * (points.abs() < 1).all(-1, keepdim=True)
        phases = torch.cat([offset * 1.57, offset * 3.14], -1)
        products = offset * offset.roll(1, -1)
        columns = [offset, phases.sin(), phases.cos(), products, aspect.expand_as(points), flags + directions]
        values = torch.cat([self.point_mlp(torch.cat(columns, -1)).float(), torch.ones_like(weight)], -1) * weight
        x, y, z = cell.long().unbind(-1)
        row = torch.arange(batch_size, device=x.device)[:, None]
        index = (((row * size + x) * size + y) * size + z) * 2 + (flags[..., 0] > 0)
        sums = values.new_zeros(batch_size * size**3 * 2, 32).index_add(0, index.flatten(), values.flatten(0, 1))
        count = sums[:, -1:].detach()
        pooled = torch.cat([sums[:, :-1] * (3 / (count + 0.3)), count.clamp(max=8).log1p() * 2], -1)
        return pooled.view(batch_size, size, size, size, 64)

    def decode(self, features: Tensor) -> Tensor:
        """Return the (...) coarse logits of (..., C) features from `sample_features`."""
        return self.occupancy_mlp(features)[..., 0].float() * 4

    def predict_patches(self, probes: Tensor, normals: Tensor, descriptors: Tensor) -> Tensor:
        """Return (..., 10) tangent planes: normal, offset, orientation from -1 to 1, confidence and latent features.

        `probes` (..., 2) are the coarse logits at `PROBE_DISTANCE` behind and ahead of each point along its normal.
        """
        behind, ahead = probes.unbind(-1)
        sign = (behind >= ahead)[..., None].float() * 2 - 1
        summary = _compress_range(
            torch.stack([torch.maximum(behind, ahead), torch.minimum(behind, ahead), (behind - ahead).abs()], -1)
        )
        signed = descriptors[..., :_SIGNED_DESCRIPTOR_COUNT] * sign
        unsigned = descriptors[..., _SIGNED_DESCRIPTOR_COUNT:]
        output = self.patch_mlp(torch.cat([summary, signed, unsigned], -1)).float()
        offset, orientation = output[..., :1] + 0.5 * signed[..., :1], (output[..., 1:2] * 2 + summary[..., 2:]).tanh()
        return torch.cat(
            [normals * sign, offset, orientation, (output[..., 2:3] * 2).sigmoid() + 1e-3, output[..., 3:]], -1
        )

    def refine(self, features: Tensor, means: Tensor, radii: Tensor) -> Tensor:
        """Return (...) logits from the outputs of `sample_features` and `aggregate_patches`.

        A learned gate blends the coarse logit with the depths below the tangent planes.
        """
        logits = self.decode(features)[..., None]
        lengths = (means[..., -6:].unflatten(-1, (2, 3)).square().sum(-1) + 1e-6).sqrt()
        summaries = torch.cat([_compress_range(means[..., :3]), means[..., 3:-6], _compress_range(lengths)], -1)
        inputs = [features, _compress_range(logits), _compress_range(radii)[..., None], summaries.flatten(-2)]
        output = self.blend_mlp(torch.cat(inputs, -1)).float()
        # Written out, because `softmax` is slow on a CPU along an axis of length 3.
        gates = (output[..., :3] * 2).clamp(-30, 30).exp()
        return (gates * torch.cat([logits, means[..., 0]], -1)).sum(-1) / gates.sum(-1) + output[..., 3] * 2


def sample_features(grid: FeatureGrid, queries: Tensor) -> Tensor:
    """Return the (B, Q, C) trilinear interpolation of `grid` at (B, Q, 3) queries."""
    locations = ((queries - grid.centre) / grid.half_extents).flip(-1)[:, :, None, None]
    return functional.grid_sample(grid.features, locations, padding_mode="border", align_corners=False).flatten(2).mT


def aggregate_patches(offsets: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return (..., 2, 15) means over each query's K neighbours, by a wide and a narrow kernel, and the (...) radii.

    `offsets` (..., K, 3) lead from the query to its neighbours, whose `patches` are (..., K, 10).
    """
    offsets = offsets / LOGIT_DISTANCE
    squared = offsets.square().sum(-1, keepdim=True)
    nearest, farthest = squared.amin(-2, keepdim=True), squared.amax(-2, keepdim=True)
    # The farthest neighbour has no weight, so the field is continuous where the set of neighbours changes.
    falloff = (farthest - squared + 1e-3) / (farthest - nearest + 1e-3)
    normals, orientation, confidence = patches[..., :3], patches[..., 4:5], patches[..., 5:6]
    depth = ((normals * offsets).sum(-1, keepdim=True) + patches[..., 3:4]).clamp(-8, 8)
    columns = [depth * orientation, depth.abs(), squared.sqrt(), orientation.abs(), patches[..., 5:]]
    values = torch.cat([*columns, offsets, normals * orientation], -1)
    weights = torch.cat([falloff, falloff**4], -1) * confidence
    return (weights / weights.sum(-2, keepdim=True)).mT @ values, farthest[..., 0, 0].sqrt()


def save_surface_field(network: SurfaceField, path: Path) -> None:
    weights = cast_floats(network.state_dict(), torch.float16)
    write_tensors(path, weights, {"surface_field": json.dumps({"config": asdict(network.config)})})


def load_surface_field(path: Path) -> SurfaceField:
    weights, metadata = read_tensors(path)
    config = json.loads(metadata["surface_field"])["config"]
    with torch.device("meta"):
        network = SurfaceField(FieldConfig(**config | {"widths": tuple(config["widths"])}))
    network.load_state_dict(cast_floats(weights, torch.float32), assign=True)
    return network


@cache
def load_built_in_field() -> SurfaceField:
    network = load_surface_field(WEIGHTS_PATH).requires_grad_(False)
    for parameter in network.parameters():
        if parameter.ndim == 5:  # the grids are channels-last
            parameter.data = parameter.contiguous(memory_format=torch.channels_last_3d)
    return network
