"""The network of DAPoinTr, the domain adaptive point transformer (Li et al., AAAI 2025)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from pointmend.networks.base import Inputs, Network, Prediction
from pointmend.networks.devices import disable_autocast
from pointmend.networks.published.blocks import Linear, Mlp
from pointmend.networks.published.pointr import PoinTrBackbone
from pointmend.networks.published.snowflake import SnowflakeDecoder, StagedPrediction, compute_staged_losses
from pointmend.networks.published.transformer import TransformerConfig, make_global_mlp


@dataclass(frozen=True)
class DAPoinTrConfig(TransformerConfig):
    code_width: int = 256
    seeds: int = 128
    start_points: int = 256
    splits: Sequence[int] = (1, 4, 2)

    @property
    def output_points(self) -> int:
        return self.start_points * math.prod(self.splits)


def make_discriminator(width: int) -> Mlp:
    """Return an MLP from a token to two domain logits: source, then target."""
    return Mlp(width, width, width, 2)


class DAPoinTr(Network[DAPoinTrConfig]):
    """PoinTr's backbone with a domain token on each side, and SnowflakeNet's decoder in place of folding.

    Its coarse output is the seeds, since nothing ever supervises the queries' positions.
    """

    name = "dapointr"
    config_type = DAPoinTrConfig
    completes_in_bf16 = True

    def __init__(self, config: DAPoinTrConfig) -> None:
        super().__init__(config)
        self.input_points = config.input_points
        self.base_model = PoinTrBackbone(config)
        self.increase_dim = make_global_mlp(config)
        self.reduce_map = Linear(config.wide + config.width + 3, config.code_width)
        self.reduce_map2 = Linear(config.queries, 1)
        self.decoder = SnowflakeDecoder(config.code_width, config.seeds, config.start_points, config.splits)
        self.domain_pred_enc, self.domain_pred_dec = make_discriminator(config.width), make_discriminator(config.width)

    def _compute_code(self, queries: Tensor, positions: Tensor) -> Tensor:
        """Return the (B, code_width) code. Both reductions are linear, so the one over queries is applied first."""
        mixing = self.reduce_map2.weight[0]
        pooled, total = self.increase_dim.pool_output(queries), mixing.sum()
        with disable_autocast(positions):
            mixed = (total * pooled, mixing @ queries.to(mixing.dtype), mixing @ positions)
            return self.reduce_map(*mixed) + (total - 1) * self.reduce_map.bias + self.reduce_map2.bias

    def forward(self, inputs: Inputs, *, probe: bool = False, vote: bool = False) -> Prediction:
        decoded = self.base_model(inputs.points, "active")
        layers = decoded.layers if vote else decoded.layers[-1:]  # each (B, Q, C)
        outputs = [self.decoder(self._compute_code(queries, decoded.positions), inputs.points) for queries in layers]
        seeds, stages = outputs[-1]  # (B, seeds, 3), and (B, N', 3) for each stage
        votes = tuple(clouds[-1] for _, clouds in outputs) if vote else ()
        return StagedPrediction(seeds, stages[-1], decoded.code, votes=votes, tokens=decoded.tokens, stages=stages)

    def supervised_losses(self, inputs: Inputs, prediction: Prediction, truth: Tensor) -> dict[str, Tensor]:
        return compute_staged_losses(inputs.points, prediction, truth, squared=False)
