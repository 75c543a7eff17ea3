"""The local encoder and the geometry-aware transformer blocks of PoinTr, AdaPoinTr and DAPoinTr."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pointmend.geometry.neighbours import find_knn, gather_rows
from pointmend.networks.devices import disable_autocast
from pointmend.networks.published.blocks import Linear, Mlp, make_leaky_relu, pool_max

GRAPH_NEIGHBOURS = 8
LOCAL_WIDTH = 128
_EDGE_NEIGHBOURS, _GROUPS, _HEAD_WIDTH = 16, 4, 64


@dataclass(frozen=True)
class TransformerConfig:
    queries: int = 128
    first_centres: int = 512
    centres: int = 128  # the encoder's tokens
    width: int = 384  # 64 for each attention head
    wide: int = 1024  # of the layers around the transformer
    encoder_blocks: int = 6
    decoder_blocks: int = 8
    input_points: int = 2048


class Neighbourhood(NamedTuple):
    """The neighbours and attention mask of Q query tokens among R reference tokens."""

    neighbours: Tensor  # (B, Q, k) indices, for the first block's graph
    attention_mask: Tensor | None = None  # (Q, R) bool: True where attention is allowed; None allows all


def make_attention_mask(queries: int, references: int, extra: int, device: torch.device) -> Tensor:
    """Return a mask under which `extra` appended tokens attend to all tokens, and only they attend to each other."""
    mask = torch.ones(queries + extra, references + extra, dtype=torch.bool, device=device)
    mask[:queries, references:] = False
    return mask


def _project_edge_terms(weight: Tensor, queries: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
    """Split W·[reference − query ‖ query] into per-query and per-reference terms, to avoid a projection per edge."""
    edge_weight, centre_weight = weight.chunk(2, 1)
    return functional.linear(queries, centre_weight - edge_weight), functional.linear(references, edge_weight)


class _EdgeLayer(nn.Module):
    """A linear map of each edge, group norm, leaky ReLU and the maximum over neighbours."""

    def __init__(self, width: int, out: int) -> None:
        super().__init__()
        self.linear, self.norm = Linear(2 * width, out, bias=False), nn.GroupNorm(_GROUPS, out)

    def forward(self, queries: Tensor, references: Tensor, neighbours: Tensor) -> Tensor:
        queries, references = _project_edge_terms(self.linear.weight, queries, references)
        # The norm is monotonic in each channel, so the maximal edge can be selected before it.
        with torch.no_grad():
            argmax = neighbours.gather(2, pool_max(gather_rows(references * self.norm.weight, neighbours))[1])
        maxima = queries + references.gather(1, argmax)
        # Its statistics still cover every edge, but need only each query's mean over its neighbours.
        starts = torch.arange(len(neighbours), device=neighbours.device)[:, None, None] * references.shape[1]
        moments = torch.cat([references, references.square()], -1).flatten(0, 1)
        means = functional.embedding_bag((neighbours + starts).flatten(0, 1), moments, mode="mean")
        neighbour_means, squares = means.view(*neighbours.shape[:2], -1).chunk(2, -1)
        mean = self._average_groups((queries + neighbour_means).mean(1))
        variance = self._average_groups((queries * (queries + 2 * neighbour_means) + squares).mean(1)) - mean.square()
        scale = self.norm.weight * (variance.clamp_min(0) + self.norm.eps).rsqrt()
        return functional.leaky_relu(maxima * scale + (self.norm.bias - mean * scale), 0.2)

    @staticmethod
    def _average_groups(channels: Tensor) -> Tensor:
        groups = channels.unflatten(1, (_GROUPS, -1))
        return groups.mean(2, keepdim=True).expand_as(groups).flatten(1)[:, None]


class LocalEncoder(nn.Module):
    """Four edge convolutions over successively smaller farthest-point samples."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.first_centres, self.centres = config.first_centres, config.centres
        self.input_trans = Linear(3, 8)
        self.layer1, self.layer2 = _EdgeLayer(8, 32), _EdgeLayer(32, 64)
        self.layer3, self.layer4 = _EdgeLayer(64, 64), _EdgeLayer(64, LOCAL_WIDTH)

    def forward(self, points: Tensor, indices: Tensor) -> Tensor:
        """Return (B, centres, 128) features at the first farthest-point `indices` into (B, N, 3) `points`."""
        indices = indices[:, : self.first_centres]
        # Features here are differences of coordinates, which half precision would lose.
        with disable_autocast(points):
            neighbours = find_knn(points, points, _EDGE_NEIGHBOURS)
            features = self.input_trans(points)
            features = self.layer1(features, features, neighbours)
            features = self.layer2(gather_rows(features, indices), features, gather_rows(neighbours, indices))
            positions = gather_rows(points, indices)
            neighbours = find_knn(positions, positions, _EDGE_NEIGHBOURS)
            features = self.layer3(features, features, neighbours)
            return self.layer4(features[:, : self.centres], features, neighbours[:, : self.centres])


class _Attention(nn.Module):
    """Self- or cross-attention. With `graph`, it is merged with an edge convolution over each token's neighbours."""

    def __init__(self, width: int, *, cross: bool, graph: bool, bias: bool) -> None:
        super().__init__()
        if cross:
            self.q_map, self.k_map, self.v_map = (Linear(width, width, bias=bias) for _ in range(3))
        else:
            self.qkv = Linear(width, 3 * width, bias=bias)
        self.proj = Linear(width, width)
        self.graph = Linear(2 * width, width) if graph else None
        if graph:
            self.merge = Linear(2 * width, width)

    def forward(self, tokens: Tensor, neighbourhood: Neighbourhood, memory: Tensor | None = None) -> Tensor:
        if memory is None:
            memory, projected = tokens, self.qkv(tokens).chunk(3, -1)
        else:
            projected = self.q_map(tokens), self.k_map(memory), self.v_map(memory)
        query, key, value = (tensor.unflatten(-1, (-1, _HEAD_WIDTH)).transpose(1, 2) for tensor in projected)
        mixed = functional.scaled_dot_product_attention(query, key, value, neighbourhood.attention_mask)
        attended = self.proj(mixed.transpose(1, 2).flatten(2))
        if self.graph is None:
            return attended
        queries, references = _project_edge_terms(self.graph.weight, tokens, memory)
        local = functional.leaky_relu(
            queries + self.graph.bias + pool_max(gather_rows(references, neighbourhood.neighbours))[0], 0.2
        )
        return self.merge(attended, local)


class GeometryAwareBlock(nn.Module):
    """A pre-norm transformer block; with `cross`, a decoder's."""

    def __init__(self, width: int, *, cross: bool, graph: bool, bias: bool, eps: float) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.self_attn = _Attention(width, cross=False, graph=graph, bias=bias)
        self.mlp = Mlp(width, 2 * width, width, activation=nn.GELU)
        if cross:
            self.norm_q, self.norm_v = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
            self.cross_attn = _Attention(width, cross=True, graph=graph, bias=bias)

    def forward(
        self,
        tokens: Tensor,
        neighbourhood: Neighbourhood,
        memory: Tensor | None = None,
        cross: Neighbourhood | None = None,
    ) -> Tensor:
        tokens = tokens + self.self_attn(self.norm1(tokens), neighbourhood)
        if memory is not None:
            tokens = tokens + self.cross_attn(self.norm_q(tokens), cross, self.norm_v(memory))
        return tokens + self.mlp(self.norm2(tokens))


def make_blocks(width: int, count: int, *, cross: bool, bias: bool = False, eps: float = 1e-5) -> nn.ModuleList:
    """Return `count` blocks, of which only the first has a graph convolution."""
    return nn.ModuleList(
        GeometryAwareBlock(width, cross=cross, graph=index == 0, bias=bias, eps=eps) for index in range(count)
    )


def make_global_mlp(config: TransformerConfig) -> Mlp:
    """Return the MLP whose maximum over tokens is a cloud's global feature."""
    return Mlp(config.width, config.wide, config.wide, activation=make_leaky_relu, norm=True)


def initialise_weights(*modules: nn.Module, xavier: bool = False) -> None:
    """Apply the published initialisation: small normal weights and zero bias, or with `xavier` Xavier normal
    weights."""
    for layer in (layer for module in modules for layer in module.modules() if isinstance(layer, nn.Linear)):
        if xavier:
            nn.init.xavier_normal_(layer.weight)
            continue
        nn.init.normal_(layer.weight, std=0.02)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
