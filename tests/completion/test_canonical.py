"""Canonical-frame models on unaligned scans."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pointmend.completion.pipeline import complete_scan
from pointmend.completion.preprocessing import canonical
from pointmend.completion.preprocessing.canonical import estimate_canonical_axes, with_estimated_box
from pointmend.completion.scan import Scan
from pointmend.geometry.box import compute_bounding_box
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import UPRIGHT, make_yaw_rotation
from pointmend.geometry.sampling import sample_surface
from pointmend.networks.model import Model
from pointmend.networks.published.pcn import PCN, PCNConfig
from pointmend.synthesis.library import generate_shape
from pointmend.synthesis.sensors import render_depth_points, to_cartesian

TRANSLATION = np.array([4e5, 5e6, 30])


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Model(PCN(PCNConfig(8, 16, input_points=128)).eval())


def make_chair_points(seed=0):
    """Return a partial view and the complete surface: z up, facing +x, with a diagonal of 1."""
    mesh = generate_shape("chair", seed).mesh
    return render_depth_points(mesh, to_cartesian(40, 25, 2), 0.012, 0.012), sample_surface(
        mesh, 3000, np.random.default_rng(0)
    )


def to_world(points, yaw=2.2):
    return points @ make_yaw_rotation(yaw) * 1.4 + TRANSLATION


@pytest.mark.parametrize("category", ["chair", "sofa", "plane"])
def test_front_axis_of_complete_shape_is_estimated(category):
    rng, correct_count = np.random.default_rng(0), 0
    for seed in range(10):
        axes = make_yaw_rotation(rng.uniform(0, 2 * np.pi))
        complete_points = sample_surface(generate_shape(category, seed).mesh, 2000, rng) @ axes
        correct_count += estimate_canonical_axes(complete_points, category)[0] @ axes[0] > 0.98
    assert correct_count >= 8


def test_estimated_box_matches_ground_truth(model):
    errors = []
    for seed in range(5):
        box = with_estimated_box(
            Scan(Cloud.from_world(to_world(make_chair_points(seed)[0])), category="chair"), model
        ).box
        yaw_error = 1 - box.axes[0] @ make_yaw_rotation(2.2)[0]
        errors.append([np.linalg.norm(box.centre - TRANSLATION) / 1.4, abs(box.diagonal / 1.4 - 1), yaw_error])
    assert (np.median(errors, axis=0) < (0.06, 0.1, 0.02)).all()


@pytest.mark.parametrize("yaw", [0.7, 2.2 + np.pi])
def test_confident_front_prediction_overrides_geometry(model, monkeypatch, yaw):
    front, run_inference = make_yaw_rotation(yaw)[0], canonical.run_inference
    monkeypatch.setattr(
        canonical, "run_inference", lambda *arguments: [run_inference(*arguments)[0]._replace(front=front)]
    )
    scan = Scan(Cloud.from_world(to_world(make_chair_points()[0])), category="chair")
    assert with_estimated_box(scan, model).box.axes[0] @ front > 0.9


def test_boxed_and_aligned_scans_give_equal_outputs(model):
    partial_points, complete_points = make_chair_points()
    aligned = complete_scan(Scan(Cloud.from_world(partial_points @ UPRIGHT["y"]), aligned=True), model)
    box = replace(
        compute_bounding_box(complete_points * 1.4, np.eye(3)), centre=TRANSLATION, axes=make_yaw_rotation(2.2)
    )
    boxed = complete_scan(Scan(Cloud.from_world(to_world(partial_points)), box=box), model)
    np.testing.assert_allclose(boxed.raw.world, to_world(aligned.raw.world @ UPRIGHT["y"].T), rtol=0, atol=5e-3)


@pytest.mark.parametrize("aligned", [True, False])
def test_sphere_frame_maps_complete_shape_to_unit_ball(model, aligned):
    transform = (lambda points: points @ UPRIGHT["y"]) if aligned else to_world
    partial_points, complete_points = map(transform, make_chair_points())
    frame = complete_scan(
        Scan(Cloud.from_world(partial_points), category="chair", aligned=aligned), replace(model, frame="sphere")
    ).frame
    local_points = frame.to_local(complete_points)
    assert np.linalg.norm(local_points.mean(0)) < 0.2
    assert np.linalg.norm(local_points, axis=1).max() == pytest.approx(1, abs=0.2)
