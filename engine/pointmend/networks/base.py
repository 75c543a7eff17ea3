"""The input and output types, and the base class, of completion networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn


class Hints(NamedTuple):
    """Per-scan conditioning, in the network's frame. A network may ignore it."""

    category: Tensor  # (B,) index into the model's categories; -1 when unknown
    sensor: Tensor  # (B, 3) position; NaN when unknown
    box_size: Tensor  # (B, 3) extents of the complete shape's box; NaN when unknown
    boxed: Tensor  # (B,) bool: the complete shape's box is centred, with a diagonal of 1
    size_prior: Tensor  # (B, 2) expected diagonal, and the standard deviation of its logarithm; NaN when unknown
    ground: Tensor  # (B,) z of the ground; NaN when unknown


class Inputs(NamedTuple):
    """A batch of partial scans in the network's frame."""

    points: Tensor  # (B, N, 3) float32
    hints: Hints


@dataclass
class Tokens:
    """A transformer's features, for domain alignment. The last row of `encoder` and `decoder` is the domain token."""

    local: Tensor  # (B, T, C') before the encoder
    encoder: Tensor  # (B, T + 1, C)
    decoder: Tensor  # (B, Q + 1, C)


@dataclass
class Prediction:
    """A network's output, in the frame of its input."""

    coarse: Tensor  # (B, M, 3)
    fine: Tensor  # (B, N, 3)
    code: Tensor  # (B, D) global feature
    error: Tensor | None = None  # (B, N) expected distance from each fine point to the true surface
    category_logits: Tensor | None = None  # (B, categories + 1); the last class is "not upright"
    front: Tensor | None = None  # (B, 2) horizontal facing direction; its norm, at most 1, is the confidence
    votes: tuple[Tensor, ...] = ()  # a fine cloud per decoder block, if `vote` is true
    tokens: Tokens | None = None  # if `probe` is true
    marginal_error: Tensor | None = None  # (B, N) like `error`, but including the error of a sampled latent
    uncertainty: Tensor | None = None  # (B,) expected RMS distance to the true shape, as a fraction of its diagonal


class Network[Config](nn.Module):
    """A coarse-to-fine completion network, built from one frozen dataclass of plain values."""

    name: ClassVar[str]
    config_type: ClassVar[type]
    input_points: int = 2048
    sample_count: int = 0  # hypotheses per scan that `sample_hypotheses` returns
    ranked_count: int = 0  # hypotheses per scan that `predict_ranked` offers
    completes_in_bf16: bool = False  # on CPUs with native bf16; for a small network the conversions cost more

    def __init__(self, config: Config = None):  # type: ignore[assignment]
        super().__init__()
        self.config = config

    def forward(self, inputs: Inputs, *, probe: bool = False, vote: bool = False) -> Prediction:
        """Complete a batch. A transformer also returns its tokens with `probe`, and its votes with `vote`."""
        raise NotImplementedError

    def sample_hypotheses(self, inputs: Inputs, rngs: Sequence[np.random.Generator]) -> list[Prediction]:
        """Return the mean prediction of the batch, followed by `sample_count` plausible shapes for it.

        `rngs` has one generator per scan, so that a scan's hypotheses do not depend on the rest of the batch.
        """
        return [self(inputs)]

    def predict_ranked(self, inputs: Inputs, ranks: Sequence[int]) -> Prediction:
        """Return each scan's hypothesis of the rank in `ranks`, from 0, the best, to `ranked_count` - 1."""
        raise NotImplementedError

    def forward_with_truth(
        self, inputs: Inputs, truth: Tensor, *, probe: bool = False, unaided: float = 0.0
    ) -> Prediction:
        """Run the training pass, given (B, N, 3) complete clouds `truth`.

        A latent-variable network infers its latent from `truth`, except for the fraction `unaided` of the batch, which
        uses the prior's latent as in inference.
        """
        return self(inputs, probe=probe)

    def supervised_losses(self, inputs: Inputs, prediction: Prediction, truth: Tensor) -> dict[str, Tensor]:
        """Return the named, weighted loss terms of `prediction` against the (B, N, 3) complete clouds `truth`."""
        raise NotImplementedError

    def pseudo_label_losses(self, inputs: Inputs, prediction: Prediction, pseudo_label: Tensor) -> dict[str, Tensor]:
        """Return the loss terms against (B, N, 3) `pseudo_label` clouds; by default, `supervised_losses`."""
        return self.supervised_losses(inputs, prediction, pseudo_label)

    def add_categories(self, count: int) -> bool:
        """Add `count` category embeddings. Return False if this network has no category conditioning."""
        return False
