"""DAPoinTr's adversarial alignment of two domains' tokens, and the disagreement of a decoder's votes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pointmend.geometry.neighbours import compute_nearest_distances
from pointmend.learning.methods.base import Losses
from pointmend.networks.base import Tokens

# Term name -> (field of `Tokens`, token slice). The last token is the domain token.
ALIGNMENTS = {
    "encoder tokens": ("encoder", slice(None, -1)),
    "decoder tokens": ("decoder", slice(None, -1)),
    "domain proxy": ("encoder", slice(-1, None)),
    "domain query": ("decoder", slice(-1, None)),
    "local features": ("local", slice(None)),
}
QUERY_ALIGNMENTS = ("domain proxy", "domain query")


class _GradientReversal(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, strength: float) -> Tensor:
        context.strength = strength
        return features.view_as(features)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -context.strength * gradient, None


class TokenStandardisation(nn.Module):
    """Normalises each channel of (..., C) tokens to zero mean and unit variance, jointly over both domains."""

    def forward(self, tokens: Tensor) -> Tensor:
        return functional.batch_norm(tokens.flatten(0, -2), None, None, training=True).view_as(tokens)


def compute_alignment_losses(
    discriminators: Mapping[str, nn.Module],
    weights: Mapping[str, float],
    source: Tokens,
    target: Tokens,
    strength: float,
) -> Losses:
    """Return the weighted cross-entropy per term in `weights`, summed over `source` (class 0) and `target` (class 1).

    The discriminators minimise it. The feature extractor receives the gradient times `-strength`, and so maximises it.
    A term uses the discriminator keyed by its name if there is one, and otherwise that of its stage.
    """
    logits: dict[str, Tensor] = {}
    terms, accuracies = {}, []
    for name, weight in weights.items():
        stage, rows = ALIGNMENTS[name]
        key = name if name in discriminators else stage
        if key not in logits:
            tokens = torch.stack([getattr(source, stage), getattr(target, stage)])
            logits[key] = discriminators[key](_GradientReversal.apply(tokens, strength)).float()
        log_probs = [
            functional.log_softmax(domain_logits[:, rows], -1)[..., label]
            for label, domain_logits in enumerate(logits[key])
        ]
        terms[name] = -weight * (log_probs[0].mean() + log_probs[1].mean())
        accuracies += [(log_prob.exp() > 0.5).float().mean() for log_prob in log_probs]
    return Losses(terms, {"discriminator accuracy": torch.stack(accuracies).mean()})


def compute_disagreement(votes: Sequence[Tensor]) -> Tensor:
    """Return the (B,) mean CD-L2 between the (B, N, 3) `votes` and their detached point-wise mean."""
    stacked = torch.cat(list(votes))
    mean = stacked.detach().unflatten(0, (len(votes), -1)).mean(0).repeat(len(votes), 1, 1)
    distances = compute_nearest_distances(stacked, mean, squared=True) + compute_nearest_distances(
        mean, stacked, squared=True
    )
    return distances.unflatten(0, (len(votes), -1)).mean((0, 2))
