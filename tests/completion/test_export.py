import numpy as np
import pytest
import trimesh

from pointmend.completion.export import Exporter, ExportOptions
from pointmend.completion.result import Completion, Flag
from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import SimilarityTransform


@pytest.fixture
def completion():
    """An ellipsoid, longest in z: 300 measured points, 342 generated points, and 50 rejected points far below."""
    ellipsoid = trimesh.creation.icosphere(3).vertices * [1, 1, 2]
    cloud = Cloud(np.vstack([ellipsoid, ellipsoid[:50] / 4 - [0, 0, 4]], dtype=np.float32))
    flags = np.repeat([Flag.MEASURED, Flag.GENERATED, Flag.REJECTED], [300, 342, 50]).astype(np.uint8)
    raw = cloud.select_points(np.arange(7))
    return Completion(
        cloud,
        flags,
        np.float32(flags == 1) / 4,
        0.1,
        raw,
        raw,
        None,
        False,
        SimilarityTransform(),
        np.array([0, 0, 1.0]),
    )


def export_completion(completion, directory, **options):
    exporter = Exporter(ExportOptions(**options), [])
    exporter.write_completion(completion, path := exporter.resolve_path(directory, "chair/a.1"))
    assert path == directory / "chair" / f"a.1.{exporter.options.format}"
    return path


@pytest.mark.parametrize(
    ("content", "counts"), [("completed", [300, 342]), ("generated", [0, 342]), ("all", [300, 342, 50])]
)
def test_export_includes_flag_and_uncertainty(tmp_path, completion, content, counts):
    table = np.load(export_completion(completion, tmp_path, format="npy", content=content, npy_fields=True))
    assert np.bincount(table[:, 3].astype(int)).tolist() == counts
    np.testing.assert_array_equal(table[:, 4], (table[:, 3] == 1) / 4)


def test_raw_export_equals_network_output(tmp_path, completion):
    np.testing.assert_array_equal(
        np.load(export_completion(completion, tmp_path, format="npy", content="raw")), completion.raw.world
    )


def test_glb_is_y_up_and_excludes_rejected_points(tmp_path, completion):
    mesh = trimesh.load_mesh(export_completion(completion, tmp_path, format="glb", content="mesh"))
    np.testing.assert_allclose(mesh.extents, [2, 4, 2], atol=0.2)


def test_input_is_not_overwritten_through_symlink(tmp_path, completion):
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans/a.ply").write_text("scan")
    (tmp_path / "link").symlink_to(tmp_path / "scans")
    with pytest.raises(PointmendError, match="one of the inputs"):
        Exporter(ExportOptions(overwrite=True), [tmp_path / "scans/a.ply"]).write_completion(
            completion, tmp_path / "link/a.ply"
        )


@pytest.mark.parametrize("name", ["../a", "/a", "chair/../../a", "..\\a", "C:\\a"])
def test_path_traversal_is_rejected(tmp_path, name):
    with pytest.raises(PointmendError, match="leads out"):
        Exporter(ExportOptions(), []).resolve_path(tmp_path, name)
