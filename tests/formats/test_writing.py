import json
from dataclasses import replace

import laspy
import numpy as np
import pypcd4
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from pointmend.errors import PointmendError
from pointmend.formats import writing
from pointmend.formats.reading import make_cloud, read_mesh, read_scan
from pointmend.formats.writing import CLOUD_FORMATS, MESH_FORMATS, write_geometry
from pointmend.geometry.cloud import Cloud, Mesh

UTM = np.array([500_123.456, 5_400_456.789, 210.5])
ORIGINS = st.sampled_from([np.zeros(3), np.array([-12.5, 3, 900]), UTM])


def make_box_mesh(origin, size=1.0):
    box = trimesh.creation.box(np.array([1, 2, 3]) * size)
    colors = np.arange(24, dtype=np.uint8).reshape(8, 3) * 10
    return Mesh(box.vertices.astype(np.float32), box.faces.astype(np.int32), origin, colors)


@pytest.mark.parametrize("file_format", CLOUD_FORMATS)
@settings(max_examples=15)
@given(seed=st.integers(0, 999), count=st.integers(2, 300), origin=ORIGINS, size=st.sampled_from([0.01, 1, 500]))
def test_cloud_round_trip_preserves_coordinates(tmp_path, file_format, seed, count, origin, size):
    cloud = Cloud(np.random.default_rng(seed).uniform(-size, size, (count, 3)).astype(np.float32), origin)
    write_geometry(tmp_path / f"a.{file_format}", cloud, overwrite=True)
    np.testing.assert_allclose(
        read_scan(tmp_path / f"a.{file_format}").world, cloud.world, rtol=0, atol=min(3e-4, 3e-5 * size)
    )


@pytest.mark.parametrize("file_format", MESH_FORMATS)
@settings(max_examples=10)
@given(origin=ORIGINS, size=st.sampled_from([0.01, 1, 100]))
def test_mesh_round_trip_preserves_coordinates(tmp_path, file_format, origin, size):
    mesh = make_box_mesh(origin, size)
    write_geometry(tmp_path / f"a.{file_format}", mesh, overwrite=True, up="y")
    loaded = read_mesh(tmp_path / f"a.{file_format}")
    np.testing.assert_allclose(loaded.world[loaded.faces], mesh.world[mesh.faces], rtol=0, atol=min(5e-4, 3e-4 * size))
    if file_format != "stl":
        np.testing.assert_array_equal(loaded.colors[loaded.faces], mesh.colors[mesh.faces])


@pytest.mark.parametrize(
    ("file_format", "attributes"),
    [
        *((file_format, "colors normals intensity sensor") for file_format in ("ply", "pcd", "npz")),
        ("xyz", "colors normals intensity"),
        ("las", "colors normals intensity"),
    ],
)
def test_round_trip_preserves_attributes(tmp_path, utm_cloud, file_format, attributes):
    write_geometry(
        tmp_path / f"a.{file_format}", utm_cloud, fields={"flag": np.ones(40, np.uint8), "uncertainty": np.ones(40)}
    )
    loaded = read_scan(tmp_path / f"a.{file_format}")
    for name in attributes.split():
        np.testing.assert_allclose(getattr(loaded, name), getattr(utm_cloud, name), rtol=0, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("file_format", "read_column"),
    [
        ("ply", lambda path: read_ply_vertices(path)["uncertainty"]),
        ("pcd", lambda path: pypcd4.PointCloud.from_path(path).pc_data["uncertainty"]),
        ("las", lambda path: laspy.read(path)["uncertainty"]),
        ("xyz", lambda path: np.loadtxt(path)[:, -1]),
        ("npy", lambda path: np.load(path)[:, 4]),
    ],
)
def test_fields_are_readable_by_other_libraries(tmp_path, utm_cloud, file_format, read_column):
    write_geometry(
        tmp_path / f"a.{file_format}",
        utm_cloud,
        fields={"flag": np.ones(40, np.uint8), "uncertainty": np.arange(40) / 8},
    )
    np.testing.assert_array_equal(read_column(tmp_path / f"a.{file_format}"), np.arange(40) / 8)


def test_las_preserves_wkt_crs(tmp_path, utm_cloud):
    write_geometry(tmp_path / "a.las", replace(utm_cloud, crs='PROJCS["ETRS89 / UTM zone 32N"]'))
    assert laspy.read(tmp_path / "a.las").header.global_encoding.wkt
    assert read_scan(tmp_path / "a.las").crs == 'PROJCS["ETRS89 / UTM zone 32N"]'


def test_las_preserves_geotiff_keys(tmp_path):
    keys = np.array([1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 25832], "<u2").tobytes()
    old = laspy.create(point_format=1, file_version="1.2")
    old.x = old.y = old.z = np.arange(3.0)
    old.vlrs.append(laspy.VLR("LASF_Projection", 34735, record_data=keys))
    old.write(tmp_path / "old.las")
    write_geometry(tmp_path / "new.laz", read_scan(tmp_path / "old.las"))
    assert laspy.read(tmp_path / "new.laz").vlrs.get("GeoKeyDirectoryVlr")[0].record_data_bytes() == keys


def test_float32_formats_write_offset_sidecar(tmp_path):
    path, sidecar_path = tmp_path / "a.stl", tmp_path / "a.stl.offset.json"
    assert sidecar_path.name in write_geometry(path, make_box_mesh(UTM))
    centre = trimesh.load(path).bounds.mean(axis=0) + json.loads(sidecar_path.read_text())["offset"]
    np.testing.assert_allclose(centre, UTM, rtol=0, atol=1e-6)
    assert write_geometry(path, make_box_mesh(np.ones(3)), overwrite=True) is None
    assert not sidecar_path.exists()


@pytest.mark.parametrize(("up", "extents"), [("z", [1, 3, 2]), ("y", [1, 2, 3]), ("x", [2, 1, 3]), ("-y", [1, 2, 3])])
def test_glb_has_y_up(tmp_path, up, extents):
    write_geometry(tmp_path / "a.glb", make_box_mesh(np.eye(3)["xyz".index(up[-1])] * (-5 if "-" in up else 5)), up=up)
    mesh = trimesh.load_mesh(tmp_path / "a.glb")
    np.testing.assert_allclose([mesh.extents, mesh.centroid], [extents, [0, 5, 0]], atol=1e-6)
    assert mesh.volume > 0


def test_overwrite_is_explicit_and_atomic(tmp_path, utm_cloud, monkeypatch):
    path = tmp_path / "a.ply"
    path.write_text("earlier")
    with pytest.raises(PointmendError, match="exists already"):
        write_geometry(path, utm_cloud)

    def raise_disk_full(temporary_path, *_):
        temporary_path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writing, "write_ply", raise_disk_full)
    with pytest.raises(PointmendError, match="No space left"):
        write_geometry(path, utm_cloud, overwrite=True)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.ply", "earlier")]


@pytest.mark.parametrize("file_format", ["ply", "pcd"])
@pytest.mark.parametrize(("offset", "dtype", "expected_dtype"), [(0, "f8", "f4"), (400, "f4", "f4"), (400, "f8", "f8")])
def test_coordinates_are_float32_when_lossless(tmp_path, file_format, offset, dtype, expected_dtype):
    scan = make_cloud((np.random.default_rng(0).random((99, 3)) + offset).astype(dtype))
    write_geometry(
        path := tmp_path / f"a.{file_format}", replace(scan, points=np.vstack([scan.points, scan.points * 0.7]))
    )
    stored = pypcd4.PointCloud.from_path(path).pc_data if file_format == "pcd" else read_ply_vertices(path)
    assert stored["x"].dtype == expected_dtype
    np.testing.assert_array_equal(stored["x"][:99], scan.world[:, 0])


def read_ply_vertices(path):
    return trimesh.load(path).metadata["_ply_raw"]["vertex"]["data"]


def test_pcd_output_preserves_source_viewpoint(tmp_path, utm_cloud):
    line = "VIEWPOINT 1 2 3.5 0.5 0.5 -0.5 0.5\n"
    (tmp_path / "a.pcd").write_text(f"FIELDS x y z\n{line}POINTS 2\nDATA ascii\n1 2 3\n4 5 6\n")
    write_geometry(tmp_path / "b.pcd", read_scan(tmp_path / "a.pcd"))
    write_geometry(tmp_path / "c.pcd", utm_cloud)
    assert line.encode() in (tmp_path / "b.pcd").read_bytes()
    assert b"VIEWPOINT 0 0 0 1 0 0 0\n" in (tmp_path / "c.pcd").read_bytes()


def test_source_file_is_never_overwritten(tmp_path, utm_cloud):
    write_geometry(path := tmp_path / "a.ply", utm_cloud)
    (tmp_path / "link.ply").symlink_to(path)
    with pytest.raises(PointmendError, match="never overwritten"):
        write_geometry(path, read_scan(tmp_path / "link.ply").select_points(np.arange(5)), overwrite=True)
    assert len(read_scan(path)) == 40


def test_long_name_fails_only_if_sidecar_is_required(tmp_path):
    write_geometry(path := tmp_path / f"{'a' * 250}.stl", make_box_mesh(np.ones(3)))
    with pytest.raises(PointmendError, match="cannot be written"):
        write_geometry(path, make_box_mesh(UTM), overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert np.abs(read_mesh(path).world).max() < 3
