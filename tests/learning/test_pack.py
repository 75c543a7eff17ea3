import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pointmend.errors import PointmendError
from pointmend.formats.collection import find_scans
from pointmend.formats.datasets import pack
from pointmend.formats.writing import write_geometry
from pointmend.geometry.cloud import Cloud
from pointmend.learning.data.sources import open_source
from pointmend.learning.runs.directory import Run
from pointmend.networks.files import save_model
from pointmend.synthesis.library import generate_shape
from pointmend_app.cli.main import run_cli


def run_pointmend(*arguments):
    return run_cli([str(argument) for argument in arguments])


@pytest.fixture
def data_directory(sample_scans, tiny_model, tmp_path):
    save_model(tiny_model, tmp_path / "tiny")
    for index, scan in enumerate(sample_scans[2:4]):
        write_geometry(tmp_path / "pairs/scans" / f"{scan.name}.pcd", scan.cloud)
        write_geometry(tmp_path / "pairs/truth" / f"{scan.name}.ply", scan.truth)
        write_geometry(tmp_path / "meshes" / f"{scan.name}.obj", generate_shape(scan.category, index).mesh)
    assert run_pointmend("pack", tmp_path / "pairs", "-o", tmp_path / "pairs.npz") == 0
    assert run_pointmend("pack", tmp_path / "meshes", "--meshes", "-o", tmp_path / "meshes.npz") == 0
    return tmp_path


@pytest.mark.parametrize(("command", "name"), [("train", "meshes"), ("train", "pairs"), ("adapt", "pairs")])
def test_pack_and_directory_produce_identical_weights(data_directory, command, name):
    options = [
        "--model",
        data_directory / "tiny",
        "--steps=2",
        "--set=batch_size=2",
        "--set=checkpoints=1",
        "--device=cpu",
    ]
    options += ["--set=generators=none"] * (command == "train")
    for source, run in ((name, "folder"), (f"{name}.npz", "pack")):
        assert run_pointmend(command, data_directory / source, "-o", data_directory / run, *options) == 0
    torch.testing.assert_close(
        *(load_file(Run(data_directory / run).get_model_path(2)) for run in ("folder", "pack")), rtol=0, atol=0
    )


def test_training_on_packs_needs_no_format_or_gui_library(data_directory):
    script = """
import sys
sys.modules.update(dict.fromkeys("trimesh vtkmodules pyvista PySide6 polars laspy h5py pypcd4 sklearn tqdm".split()))
from pathlib import Path
from pointmend.completion.scan import Scan
from pointmend.learning import adaptation
from pointmend.formats.datasets import pack
from pointmend.learning.methods.rescan import method
from pointmend.learning.methods import supervised
from pointmend.learning import training
from pointmend.networks.files import load_model
model, quick = load_model(Path("tiny")), dict(steps=1, batch_size=2, device="cpu")
list(training.train_model(Path("meshes.npz"), Path("trained"), supervised.SupervisedConfig(**quick), model=model))
scans = [Scan.from_entry(entry) for entry in pack.list_scans(Path("pairs.npz"))]
list(adaptation.adapt_model(scans, Path("adapted"), method.RescanConfig(**quick), model=model))
"""
    subprocess.run([sys.executable, "-c", script], cwd=data_directory, check=True)
    assert all(Run(data_directory / name).get_model_path(1).exists() for name in ("trained", "adapted"))


def test_adaptation_excludes_packed_test_split(data_directory, sample_scans):
    for split, scan in zip(("adapt", "test"), sample_scans, strict=False):
        write_geometry(data_directory / "split" / split / f"{scan.name}.ply", scan.cloud)
    assert run_pointmend("pack", data_directory / "split", "-o", data_directory / "split.npz") == 0
    assert (
        run_pointmend(
            "adapt",
            data_directory / "split.npz",
            "-o",
            data_directory / "run",
            "--model",
            data_directory / "tiny",
            "--steps=1",
        )
        == 0
    )
    assert len(pack.list_scans(data_directory / "split.npz")) == 2
    assert [name[-7:] for name in Run(data_directory / "run").metadata.trained] == ["chair/0"]


def test_packing_subsamples_and_preserves_large_coordinates_and_sensor(tmp_path):
    world = np.random.default_rng(0).random((20_000, 3)) + 5e6
    write_geometry(tmp_path / "far.pcd", Cloud.from_world(world).with_sensor_position([5e6, 5e6, 5e6 + 3]))
    assert run_pointmend("pack", tmp_path / "far.pcd", "-o", tmp_path / "far.npz") == 0
    [packed], [original] = (
        [entry.load_cloud() for entry in pack.list_scans(tmp_path / name)] for name in ("far.npz", "far.pcd")
    )
    assert len({*map(tuple, packed.world)} & {*map(tuple, original.world)}) == len(packed) == pack.MAX_PACKED_POINTS
    np.testing.assert_array_equal(packed.sensor, original.sensor)


@pytest.mark.parametrize(
    ("key", "corrupt", "message"),
    [
        ("0.faces", lambda faces: faces + 10**6, "faces of chair/2 are damaged"),
        ("0.points", lambda points: points * np.nan, "cannot be used"),
        ("0.points", lambda points: points[:, :2], "cannot be used"),
        ("0.origin", lambda origin: np.array([{}]), "damaged"),
        (pack._LISTING_KEY, lambda text: np.array(json.dumps(json.loads(text.item()) | {"format": 2})), "newer"),
        (pack._LISTING_KEY, lambda text: np.array("[]"), "damaged"),
    ],
)
def test_corrupt_or_newer_pack_raises(data_directory, key, corrupt, message):
    arrays = dict(np.load(data_directory / "meshes.npz"))
    np.savez(data_directory / "bad.npz", **arrays | {key: corrupt(arrays[key])})
    with pytest.raises(PointmendError, match=f"bad.npz: .*{message}"):
        open_source(data_directory / "bad.npz")


def test_packing_reports_invalid_files_and_overwrites_no_scan(data_directory, capsys):
    (data_directory / "pairs/scans/chair/empty.ply").touch()
    assert run_pointmend("pack", data_directory / "pairs/scans", "-o", data_directory / "scans.npz") == 1
    assert len(pack.list_scans(data_directory / "scans.npz")) == len(find_scans(data_directory / "pairs/scans")) - 1
    with pytest.raises(PointmendError, match="without truth"):
        open_source(data_directory / "scans.npz")
    np.savez(data_directory / "scan.npz", points=np.eye(3))
    assert run_pointmend("pack", data_directory / "pairs", "-o", data_directory / "scan.npz") == 1
    assert "empty.ply" in (stderr := capsys.readouterr().err)
    assert "not replaced" in stderr
