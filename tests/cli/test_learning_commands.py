import json
import subprocess
import sys

import numpy as np
import pytest

import pointmend
from pointmend.geometry.search import compute_nearest_distances
from pointmend.learning.runs.directory import Run
from pointmend.networks.files import load_model, save_model
from pointmend.synthesis.library import generate_shape
from pointmend_app.cli.main import is_cli_invocation, run_cli
from pointmend_resources import SAMPLES

RUN_OPTIONS = ["--steps", "2", "--set", "batch_size=2", "--set", "checkpoints=1"]


def run_pointmend(*arguments):
    return run_cli([str(argument) for argument in arguments])


@pytest.fixture
def meshes(tmp_path):
    for seed in range(2):
        pointmend.write(tmp_path / "meshes" / "urn" / f"{seed}.obj", generate_shape("other", seed).mesh)
    return tmp_path / "meshes"


@pytest.fixture
def model(tiny_model, tmp_path):
    save_model(tiny_model, tmp_path / "tiny.safetensors")
    return tmp_path / "tiny.safetensors"


def test_scan_train_adapt_and_evaluate_on_new_category(meshes, tmp_path, capsys):
    pairs, source, adapted = tmp_path / "pairs", tmp_path / "source", tmp_path / "adapted"
    assert run_pointmend("scan", meshes, "-o", pairs, "--up", "z", "--clean") == 0
    partial_cloud, truth = pointmend.read(pairs / "scans/urn/0.pcd"), np.load(pairs / "truth/urn/0.npy")
    assert partial_cloud.sensor is not None
    assert compute_nearest_distances(partial_cloud.world, truth).max() < 0.05

    assert run_pointmend("train", meshes, "-o", source, "--up", "z", *RUN_OPTIONS) == 0
    assert load_model(Run(source).get_model_path(2)).categories == ("urn",)
    assert (
        run_pointmend("adapt", pairs / "scans", "-o", adapted, "--model", source, *RUN_OPTIONS, "--set", "keep=last")
        == 0
    )
    assert "too few distinct scans to estimate the change for urns" in capsys.readouterr().out

    models = ["--model", source, "--model", adapted]
    assert run_pointmend("evaluate", pairs / "scans", "--truth", pairs / "truth", *models, "--json") == 0
    results = json.loads(capsys.readouterr().out)
    assert results[str(source)]["mean"]["cd_l2"] != results[str(adapted)]["mean"]["cd_l2"]
    assert results[str(adapted)]["mean"] == pointmend.evaluate(pairs / "scans", pairs / "truth", adapted).mean


@pytest.mark.parametrize("aligned", [[], ["--aligned"]])
def test_training_on_pairs(meshes, model, tmp_path, aligned):
    assert run_pointmend("scan", meshes, "-o", tmp_path / "pairs", "--sensor", "lidar", "--views", 2, *aligned) == 0
    assert (
        run_pointmend("train", tmp_path / "pairs", "-o", tmp_path / "run", "--model", model, *aligned, *RUN_OPTIONS)
        == 0
    )
    assert load_model(Run(tmp_path / "run").get_model_path(2)).categories == ("chair", "table", "urn")


def test_adapt_reports_invalid_scan_and_continues(sample_scans, model, tmp_path, capsys):
    pointmend.write(tmp_path / "scans" / "good.ply", sample_scans[0].cloud)
    (tmp_path / "scans" / "bad.ply").write_text("no scan")
    assert run_pointmend("adapt", tmp_path / "scans", "-o", tmp_path / "run", "--model", model, *RUN_OPTIONS) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "bad.ply" in line
    assert not Run(tmp_path / "run").read_events()[-1].stopped

    (tmp_path / "scans" / "bad.ply").unlink()
    assert run_pointmend("adapt", tmp_path / "scans", "-o", tmp_path / "run", "--resume", "--steps", 3) == 0
    assert Run(tmp_path / "run").read_checkpoints()[-1].step == 3
    assert Run(tmp_path / "run").metadata.settings["batch_size"] == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--method", "magic"], "magic"),
        (["--set", "batch_size=0"], "batch_size"),
        (["--preset", "fast"], "fast"),
        (["--config", "missing.json"], "missing.json"),
        (["--device", "abacus"], "abacus"),
        (["--model", "nothing"], "nothing"),
        (["--resume"], "not a run"),
    ],
)
def test_invalid_option_gives_one_line_error_and_creates_no_run(sample_scans, tmp_path, capsys, options, cause):
    pointmend.write(tmp_path / "scan.ply", sample_scans[0].cloud)
    assert run_pointmend("adapt", tmp_path / "scan.ply", "-o", tmp_path / "run", *options) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "run").exists()


def test_existing_path_opens_window_and_unknown_command_fails(tmp_path, capsys):
    assert not is_cli_invocation([])
    assert not is_cli_invocation([str(tmp_path)])
    assert is_cli_invocation(["compleet"])
    assert run_pointmend("compleet") == 2
    assert "no such file, folder or command" in capsys.readouterr().err


def test_training_imports_without_file_format_or_gui_libraries(tmp_path):
    blocked_modules = [
        "trimesh",
        "vtkmodules",
        "pyvista",
        "PySide6",
        "laspy",
        "h5py",
        "polars",
        "pydantic",
        "lzf",
        "PIL",
    ]
    imports = "import pointmend.learning.adaptation, pointmend.learning.training"
    program = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules})); {imports}"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_meshing_imports_no_torch_compiler_and_prints_no_warnings(tmp_path):
    # The sample's VIEWPOINT would cause a note about other viewers.
    np.save(scan := tmp_path / "chair_1.npy", pointmend.read(SAMPLES / "chair/chair_1.pcd").world)
    command = ["-Ximporttime", "-m", "pointmend_app", "complete", scan, "--mesh", "--category=chair"]
    result = subprocess.run([sys.executable, *command, "-o", tmp_path], capture_output=True, text=True, check=True)
    assert all(line.startswith("import time:") for line in result.stderr.splitlines())
    assert "sympy" not in result.stderr
    assert (tmp_path / "chair_1.ply").exists()
