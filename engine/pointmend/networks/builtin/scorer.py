"""Prediction of a hypothesis's true error, before and after it is decoded."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pointmend.geometry.neighbours import compute_nearest_distances
from pointmend.networks.builtin.completion_transformer import EncoderOutput, decode_box_corners
from pointmend.networks.builtin.layers import make_head, make_mlp
from pointmend.networks.builtin.losses import compute_box_and_diagonal, compute_inverse_density_weights

_F_SCORE_THRESHOLD = 0.02  # as a fraction of the diagonal
LOG_CHAMFER_SCALE = 0.15  # gives the Chamfer error about the range of the other two


class HypothesisScorer(nn.Module):
    """Each score is a (..., 3) estimate of `compute_hypothesis_errors`."""

    def __init__(self, token_width: int, latent_dim: int, patch_size: int, width: int):
        super().__init__()
        self.pooling, self.context = nn.Linear(token_width, 4), nn.Linear(5 * token_width, width)
        self.input_proj = nn.Linear(token_width + 3 * latent_dim + 24, width)
        self.blocks = nn.ModuleList(nn.Sequential(nn.LayerNorm(width), make_mlp(width, width, width)) for _ in range(3))
        self.latent_head = make_head(width, 3, gain=0.1)
        self.feature_proj = nn.Linear(width, token_width)
        self.query_mlp = make_mlp(token_width, token_width, token_width)
        self.point_head = make_head(token_width, patch_size, gain=0.1)
        self.shape_head = make_head(token_width, 3, gain=0.1)

    def score_latents(
        self, encoded: EncoderOutput, latents: Tensor, codes: Tensor, boxes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the (B, K, 3) scores of (B, K, P) `latents`, and (B, K, W) features for `score_shapes`.

        `latents[:, 0]` must be the zero-noise latent. `codes` (B, K, C) and `boxes` (B, K, 6) are those of `encoded`
        after conditioning on each latent.
        """
        tokens = encoded.normed.float()
        pooled = (self.pooling(tokens).softmax(1).mT @ tokens).flatten(1)
        context = self.context(torch.cat([pooled, tokens[:, -1]], -1))
        corners, mean_corners = decode_box_corners(boxes), decode_box_corners(encoded.box)[:, None]
        diagonal = (mean_corners[..., 3:] - mean_corners[..., :3]).norm(dim=-1, keepdim=True)
        box_offsets, latent_offsets = ((corners - mean_corners) / diagonal * 40).asinh(), latents - latents[:, :1]
        inputs = [
            functional.layer_norm(codes, codes.shape[-1:]),
            latents,
            latent_offsets,
            latent_offsets.abs(),
            box_offsets,
            box_offsets.abs(),
            corners.asinh(),
            ((corners - corners[:, :1]) / diagonal * 40).asinh(),
        ]
        features = (self.input_proj(torch.cat(inputs, -1)) + context[:, None]).float()
        for block in self.blocks:
            features = features + block(features)
        return self.latent_head(features).float(), features

    def score_shapes(self, queries: Tensor, latent_features: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, 3) corrections to the latents' scores, and the expected error of each query's points.

        `queries` is the decoder's (N, Q + 1, C) output and `latent_features` is (N, W). Unlike `Prediction.error`,
        which assumes a correct latent, these (N, Q * patch_size) errors include the error of the sampled latent.
        """
        features = functional.layer_norm(queries, queries.shape[-1:])
        features = (
            features + self.feature_proj(functional.layer_norm(latent_features, latent_features.shape[-1:]))[:, None]
        )
        features = features + self.query_mlp(features)
        log_errors = self.point_head(features[:, :-1]).float().flatten(1).clamp(-4, 4) + math.log(_F_SCORE_THRESHOLD)
        return self.shape_head(features[:, :-1].mean(1) + features[:, -1]).float(), log_errors.exp()


@torch.no_grad()
def compute_hypothesis_errors(points: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (N, 3) errors of (N, M, 3) `points`, and each point's (N, M) distance to `truth`.

    The errors are 1 - F-score, a scaled log Chamfer distance, and 1 - IoU of the axis-aligned boxes.
    """
    (true_box, diagonal), box = compute_box_and_diagonal(truth), compute_box_and_diagonal(points)[0]
    distances = compute_nearest_distances(points, truth, squared=False)
    accuracy, completeness = distances / diagonal, compute_nearest_distances(truth, points, squared=False) / diagonal
    weights = compute_inverse_density_weights(points / diagonal[:, None])
    precision = ((accuracy < _F_SCORE_THRESHOLD) * weights).mean(1)
    recall = (completeness < _F_SCORE_THRESHOLD).float().mean(1)
    f_score = 2 * precision * recall / (precision + recall + 1e-6)
    chamfer = ((accuracy.square() * weights).mean(1) + completeness.square().mean(1)) * 1e4

    def compute_volume(low: Tensor, high: Tensor) -> Tensor:
        # The padding gives planar shapes a volume.
        x, y, z = ((high - low) / diagonal + _F_SCORE_THRESHOLD).clamp(min=0).unbind(-1)
        return x * y * z

    overlap = compute_volume(torch.maximum(box[:, 0], true_box[:, 0]), torch.minimum(box[:, 1], true_box[:, 1]))
    iou = overlap / (compute_volume(*box.unbind(1)) + compute_volume(*true_box.unbind(1)) - overlap)
    return torch.stack([1 - f_score, LOG_CHAMFER_SCALE * chamfer.log1p(), 1 - iou], -1), distances


def compute_score_loss(scores: Tensor, errors: Tensor) -> Tensor:
    """Return a regression loss for (B, K, 3) `scores`, dominated by the differences among one scan's K hypotheses."""
    residuals = scores - errors
    return 2 * residuals.square().mean() + 30 * (residuals - residuals.mean(1, keepdim=True)).square().mean()
