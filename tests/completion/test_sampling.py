from dataclasses import replace

import numpy as np
import pytest
import torch

import pointmend
from pointmend.completion.pipeline import complete_scan, complete_scans
from pointmend.completion.sampling import count_hypotheses
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError
from pointmend.geometry.box import compute_min_upright_box
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import make_yaw_rotation
from pointmend.geometry.search import compute_nearest_distances
from pointmend.networks.base import Network, Prediction
from pointmend.networks.files import get_built_in_model
from pointmend.networks.model import Model
from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler
from pointmend.synthesis.sensors import render_depth_points
from pointmend.synthesis.shapes import GENERATORS
from pointmend_app.cli.main import run_cli


def simulate_view(category, seed, sensor, step=0.04):
    """Return a noiseless view, in metres, of an object that rests on z = 0 and faces +x, and its mesh's vertices."""
    mesh = GENERATORS[category](ParameterSampler(f"guessing/{seed}")).to_mesh()
    centre = (mesh.vertices.min(axis=0) + mesh.vertices.max(axis=0)) / 2
    offset = np.array([0, 0, np.ptp(mesh.vertices[:, 2]) / 2])
    points = render_depth_points(Mesh(mesh.vertices - centre, mesh.faces), np.array(sensor, float), step, step) + offset
    return Cloud.from_world(points, sensor=sensor + offset), mesh.vertices - centre + offset


def compute_diagonal(completion):
    return compute_min_upright_box(completion.cloud.world).diagonal


def test_hypotheses_differ_in_unobserved_regions():
    scan = Scan(simulate_view("car", 0, (-12, 0.5, 0.2))[0], category="car")
    completions = [complete_scan(replace(scan, guess=rank), get_built_in_model()) for rank in (0, 4, 7)]
    assert np.ptp([compute_diagonal(item) for item in completions]) > 0.1
    # The reported uncertainty is higher at the unobserved end, although a hypothesis predicts a low error.
    x, uncertainty = completions[0].everything.world[:, 0], completions[0].point_uncertainty
    assert uncertainty[x > x.max() - 1].mean() > 1.5 * uncertainty[(x < x.min() + 0.5) & (uncertainty > 0)].mean()


def test_hypothesis_is_denser_than_mean_prediction_at_occluded_end():
    def count_end_points(cloud, hypothesis):
        x = pointmend.complete(cloud, category="car", guess=hypothesis).raw.points[:, 0]
        return (x > x.max() - 0.4).sum()

    rear_views = [simulate_view("car", seed, (-12, 0.5, 0.2))[0] for seed in range(6)]
    sampled_count, mean_count = (
        np.mean([count_end_points(item, hypothesis) for item in rear_views]) for hypothesis in (0, "hedge")
    )
    assert sampled_count > 1.5 * mean_count


@pytest.mark.parametrize("hypothesis", [8, -1, "best", 0.5])
def test_invalid_hypothesis_is_rejected(sample_scans, hypothesis):
    with pytest.raises(PointmendError, match="guess"):
        pointmend.complete(sample_scans[0].cloud, guess=hypothesis)


@pytest.mark.parametrize("category", ["car", "chair", "sofa"])
def test_front_is_predicted_at_any_yaw(category):
    agreement = []
    for seed in range(4):
        cloud, rotation = simulate_view(category, seed, (4, 5, 1.5))[0], make_yaw_rotation(1.7 * seed)
        front = pointmend.complete(cloud.world @ rotation, category=category, sensor=cloud.sensor @ rotation).front
        agreement.append(front @ rotation[0])
    assert np.median(agreement) > 0.95


def test_ground_determines_height_of_cropped_tables():
    errors = {None: [], 0.0: []}
    for seed in range(6):
        cloud, vertices = simulate_view("table", seed, (2, 1.5, 1.5), 0.025)
        top = cloud.world[cloud.world[:, 2] > 0.8 * vertices[:, 2].max()]
        for ground, values in errors.items():
            values.append(abs(pointmend.complete(top, category="table", ground=ground).cloud.world[:, 2].min()))
    assert np.mean(errors[0.0]) < min(0.06, np.mean(errors[None]) / 2)


def test_size_prior_requires_units_and_compatible_scan():
    cloud, _ = simulate_view("bed", 0, (3, 3, 2))
    for scale in (0.5, 2):
        with_units, without_units = (
            pointmend.complete(cloud.world * scale, category="bed", units=units) for units in ("m", None)
        )
        assert compute_diagonal(with_units) == pytest.approx(compute_diagonal(without_units), rel=0.01)
    rear = simulate_view("car", 1, (-12, 0, 0.2))[0].world
    metres, millimetres = (pointmend.complete(rear * n, category="car", units=u) for n, u in ((1, "m"), (1000, "mm")))
    assert compute_diagonal(millimetres) == pytest.approx(1000 * compute_diagonal(metres), rel=0.03)
    assert (
        compute_nearest_distances(metres.raw.world, pointmend.complete(rear, category="car").raw.world).mean() > 0.005
    )


def test_metric_size_updates_class_probabilities():
    block = render_depth_points(
        MeshBuilder().add_box((-4, 4), (-1.2, 1.2), (-1.6, 1.6)).to_mesh(), np.array([-15, 12, 0.3]), 0.25, 0.25
    )
    large, small = (pointmend.complete(block * scale, units="m").odds for scale in (1, 0.2))
    assert large["truck"] / large["cabinet"] > 30 * small["truck"] / small["cabinet"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Pedestrian", "person"), ("Person_sitting", "person"), ("Cyclist", "cycle"), ("Van", "car"), ("Tram", "truck"),
     ("bookshelf", "cabinet"), ("office chair", "chair"), ("Couches", "sofa"), ("otherfurniture", "other")],
)  # fmt: skip
def test_kitti_and_scannet_class_names_resolve(name, expected):
    model = get_built_in_model()
    assert model.categories[model.get_category_index(name)] == expected


def test_sparse_scan_emits_warning(tmp_path, capsys, sample_scans):
    np.savetxt(tmp_path / "four.xyz", [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
    assert run_cli(["complete", str(tmp_path / "four.xyz"), "-o", str(tmp_path / "out"), "--guess", "hedge"]) == 0
    assert "so few points" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="so few points"):
        pointmend.complete(tmp_path / "four.xyz")
    assert not complete_scan(sample_scans[0], get_built_in_model()).too_sparse


def test_stored_ground_plane_is_used():
    cloud, vertices = simulate_view("table", 0, (2, 1.5, 1.5), 0.025)
    top = cloud.select_points(cloud.world[:, 2] > 0.8 * vertices[:, 2].max())
    completion = pointmend.complete(replace(top, ground=np.array([0, 0, 1.0, 0])), category="table")
    assert completion.ground == 0
    assert abs(completion.cloud.world[:, 2].min()) < 0.05


class ScaledCopies(Network):
    """Predicts its input, and offers two scaled copies of it as hypotheses."""

    input_points, sample_count = 128, 2

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, inputs, *, probe=False, vote=False):
        return Prediction(inputs.points[:, :8], inputs.points * self.scale, inputs.points.mean(1))

    def sample_hypotheses(self, inputs, rngs):
        mean = self(inputs)
        return [mean, *(replace(mean, fine=mean.fine * scale) for scale in (2.0, 1.1))]


@pytest.mark.parametrize(("frame", "expected_scales"), [("canonical", [1.1, 2]), ("scan", [1.1, 1.1, 2, 2])])
def test_custom_network_offers_ranked_hypotheses(frame, expected_scales):
    model = Model(ScaledCopies(), frame)
    points = np.random.default_rng(0).uniform(-0.3, 0.3, (128, 3))
    scan = Scan(Cloud.from_world(points), aligned=True)
    assert count_hypotheses(model) == len(expected_scales)
    for rank, expected in enumerate(expected_scales):
        raw = complete_scan(replace(scan, guess=rank), model).raw.world
        assert raw.std() / points.std() == pytest.approx(expected, rel=0.02)


def test_hypotheses_do_not_depend_on_the_batch(sample_scans):
    model = get_built_in_model()
    batched = complete_scans([replace(scan, guess=5) for scan in sample_scans[:2]], model)[1]
    single = complete_scan(replace(sample_scans[1], guess=5), model)
    assert compute_nearest_distances(batched.raw.points, single.raw.points).mean() < 1e-4 * compute_diagonal(single)
