"""The optimised layers match reference implementations in value and gradient, also in training mode."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional

from pointmend.geometry.neighbours import find_knn, gather_rows
from pointmend.networks.published.blocks import Linear, Mlp
from pointmend.networks.published.pcn import PCN, PCNConfig
from pointmend.networks.published.transformer import LocalEncoder, TransformerConfig


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def randomise_norms(module):
    """Return `module` in float64, with norm weights of both signs."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.GroupNorm):
            nn.init.normal_(layer.weight)
            nn.init.normal_(layer.bias)
    return module.double()


def run_reference_mlp(mlp, *parts):
    shape = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
    rows = torch.cat([part.expand(*shape, -1) for part in parts], -1).flatten(0, -2)
    for layer in mlp:
        rows = functional.linear(rows, layer.weight, layer.bias) if isinstance(layer, Linear) else layer(rows)
    return rows.view(*shape, -1)


def assert_equivalent(module, optimised, run_reference, *shapes):
    clone, results = deepcopy(module), []
    values = [torch.randn(shape, dtype=torch.float64) + 1 for shape in shapes]
    for instance, function in ((module, optimised), (clone, run_reference)):
        parts = [value.clone().requires_grad_() for value in values]
        out = function(instance, *parts)
        leaves = [*parts, *instance.parameters()]
        gradients = torch.autograd.grad(out.sin().sum(), leaves, materialize_grads=True)
        results.append([out, *gradients, *(buffer for buffer in instance.buffers() if buffer.is_floating_point())])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shapes", [[(2, 90, 5)], [(2, 4, 5)], [(2, 1, 1, 2), (6, 1), (2, 7, 1, 2)]])
def test_split_inputs_and_folded_norms(shapes, training):
    assert_equivalent(
        randomise_norms(Mlp(5, 12, 6, 3, norm=True)).train(training), Mlp.__call__, run_reference_mlp, *shapes
    )


@pytest.mark.parametrize("training", [True, False])
def test_chunked_hidden_layer(training, monkeypatch):
    monkeypatch.setattr("pointmend.networks.published.blocks._CACHED_VALUES", 600)
    assert_equivalent(
        randomise_norms(Mlp(5, 12, 6, norm=True)).train(training), Mlp.__call__, run_reference_mlp, (2, 90, 5)
    )


def test_pooling_through_argmax_rows():
    assert_equivalent(
        randomise_norms(Mlp(5, 12, 9)),
        Mlp.pool_output,
        lambda mlp, rows: run_reference_mlp(mlp, rows).amax(1),
        (3, 20, 5),
    )


def test_pcn_code_with_fused_layers():
    def run_reference(network, points):
        features = run_reference_mlp(network.first_conv, points)
        return run_reference_mlp(network.second_conv, features.amax(1, keepdim=True), features).amax(1)

    network = randomise_norms(PCN(PCNConfig(2, 16)))
    assert_equivalent(network, PCN._encode_points, run_reference, (2, 40, 3))


def test_edge_layer_normalises_over_all_edges():
    points = torch.randn(2, 30, 3)
    neighbours = find_knn(points[:, :10], points, 16)

    def run_reference(layer, features):
        queries = features[:, :10, None].expand(-1, -1, 16, -1)
        edges = layer.linear(torch.cat([gather_rows(features, neighbours) - queries, queries], -1))
        return functional.leaky_relu(layer.norm(edges.permute(0, 3, 1, 2)), 0.2).amax(3).transpose(1, 2)

    layer = randomise_norms(LocalEncoder(TransformerConfig()).layer1)
    assert_equivalent(
        layer, lambda layer, features: layer(features[:, :10], features, neighbours), run_reference, (2, 30, 8)
    )
