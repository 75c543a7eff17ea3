"""The built-in network: `CompletionTransformer` with a latent variable that selects one plausible shape.

Without a latent, the decoder gives the mean prediction. The network is also conditioned on the ground height, and
predicts the facing direction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from pointmend.geometry.neighbours import compute_nearest_distances, gather_rows, sample_farthest_points
from pointmend.networks.base import Hints, Inputs, Prediction
from pointmend.networks.builtin.completion_transformer import (
    CompletionTransformer,
    CompletionTransformerConfig,
    EncoderOutput,
    TransformerPrediction,
    compute_corners,
    decode_box_corners,
    resolve_box,
)
from pointmend.networks.builtin.latent import LatentPosterior, LatentPrior
from pointmend.networks.builtin.layers import make_head, make_mlp
from pointmend.networks.builtin.losses import compute_box_and_diagonal, compute_distance_loss
from pointmend.networks.tensors import get_constant, map_tensors, to_device

_LATENT_DROPOUT = 0.35  # fraction of training scans that are decoded without a latent
# Training adds noise to the latents and conditions the decoder on its level, since sampled latents are inexact.
_MIN_NOISE_STD, _MAX_NOISE_STD, LATENT_NOISE_STD = 0.1, 0.5, 0.2
_SKELETON_SIZE = 113
_FLOW_WEIGHT = 0.008
_LATENT_COUNT, _NEAREST_COUNT = 24, 2  # per scan: latents sampled, and latents selected by their boxes
_SAMPLING_STD = 0.8  # of the prior's input noise; below 1, the latents are more typical


@dataclass(frozen=True)
class LatentTransformerConfig(CompletionTransformerConfig):
    categories: int = 15
    plan: int = 16
    prior_width: int = 192
    prior_blocks: int = 4
    posterior_blocks: int = 1


@dataclass(frozen=True)
class LargeLatentTransformerConfig(LatentTransformerConfig):
    input_points: int = 1024
    tokens: int = 127  # with the summary token, a multiple of 64
    neighbours: int = 16
    queries: int = 191
    width: int = 256
    encoder_blocks: int = 6
    decoder_blocks: int = 6
    plan: int = 24
    prior_width: int = 384
    prior_blocks: int = 5
    posterior_blocks: int = 3


@dataclass(kw_only=True)
class LatentPrediction(TransformerPrediction):
    """The additional outputs of `forward_with_truth`."""

    mean_box: Tensor  # (B, 2, 3) before conditioning on the latent
    flow_loss: Tensor


class LatentCompletionTransformer(CompletionTransformer[LatentTransformerConfig]):
    name = "planner"
    config_type: ClassVar[type] = LatentTransformerConfig
    sample_count = 4
    loss_weights: ClassVar = {"missed": 1.25, "moved": 0.15, "placed": 0.06, "box": 0.4, "uncertainty": 0.001}

    def __init__(self, config: LatentTransformerConfig):
        super().__init__(config)
        width = config.width
        self.ground, self.front_head = make_mlp(14, width, width), make_head(width, 2, gain=0.1)
        self.pooling, self.context = nn.Linear(width, 4), nn.Linear(5 * width, config.prior_width)
        self.prior = LatentPrior(config.plan, config.prior_width, config.prior_blocks)
        self.posterior = LatentPosterior(width, config.plan, config.posterior_blocks)
        self.plan_in, self.plan_code = make_mlp(config.plan + 1, width, width), nn.LayerNorm(width)
        self.plan_mix, self.plan_box = make_mlp(2 * width, 2 * width, width), make_head(width, 6, gain=0.05)

    def forward(self, inputs: Inputs, *, probe: bool = False, vote: bool = False) -> Prediction:
        """Predict the shape for the zero-noise latent."""
        encoded = self.encode_inputs(inputs)
        return self.decode_points(
            self.condition_on_latent(encoded, self._predict_typical_latent(encoded)),
            inputs.hints,
            probe=probe,
            vote=vote,
        )

    def sample_hypotheses(self, inputs: Inputs, rngs: Sequence[np.random.Generator]) -> list[Prediction]:
        """Return the mean prediction, the zero-noise shape, a random shape, and the shapes selected by their boxes."""
        encoded, count, device = self.encode_inputs(inputs), 1 + self.sample_count, inputs.points.device
        noise = np.array([rng.normal(0, _SAMPLING_STD, (_LATENT_COUNT, self.config.plan)) for rng in rngs], np.float32)
        noise[:, :2] = 0
        latents = self._select_latents(self.sample_latents(encoded, to_device(noise, device)), encoded).flatten(0, 1)
        use_latent = torch.arange(len(latents), device=device)[:, None] % count > 0
        encoded, hints = map_tensors((encoded, inputs.hints), lambda tensor: tensor.repeat_interleave(count, 0))
        prediction = self.decode_points(self.condition_on_latent(encoded, latents, use_latent=use_latent), hints)
        return [map_tensors(prediction, itemgetter(slice(index, None, count))) for index in range(count)]

    def forward_with_truth(
        self, inputs: Inputs, truth: Tensor, *, probe: bool = False, unaided: float = 0.0
    ) -> Prediction:
        encoded = self.encode_inputs(inputs)
        latents = self.encode_posterior(truth, inputs, encoded)  # (B, P)
        uniform, noise_std = torch.rand(2, len(latents), 1, device=latents.device)
        noise_std = _MIN_NOISE_STD * (_MAX_NOISE_STD / _MIN_NOISE_STD) ** noise_std
        noisy = latents + noise_std * torch.randn_like(latents)
        if unaided:
            use_posterior = uniform < 1 - unaided
            noisy = noisy.where(use_posterior, self._predict_typical_latent(encoded))
            noise_std = noise_std.where(use_posterior, LATENT_NOISE_STD)
        conditioned = self.condition_on_latent(encoded, noisy, noise_std, uniform > _LATENT_DROPOUT * (1 - unaided))
        return LatentPrediction(
            **vars(self.decode_points(conditioned, inputs.hints, probe=probe)),
            mean_box=compute_corners(*resolve_box(encoded.box, inputs.hints)),
            flow_loss=self.prior.compute_loss(latents, self._compute_context(encoded)),
        )

    def sample_latents(self, encoded: EncoderOutput, noise: Tensor) -> Tensor:
        """Return (B, K, P) latents from the prior for `encoded`, given Gaussian `noise` of that shape."""
        return self.prior.sample_latents(noise, self._compute_context(encoded))

    def encode_posterior(self, shapes: Tensor, inputs: Inputs, encoded: EncoderOutput) -> Tensor:
        """Return the (B, P) posterior latents of (B, N, 3) complete `shapes`, whose points must be in random order."""
        skeleton = sample_farthest_points(shapes[:, :2048], _SKELETON_SIZE)
        scan_distances = compute_nearest_distances(skeleton, inputs.points, squared=False)
        mean_box = compute_corners(*resolve_box(encoded.box.detach(), inputs.hints))
        return self.posterior(
            skeleton, scan_distances, compute_box_and_diagonal(shapes)[0], mean_box, encoded.code.detach()
        )

    def condition_on_latent(
        self,
        encoded: EncoderOutput,
        latents: Tensor,
        noise_std: Tensor | float = LATENT_NOISE_STD,
        use_latent: Tensor | bool = True,
    ) -> EncoderOutput:
        """Condition the code and box of `encoded` on (..., P) `latents`, except where `use_latent` (B, 1) is false."""
        embedding = self.plan_in(torch.cat([latents, torch.ones_like(latents[..., :1]) * noise_std * 4], -1))  # (B, C)
        code = encoded.code + use_latent * (
            embedding + self.plan_mix(torch.cat([self.plan_code(encoded.code).expand_as(embedding), embedding], -1))
        )
        return encoded._replace(code=code, box=encoded.box + use_latent * self.plan_box(code).float())

    def decode_points(
        self, encoded: EncoderOutput, hints: Hints, *, probe: bool = False, vote: bool = False
    ) -> TransformerPrediction:
        prediction = super().decode_points(encoded, hints, probe=probe, vote=vote)
        return replace(prediction, front=self.front_head(prediction.summary).float())

    def supervised_losses(self, inputs: Inputs, prediction: Prediction, truth: Tensor) -> dict[str, Tensor]:
        terms = super().supervised_losses(inputs, prediction, truth)
        if isinstance(prediction, LatentPrediction):
            true_box, diagonal = compute_box_and_diagonal(truth)
            box_error = (prediction.mean_box - true_box).abs().flatten(1) / diagonal
            terms["hedged box"] = compute_distance_loss(box_error).mean() * self.loss_weights["box"]
            terms["plan"] = prediction.flow_loss * _FLOW_WEIGHT
        return terms

    def _select_latents(self, latents: Tensor, encoded: EncoderOutput) -> Tensor:
        """Select `1 + sample_count` of (B, K, P) `latents`, the last ones by box distance to the mean prediction.

        Decoding a box is far cheaper than decoding a shape, and the extent dominates a hypothesis's error.
        """
        fixed, candidates = latents.tensor_split([1 + self.sample_count - _NEAREST_COUNT], dim=1)
        repeated = encoded._replace(code=encoded.code[:, None], box=encoded.box[:, None])
        boxes = self.condition_on_latent(repeated, candidates).box
        distances = (decode_box_corners(boxes) - decode_box_corners(repeated.box)).square().sum(-1)
        return torch.cat([fixed, gather_rows(candidates, distances.topk(_NEAREST_COUNT, largest=False).indices)], dim=1)

    def _predict_typical_latent(self, encoded: EncoderOutput) -> Tensor:
        return self.sample_latents(encoded, encoded.code.new_zeros(len(encoded.code), 1, self.config.plan))[:, 0]

    def _compute_context(self, encoded: EncoderOutput) -> Tensor:
        """Return the prior's (B, prior_width) context, from four attention pools of the tokens and the
        summary token."""
        pooled = (self.pooling(encoded.normed).softmax(1).mT @ encoded.normed).flatten(1)
        return self.context(torch.cat([pooled, encoded.normed[:, -1]], -1)).float()

    def _embed_hints(self, points: Tensor, hints: Hints) -> Tensor:
        ground = hints.ground[:, None]
        phases = ground * get_constant((1, 2, 4, 8, 16, 32), points.device)
        clearance = ((points[..., 2].amin(1, keepdim=True) - ground) * 8).asinh()
        features = torch.cat([ground.asinh() * 2, clearance, phases.sin(), phases.cos()], -1).nan_to_num()  # (B, 14)
        return super()._embed_hints(points, hints) + (self.ground(features) * ground.isfinite())[:, None]


class LargeLatentCompletionTransformer(LatentCompletionTransformer):
    """The larger configuration, for training on a GPU."""

    name = "planner-large"
    config_type = LargeLatentTransformerConfig
