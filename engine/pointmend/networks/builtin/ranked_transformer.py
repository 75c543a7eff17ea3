"""The built-in network: `LatentCompletionTransformer` with a hypothesis scorer and an up-direction estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from pointmend.networks.base import Inputs, Prediction
from pointmend.networks.builtin.completion_transformer import EncoderOutput
from pointmend.networks.builtin.latent_transformer import (
    LATENT_NOISE_STD,
    LatentCompletionTransformer,
    LatentTransformerConfig,
)
from pointmend.networks.builtin.layers import RopeBlock
from pointmend.networks.builtin.losses import compute_box_and_diagonal
from pointmend.networks.builtin.scorer import (
    LOG_CHAMFER_SCALE,
    HypothesisScorer,
    compute_hypothesis_errors,
    compute_score_loss,
)
from pointmend.networks.builtin.up_estimator import UpEstimator
from pointmend.networks.tensors import get_constant, map_tensors, to_device

_CANDIDATE_COUNT = 32  # latents that are scored per scan
_MIN_TEMPERATURE = 0.2  # standard deviation of the prior's input noise, which is at most 1
_ERROR_WEIGHTS = (1, 0.5, 0.25)  # in the ranking: 1 - F-score, log Chamfer distance and 1 - box IoU
# The scorer trains on this many hypotheses for one in every `_SCORED_INTERVAL` scans of a batch.
_SCORED_HYPOTHESIS_COUNT, _SCORED_INTERVAL = 6, 12


@dataclass(frozen=True)
class RankedTransformerConfig(LatentTransformerConfig):
    categories: int = 16
    input_points: int = 1024
    tokens: int = 127  # with the summary token, a multiple of 64
    neighbours: int = 16
    queries: int = 127
    width: int = 192
    encoder_blocks: int = 6
    decoder_blocks: int = 5
    plan: int = 24
    prior_width: int = 256
    posterior_blocks: int = 2
    qk_norm: bool = True  # query-key normalisation and GELU in the encoder, the decoder and the up estimator
    scorer_width: int = 256
    up_blocks: int = 6
    up_categories: int = 16  # the up estimator treats later categories as unknown


class RankedCompletionTransformer(LatentCompletionTransformer):
    name = "planner-ranked"
    config_type: ClassVar[type] = RankedTransformerConfig
    config: RankedTransformerConfig
    sample_count, ranked_count = 0, 8

    def __init__(self, config: RankedTransformerConfig):
        super().__init__(config)
        self.scorer = HypothesisScorer(config.width, config.plan, config.query_patch, config.scorer_width)
        self.up_estimator = UpEstimator(config.up_categories, config.up_blocks, config.qk_norm)

    def _make_block(self) -> RopeBlock:
        return RopeBlock(self.config.width, qk_norm=self.config.qk_norm, gelu=self.config.qk_norm)

    def sample_hypotheses(self, inputs: Inputs, rngs: Sequence[np.random.Generator]) -> list[Prediction]:
        """Return only the mean prediction; `predict_ranked` decodes the hypotheses."""
        return [self.decode_points(self.encode_inputs(inputs), inputs.hints)]

    def predict_ranked(self, inputs: Inputs, ranks: Sequence[int]) -> Prediction:
        """Score the candidate latents, and decode only the one of each scan's rank.

        Rank 0 is the best candidate. Its runners-up resemble it, so the other ranks order a separate set of
        candidates, which have the highest temperatures.
        """
        encoded, device = self.encode_inputs(inputs), inputs.points.device
        noise = to_device(_get_candidate_noise(self.config.plan), device).expand(len(ranks), -1, -1)
        latents = self.sample_latents(encoded, noise)
        codes, boxes = self.condition_on_latents(encoded, latents)
        scores, features = self.scorer.score_latents(encoded, latents, codes, boxes)
        costs = scores @ get_constant(_ERROR_WEIGHTS, device)  # (B, K)
        split = _CANDIDATE_COUNT - self.ranked_count + 1
        order = torch.cat([costs[:, :split].argmin(1, keepdim=True), costs[:, split:].argsort(1) + split], 1)
        rows = torch.arange(len(ranks), device=device)
        selected = rows, order[rows, to_device(np.array(ranks, np.int64), device)]
        conditioned = encoded._replace(code=codes[selected], box=boxes[selected])
        prediction = self.decode_points(conditioned, inputs.hints, probe=True)
        assert prediction.tokens is not None
        assert prediction.error is not None
        corrections, query_errors = self.scorer.score_shapes(prediction.tokens.decoder, features[selected])
        chamfer = ((scores[selected] + corrections)[:, 1] / LOG_CHAMFER_SCALE).expm1().clamp(min=0.1)
        return replace(
            prediction,
            tokens=None,
            marginal_error=torch.cat([query_errors, prediction.error[:, query_errors.shape[1] :]], 1),
            uncertainty=(chamfer / 2e4).sqrt(),
        )

    def condition_on_latents(
        self, encoded: EncoderOutput, latents: Tensor, noise_std: Tensor | float = LATENT_NOISE_STD
    ) -> tuple[Tensor, Tensor]:
        """Return the (B, K, C) codes and (B, K, 6) boxes of `encoded` for (B, K, P) `latents`."""
        broadcast = encoded._replace(code=encoded.code[:, None], box=encoded.box[:, None])
        conditioned = self.condition_on_latent(broadcast, latents, noise_std)
        return conditioned.code.float(), conditioned.box

    def compute_scorer_loss(self, inputs: Inputs, truth: Tensor) -> Tensor:
        """Return the scorer's loss on hypotheses from the prior. No gradient reaches the rest of the network."""
        inputs, truth = map_tensors((inputs, truth), lambda tensor: tensor[::_SCORED_INTERVAL].contiguous())
        shape, device = (len(truth), _SCORED_HYPOTHESIS_COUNT), truth.device
        # Autocast would cache its casts of the weights without their gradient functions.
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            encoded = self.encode_inputs(inputs)
            temperatures = _MIN_TEMPERATURE + (1 - _MIN_TEMPERATURE) * torch.rand(*shape, 1, device=device)
            temperatures[:, 0].zero_()
            latents = self.sample_latents(encoded, torch.randn(*shape, self.config.plan, device=device) * temperatures)
            noise_std = 0.15 + 0.35 * torch.rand(len(truth), 1, 1, device=device)
            codes, boxes = self.condition_on_latents(encoded, latents, noise_std)
            repeated, hints, truth = map_tensors(
                (encoded, inputs.hints, truth),
                lambda tensor: tensor[:, None].expand(*shape, *tensor.shape[1:]).flatten(0, 1),
            )
            conditioned = repeated._replace(code=codes.flatten(0, 1), box=boxes.flatten(0, 1))
            prediction = self.decode_points(conditioned, hints, probe=True)
            errors, distances = compute_hypothesis_errors(prediction.fine, truth)
        assert prediction.tokens is not None
        scores, features = self.scorer.score_latents(encoded, latents, codes, boxes)
        corrections, point_errors = self.scorer.score_shapes(prediction.tokens.decoder, features.flatten(0, 1))
        diagonal, errors = compute_box_and_diagonal(truth)[1], errors.unflatten(0, shape)
        laplace_nll = distances[:, : point_errors.shape[1]] / point_errors + (point_errors / diagonal / 0.02).log()
        corrected_scores = scores.detach() + corrections.unflatten(0, shape)
        return (
            compute_score_loss(scores, errors)
            + compute_score_loss(corrected_scores, errors)
            + 0.03 * laplace_nll.mean()
        )


@cache
def _get_candidate_noise(latent_dim: int) -> np.ndarray:
    """Return (K, `latent_dim`) noise: zeros, then rows of increasing temperature. All scans share it."""
    temperatures = np.append(0, np.linspace(_MIN_TEMPERATURE, 1, _CANDIDATE_COUNT - 1))
    return (np.random.default_rng(0).normal(size=(_CANDIDATE_COUNT, latent_dim)) * temperatures[:, None]).astype("f4")
