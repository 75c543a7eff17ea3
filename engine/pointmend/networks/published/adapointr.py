"""AdaPoinTr: PoinTr with adaptive queries and a denoising task (Yu et al., TPAMI 2023)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pointmend.geometry.neighbours import chamfer, find_knn, gather_rows, sample_farthest_indices
from pointmend.networks.base import Inputs, Network, Prediction
from pointmend.networks.devices import disable_autocast
from pointmend.networks.published.blocks import SKIP_RADIUS, Linear, Mlp, pool_max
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
class AdaPoinTrConfig(TransformerConfig):
    queries: int = 256
    centres: int = 256
    patch_points: int = 8  # per query
    code_width: int = 512
    denoising_queries: int = 64
    squared: bool = True  # the supervised loss's distance

    @property
    def output_points(self) -> int:
        return self.queries * self.patch_points


@dataclass
class DenoisedPrediction(Prediction):
    """In training, also the noisy queries (B, D, 3) and the patches (B, D × S, 3) made around them."""

    noisy: Tensor | None = None
    denoised: Tensor | None = None


class _AdaPoinTrBackbone(nn.Module):
    def __init__(self, config: AdaPoinTrConfig) -> None:
        super().__init__()
        self.config = config
        width, wide, code_width = config.width, config.wide, config.code_width
        self.grouper = LocalEncoder(config)
        self.pos_embed = Mlp(3, 128, width, activation=nn.GELU)
        self.input_proj = Mlp(LOCAL_WIDTH, 512, width, activation=nn.GELU)
        self.encoder = make_blocks(width, config.encoder_blocks, cross=False, bias=True, eps=1e-6)
        self.increase_dim = Mlp(width, wide, code_width, activation=nn.GELU)
        self.coarse_pred = Mlp(code_width, wide, 3 * config.queries, activation=nn.GELU)
        self.query_ranking = Mlp(3, 256, 256, 1, activation=nn.GELU).requires_grad_(False)
        self.mlp_query = Mlp(code_width + 3, wide, wide, width, activation=nn.GELU)
        self.decoder = make_blocks(width, config.decoder_blocks, cross=True, bias=True, eps=1e-6)
        initialise_weights(*(child for child in self.children() if child is not self.grouper))

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the code, query positions and decoded queries. In training, the denoising queries are appended."""
        config = self.config
        indices = sample_farthest_indices(
            points, max(config.first_centres, config.queries // 2, config.denoising_queries), SKIP_RADIUS
        )
        sampled = gather_rows(points, indices)
        centres = sampled[:, : config.centres]  # (B, T, 3)
        memory = self.pos_embed(centres) + self.input_proj(self.grouper(points, indices))  # (B, T, C)
        neighbourhood = Neighbourhood(find_knn(centres, centres, GRAPH_NEIGHBOURS))
        for block in self.encoder:
            memory = block(memory, neighbourhood)
        code = self.increase_dim.pool_output(memory)  # (B, D)

        candidates = torch.cat([self.coarse_pred.predict_points(code), sampled[:, : config.queries // 2]], 1)
        with torch.no_grad(), disable_autocast(points):
            best = self.query_ranking(candidates)[..., 0].topk(config.queries).indices
        positions = gather_rows(candidates, best)  # (B, Q, 3), the best of 1.5 Q candidates
        neighbourhood = Neighbourhood(find_knn(positions, positions, GRAPH_NEIGHBOURS))
        if self.training:
            noisy = sampled[:, : config.denoising_queries]
            noisy = noisy + (0.01 * torch.randn_like(noisy)).clamp(-0.05, 0.05)
            positions = torch.cat([positions, noisy], 1)
            neighbours = torch.cat([neighbourhood.neighbours, find_knn(noisy, positions, GRAPH_NEIGHBOURS)], 1)
            neighbourhood = Neighbourhood(
                neighbours, make_attention_mask(config.queries, config.queries, noisy.shape[1], points.device)
            )

        queries = self.mlp_query(code[:, None], positions)  # (B, Q [+ denoising], C)
        cross = Neighbourhood(find_knn(positions, centres, GRAPH_NEIGHBOURS))
        for block in self.decoder:
            queries = block(queries, neighbourhood, memory, cross)
        return code, positions, queries


class AdaPoinTr(Network[AdaPoinTrConfig]):
    name = "adapointr"
    config_type = AdaPoinTrConfig
    completes_in_bf16 = True

    def __init__(self, config: AdaPoinTrConfig) -> None:
        super().__init__(config)
        self.input_points = config.input_points
        self.base_model = _AdaPoinTrBackbone(config)
        self.increase_dim = make_global_mlp(config)
        self.reduce_map = Linear(config.wide + config.width + 3, config.width)
        self.decode_head = Mlp(2 * config.width, 512, 3 * config.patch_points, activation=nn.GELU)

    def forward(self, inputs: Inputs, *, probe: bool = False, vote: bool = False) -> Prediction:
        code, positions, queries = self.base_model(inputs.points)  # (B, D), (B, Q, 3), (B, Q, C)
        features = self.reduce_map(self.increase_dim.pool_output(queries)[:, None], queries, positions)  # (B, Q, C)
        offsets = self.decode_head(pool_max(features)[0][:, None], features)  # (B, Q, 3S)
        patches = positions[:, :, None] + offsets.unflatten(-1, (-1, 3))  # (B, Q, S, 3)
        query_count = self.config.queries
        prediction = DenoisedPrediction(positions[:, :query_count], patches[:, :query_count].flatten(1, 2), code)
        if self.training:
            prediction.noisy, prediction.denoised = positions[:, query_count:], patches[:, query_count:].flatten(1, 2)
        return prediction

    def supervised_losses(self, inputs: Inputs, prediction: Prediction, truth: Tensor) -> dict[str, Tensor]:
        assert isinstance(prediction, DenoisedPrediction)
        squared = self.config.squared
        losses = {name: chamfer(getattr(prediction, name), truth, squared=squared) for name in ("coarse", "fine")}
        if prediction.noisy is not None and prediction.denoised is not None:
            targets = gather_rows(truth, find_knn(prediction.noisy, truth, self.config.patch_points)).flatten(1, 2)
            losses["denoising"] = 0.5 * chamfer(prediction.denoised, targets, squared=squared)
        return losses
