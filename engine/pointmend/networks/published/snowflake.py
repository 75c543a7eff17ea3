"""SnowflakeNet: snowflake point deconvolution with a skip-transformer (Xiang et al., ICCV 2021)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pointmend.geometry.neighbours import (
    chamfer,
    compute_directed_chamfer,
    find_knn,
    gather_rows,
    sample_farthest_indices,
    sample_farthest_points,
)
from pointmend.networks.base import Inputs, Network, Prediction
from pointmend.networks.published.blocks import SKIP_RADIUS, Linear, Mlp, apply_linear, pool_max

_NEIGHBOURS = 16


@dataclass(frozen=True)
class SnowflakeConfig:
    code_width: int = 512
    seeds: int = 256
    start_points: int = 512
    splits: Sequence[int] = (1, 2, 2)  # children per point at each stage
    centres: int = 512  # of the encoder's first level; the second has a quarter as many
    input_points: int = 2048
    squared: bool = True  # the supervised loss's distance

    @property
    def output_points(self) -> int:
        return self.start_points * math.prod(self.splits)


@dataclass
class StagedPrediction(Prediction):
    """`coarse` is the seeds, and `fine` the last of the stages."""

    stages: tuple[Tensor, ...] = ()


class _Residual(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.conv_1, self.conv_2, self.conv_shortcut = Linear(width, hidden), Linear(hidden, 128), Linear(width, 128)

    def forward(self, *parts: Tensor) -> Tensor:
        return self.conv_2(self.conv_1(*parts).relu()) + self.conv_shortcut(*parts)


class _PointSplitter(nn.ConvTranspose1d):
    """Maps each (..., width) row to `children` rows of 128 channels."""

    def __init__(self, width: int, children: int, bias: bool) -> None:
        super().__init__(width, 128, children, bias=bias)

    def forward(self, rows: Tensor) -> Tensor:  # type: ignore[override]
        split = (rows @ self.weight.flatten(1)).unflatten(-1, (128, -1)).transpose(-1, -2).contiguous()
        return split if self.bias is None else split + self.bias


class _VectorAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_query, self.conv_key, self.conv_value = (Linear(width, 64) for _ in range(3))
        self.pos_mlp = Mlp(3, 64, 64, norm=True)
        self.attn_mlp = Mlp(64, 256, 64, norm=True)

    def apply_attention(self, points: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        neighbours = find_knn(points, points, _NEIGHBOURS)
        offsets = self.pos_mlp(points[:, :, None] - gather_rows(points, neighbours))
        relations = (offsets + gather_rows(-self.conv_key(key), neighbours)).add_(self.conv_query(query)[:, :, None])
        # The value is the point's own and not its neighbour's: the published weights depend on that.
        return self.conv_value(value) + (self.attn_mlp(relations).softmax(2) * offsets).sum(2)


class _AttentionBlock(_VectorAttention):
    def __init__(self, width: int) -> None:
        super().__init__(64)
        self.linear_start, self.linear_end = Linear(width, 64), Linear(64, width)

    def forward(self, points: Tensor, features: Tensor) -> Tensor:
        projected = self.linear_start(features)
        return features + self.linear_end(self.apply_attention(points, projected, projected, projected))


class _SkipTransformer(_VectorAttention):
    def __init__(self) -> None:
        super().__init__(128)
        self.mlp_v, self.conv_end = _Residual(256, 128), Linear(64, 128)

    def forward(self, points: Tensor, query: Tensor, key: Tensor) -> Tensor:
        value = self.mlp_v(torch.cat([key, query], -1))
        return value + self.conv_end(self.apply_attention(points, query, key, value))


class _SetAbstraction(nn.Module):
    def __init__(self, width: int, hidden: int, out: int) -> None:
        super().__init__()
        self.first, self.second = Linear(3 + width, hidden), Linear(hidden, out)

    def forward(self, points: Tensor, features: Tensor, centres: Tensor) -> Tensor:
        edges = gather_rows(self.first(points, features), find_knn(centres, points, _NEIGHBOURS))
        edges = edges - apply_linear(centres, self.first.weight[:, :3])[:, :, None]
        return pool_max(self.second(edges.relu_()))[0]


class _SnowflakeEncoder(nn.Module):
    def __init__(self, config: SnowflakeConfig) -> None:
        super().__init__()
        self.centres = config.centres
        self.sa_module_1, self.transformer_1 = _SetAbstraction(3, 64, 128), _AttentionBlock(128)
        self.sa_module_2, self.transformer_2 = _SetAbstraction(128, 128, 256), _AttentionBlock(256)
        self.sa_module_3 = Mlp(259, 512, config.code_width)

    def forward(self, points: Tensor) -> Tensor:
        first_centres = sample_farthest_points(points, self.centres, SKIP_RADIUS)  # (B, M, 3)
        second_centres = first_centres[:, : self.centres // 4]  # (B, M / 4, 3)
        features = self.transformer_1(first_centres, self.sa_module_1(points, points, first_centres))  # (B, M, 128)
        # (B, M / 4, 256).
        features = self.transformer_2(second_centres, self.sa_module_2(first_centres, features, second_centres))
        return self.sa_module_3.pool_output(second_centres, features)  # (B, D)


class _SeedGenerator(nn.Module):
    def __init__(self, code_width: int, count: int) -> None:
        super().__init__()
        self.ps = _PointSplitter(code_width, count, bias=True)
        self.mlp_1 = _Residual(128 + code_width, 128)
        self.mlp_2 = _Residual(128, 64)
        self.mlp_3 = _Residual(128 + code_width, 128)
        self.mlp_4 = Mlp(128, 64, 3)

    def forward(self, code: Tensor) -> Tensor:
        shared = code[:, None]
        return self.mlp_4(self.mlp_3(self.mlp_2(self.mlp_1(self.ps(code), shared)), shared))


class _Deconvolution(nn.Module):
    def __init__(self, code_width: int, children: int) -> None:
        super().__init__()
        self.mlp_1 = Mlp(3, 64, 128)
        self.mlp_2 = Mlp(256 + code_width, 256, 128)
        self.skip_transformer = _SkipTransformer()
        self.mlp_ps = Mlp(128, 64, 32)
        self.ps = _PointSplitter(32, children, bias=False)
        self.mlp_delta_feature = _Residual(256, 128)
        self.mlp_delta = Mlp(128, 64, 3)

    def forward(self, points: Tensor, code: Tensor, key: Tensor | None) -> tuple[Tensor, Tensor]:
        """Split (B, N, 3) points, given the last stage's features. Returns the children and their features."""
        features = self.mlp_1(points)  # (B, N, 128)
        query = self.mlp_2(features, pool_max(features)[0][:, None], code[:, None])  # (B, N, 128)
        context = self.skip_transformer(points, query, query if key is None else key)  # (B, N, 128)
        features = self.mlp_delta_feature(self.ps(self.mlp_ps(context)), context[:, :, None])  # (B, N, S, 128)
        children = points[:, :, None] + self.mlp_delta(features.relu()).tanh()  # (B, N, S, 3)
        return children.flatten(1, 2), features.flatten(1, 2)


class SnowflakeDecoder(nn.Module):
    """Decodes a code into seeds, merges them with the scan, and splits the points at each stage."""

    def __init__(self, code_width: int, seeds: int, start_points: int, splits: Sequence[int]) -> None:
        super().__init__()
        self.start_points = start_points
        self.decoder_coarse = _SeedGenerator(code_width, seeds)
        self.uppers = nn.ModuleList(_Deconvolution(code_width, children) for children in splits)

    def forward(self, code: Tensor, scan: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return the seeds and each stage's cloud, for a (B, D) `code` and a (B, N, 3) `scan`."""
        seeds = self.decoder_coarse(code)  # (B, seeds, 3)
        points = sample_farthest_points(torch.cat([seeds, scan], 1), self.start_points, SKIP_RADIUS)  # (B, start, 3)
        stages, key = [], None
        for upper in self.uppers:
            points, key = upper(points, code, key)  # S times as many: (B, N', 3), (B, N', 128)
            stages.append(points)
        return seeds, tuple(stages)


def compute_staged_losses(scan: Tensor, prediction: Prediction, truth: Tensor, *, squared: bool) -> dict[str, Tensor]:
    """Return the Chamfer loss of each stage against `truth`, subsampled to its size, and of `scan` to the
    last stage."""
    assert isinstance(prediction, StagedPrediction)
    early = (prediction.coarse, *prediction.stages[:-1])
    subsampled = gather_rows(truth, sample_farthest_indices(truth, max(cloud.shape[1] for cloud in early), SKIP_RADIUS))
    coarse, *intermediate = (chamfer(cloud, subsampled[:, : cloud.shape[1]], squared=squared) for cloud in early)
    return {
        "coarse": coarse,
        "stages": torch.stack(intermediate).sum(),
        "fine": chamfer(prediction.fine, truth, squared=squared),
        "partial match": compute_directed_chamfer(scan, prediction.fine, squared=squared),
    }


class Snowflake(Network[SnowflakeConfig]):
    name = "snowflake"
    config_type = SnowflakeConfig
    completes_in_bf16 = True

    def __init__(self, config: SnowflakeConfig) -> None:
        super().__init__(config)
        self.input_points = config.input_points
        self.feat_extractor = _SnowflakeEncoder(config)
        self.decoder = SnowflakeDecoder(config.code_width, config.seeds, config.start_points, config.splits)

    def forward(self, inputs: Inputs, *, probe: bool = False, vote: bool = False) -> Prediction:
        code = self.feat_extractor(inputs.points)  # (B, N, 3) -> (B, D)
        seeds, stages = self.decoder(code, inputs.points)  # (B, seeds, 3), and (B, N', 3) for each stage
        return StagedPrediction(seeds, stages[-1], code, stages=stages)

    def supervised_losses(self, inputs: Inputs, prediction: Prediction, truth: Tensor) -> dict[str, Tensor]:
        losses = compute_staged_losses(inputs.points, prediction, truth, squared=self.config.squared)
        return {name: 1000 * loss for name, loss in losses.items()} if self.config.squared else losses
