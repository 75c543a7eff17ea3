"""A run stores all of its inputs and settings, and a rejected command leaves it unmodified."""

import shutil

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

import pointmend
from pointmend.errors import PointmendError
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.events import Notice
from pointmend.networks.files import save_model
from pointmend.synthesis.library import generate_shape
from pointmend_app.cli.main import run_cli

RUN_OPTIONS = "--model tiny --set batch_size=2 --set checkpoints=1"
SCAN_OPTIONS = "--up y --category chair --units cm"


def run_line(line):
    return run_cli(line.split())


def snapshot_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != ".lock"}


def assert_same_weights(first, second, step):
    assert_close(
        *(load_file(Run(run_directory).get_model_path(step)) for run_directory in (first, second)), rtol=0, atol=0
    )


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch, tiny_model, sample_scans):
    monkeypatch.chdir(tmp_path)
    save_model(tiny_model, tmp_path / "tiny")
    for number in range(2):
        pointmend.write(f"scans/{number}.ply", sample_scans[number].cloud)
        pointmend.write(f"others/{number}.ply", sample_scans[number + 3].cloud)
        pointmend.write(f"meshes/urn/{number}.obj", generate_shape("other", number).mesh)
    return tmp_path


def test_resume_restores_stored_options(root, monkeypatch):
    assert run_line(f"adapt scans -o repeated --steps 2 {RUN_OPTIONS} {SCAN_OPTIONS}") == 0
    for name in ("bare", "python"):
        shutil.copytree("repeated", name)
    assert run_line(f"adapt scans -o repeated --resume --steps 3 {RUN_OPTIONS} {SCAN_OPTIONS}") == 0
    monkeypatch.chdir("others")
    assert run_line("adapt -o ../bare --resume --steps 3") == 0
    pointmend.adapt(run="../python", resume=True, steps=3)
    for name in ("bare", "python"):
        assert_same_weights(root / name, root / "repeated", 3)
    settings = Run("../bare").metadata.settings
    assert settings["precision"] in ("bf16", "float32")
    assert settings["steps"] == 3


def test_rejected_resume_modifies_nothing_and_moved_scans_are_accepted(root, capsys):
    assert run_line(f"adapt scans -o run --steps 2 {RUN_OPTIONS} {SCAN_OPTIONS}") == 0
    before = snapshot_files(root / "run")
    for options, cause in {
        "others": "not what it started with",
        "meshes": "without 2 of its scans",
        "--up z": "--up y",
        "--category table": "--category chair",
        "--aligned": "not what it started with",
        "--model source": "--model",
        "--method sfda": "is a rescan run",
    }.items():
        capsys.readouterr()
        assert run_line(f"adapt {options} -o run --resume --steps 5 --set learning_rate=0.5") == 1
        [line] = capsys.readouterr().err.splitlines()
        assert cause in line
        assert snapshot_files(root / "run") == before
    (root / "scans").rename("moved")
    assert run_line("adapt moved -o run --resume --steps 3") == run_line("adapt -o run --resume --steps 4") == 0


def test_training_resume_requires_original_data(root, capsys):
    assert run_line(f"train meshes -o repeated --up z --steps 1 {RUN_OPTIONS}") == 0
    shutil.copytree("repeated", "bare")
    assert run_line("train meshes -o repeated --up z --resume --steps 2") == 0
    assert run_line("train -o bare --resume --steps 2") == 0
    assert_same_weights("bare", "repeated", 2)
    (root / "meshes/urn/1.obj").unlink()
    assert run_line("train -o bare --resume --steps 3") == 1
    assert "the training data" in capsys.readouterr().err
    assert Run("bare").metadata.settings["steps"] == 2


def test_resume_requires_in_memory_scans_but_not_their_options(sample_scans):
    clouds = [scan.cloud for scan in sample_scans[:2]]
    pointmend.adapt(clouds, "run", model="tiny", up="y", category="table", steps=1, batch_size=2)
    with pytest.raises(PointmendError, match="give the scans"):
        pointmend.adapt(run="run", resume=True)
    pointmend.adapt(clouds, "run", resume=True, steps=2)
    assert list(Run("run").read_checkpoints()[-1].scores) == ["table"]


def test_test_split_is_used_with_notice_only_without_training_split(root):
    shutil.copytree("scans", "set/test/chair")
    shutil.copytree("scans", "set/truth/chair")
    assert run_line(f"adapt set -o only --steps 1 {RUN_OPTIONS}") == 0
    shutil.copytree("others", "set/train/chair")
    assert run_line(f"adapt set -o both --steps 1 {RUN_OPTIONS}") == 0
    test_only_notices, split_notices = (
        [event.message for event in Run(name).read_events() if isinstance(event, Notice)] for name in ("only", "both")
    )
    assert "test folder (2)" in test_only_notices[0]
    assert not split_notices
    assert sorted(Run("both").metadata.trained) == ["train/chair/0", "train/chair/1"]
