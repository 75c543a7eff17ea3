"""A graph network that predicts each patch's category, and which neighbouring patches belong to one object.

Each layer passes messages gated by the predicted affinities, and updates every patch's vote for its object's centre.
Votes separate similar objects that touch, such as chairs in a row.
"""

from collections.abc import Generator, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pointmend.scenes.graph import PatchGraph
from pointmend.synthesis.scenes.builder import CATEGORIES
from pointmend.tensor_files import load_network
from pointmend_resources import MODELS

WEIGHTS_PATH = MODELS / "segmenter.safetensors"
_NODE_FEATURES, _EDGE_FEATURES = 65, 23
_NODE_WIDTH, _EDGE_WIDTH, _LAYER_COUNT = 96, 32, 7


class SegmenterOutput(NamedTuple):
    affinities: Tensor  # (P, K) logits that a patch and its neighbour belong to one object
    votes: Tensor  # (P, 2) for the centre of each patch's object
    class_logits: Tensor  # (P, len(CATEGORIES))


def _gather_neighbours(values: Tensor, neighbours: Tensor) -> Tensor:
    return values.index_select(0, neighbours.flatten()).unflatten(0, neighbours.shape)


def _compute_norm(vectors: Tensor) -> Tensor:
    return torch.sqrt(vectors.square().sum(-1, keepdim=True) + 1e-4)


class _MessageLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_NODE_WIDTH)
        self.ends = nn.Linear(_NODE_WIDTH, 2 * _EDGE_WIDTH)
        self.edge = nn.Linear(_EDGE_WIDTH, _EDGE_WIDTH, bias=False)
        self.apart = nn.Linear(2, _EDGE_WIDTH, bias=False)
        self.judge = nn.Linear(_EDGE_WIDTH, 2)
        self.value = nn.Linear(_NODE_WIDTH, _EDGE_WIDTH)
        self.update = nn.Sequential(
            nn.Linear(_NODE_WIDTH + 3 * _EDGE_WIDTH + 3, 128), nn.GELU(), nn.Linear(128, _NODE_WIDTH)
        )
        self.push = nn.Linear(_NODE_WIDTH, 1)

    def forward(
        self, nodes: Tensor, edges: Tensor, votes: Tensor, positions: Tensor, normals: Tensor, neighbours: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        normed, vote_deltas = self.norm(nodes), _gather_neighbours(votes, neighbours) - votes[:, None]
        position_deltas = _gather_neighbours(positions, neighbours) - positions[:, None]
        with torch.no_grad():
            vote_distances = torch.tanh(
                2
                * torch.cat(
                    [_compute_norm(vote_deltas), _compute_norm(position_deltas + (positions - votes)[:, None])], -1
                )
            )
        source, target = self.ends(normed).chunk(2, -1)
        messages = (
            self.edge(edges) + self.apart(vote_distances) + source[:, None] + _gather_neighbours(target, neighbours)
        ).relu()
        affinities, attractions = self.judge(messages).float().unbind(-1)
        gates = affinities.sigmoid()
        total = gates.sum(1, keepdim=True)
        weights = gates / (total + 0.3)
        pooled = torch.stack([weights, (1 - gates) / 8], 1).to(messages.dtype) @ messages
        aggregated = (weights[:, None].to(messages.dtype) @ _gather_neighbours(self.value(normed), neighbours))[:, 0]
        offsets = (votes - positions).detach()
        extras = [total / 8, _compute_norm(offsets), (offsets * normals).sum(1, keepdim=True)]
        nodes = nodes + self.update(torch.cat([normed, pooled.flatten(1), aggregated, *extras], 1))
        displacements = weights[..., None] * (vote_deltas + 0.3 * attractions[..., None] * position_deltas.clamp(-1, 1))
        return (
            nodes,
            edges + 0.5 * messages,
            votes + displacements.sum(1) + 0.05 * self.push(normed) * normals,
            affinities,
        )


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.nodes = nn.Sequential(nn.Linear(_NODE_FEATURES, 128), nn.GELU(), nn.Linear(128, _NODE_WIDTH))
        self.edges = nn.Sequential(nn.Linear(_EDGE_FEATURES, 48), nn.ReLU(), nn.Linear(48, _EDGE_WIDTH))
        self.layers = nn.ModuleList(_MessageLayer() for _ in range(_LAYER_COUNT))
        self.kinds = nn.Sequential(nn.LayerNorm(_NODE_WIDTH), nn.Linear(_NODE_WIDTH, len(CATEGORIES)))

    def run_layers(
        self, nodes: Tensor, edges: Tensor, positions: Tensor, normals: Tensor, neighbours: Tensor
    ) -> Iterator[SegmenterOutput]:
        """Yield the output after each layer. `positions` and `normals` are the x and y of those of a `PatchGraph`."""
        nodes, edges, votes = self.nodes(nodes).float(), self.edges(edges), positions
        for layer in self.layers:
            nodes, edges, votes, affinities = layer(nodes, edges, votes, positions, normals, neighbours)
            yield SegmenterOutput(affinities, votes, self.kinds(nodes).float())


@cache
def _load_segmenter() -> Segmenter:
    return load_network(Segmenter, WEIGHTS_PATH)


def run_segmenter(graph: PatchGraph) -> Generator[float, None, tuple[np.ndarray, np.ndarray]]:
    """Yield progress, and return the (P, len(CATEGORIES)) class probabilities and (P, K) affinities for `graph`."""
    xy = (values[:, :2].astype(np.float32) for values in (graph.centres, graph.normals))
    outputs = _load_segmenter().run_layers(*map(torch.from_numpy, (graph.nodes, graph.edges, *xy, graph.neighbours)))
    for layer, output in enumerate(outputs, 1):
        yield layer / _LAYER_COUNT
        class_probabilities, affinities = output.class_logits.softmax(1), output.affinities.sigmoid()
    return class_probabilities.numpy(), affinities.numpy()
