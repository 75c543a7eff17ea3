import json
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from pointmend.completion.observation import make_inputs
from pointmend.completion.preprocessing.normalisation import preprocess_scan
from pointmend.errors import PointmendError
from pointmend.networks.files import load_model, save_model


def test_saved_model_gives_equal_predictions(tiny_model, sample_scans, tmp_path):
    save_model(tiny_model, tmp_path / "model.safetensors")
    loaded = load_model(tmp_path / "model.safetensors")
    inputs = make_inputs([preprocess_scan(sample_scans[0]).observation], tiny_model)
    assert (loaded.frame, loaded.categories) == ("scan", ("chair", "table"))
    assert torch.equal(loaded.network(inputs).fine, tiny_model.network(inputs).fine)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "newer Pointmend"),
        ({"network": "unheard of"}, "not registered"),
        ({"frame": "sideways"}, "not a Pointmend model"),
        ({"config": {"width": 2**20}}, "not a Pointmend model"),
        ({"config": {"encoder_blocks": 2**17}}, "not a Pointmend model"),
        ({"categories": ["chair"]}, "not a Pointmend model"),
        ({"categories": ["chair", 5]}, "not a Pointmend model"),
        ({"usual_sizes": {"chair": [0, 0]}}, "not a Pointmend model"),
        ({"usual_sizes": {"chair": [float("nan"), 0.1]}}, "not a Pointmend model"),
        ({"config": None}, "not a Pointmend model"),
    ],
)
def test_invalid_metadata_is_rejected(tiny_model, tmp_path, change, message):
    save_model(tiny_model, tmp_path / "good")
    with safe_open(tmp_path / "good", "pt") as file:
        description = json.loads(file.metadata()["pointmend"]) | change
    save_file(load_file(tmp_path / "good"), tmp_path / "bad", {"pointmend": json.dumps(description)})
    with pytest.raises(PointmendError, match=message):
        load_model(tmp_path / "bad")


@pytest.mark.parametrize("change", [{"input_points": 0}, {"neighbours": "14"}, {"input_points": 10**9}])
def test_invalid_config_value_is_rejected(tiny_model, tmp_path, change):
    model = tiny_model.copy()
    model.network.config = replace(model.network.config, **change)
    save_model(model, tmp_path / "model")
    with pytest.raises(PointmendError, match="not a Pointmend model"):
        load_model(tmp_path / "model")


def test_zeroed_weights_are_rejected(tiny_model, tmp_path):
    save_model(tiny_model, path := tmp_path / "model")
    path.write_bytes(path.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(PointmendError, match="is damaged: its checksum is wrong"):
        load_model(path)


def test_float16_weights_load_as_float32(tiny_model, tmp_path):
    save_model(tiny_model, tmp_path / "model", dtype=torch.float16)
    assert {weight.dtype for weight in load_model(tmp_path / "model").network.parameters()} == {torch.float32}


def test_error_names_truncated_or_missing_file(tiny_model, tmp_path):
    save_model(tiny_model, tmp_path / "cut")
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:-9])
    for name in ("cut", "missing"):
        with pytest.raises(PointmendError, match=name):
            load_model(tmp_path / name)


def test_category_index_accepts_case_plurals_and_synonyms(tiny_model):
    names = ("Chairs", "armchair", "desk", "TABLE", "bin", None)
    assert [tiny_model.get_category_index(name) for name in names] == [0, 0, 1, 1, -1, -1]


def test_adding_category_preserves_predictions(tiny_model, sample_scans, tmp_path):
    save_model(tiny_model.with_categories(["chair", "bin"]), tmp_path / "model")
    extended = load_model(tmp_path / "model")
    inputs = make_inputs([preprocess_scan(sample_scans[0]).observation], tiny_model)
    assert extended.categories == ("chair", "table", "bin")
    torch.testing.assert_close(extended.network(inputs).fine, tiny_model.network(inputs).fine)
