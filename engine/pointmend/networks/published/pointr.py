"""PoinTr: diverse point cloud completion with geometry-aware transformers (Yu et al., ICCV 2021)."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pointmend.geometry.neighbours import chamfer, find_knn, gather_rows, sample_farthest_indices
from pointmend.networks.base import Inputs, Network, Prediction, Tokens
from pointmend.networks.published.blocks import SKIP_RADIUS, Linear, Mlp, make_grid, make_leaky_relu
from pointmend.networks.published.transformer import (
    GRAPH_NEIGHBOURS,
    LOCAL_WIDTH,
    LocalEncoder,
    Neighbourhood,
    TransformerConfig,
    initialise_weights,
    make_attention_mask,
    make_blocks,
    make_global_mlp,
)


@dataclass(frozen=True)
class PoinTrConfig(TransformerConfig):
    grid_side: int = 4  # each query unfolds into a square of this side

    @property
    def output_points(self) -> int:
        return self.queries * self.grid_side**2 + self.input_points


class BackboneOutput(NamedTuple):
    code: Tensor  # (B, wide)
    positions: Tensor  # (B, Q, 3) of the queries
    layers: list[Tensor]  # (B, Q, width) queries after each decoder block
    sampled: Tensor  # (B, Q, 3) farthest points of the scan
    tokens: Tokens | None


class PoinTrBackbone(nn.Module):
    """Maps a scan to decoded queries. DAPoinTr's domain tokens are absent, passive (not attended to) or active."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        width, wide = config.width, config.wide
        self.grouper = LocalEncoder(config)
        self.pos_embed = Mlp(3, 128, width, activation=make_leaky_relu, norm=True)
        self.input_proj = Mlp(LOCAL_WIDTH, width, width, activation=make_leaky_relu, norm=True)
        self.encoder = make_blocks(width, config.encoder_blocks, cross=False)
        self.increase_dim = make_global_mlp(config)
        self.coarse_pred = Mlp(wide, wide, 3 * config.queries)
        self.mlp_query = Mlp(wide + 3, wide, wide, width, activation=make_leaky_relu)
        self.decoder = make_blocks(width, config.decoder_blocks, cross=True)
        self.domain_enc, self.domain_dec = nn.Embedding(1, 2 * width), nn.Embedding(1, 2 * width)
        initialise_weights(self.encoder, self.coarse_pred, self.decoder)
        initialise_weights(
            self.grouper.input_trans, self.pos_embed, self.input_proj, self.increase_dim, self.mlp_query, xavier=True
        )

    def forward(self, points: Tensor, domain: Literal["absent", "passive", "active"]) -> BackboneOutput:
        config = self.config

        def make_neighbourhood(queries: Tensor, references: Tensor) -> Neighbourhood:
            neighbours = find_knn(queries, references, GRAPH_NEIGHBOURS)
            if domain == "absent":
                return Neighbourhood(neighbours)
            rows, columns = queries.shape[1], references.shape[1]
            mask = make_attention_mask(rows, columns, 1, points.device) if domain == "passive" else None
            # A domain token has no position: its only neighbour is the domain row.
            return Neighbourhood(functional.pad(neighbours, (0, 0, 0, 1), value=columns), mask)

        def append_domain_token(rows: Tensor, last: Tensor) -> Tensor:
            return rows if domain == "absent" else torch.cat([rows, last.expand(len(rows), 1, -1)], 1)

        indices = sample_farthest_indices(points, max(config.first_centres, config.queries), SKIP_RADIUS)
        # (B, T, 3), (B, T, 128)
        centres, local = gather_rows(points, indices[:, : config.centres]), self.grouper(points, indices)
        proxy_position, proxy = self.domain_enc.weight.chunk(2, 1)
        embeddings = append_domain_token(self.pos_embed(centres), proxy_position)
        encoded = append_domain_token(self.input_proj(local), proxy)
        neighbourhood = make_neighbourhood(centres, centres)
        for block in self.encoder:
            encoded = block(encoded + embeddings, neighbourhood)  # (B, T [+ 1], C)

        memory = encoded[:, : config.centres]
        code = self.increase_dim.pool_output(memory)  # (B, wide)
        positions = self.coarse_pred.predict_points(code)  # (B, Q, 3)

        domain_query, domain_memory = self.domain_dec.weight.chunk(2, 1)
        queries = append_domain_token(self.mlp_query(code[:, None], positions), domain_query)  # (B, Q [+ 1], C)
        memory = append_domain_token(memory, domain_memory)
        neighbourhood = make_neighbourhood(positions, positions)
        cross = make_neighbourhood(positions, centres)
        layers = []
        for block in self.decoder:
            queries = block(queries, neighbourhood, memory, cross)
            layers.append(queries[:, : config.queries])
        tokens = None if domain == "absent" else Tokens(local, encoded, queries)
        return BackboneOutput(code, positions, layers, gather_rows(points, indices[:, : config.queries]), tokens)


class PoinTr(Network[PoinTrConfig]):
    """Folds a grid around each decoded query. Both outputs end with points of the input."""

    name = "pointr"
    config_type = PoinTrConfig
    completes_in_bf16 = False  # as for PCN: rounding changed Chamfer distance by up to 3%

    def __init__(self, config: PoinTrConfig) -> None:
        super().__init__(config)
        self.input_points = config.input_points
        self.base_model = PoinTrBackbone(config)
        self.increase_dim = make_global_mlp(config)
        self.reduce_map = Linear(config.wide + config.width + 3, config.width)
        self.folding1 = Mlp(config.width + 2, 256, 128, 3, norm=True)
        self.folding2 = Mlp(config.width + 3, 256, 128, 3, norm=True)

    def _fold_patches(self, queries: Tensor, positions: Tensor, scan: Tensor) -> Tensor:
        features = self.reduce_map(self.increase_dim.pool_output(queries)[:, None], queries, positions)[:, :, None]
        folded = self.folding1(make_grid(self.config.grid_side, 1, scan), features)  # (B, Q, side², 3)
        patches = positions[:, :, None] + self.folding2(folded, features)  # (B, Q, side², 3)
        return torch.cat([patches.flatten(1, 2), scan], 1)  # (B, Q × side² + N, 3)

    def forward(self, inputs: Inputs, *, probe: bool = False, vote: bool = False) -> Prediction:
        # Domain tokens are passive, so that `probe` does not change a published model's output.
        decoded = self.base_model(inputs.points, "passive" if probe else "absent")
        layers = decoded.layers if vote else decoded.layers[-1:]
        clouds = tuple(self._fold_patches(queries, decoded.positions, inputs.points) for queries in layers)
        coarse = torch.cat([decoded.positions, decoded.sampled], 1)  # (B, 2Q, 3)
        return Prediction(coarse, clouds[-1], decoded.code, votes=clouds if vote else (), tokens=decoded.tokens)

    def supervised_losses(self, inputs: Inputs, prediction: Prediction, truth: Tensor) -> dict[str, Tensor]:
        clouds = {"coarse": prediction.coarse, "fine": prediction.fine}
        return {name: chamfer(cloud, truth, squared=False) for name, cloud in clouds.items()}
