from dataclasses import make_dataclass

import numpy as np
import pytest
import torch

import pointmend
from pointmend.errors import PointmendError
from pointmend.networks.base import Network, Prediction
from pointmend.networks.files import save_model
from pointmend.networks.model import Model
from pointmend.networks.registry import NETWORKS
from pointmend_app.cli.main import run_cli


def test_api_and_cli_completions_are_equal(sample_scans, tmp_path):
    points = sample_scans[0].cloud.world
    np.save(tmp_path / "chair.npy", points)
    assert run_cli(["complete", str(tmp_path / "chair.npy"), "-o", str(tmp_path / "out"), "--format", "npy"]) == 0
    pointmend.write(tmp_path / "ours.npy", pointmend.complete(points))
    np.testing.assert_array_equal(np.load(tmp_path / "ours.npy"), np.load(tmp_path / "out" / "chair.npy"))


def test_adapt_and_evaluate_accept_arrays(sample_scans, tiny_model, tmp_path):
    scans = {"chair": [scan.cloud.world for scan in sample_scans[:2]], "table": [sample_scans[3].cloud.world]}
    truth = {"chair": [scan.truth.world for scan in sample_scans[:2]], "table": [sample_scans[3].truth.world]}
    adapted = pointmend.adapt(scans, tmp_path, model=tiny_model, steps=2, batch_size=2, checkpoints=1, keep="last")
    before, after = (pointmend.evaluate(scans, truth, model) for model in (tiny_model, adapted))
    assert list(after.scans) == ["chair/0", "chair/1", "table/0"]
    assert after.mean["cd_l2"] == np.mean([after.categories[name]["cd_l2"] for name in scans]) != before.mean["cd_l2"]


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (np.zeros((5, 2)), {}, "N x 3"),
        (np.zeros((0, 3)), {}, "array"),
        (np.full((9, 3), np.nan), {}, "array"),
        (np.eye(4, 3), {"up": "sky"}, "sky"),
        (np.eye(4, 3), {"sensor": (1, 2)}, "sensor"),
    ],
)
def test_invalid_input_raises_descriptive_error(points, options, message):
    with pytest.raises(PointmendError, match=message):
        pointmend.complete(points, **options)


class OffsetNetwork(Network):
    name, config_type, input_points = "shifter", make_dataclass("Config", [], frozen=True), 64

    def __init__(self, config):
        super().__init__(config)
        self.move, self.unsaved = torch.nn.Linear(3, 3), torch.full((3,), 0.01)

    def forward(self, inputs, *, probe=False, vote=False):
        fine = inputs.points + self.unsaved + 0.01 * self.move(inputs.points)
        return Prediction(fine[:, :16], fine, fine.amax(1))


def test_custom_network_round_trips_and_requires_registration(sample_scans, tmp_path, monkeypatch):
    model, points = Model(OffsetNetwork(OffsetNetwork.config_type()), "scan"), sample_scans[0].cloud.world
    with pytest.raises(PointmendError, match="NETWORKS"):
        pointmend.adapt([points], tmp_path / "run", model=model, method="sfda", steps=1)
    with monkeypatch.context() as patch:
        patch.setitem(NETWORKS, "shifter", OffsetNetwork)
        save_model(model, tmp_path / "mine.safetensors")
        reloaded = pointmend.complete(points, tmp_path / "mine.safetensors")
    np.testing.assert_array_equal(reloaded.raw.points, pointmend.complete(points, model).raw.points)
    with pytest.raises(PointmendError, match="'shifter', which is not registered"):
        pointmend.load_model(tmp_path / "mine.safetensors")
