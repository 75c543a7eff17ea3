import numpy as np
import pytest
import trimesh
from scipy.spatial import cKDTree

from pointmend.formats.reading import read_mesh, read_scan
from pointmend.formats.writing import write_geometry
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.meshing.proximity import compute_offsets_to_mesh
from pointmend_app.cli.main import run_cli

UTM = np.array([500_123.0, 5_400_456.0, 210.0])


@pytest.fixture
def scans(tmp_path):
    """Return a scan directory with three faces of a cabinet at UTM coordinates."""
    points = np.random.default_rng(0).random((900, 3))
    points[np.arange(900), np.arange(900) % 3] = 1
    write_geometry(tmp_path / "scans/cabinet/a.ply", Cloud(np.float32(points * [0.5, 0.8, 1.2]), UTM))
    return tmp_path / "scans"


def run_complete(scans, output, *options):
    return run_cli(["complete", str(scans), "-o", str(output), *options])


def test_invalid_files_are_reported_and_batch_continues(scans, tmp_path, capsys):
    (scans / "cabinet/0.xyz").write_text("1 2 3\n")
    (scans / "cabinet/1.ply").write_text("ply\n")
    write_geometry(scans / "cabinet/a.pcd", read_scan(scans / "cabinet/a.ply"))
    assert run_complete(scans, tmp_path / "out", "--format", "npy") == 1
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 2
    assert "0.xyz: " in lines[0]
    assert "1.ply: " in lines[1]
    assert sorted(file.name for file in (tmp_path / "out/cabinet").iterdir()) == ["a_pcd.npy", "a_ply.npy"]
    result = np.load(tmp_path / "out/cabinet/a_ply.npy")
    assert result.shape[1] == 3
    assert len(result) > 900
    assert np.median(cKDTree(result).query(read_scan(scans / "cabinet/a.ply").world)[0]) < 1e-6


def test_stl_is_watertight_and_in_scan_coordinates(scans, tmp_path, capsys):
    assert run_complete(scans, tmp_path / "out", "--format", "stl", "--max-faces", "4000") == 0
    assert "a.stl.offset.json" in capsys.readouterr().err
    mesh = trimesh.load_mesh(tmp_path / "out/cabinet/a.stl")
    assert mesh.is_watertight
    assert len(mesh.faces) <= 4000
    np.testing.assert_allclose(
        read_mesh(tmp_path / "out/cabinet/a.stl").world.mean(axis=0) - UTM, [0.25, 0.4, 0.6], atol=0.3
    )


def test_overwrite_replaces_outputs_but_never_inputs(scans, tmp_path, capsys):
    before = (scans / "cabinet/a.ply").read_bytes()
    assert [run_complete(scans, tmp_path / "out", *option) for option in ([], [], ["--overwrite"])] == [0, 1, 0]
    assert run_complete(scans, scans, "--overwrite") == 1
    assert "one of the inputs" in capsys.readouterr().err
    assert (scans / "cabinet/a.ply").read_bytes() == before


@pytest.mark.parametrize(("method", "expected"), [("surface", "implicit surface"), ("model", "fitted model")])
def test_mesh_method_is_applied_and_printed(scans, tmp_path, capsys, method, expected):
    assert run_complete(scans, tmp_path / "out", "--mesh", "--mesh-method", method) == 0
    assert f"a.ply: {expected}, " in capsys.readouterr().out


def test_fit_writes_mesh_or_surface_samples_and_prints_summary(scans, tmp_path, capsys):
    assert run_complete(scans, tmp_path / "points", "--fit", "--format", "npy") == 0
    assert "cabinet, with" in "".join(capsys.readouterr())
    assert run_complete(scans, tmp_path / "mesh", "--fit", "--mesh") == 0
    points, mesh = np.load(tmp_path / "points/cabinet/a.npy"), read_mesh(tmp_path / "mesh/cabinet/a.ply")
    assert points.shape == (8192, 3)
    assert len(mesh.faces) < 3000
    assert np.abs(compute_offsets_to_mesh(points - mesh.origin, mesh.vertices, mesh.faces)).max() < 1e-4


def test_a_library_is_fitted_and_never_overwritten(scans, tmp_path, capsys):
    (tmp_path / "cad/cabinet").mkdir(parents=True)
    trimesh.creation.box((1, 2, 3)).export(tmp_path / "cad/cabinet/a.ply")
    options = ["--fit", "--mesh", "--overwrite", "--library", str(tmp_path / "cad"), "--library-up", "z"]
    assert run_complete(scans, tmp_path / "out", *options) == 0
    assert len(read_mesh(tmp_path / "out/cabinet/a.ply").faces) == 12
    assert run_complete(scans, tmp_path / "cad", *options) == 1
    assert "one of the inputs" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        ["--mesh", "--format", "las"],
        ["--detail", "2"],
        ["--mesh", "--detail", "0"],
        ["--fit", "--raw"],
        ["--fit", "--alternative", "4"],
        ["--fit", "--library", "nowhere"],
        ["--alternative", "1"],
    ],
)
def test_invalid_option_combinations_write_nothing(scans, tmp_path, options):
    assert run_complete(scans, tmp_path / "out", *options) == 1
    assert not (tmp_path / "out").exists()


def test_predicted_category_is_printed_with_its_probability(tmp_path, capsys, sample_scans):
    chair = next(scan for scan in sample_scans if scan.category == "chair")
    np.save(tmp_path / "scan.npy", chair.cloud.world)
    assert run_cli(["complete", str(tmp_path / "scan.npy"), "-o", str(tmp_path / "predicted")]) == 0
    assert "scan.npy: predicted category chair (" in capsys.readouterr().out
    assert run_cli(["complete", str(tmp_path / "scan.npy"), "-o", str(tmp_path / "given"), "--category", "chair"]) == 0
    assert "predicted category" not in capsys.readouterr().out
