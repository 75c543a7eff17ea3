"""Each loss term of PointSFDA and DAPoinTr against an independently computed value."""

import math
from dataclasses import asdict, replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from torch import nn

from pointmend.completion.observation import Observation, compute_network_frame, make_inputs
from pointmend.learning.data.device_scans import DeviceScans, renormalise_inputs
from pointmend.learning.data.masks import resample_masked_points, sample_keep_mask
from pointmend.learning.data.targets import Target, Targets
from pointmend.learning.methods.base import StepContext
from pointmend.learning.methods.dapointr.alignment import (
    ALIGNMENTS,
    TokenStandardisation,
    compute_alignment_losses,
    compute_disagreement,
)
from pointmend.learning.methods.dapointr.pseudo_labels import select_pseudo_labels
from pointmend.learning.methods.dapointr.source_batches import render_partial_view
from pointmend.learning.methods.sfda import Sfda, SfdaConfig, StudentOutputs, compute_sfda_terms
from pointmend.networks.base import Network, Prediction, Tokens
from pointmend.networks.model import Model, SizePrior
from pointmend.networks.published.dapointr import make_discriminator


def make_line_cloud(*xs):
    """Return a (1, n, 3) batch of points at `xs` on the x axis."""
    return torch.tensor([[[x, 0.0, 0.0] for x in xs]])


def to_point_set(cloud):
    return set(map(tuple, cloud.tolist()))


def to_floats(terms):
    return {name: value.item() for name, value in terms.items()}


@pytest.mark.parametrize(
    ("squared", "expected"),
    [
        # The skeleton is {1, 9}. Each sum is the scan's view plus its masked copy's.
        (
            True,
            [(0 + 16) / 2 + (1 + 4) / 2, (4 + 4) + (1 + 1), (1 + 4) / 2 * 2, 4 / 2 + 4 / 4, (0 + 1) / 2 + (1 + 4) / 2],
        ),
        (False, [(0 + 4) / 2 + (1 + 2) / 2, 2 + 1, (1 + 2) / 2, (2 / 2 + 2 / 4) / 2, (0 + 1) / 2 + (1 + 2) / 2]),
    ],
)
def test_sfda_terms_match_reference_values(squared, expected):
    config = SfdaConfig(
        fine_weight=2, coarse_weight=3, consistency_weight=5, mean_teacher_weight=7, partial_weight=11,
        feature_weight=13, skeleton_points=2, squared=squared,
    )  # fmt: skip
    student = StudentOutputs(
        coarse=torch.stack([make_line_cloud(2), make_line_cloud(5)]),
        fine=torch.stack([make_line_cloud(1, 5), make_line_cloud(2, 7)]),
        global_feature=torch.tensor([[[0.0, 2]], [[3, 4]]]),
    )
    teacher = Prediction(make_line_cloud(4), make_line_cloud(1, 4, 9), torch.tensor([[5.0, 0]]))
    mean_teacher = replace(teacher, fine=make_line_cloud(1, 3, 1, 1))
    names = ["fine distillation", "coarse distillation", "mask consistency", "mean teacher", "partial match"]
    expected_terms = {
        name: weight * value for name, weight, value in zip(names, (2, 3, 5, 7, 11), expected, strict=True)
    }
    expected_terms["feature distillation"] = 13 * ((1 - 0) + (1 - 3 / 5))
    assert to_floats(
        compute_sfda_terms(config, make_line_cloud(1, 4), student, teacher, mean_teacher)
    ) == pytest.approx(expected_terms, abs=1e-4)


def test_sum_directions_is_on_in_paper_preset_and_off_when_not_stored():
    clouds = torch.stack([make_line_cloud(1, 5), make_line_cloud(2, 7)])
    teacher = Prediction(make_line_cloud(4), make_line_cloud(4), torch.ones(1, 2))
    paper = SfdaConfig.from_settings("paper")
    stored = SfdaConfig.from_settings(
        **{name: value for name, value in asdict(paper).items() if name != "sum_directions"}
    )
    for config, factor in ((paper, 1), (stored, 0.5)):
        terms = to_floats(
            compute_sfda_terms(config, make_line_cloud(1), StudentOutputs(clouds, clouds, clouds), teacher, None)
        )
        assert terms["coarse distillation"] == pytest.approx(factor * ((3 + 1) / 2 + 1 + (2 + 3) / 2 + 2))
        assert terms["mask consistency"] == pytest.approx(factor * 100 * ((1 + 2) / 2 + (1 + 2) / 2))
        assert terms["partial match"] == pytest.approx(100 * (0 + 1), abs=1e-3)


@pytest.mark.parametrize("gradient_side", ["both", "masked"])
def test_consistency_moves_selects_outputs_with_gradients(gradient_side):
    fine = torch.stack([make_line_cloud(1, 5), make_line_cloud(2, 7)]).requires_grad_()
    config = SfdaConfig(consistency_moves=gradient_side)
    compute_sfda_terms(config, make_line_cloud(1), StudentOutputs(fine, fine, fine), None, None)[
        "mask consistency"
    ].backward()
    assert (bool(fine.grad[0].any()), bool(fine.grad[1].any())) == (gradient_side == "both", True)


class IdentityNetwork(Network):
    """Returns its input plus `shift`. The vote disagreement grows with the input's scale."""

    input_points = 64

    def __init__(self):
        super().__init__()
        self.shift, self.norm = nn.Parameter(torch.zeros(3)), nn.BatchNorm1d(3)

    def forward(self, inputs, *, probe=False, vote=False):
        self.norm(inputs.points.flatten(0, 1))
        points = inputs.points + self.shift
        return Prediction(points, points, points[:, 0], votes=(points * 1.01, points))


def make_targets(sizes, boxed=True, count=64):
    cloud = np.random.default_rng(0).uniform(-1, 1, (count, 3)) * (1, 0.5, 0.3)
    return Targets([Target(str(size), Observation(np.float32(cloud * size + 0.1), boxed=boxed)) for size in sizes])


def make_context(step=0, size=1):
    return StepContext(step, 0.0, size, np.random.default_rng(step))


def test_masked_outputs_are_compared_in_scan_frame():
    torch.manual_seed(0)
    config = SfdaConfig(masks=4, mask="nearest", squared=True, consistency_weight=1, partial_weight=1)
    terms = to_floats(
        Sfda(config, Model(IdentityNetwork(), "scan"), make_targets([1], boxed=False))
        .compute_losses(make_context())
        .terms
    )
    # In the scan's frame an identity output lies on the scan, so consistency measures only the masked region.
    assert terms["mask consistency"] == pytest.approx(terms["partial match"], rel=1e-4)
    assert terms["mask consistency"] > 1e-3


def test_partial_match_excludes_zero_padding():
    network = IdentityNetwork()
    method = Sfda(SfdaConfig(masks=0, squared=True), Model(network, padding="zeros"), make_targets([1], count=20))
    network.register_forward_hook(lambda _, __, out: replace(out, fine=out.fine[:, :20]))
    assert method.compute_losses(make_context()).terms["partial match"] < 1e-9


@pytest.mark.parametrize(("interval", "update_count"), [("epoch", 2), ("step", 5)])
def test_teacher_ema_updates_parameters_but_not_buffers(interval, update_count):
    model = Model(IdentityNetwork())
    method = Sfda(SfdaConfig(batch_size=2, ema_decay=0.9, ema_every=interval), model, make_targets([1, 2, 3, 4]))
    nn.init.ones_(model.network.shift)
    for step in range(5):
        method.compute_losses(make_context(step, 2))
        method.finish_step(make_context(step, 2))
    assert method.teacher.shift.tolist() == pytest.approx([1 - 0.9**update_count] * 3)
    assert model.network.norm.running_mean.any()
    assert not method.teacher.norm.running_mean.any()


@pytest.mark.parametrize(
    ("schedule", "epoch", "lr_factor", "momentum"),
    [
        ("halving", 49, 1, 0.1),
        ("halving", 100, 0.25, 0.1),
        ("adapointr", 20, 0.64, 0.225),
        ("dapointr", 999, 0.02, 0.01),
    ],
)
def test_published_schedules(schedule, epoch, lr_factor, momentum):
    method = Sfda(SfdaConfig(batch_size=2, schedule=schedule), Model(IdentityNetwork()), make_targets([1, 2, 3]))
    assert method.get_lr_factor(make_context(2 * epoch + 1)) == pytest.approx(lr_factor)
    assert float(method.model.network.norm.momentum) == pytest.approx(momentum)


@given(st.integers(0, 1000), st.integers(8, 200), st.sampled_from(["octant", "nearest"]))
def test_mask_removes_one_region_and_repeats_remaining_points(seed, count, mask_type):
    points = torch.rand(2, count, 3, generator=torch.Generator().manual_seed(seed)) * 3 + 1
    torch.manual_seed(seed)
    keep_masks = sample_keep_mask(points, mask_type)
    copies = resample_masked_points(points, keep_masks, count)
    for cloud, keep_mask, copy in zip(points.numpy(), keep_masks.numpy(), copies.numpy(), strict=True):
        assert copy.shape == cloud.shape
        np.testing.assert_array_equal(np.unique(copy, axis=0), np.unique(cloud[keep_mask], axis=0))
        if mask_type == "octant":
            octants = (cloud > (cloud.min(0) + cloud.max(0)) / 2) @ (1, 2, 4)
            assert any(np.array_equal(keep_mask, octants != octant) for octant in range(8))
        else:
            assert any(
                set(row.argsort()[: count // 8]) == set(np.flatnonzero(~keep_mask)) for row in cdist(cloud, cloud)
            )


@given(st.integers(0, 1000), st.integers(4, 300), st.integers(1, 8), st.sampled_from(["octant", "nearest"]))
def test_masked_input_repeats_points_only_if_too_few_remain(seed, count, mask_count, mask_type):
    torch.manual_seed(seed)
    device_scans = DeviceScans(make_targets([1], count=count), Model(IdentityNetwork()))
    scans = device_scans.get_batch([0])
    copy = to_point_set(device_scans.make_masked_batch(scans, mask_type, mask_count).inputs.points[0])
    assert copy <= to_point_set(scans.points[0])
    assert len(copy) >= min(count / 5, IdentityNetwork.input_points)


@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_renormalisation_matches_inference_frame(seed, boxed, with_sensor):
    rng, model = np.random.default_rng(seed), Model(IdentityNetwork(), "scan", size_priors={"": SizePrior(2.0, 0.1)})
    points = np.float32(rng.uniform(-1, 1, (64, 3)) ** 2 * (1, 0.5, 0.3) + rng.normal(size=3))
    scan = Observation(points, rng.normal(size=3) * 3 if with_sensor else None, boxed=boxed, unit=1.0)
    with patch("pointmend.completion.observation.estimate_dominant_yaw", return_value=0.0):
        expected = make_inputs([scan.to_frame(compute_network_frame(scan, model))], model)
    copies = renormalise_inputs(make_inputs([scan], model))
    torch.testing.assert_close(copies.inputs, expected, equal_nan=True, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(copies.to_scan_frame(copies.inputs.points)[0], torch.from_numpy(points))
    torch.testing.assert_close(copies.to_masked_frame(torch.from_numpy(points)), copies.inputs.points)


def test_standardisation_preserves_domain_gap():
    tokens = torch.tensor([10.0, 14, 16, 20]).view(2, 1, 2, 1)
    assert TokenStandardisation()(tokens).flatten().tolist() == pytest.approx(
        np.array([-5, -1, 1, 5]) / 13**0.5, abs=1e-4
    )


def test_alignment_terms_match_reference_values():
    def make_tokens(token_odds, domain_odds):
        """Return tokens with these target-class odds under an identity discriminator; the decoder's odds are 1."""
        rows = torch.tensor([[[0.0, math.log(odds)] for odds in (*token_odds, domain_odds)]])
        return Tokens(rows[:, :1], rows, rows * 0)

    discriminators = dict.fromkeys(("local", "encoder", "decoder"), nn.Identity())
    weights = dict(zip(ALIGNMENTS, (2, 3, 5, 7, 11), strict=True))
    source, target = make_tokens((1 / 3, 3), 1 / 4), make_tokens((9, 4), 1 / 9)
    assert to_floats(compute_alignment_losses(discriminators, weights, source, target, 1).terms) == pytest.approx(
        {
            "encoder tokens": -2 * (math.log(3 / 4 * 1 / 4) / 2 + math.log(9 / 10 * 4 / 5) / 2),
            "decoder tokens": -3 * 2 * math.log(1 / 2),
            "domain proxy": -5 * math.log(4 / 5 * 1 / 10),
            "domain query": -7 * 2 * math.log(1 / 2),
            "local features": -11 * math.log(3 / 4 * 9 / 10),
        }
    )
    assert compute_alignment_losses(discriminators, {"encoder tokens": 1}, source, target, 1).stats == {
        "discriminator accuracy": 0.75
    }


def test_gradient_reversal_negates_only_encoder_gradient():
    torch.manual_seed(0)
    encoder, head, clouds = nn.Linear(3, 8), make_discriminator(8), torch.randn(2, 4, 5, 3)
    leaves = [encoder.weight, head[0].weight]
    labels = torch.arange(2).repeat_interleave(20)
    reference_loss = 2 * nn.functional.cross_entropy(head(encoder(clouds)).flatten(0, 2), labels)
    source, target = (Tokens(encoder(cloud), None, None) for cloud in clouds)
    [term] = compute_alignment_losses({"local": head}, {"local features": 1}, source, target, 1).terms.values()
    encoder_gradient, head_gradient = torch.autograd.grad(reference_loss, leaves)
    assert encoder_gradient.any()
    assert head_gradient.any()
    torch.testing.assert_close(torch.autograd.grad(term, leaves), (-encoder_gradient, head_gradient))


@pytest.mark.parametrize(("strength", "min_accuracy", "max_accuracy"), [(0, 0.8, 1), (1, 0.4, 0.7)])
def test_alignment_lowers_linear_probe_domain_accuracy(strength, min_accuracy, max_accuracy):
    torch.manual_seed(0)
    encoder, head, domain_offset = nn.Linear(3, 2, bias=False), nn.Linear(2, 2), torch.tensor([2.5, 0, 0])
    # A much larger offset saturates the discriminator, and the gradient vanishes.
    nn.init.ones_(encoder.weight[:, :1])
    optimizer = torch.optim.SGD([{"params": encoder.parameters()}, {"params": head.parameters(), "lr": 0.2}], 0.05)
    for _ in range(300):
        clouds = torch.randn(2, 1, 64, 3)
        source, target = Tokens(encoder(clouds[0]), None, None), Tokens(encoder(clouds[1] + domain_offset), None, None)
        # The task needs only the coordinates that the domains share.
        task = (encoder.weight[:, 1:] - torch.eye(2)).square().sum()
        [term] = compute_alignment_losses(
            {"local": head}, {"local features": 1}, source, target, strength
        ).terms.values()
        optimizer.zero_grad()
        (task + term).backward()
        optimizer.step()
    labels = torch.arange(2000) % 2
    features = nn.functional.pad(
        encoder(torch.randn(2000, 3) + labels[:, None] * domain_offset), (0, 1), value=1
    ).detach()
    probe = torch.linalg.lstsq(features[:1000], labels[:1000, None].float()).solution
    assert min_accuracy <= ((features[1000:] @ probe)[:, 0].gt(0.5) == labels[1000:]).float().mean() <= max_accuracy


def test_vote_disagreement_matches_reference_and_detaches_mean():
    votes = [make_line_cloud(0, 10).requires_grad_(), make_line_cloud(2, 14)]
    distance = compute_disagreement(votes)  # the mean is {1, 12}
    distance.backward()
    assert distance.item() == pytest.approx(2 * (1 + 4) / 2)
    assert votes[0].grad[0, :, 0].tolist() == pytest.approx([-1, -2])


def label_targets(scans, by_category, group_size=1, with_scan=False, shift=0.0):
    model = Model(IdentityNetwork().eval())
    nn.init.constant_(model.network.shift, shift)
    return select_pseudo_labels(model.network, DeviceScans(scans, model), by_category, group_size, with_scan), model


@pytest.mark.parametrize(
    ("by_category", "group_size", "expected_indices"),
    [([[0, 1, 2, 3]], 1, [0, 1, 3]), ([[0, 1, 2, 3]], 2, [0, 1]), ([[0, 1], [2, 3]], 1, [0, 3])],
)
def test_pseudo_labels_are_final_votes_below_category_mean_disagreement(by_category, group_size, expected_indices):
    scans = make_targets([1, 2, 9, 3])
    labels, model = label_targets(scans, by_category, group_size)
    assert labels.indices.tolist() == expected_indices
    assert labels.kept_share == len(expected_indices) / 4
    for label, scan in zip(
        labels.clouds, DeviceScans(scans, model).get_batch(expected_indices).inputs.points, strict=True
    ):
        assert to_point_set(label) == to_point_set(scan)


def test_pseudo_label_can_include_scan_points():
    labels, model = label_targets(make_targets([1]), [[0]], with_scan=True, shift=1.0)
    [scan] = DeviceScans(make_targets([1]), model).get_batch([0]).inputs.points
    assert to_point_set(labels.clouds[0]) == to_point_set(scan) | to_point_set(scan + 1)


def test_partial_view_covers_one_side_of_shape():
    sphere = np.random.default_rng(0).normal(size=(60_000, 3))
    sphere *= 0.3 / np.linalg.norm(sphere, axis=1, keepdims=True)
    partial_points = render_partial_view(sphere, np.random.default_rng(1))
    direction = partial_points.mean(0) / np.linalg.norm(partial_points.mean(0))
    assert (partial_points @ direction).min() > -0.05
    assert (partial_points @ direction).mean() > 0.12
