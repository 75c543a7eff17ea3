import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pointmend.errors import PointmendError
from pointmend.networks.files import load_model
from pointmend.networks.published import checkpoints
from pointmend.networks.published.adapointr import AdaPoinTr, AdaPoinTrConfig
from pointmend.networks.published.checkpoints import import_model, read_checkpoint
from pointmend.networks.published.pcn import PCN, PCNConfig
from pointmend.networks.published.snowflake import Snowflake, SnowflakeConfig
from pointmend.networks.published.state_dicts import to_published_key
from pointmend.networks.published.weights import load_weights
from pointmend_app.cli.main import run_cli


@pytest.fixture
def weights():
    """The state dict of a small PCN, with the shapes of point-wise convolutions."""
    state = PCN(PCNConfig(4, 32)).state_dict()
    return {key: value[..., None] if "conv" in key and value.ndim == 2 else value for key, value in state.items()}


@pytest.fixture
def save_checkpoint(tmp_path):
    def save_container(container, **options):
        torch.save(container, tmp_path / "published.pth", **options)
        return tmp_path / "published.pth"

    return save_container


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("entry", ["model", "base_model", None])
def test_containers_with_numpy_metadata_load(weights, save_checkpoint, entry, zipped):
    metadata = {
        "best_metrics": {"CDL1": np.float64(7.2), "F": np.float32(0.5)},
        "epoch": np.int64(3),
        "log": np.ones(2),
        "state": [Counter(a=1), torch.Size([2]), torch.device("cpu"), torch.float32, {1, 2}, {(1, 2): b"x"}],
    }
    container = {entry: {f"module.{key}": value for key, value in weights.items()}} if entry else weights
    model = read_checkpoint(save_checkpoint({**container, **metadata}, _use_new_zipfile_serialization=zipped))
    assert model.network.config == PCNConfig(4, 32)
    assert torch.equal(model.network.final_conv[0].weight, weights["final_conv.0.weight"][..., 0])


def test_config_is_inferred_from_weights(save_checkpoint):
    config = SnowflakeConfig(code_width=16, seeds=8, splits=(1, 4, 4), squared=False)
    weights = {to_published_key("snowflake", key): value for key, value in Snowflake(config).state_dict().items()}
    model = read_checkpoint(save_checkpoint({"model": weights}))
    assert (model.network.config, model.frame) == (config, "sphere")


def test_projected_shapenet_uses_canonical_frame_and_zero_padding(monkeypatch):
    with torch.device("meta"):
        state = AdaPoinTr(AdaPoinTrConfig(queries=512, patch_points=16)).state_dict()
    weights = {to_published_key("adapointr", key): torch.zeros(()).expand(value.shape) for key, value in state.items()}
    monkeypatch.setattr(checkpoints, "load_weights", lambda _: weights)  # a real file would take over 100 MB
    path = Path("published.pth")
    for options, expected in (
        ({}, ("sphere", "repeat", 256)),
        ({"projected": True}, ("canonical", "zeros", 128)),
        ({"first_centres": 256, "centres": 128}, ("canonical", "zeros", 128)),
    ):
        model = read_checkpoint(path, **options)
        assert (model.frame, model.padding, model.network.config.centres) == expected


@settings(max_examples=15)
@given(fraction=st.floats(0, 0.999))
def test_truncated_legacy_checkpoint_is_rejected(weights, save_checkpoint, fraction):
    path = save_checkpoint({"model": weights}, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(PointmendError, match=r"published\.pth: "):
        read_checkpoint(path)


@pytest.mark.parametrize("zipped", [True, False])
def test_views_parameters_and_dtypes_are_preserved(save_checkpoint, zipped):
    base = torch.arange(24.0).view(4, 6)
    stored = {"turned": base.T, "part": base[1:3, ::2], "count": torch.tensor(7), "none": torch.empty(0)}
    stored |= {"half": base.half(), "parameter": torch.nn.Parameter(base + 1)}
    torch.testing.assert_close(
        load_weights(save_checkpoint(stored, _use_new_zipfile_serialization=zipped)), stored, rtol=0, atol=0
    )


@pytest.mark.parametrize("zipped", [True, False])
def test_executable_pickle_is_rejected_without_execution(weights, save_checkpoint, tmp_path, zipped):
    class TouchOnLoad:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    for metadata in (TouchOnLoad(), np.array([TouchOnLoad()], dtype=object)):
        with pytest.raises(PointmendError, match=r"published\.pth: refused"):
            read_checkpoint(
                save_checkpoint({"model": weights, "metrics": metadata}, _use_new_zipfile_serialization=zipped)
            )
    assert not (tmp_path / "touched").exists()


def test_mismatch_error_names_keys(weights, save_checkpoint):
    del weights["mlp.2.bias"]
    weights["extra.weight"] = torch.ones(1)
    weights["first_conv.3.weight"] = torch.ones(256, 128, 2)
    weights["mlp.0.bias"][0] = torch.nan
    with pytest.raises(PointmendError) as error:
        read_checkpoint(save_checkpoint(weights))
    for fragment in (
        "missing: mlp.2.bias",
        "unexpected: extra.weight",
        "shapen: first_conv.3.weight",
        "finite: mlp.0.bias",
    ):
        assert fragment in str(error.value)


@pytest.mark.parametrize("container", [[1, 2], {}, {"model": {"layer.weight": torch.ones(2)}}])
def test_unknown_checkpoint_is_rejected(save_checkpoint, container):
    with pytest.raises(PointmendError, match=r"published\.pth: holds no"):
        read_checkpoint(save_checkpoint(container))


@pytest.mark.parametrize("length", [0, 5, 5000])
def test_truncated_file_is_rejected(weights, save_checkpoint, length):
    path = save_checkpoint(weights)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(PointmendError, match=r"published\.pth: "):
        read_checkpoint(path)


def test_existing_files_are_not_overwritten(weights, save_checkpoint, tmp_path):
    checkpoint, destination = save_checkpoint(weights), tmp_path / "model.safetensors"
    destination.write_text("mine")
    with pytest.raises(PointmendError, match="already exists"):
        import_model(checkpoint, destination)
    with pytest.raises(PointmendError, match="checkpoint itself"):
        import_model(checkpoint, checkpoint, overwrite=True)
    assert destination.read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "answer", "expected_frame"),
    [
        ([], "y", "canonical"),
        ([], "", "sphere"),
        (["--no-projected"], "y", "sphere"),
        (["--projected"], "", "canonical"),
    ],
)
def test_cli_asks_for_ambiguous_dataset(save_checkpoint, tmp_path, monkeypatch, options, answer, expected_frame):
    path = save_checkpoint(PCN(PCNConfig(512, 8)).state_dict())
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: answer)
    assert run_cli(["import-model", str(path), "-o", str(tmp_path / "model"), *options]) == 0
    assert load_model(tmp_path / "model").frame == expected_frame


def test_cli_stores_frame_and_padding(weights, save_checkpoint, tmp_path, capsys):
    arguments = ["import-model", str(save_checkpoint(weights)), "-o", str(tmp_path / "model.safetensors")]
    assert run_cli([*arguments, "--grid-side", "4"]) != 0
    assert "does not take the size grid_side" in capsys.readouterr().err
    assert run_cli([*arguments, "--frame", "sphere", "--padding", "zeros"]) == 0
    model = load_model(tmp_path / "model.safetensors")
    assert (model.frame, model.padding) == ("sphere", "zeros")
