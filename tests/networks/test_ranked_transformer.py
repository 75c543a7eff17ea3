import numpy as np
import pytest
import torch

from pointmend.completion.pipeline import complete_scan, complete_scans
from pointmend.completion.scan import Scan
from pointmend.geometry.cloud import Cloud
from pointmend.learning.data.pairs import sample_batch
from pointmend.learning.data.sources import open_source
from pointmend.learning.methods.supervised import compute_pair_losses
from pointmend.networks.builtin.ranked_transformer import RankedCompletionTransformer, RankedTransformerConfig
from pointmend.networks.builtin.scorer import compute_hypothesis_errors
from pointmend.networks.files import load_model, save_model
from pointmend.networks.model import Model

TINY = {"input_points": 128, "tokens": 16, "queries": 16, "width": 64, "prior_width": 32, "scorer_width": 32}
TINY |= dict.fromkeys(("encoder_blocks", "decoder_blocks", "prior_blocks", "posterior_blocks", "up_blocks"), 1)


@pytest.fixture
def model():
    torch.manual_seed(0)
    network = RankedCompletionTransformer(RankedTransformerConfig(categories=2, up_categories=2, **TINY))
    return Model(network.eval(), "scan", categories=("chair", "table"))


def list_trained_modules(network, loss):
    network.zero_grad()
    loss.backward()
    return {name.split(".")[0] for name, parameter in network.named_parameters() if parameter.grad is not None}


def test_each_loss_trains_only_its_own_parameters(model):
    network, batch = model.network, sample_batch(open_source(None), model, 3, np.random.default_rng(0))
    inputs, truth, labels = batch
    completion_loss = sum(compute_pair_losses(network, batch, network.forward_with_truth(inputs, truth)).values())
    assert not list_trained_modules(network, completion_loss) & {"scorer", "up_estimator"}
    assert list_trained_modules(network, network.compute_scorer_loss(inputs, truth)) == {"scorer"}
    up_loss = network.up_estimator.compute_loss(inputs, labels.up, labels.category)
    assert list_trained_modules(network, up_loss) == {"up_estimator"}


def test_up_labels_point_from_the_ground_in_the_network_frame(model):
    (_, hints), _, labels = sample_batch(open_source(None), model, 60, np.random.default_rng(0))
    is_labelled, is_tilted = labels.up[:, 0].isfinite(), labels.category == len(model.categories)
    assert labels.up[is_labelled & hints.ground.isfinite(), 2].min() > 0.95
    assert is_tilted.any()
    assert labels.up[is_tilted, 2].max() < 0.96


def test_hypothesis_errors_are_zero_for_the_truth_and_grow_with_an_offset():
    truth = torch.rand(1, 400, 3, generator=torch.Generator().manual_seed(0))
    errors, _ = compute_hypothesis_errors(torch.cat([truth, truth + 0.02, truth + 0.3]), truth.expand(3, -1, -1))
    np.testing.assert_allclose(errors[0], 0, atol=1e-4)
    assert (errors.diff(dim=0) > 0).all()


def test_hypotheses_differ_by_rank_and_do_not_depend_on_the_batch(model):
    cloud = Cloud.from_world(np.random.default_rng(0).random((200, 3)))
    scans = [Scan(cloud, category="chair", guess=guess) for guess in (0, "hedge", 7)]
    best, _, last = completions = complete_scans(scans, model)
    assert not np.allclose(best.raw.points, last.raw.points, atol=1e-3)
    for scan, completion in zip(scans, completions, strict=True):
        np.testing.assert_allclose(complete_scan(scan, model).raw.points, completion.raw.points, atol=1e-4)


def test_uncertain_category_is_unknown(model):
    completion = complete_scan(Scan(Cloud.from_world(np.random.default_rng(0).random((200, 3)))), model)
    assert completion.category is None
    assert set(completion.odds) == {"chair", "table"}


def test_model_with_added_categories_loads_and_estimates_up(model, tmp_path):
    save_model(model.with_categories(["bin", "vase"]), tmp_path / "model.safetensors")
    scan = Scan(Cloud.from_world(np.random.default_rng(0).random((200, 3))), category="vase", up="auto")
    assert np.linalg.norm(complete_scan(scan, load_model(tmp_path / "model.safetensors")).up) == pytest.approx(1)
