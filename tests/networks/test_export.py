from dataclasses import replace

import numpy as np
import pytest
import torch

import pointmend
from pointmend.errors import PointmendError
from pointmend.geometry.registration.oriented_cloud import OrientedPointCloud
from pointmend.geometry.registration.range_images import IMAGE_SIZE, RangeImages
from pointmend.networks.adaptation_state import AdaptationState, Template
from pointmend.networks.categories import SizePrior
from pointmend.networks.files import load_model, save_model
from pointmend.networks.point_filter import PointFilter
from pointmend_app.cli.main import run_cli


@pytest.fixture
def adapted_path(tiny_model, tmp_path):
    """A model file with a template, a point filter, and the user's category "Acme_prototypes"."""
    rng = np.random.default_rng(0)
    points = rng.random((20, 3), np.float32)
    images = RangeImages(np.ones((1, 3, 4), np.float32), np.ones((1, IMAGE_SIZE, IMAGE_SIZE), np.float32))
    surface = OrientedPointCloud(points, points, images, 0.01, 0.01)
    members = ("Acme_prototypes/secret",)
    template = Template("Acme_prototypes", members, surface, np.zeros(20, np.int32), points, points[:, 0], ("secret",))
    model = replace(
        tiny_model.with_categories(["Acme_prototypes"]),
        size_priors={"Acme_prototypes": SizePrior(2, 0.1), "desk": SizePrior(1, 0.1)},
        measured=AdaptationState((template,), PointFilter.from_rng(25, rng)),
    )
    save_model(model, tmp_path / "adapted")
    return tmp_path / "adapted"


def test_default_export_has_no_points_or_names(adapted_path, tmp_path):
    note = pointmend.export_model(adapted_path, path := tmp_path / "exported")
    original, exported = load_model(adapted_path), load_model(path)
    assert b"Acme" not in path.read_bytes()
    assert b"secret" not in path.read_bytes()
    assert b"template/" not in path.read_bytes()
    assert "“Acme_prototypes” is stored as “category 1”" in note
    assert "left out" in note
    assert exported.categories == ("chair", "table", "category 1")
    assert exported.size_priors == {"category 1": (2, 0.1), "desk": (1, 0.1)}
    torch.testing.assert_close(exported.network.state_dict(), original.network.state_dict())
    torch.testing.assert_close(exported.measured.point_filter.state_dict(), original.measured.point_filter.state_dict())


@pytest.mark.parametrize("option", ["templates", "category_names"])
def test_options_are_independent_and_equal_in_cli(adapted_path, tmp_path, option):
    pointmend.export_model(adapted_path, path := tmp_path / "python", **{option: True})
    assert (
        run_cli(["export-model", str(adapted_path), "-o", str(tmp_path / "cli"), f"--{option.replace('_', '-')}"]) == 0
    )
    assert (tmp_path / "cli").read_bytes() == path.read_bytes()
    assert b"secret" not in path.read_bytes()
    assert (b"Acme" in path.read_bytes()) is (option == "category_names")
    assert len(load_model(path).measured.templates) == (option == "templates")


def test_existing_files_are_not_overwritten(adapted_path):
    with pytest.raises(PointmendError, match="already exists"):
        pointmend.export_model(None, adapted_path)
    with pytest.raises(PointmendError, match="the model itself"):
        pointmend.export_model(adapted_path, adapted_path, overwrite=True)
