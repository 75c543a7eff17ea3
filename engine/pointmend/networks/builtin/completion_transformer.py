"""A small transformer encoder-decoder that completes a scan in the scan's own frame.

It predicts the complete object's box, then initialises its queries in that box. Half of the decoder's attention heads
use positions folded about the box's vertical mid-planes, so a missing region attends to its mirror image. Under
ambiguity it predicts the mean of the plausible shapes; `LatentCompletionTransformer` extends it to sample one.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pointmend.geometry.neighbours import compute_nearest_distances, sample_farthest_points
from pointmend.networks.base import Hints, Inputs, Network, Prediction, Tokens
from pointmend.networks.builtin.layers import (
    FOURIER_DIM,
    PATCH_FEATURE_DIM,
    POINT_FEATURE_DIM,
    RopeBlock,
    encode_fourier,
    encode_patches,
    encode_rope,
    fold_positions,
    make_head,
    make_mlp,
)
from pointmend.networks.builtin.losses import (
    assign_targets,
    compute_box_and_diagonal,
    compute_distance_loss,
    compute_inverse_density_weights,
)

# As a fraction of the box's diagonal. Unbounded patches scatter isolated points to reduce the Chamfer loss.
_PATCH_RADIUS = 0.16
_TYPICAL_ERROR = 0.02
# Multiples of the scan's diagonal. A size prior outside this range has other units or is for other objects.
_VALID_PRIOR_RANGE = (0.6, 3.0)


@dataclass(frozen=True)
class CompletionTransformerConfig:
    categories: int = 9  # for both conditioning and classification
    input_points: int = 512
    tokens: int = 64
    neighbours: int = 14
    queries: int = 96
    token_patch: int = 8  # points that each input token emits
    query_patch: int = 16  # points that each query emits
    width: int = 128  # a multiple of 64
    encoder_blocks: int = 4
    decoder_blocks: int = 3


class EncoderOutput(NamedTuple):
    centres: Tensor  # (B, T, 3)
    local: Tensor  # (B, T, C) before attention
    tokens: Tensor  # (B, T + 1, C), the summary token last
    normed: Tensor  # the same, normalised
    code: Tensor  # (B, C)
    box: Tensor  # (B, 6) centre and log extents of the complete object; see `resolve_box`
    logits: Tensor  # (B, categories + 1)


@dataclass(kw_only=True)
class TransformerPrediction(Prediction):
    box: Tensor  # (B, 2, 3) minimum and maximum corners of the complete object
    layout: Tensor  # (B, queries, 3) initial query positions
    summary: Tensor  # (B, C) the decoder's summary token


def _decode_box(box: Tensor) -> tuple[Tensor, Tensor]:
    return box[..., :3] * 0.5, box[..., 3:].clamp(-6, 5).exp() * 0.6


def decode_box_corners(box: Tensor) -> Tensor:
    """Return the (..., 6) minimum and maximum corners of an `EncoderOutput.box`."""
    centre, extents = _decode_box(box)
    return torch.cat([centre - extents / 2, centre + extents / 2], dim=-1)


def resolve_box(box: Tensor, hints: Hints) -> tuple[Tensor, Tensor]:
    """Return the (B, 1, 3) centre and extents of an `EncoderOutput.box`, overridden by `hints` where known."""
    centre, extents = _decode_box(box)
    centre = torch.where(hints.boxed[:, None], 0, centre)
    extents = torch.where(hints.box_size.isnan(), extents, hints.box_size)
    return centre[:, None], extents[:, None]


def compute_corners(centre: Tensor, extents: Tensor) -> Tensor:
    return torch.cat([centre - extents / 2, centre + extents / 2], dim=1)


class CompletionTransformer[Config: CompletionTransformerConfig](Network[Config]):
    name = "mender"
    config_type: ClassVar[type] = CompletionTransformerConfig
    loss_weights: ClassVar = {"missed": 1.35, "moved": 0.2, "placed": 0.08, "box": 0.9, "uncertainty": 0.003}

    def __init__(self, config: Config):
        super().__init__(config)
        self.input_points, width = config.input_points, config.width
        self.local = make_mlp(3, 32, POINT_FEATURE_DIM)
        self.token = make_mlp(PATCH_FEATURE_DIM, 2 * width, width)
        self.category = nn.Embedding(config.categories + 1, width)
        self.hint = make_mlp(13, width, width)
        self.usual = make_mlp(12, width, width)
        self.encoder = nn.ModuleList(self._make_block() for _ in range(config.encoder_blocks))
        self.encoder_norm = nn.LayerNorm(width)
        self.summary = nn.Linear(2 * width, width)
        self.box_head = make_head(width, 6 + config.categories + 1, gain=0.1)
        self.layout_head = make_head(width, 3 * config.queries, gain=0.3)
        self.layout = nn.Parameter(torch.rand(config.queries, 3) * 1.4 - 0.7)
        self.slots = nn.Parameter(torch.randn(config.queries, width) * 0.1)
        self.in_box = make_mlp(2 * FOURIER_DIM + 3, width, width)
        self.memory_norm = nn.LayerNorm(width)
        self.decoder = nn.ModuleList(self._make_block() for _ in range(config.decoder_blocks))
        self.move_head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3))
        self.token_head = make_head(width, 4 * config.token_patch, gain=0.5)
        self.query_head = make_head(width, 4 * config.query_patch, gain=0.5)
        nn.init.normal_(self.category.weight, std=0.2)

    def _make_block(self) -> RopeBlock:
        return RopeBlock(self.config.width)

    def forward(self, inputs: Inputs, *, probe: bool = False, vote: bool = False) -> Prediction:
        return self.decode_points(self.encode_inputs(inputs), inputs.hints, probe=probe, vote=vote)

    def encode_inputs(self, inputs: Inputs) -> EncoderOutput:
        points, hints = inputs  # (B, N, 3)
        centres = sample_farthest_points(points, self.config.tokens)  # (B, T, 3)
        local = self.token(encode_patches(points, centres, self.config.neighbours, self.local))  # (B, T, C)
        hint = self._embed_hints(points, hints)  # (B, 1, C)
        # (B, T + 1, C).
        tokens = torch.cat([local + hint, hint], dim=1).float()
        rotations = encode_rope(centres[:, :, None])
        for block in self.encoder:
            tokens = block(tokens, rotations)
        normed = self.encoder_norm(tokens)
        code = self.summary(torch.cat([normed[:, -1], normed[:, :-1].mean(1)], dim=-1)).float()  # (B, C)
        head_output = self.box_head(code).float()  # (B, 6 + categories + 1)
        return EncoderOutput(centres, local, tokens, normed, code, head_output[:, :6], head_output[:, 6:])

    def decode_points(
        self, encoded: EncoderOutput, hints: Hints, *, probe: bool = False, vote: bool = False
    ) -> TransformerPrediction:
        code, centres, width = encoded.code, encoded.centres, self.config.width
        centre, extents = resolve_box(encoded.box, hints)  # (B, 1, 3)
        # (B, Q, 3).
        layout = centre + extents / 2 * (self.layout + self.layout_head(code).float().unflatten(-1, (-1, 3)))

        centred = centres - centre.detach()
        tokens = encoded.tokens[:, :-1] + self._embed_box_position(centred, extents)  # (B, T, C)
        visible, visible_error = self._decode_patches(self.token_head, tokens, centres, extents)  # (B, 8T, 3), (B, 8T)
        memory, memory_rotations = self.memory_norm(tokens), encode_rope(fold_positions(centred, width))[:, :-1]
        queries = self.slots + code[:, None] + self._embed_box_position(layout - centre, extents)  # (B, Q, C)
        features, query_positions, votes = torch.cat([queries, code[:, None]], dim=1), layout, []  # (B, Q + 1, C)
        for depth, block in enumerate(self.decoder):
            rotations = torch.cat(
                [memory_rotations, encode_rope(fold_positions((query_positions - centre).detach(), width))], dim=1
            )
            features = block(features, rotations, memory)
            query_positions = query_positions + self.move_head(features[:, :-1]).float() * 0.05  # (B, Q, 3)
            if vote or depth == len(self.decoder) - 1:
                # (B, 16Q, 3).
                hidden, hidden_error = self._decode_patches(self.query_head, features[:, :-1], query_positions, extents)
                votes.append(torch.cat([hidden, visible], dim=1))
            if depth == 0:
                features = features + functional.pad(
                    self._embed_box_position(query_positions - centre, extents), (0, 0, 0, 1)
                )
        return TransformerPrediction(
            coarse=torch.cat([query_positions, centres], dim=1),
            fine=votes[-1],
            code=code,
            error=torch.cat([hidden_error, visible_error], dim=1),
            category_logits=encoded.logits,
            votes=tuple(votes) if vote else (),
            tokens=Tokens(encoded.local, encoded.tokens, features) if probe else None,
            box=compute_corners(centre, extents),
            layout=layout,
            summary=features[:, -1],
        )

    def _embed_hints(self, points: Tensor, hints: Hints) -> Tensor:
        inverse_range = 1 / hints.sensor.norm(dim=-1, keepdim=True).clamp(min=0.3)
        extent = points.amax(1) - points.amin(1)
        flags = torch.stack([hints.boxed, hints.box_size[:, 0].isfinite(), inverse_range[:, 0].isfinite()], dim=-1)
        features = torch.cat(
            [hints.sensor * inverse_range * 2, inverse_range, hints.box_size * 2, extent * 2, flags.float()], dim=-1
        )
        embedding = self.hint(features.nan_to_num()) + self.category(hints.category + 1)
        return (embedding + self._embed_size_prior(hints.size_prior))[:, None]

    def _embed_size_prior(self, size_prior: Tensor) -> Tensor:
        diagonal, spread = size_prior.split(1, dim=-1)
        is_valid = (diagonal > _VALID_PRIOR_RANGE[0]) & (diagonal < _VALID_PRIOR_RANGE[1])
        log_diagonal, confidence = diagonal.log(), 0.1 / (0.05 + spread)
        phases = log_diagonal * 2.0 ** torch.arange(1, 5, device=diagonal.device)
        features = [
            log_diagonal * 4,
            log_diagonal * 4 * confidence,
            confidence,
            spread * 5,
            phases.sin() * confidence,
            phases.cos() * confidence,
        ]
        return self.usual(torch.where(is_valid, torch.cat(features, dim=-1), 0)) * is_valid

    def _embed_box_position(self, offsets: Tensor, extents: Tensor) -> Tensor:
        offsets, extents = offsets.detach(), extents.detach()
        face_distances = extents / 2 - offsets.abs()
        features = [encode_fourier(offsets), encode_fourier(face_distances), (offsets * 30).tanh()]
        return self.in_box(torch.cat(features, dim=-1))

    @staticmethod
    def _decode_patches(head: nn.Module, features: Tensor, anchors: Tensor, extents: Tensor) -> tuple[Tensor, Tensor]:
        output = head(features).float().unflatten(-1, (-1, 4))
        radius = _PATCH_RADIUS * extents.detach().norm(dim=-1)[..., None, None]
        points = anchors[:, :, None] + (output[..., :3] * 0.6).tanh() * radius
        return points.flatten(1, 2), (output[..., 3].flatten(1).clamp(-4, 4) + math.log(_TYPICAL_ERROR)).exp()

    @torch.no_grad()
    def add_categories(self, count: int) -> bool:
        """Add `count` categories, initialised with the embedding of the unknown category."""
        self.config = replace(self.config, categories=self.config.categories + count)
        embedding, classifier = self.category.weight, self.box_head[-1]
        assert isinstance(classifier, nn.Linear)
        self.category.weight = nn.Parameter(torch.cat([embedding, embedding[:1].expand(count, -1)]))
        for name in ("weight", "bias"):
            values = getattr(classifier, name)
            setattr(
                classifier,
                name,
                nn.Parameter(torch.cat([values[:-1], values.new_zeros(count, *values.shape[1:]), values[-1:]])),
            )
        return True

    def supervised_losses(self, inputs: Inputs, prediction: Prediction, truth: Tensor) -> dict[str, Tensor]:
        """Return the loss terms, with distances relative to each diagonal of `truth`, whose points must be in random
        order."""
        assert isinstance(prediction, TransformerPrediction)
        assert prediction.error is not None
        (true_box, diagonal), weights = compute_box_and_diagonal(truth), self.loss_weights
        accuracy = compute_nearest_distances(prediction.fine, truth, squared=False)
        completeness = compute_nearest_distances(truth[:, :2048], prediction.fine, squared=False)
        # Some input tokens join the assignment, so that queries are not assigned to observed regions.
        queries = self.config.queries
        targets = assign_targets(prediction.coarse[:, : queries + min(queries // 4, self.config.tokens)], truth)[
            :, :queries
        ]
        final_errors, initial_errors = (
            (positions - targets).norm(dim=-1) for positions in (prediction.coarse[:, :queries], prediction.layout)
        )
        laplace_nll = accuracy.detach() / prediction.error + (prediction.error / _TYPICAL_ERROR).log()
        return {
            "stray": (
                compute_distance_loss(accuracy / diagonal)
                * compute_inverse_density_weights(prediction.fine / diagonal[:, None])
            ).mean(),
            "missed": compute_distance_loss(completeness / diagonal).mean() * weights["missed"],
            "coarse": compute_distance_loss(final_errors / diagonal).mean() * weights["moved"]
            + compute_distance_loss(initial_errors / diagonal).mean() * weights["placed"],
            "box": compute_distance_loss((prediction.box - true_box).abs().flatten(1) / diagonal).mean()
            * weights["box"],
            "uncertainty": laplace_nll.mean() * weights["uncertainty"],
        }

    def pseudo_label_losses(self, inputs: Inputs, prediction: Prediction, pseudo_label: Tensor) -> dict[str, Tensor]:
        """Omit the uncertainty term, since the distance to `pseudo_label` does not measure the true error."""
        terms = self.supervised_losses(inputs, prediction, pseudo_label)
        del terms["uncertainty"]
        return terms
