import numpy as np
import pytest
import torch

from pointmend.geometry.neighbours import chamfer
from pointmend.learning.data.pairs import sample_batch
from pointmend.learning.data.sources import open_source
from pointmend.networks.builtin.latent_transformer import LargeLatentCompletionTransformer, LargeLatentTransformerConfig
from pointmend.networks.files import get_built_in_model
from pointmend.networks.model import Model


@torch.no_grad()
def test_posterior_latent_outperforms_mean_prediction():
    network = get_built_in_model().network
    inputs, truth, _ = sample_batch(open_source(None), get_built_in_model(), 24, np.random.default_rng(0))
    encoded = network.encode_inputs(inputs)
    conditioned = network.condition_on_latent(encoded, network.encode_posterior(truth, inputs, encoded))
    mean_error, posterior_error = (
        chamfer(network.decode_points(encoding, inputs.hints).fine, truth, squared=True)
        for encoding in (encoded, conditioned)
    )
    assert posterior_error < 0.7 * mean_error


def test_all_parameters_get_gradients_at_batch_size_one():
    torch.manual_seed(3)
    model = Model(
        LargeLatentCompletionTransformer(LargeLatentTransformerConfig(encoder_blocks=1, decoder_blocks=2)).train(),
        "scan",
    )
    inputs, truth, _ = sample_batch(open_source(None), model, 1, np.random.default_rng(0))
    prediction = model.network.forward_with_truth(inputs, truth)
    (sum(model.network.supervised_losses(inputs, prediction, truth).values()) + prediction.front.sum()).backward()
    assert all(
        parameter.grad is not None and parameter.grad.isfinite().all() for parameter in model.network.parameters()
    )


def test_ground_and_front_labels_are_in_network_frame():
    model = get_built_in_model()
    source = open_source(None)
    source.library.categories, source.library._probabilities = ("chair",), np.ones(1)
    (_, hints), truth, labels = sample_batch(source, model, 40, np.random.default_rng(0))
    known = hints.ground.isfinite()
    assert known.sum() > 5
    assert (truth[known, :, 2].amin(1) - hints.ground[known]).abs().median() < 0.03
    # A chair's highest part, its backrest, is behind its centroid.
    highest = truth[torch.arange(40)[:, None], truth[..., 2].topk(100).indices, :2].mean(1)
    projections = ((highest - truth[..., :2].mean(1)) * labels.front).sum(1)
    assert (projections[projections.isfinite()] < 0).float().mean() == pytest.approx(1, abs=0.15)
