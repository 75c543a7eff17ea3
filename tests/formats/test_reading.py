import io
import json
import struct
import sys

import laspy
import numpy as np
import pypcd4
import pytest
import trimesh

from pointmend.errors import PointmendError
from pointmend.formats.reading import describe_file, read_mesh, read_scan

PYRAMID_VERTICES = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0.5, 0.5, 1)]
POLYGONS = [(0, 1, 4), (3, 2, 1, 0), (1, 2, 4)]
TRIANGLES = [[0, 1, 4], [1, 2, 4], [3, 1, 0], [3, 2, 1]]


def test_results_match_reference_readers(shared):
    directory = shared / "data" / "formats"
    for name, expected in json.loads((directory / "expected.json").read_text()).items():
        if not expected["points"]:
            with pytest.raises(PointmendError, match="has no points"):
                describe_file(directory / name)
            continue
        info = describe_file(directory / name)
        assert (info.points, info.dropped) == (expected["finite"], expected["points"] - expected["finite"]), name
        assert info.faces == expected.get("faces", info.faces), name
        np.testing.assert_allclose([info.min, info.max], [expected["min"], expected["max"]], 1e-12, 1e-5, err_msg=name)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_with_lists_and_mixed_polygons(tmp_path, encoding):
    def encode_record(codes, *values):
        order = "<" if "little" in encoding else ">"
        return (
            (" ".join(map(str, values)) + "\r\n").encode()
            if encoding == "ascii"
            else struct.pack(order + codes, *values)
        )

    header = f"""ply\r\nformat {encoding} 1.0\r\nelement vertex 5\r\nproperty list uchar short seen_by
property float32 x\nproperty float32 y\nproperty double z\nelement face 3\nproperty list uchar int vertex_index
property uchar material\nelement edge 0\nproperty int vertex1\nend_header\r\n"""
    vertices = [encode_record(f"B{n}hffd", n, *range(n), *point) for n, point in enumerate(PYRAMID_VERTICES)]
    faces = [encode_record(f"B{len(polygon)}iB", len(polygon), *polygon, 9) for polygon in POLYGONS]
    (tmp_path / "a.PLY").write_bytes(b"".join([header.encode(), *vertices, *faces]))
    mesh = read_mesh(tmp_path / "a.PLY")
    np.testing.assert_array_equal(mesh.world, PYRAMID_VERTICES)
    assert sorted(mesh.faces.tolist()) == TRIANGLES


@pytest.mark.parametrize("prefix", ["OFF\n5 3 0", "OFF5 3 0", "# made by hand\nOFF 5 3 0"])
def test_off_counts_parse_with_any_separator(tmp_path, prefix):
    rows = [*PYRAMID_VERTICES, *((len(polygon), *polygon) for polygon in POLYGONS)]
    (tmp_path / "a.off").write_text("\n".join([prefix, *(" ".join(map(str, row)) for row in rows)]))
    assert sorted(read_mesh(tmp_path / "a.off").faces.tolist()) == TRIANGLES


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_written_by_pypcd4_is_read(tmp_path, utm_cloud, encoding):
    rgb = pypcd4.PointCloud.encode_rgb(utm_cloud.colors).view(np.uint32)
    names, types = ("x", "y", "z", "rgb", "intensity"), (*[np.float64] * 3, np.uint32, np.uint16)
    pcd = pypcd4.PointCloud.from_points([*utm_cloud.world.T, rgb, utm_cloud.intensity], names, types)
    pcd.save(tmp_path / "a.pcd", pypcd4.Encoding(encoding))
    cloud = read_scan(tmp_path / "a.pcd")
    np.testing.assert_allclose(cloud.world, utm_cloud.world, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(cloud.colors, utm_cloud.colors)
    np.testing.assert_array_equal(cloud.intensity, utm_cloud.intensity)


@pytest.mark.parametrize(
    ("height", "viewpoint", "sensor"), [(1, "0 0 0", None), (2, "0 0 0", [0, 0, 0]), (1, "1 2 3", [1, 2, 3])]
)
def test_a_default_viewpoint_is_a_sensor_only_in_an_organised_cloud(tmp_path, height, viewpoint, sensor):
    (tmp_path / "a.pcd").write_text(
        f"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH {4 // height}\nHEIGHT {height}\nVIEWPOINT {viewpoint} 1 0 0 0\n"
        "POINTS 4\nDATA ascii\n1 2 3\nnan nan nan\n4 5 6\n7 8 9\n"
    )
    info = describe_file(tmp_path / "a.pcd")
    assert (info.points, info.dropped, info.sensor, info.max) == (3, 1, sensor, [7, 8, 9])


def test_e57_scans_are_transformed_and_concatenated(tmp_path):
    pye57 = pytest.importorskip("pye57")
    points = {"cartesianX": np.array([1.0, 2]), "cartesianY": np.zeros(2), "cartesianZ": np.array([0, 0.5])}
    quaternion = np.array([0.5**0.5, 0, 0, 0.5**0.5])
    for name, count in (("one.e57", 1), ("two.e57", 2)):
        with pye57.E57(str(tmp_path / name), "w") as file:
            for scan in range(count):
                file.write_scan_raw(points, rotation=quaternion, translation=np.array([5e5, 5e6, scan]))
    single, merged = read_scan(tmp_path / "one.e57"), read_scan(tmp_path / "two.e57")
    np.testing.assert_allclose(
        merged.world - [5e5, 5e6, 0], [[0, 1, 0], [0, 2, 0.5], [0, 1, 1], [0, 2, 1.5]], atol=1e-6
    )
    assert (single.sensor.tolist(), merged.sensor) == ([5e5, 5e6, 0], None)


def test_missing_pye57_error_names_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pye57", None)
    (tmp_path / "a.e57").write_bytes(b"ASTM-E57")
    with pytest.raises(PointmendError, match=r"pointmend\[e57\]"):
        read_scan(tmp_path / "a.e57")


def test_ptx_is_registered_and_empty_cells_are_dropped(tmp_path):
    header = "2\n2\n10 20 30\n0 1 0\n-1 0 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 20 30 1\n"
    (tmp_path / "a.ptx").write_text(header + "1 0 0 .5 9 8 7\n0 0 0 .5\n0 2 0 .5 1 2 3\n0 0 3 .5 4 5 6\n")
    cloud = read_scan(tmp_path / "a.ptx")
    assert cloud.world.tolist() == [[10, 21, 30], [8, 20, 30], [10, 20, 33]]
    assert (cloud.dropped, cloud.sensor.tolist(), cloud.colors[0].tolist()) == (1, [10, 20, 30], [9, 8, 7])


def test_kitti_sweep_has_sensor_at_origin(tmp_path):
    rows = np.array([[40, 1, 2, 0.5], [-30, 3, 4, 0.25]], np.float32)
    rows.tofile(tmp_path / "sweep.bin")
    (rows / 100).tofile(tmp_path / "object.bin")
    sweep = read_scan(tmp_path / "sweep.bin")
    assert (sweep.world.tolist(), sweep.intensity.tolist()) == (rows[:, :3].tolist(), [0.5, 0.25])
    assert (sweep.sensor.tolist(), read_scan(tmp_path / "object.bin").sensor) == ([0, 0, 0], None)


def test_array_layouts_are_read_and_batches_rejected(tmp_path):
    grid = np.stack([*np.mgrid[:40, :60], np.ones((40, 60))], axis=2)
    points = grid.reshape(-1, 3)
    structured = np.rec.fromarrays(points.T[::-1], names=["Z", "Y", "X"])
    for array in (points.T, points[None], grid, structured, points.astype(">i2"), np.asfortranarray(points)):
        np.save(tmp_path / "a.npy", array)
        np.testing.assert_array_equal(read_scan(tmp_path / "a.npy").world, points)
    np.savez(tmp_path / "a.npz", labels=np.zeros(5), xyz=points, rgb=np.ones_like(points))
    assert (read_scan(tmp_path / "a.npz").colors == 255).all()
    np.save(tmp_path / "stack.npy", np.random.default_rng(0).random((8, 100, 3)))
    with pytest.raises(PointmendError, match=r"shape \(8, 100, 3\)"):
        read_scan(tmp_path / "stack.npy")


@pytest.mark.parametrize("offset", [0, 3, 1e4])
def test_float32_coordinates_are_read_exactly(tmp_path, offset):
    points = (np.random.default_rng(0).random((20_000, 3)) + offset).astype(np.float32)
    np.save(tmp_path / "a.npy", points)
    np.testing.assert_array_equal(read_scan(tmp_path / "a.npy").world, points)


def test_outlier_at_origin_causes_no_precision_loss(tmp_path, utm_cloud):
    np.save(tmp_path / "a.npy", np.vstack([utm_cloud.world, np.zeros(3)]))
    np.testing.assert_allclose(read_scan(tmp_path / "a.npy").world, utm_cloud.world, rtol=0, atol=1e-5)


def test_coarse_mesh_is_read_as_surface_samples(tmp_path):
    trimesh.creation.box((2, 4, 6)).export(tmp_path / "box.obj")
    info, points = describe_file(tmp_path / "box.obj"), read_scan(tmp_path / "box.obj").world
    assert (info.points, info.faces) == (8, 12)
    on_face = np.isclose(np.abs(points), [1, 2, 3])
    assert on_face.any(axis=1).all()
    np.testing.assert_allclose(on_face.mean(axis=0), np.array([24, 12, 8]) / 44, atol=0.01)


def test_fine_mesh_is_read_as_unique_vertices(tmp_path):
    sphere = trimesh.creation.icosphere(4)
    sphere.export(tmp_path / "a.stl")
    assert len(read_scan(tmp_path / "a.stl")) == len(sphere.vertices)


def test_textures_are_converted_to_vertex_colors(tmp_path):
    from PIL import Image

    box = trimesh.creation.box()
    box.visual = trimesh.visual.TextureVisuals(np.full((8, 2), 0.5), image=Image.new("RGB", (4, 4), (200, 30, 10)))
    box.export(tmp_path / "a.glb")
    assert (read_scan(tmp_path / "a.glb").colors == [200, 30, 10]).all()


def make_npy_with_shape(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue() + bytes(48)


def make_las_with_count(count):
    file, las = io.BytesIO(), laspy.create(point_format=0, file_version="1.2")
    las.x = las.y = las.z = np.arange(3.0)
    las.write(file)
    return file.getvalue()[:107] + struct.pack("<I", count) + file.getvalue()[111:]


PLY = "ply\nformat {} 1.0\nelement vertex {}\nproperty float x\nproperty float y\nproperty float z\nend_header\n1 2 3\n"
PCD = "FIELDS x y z\nPOINTS {}\nDATA {}\n1 2 3\n4 5 6\n"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.ply", PLY.format("ascii", 400_000_000), "truncated"),
        ("a.ply", PLY.format("ascii", 2), "1 of its 2 points"),
        ("a.ply", PLY.format("binary_big_endian", 400_000_000), "truncated"),
        ("a.ply", PLY.format("ascii", 10**12), "the limit is 500,000,000"),
        ("a.ply", PLY.format("ascii", 0), "no points"),
        ("a.pcd", PCD.format(400_000_000, "ascii"), "truncated"),
        ("a.pcd", PCD.format(400_000_000, "binary"), "truncated"),
        ("a.pcd", PCD.format(400_000_000, "binary_compressed"), "truncated"),
        ("a.npy", make_npy_with_shape((400_000_000, 3)), "truncated"),
        ("a.npy", make_npy_with_shape((0, 3)), "no points"),
        ("a.las", make_las_with_count(400_000_000), "truncated"),
        ("a.stl", bytes(80) + struct.pack("<I", 90_000_000) + bytes(50), "truncated"),
        ("a.stl", "solid a\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0\n", "truncated"),
        ("a.off", "OFF\n400000000 1 0\n0 0 0\n", "truncated"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 3\n", "vertex that it does not have"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2", "truncated"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 4\n", "damaged"),
        ("a.bin", bytes(20), "multiple of 16"),
        ("a.xyz", "1 2 3\n4 5 6\n1e200 1 1\n", "beyond"),
        ("a.xyz", "", "empty"),
        ("a.jpg", "photo", "no known type"),
    ],
    ids=lambda value: value if len(value) < 20 and isinstance(value, str) else "",
)
def test_invalid_file_error_names_cause(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    with pytest.raises(PointmendError, match=f"{name}: .*{cause}"):
        read_scan(tmp_path / name)


def test_pickled_arrays_are_not_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"points": 1}]))
    np.savez(tmp_path / "a.npz", points=np.array([{"points": 1}]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(PointmendError, match="pickled"):
            read_scan(tmp_path / name)


def test_degenerate_obj_face_is_skipped_unless_truncated(tmp_path):
    path, prefix = tmp_path / "a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2\nf 1 2 3\nf 2 3"
    path.write_text(prefix + "\n")
    assert read_mesh(path).faces.tolist() == [[0, 1, 2]]
    path.write_text(prefix)
    with pytest.raises(PointmendError, match="truncated"):
        read_mesh(path)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.ply", PLY.format("ascii", 1).encode() + b"4 5 6\n7 8 9"),
        ("a.ply", PLY.format("binary_little_endian", 1).encode()[:-6] + struct.pack("<9f", *range(9))),
        ("a.pcd", PCD.format(1, "ascii").encode() + b"7 8 9\n\n"),
        ("a.pcd", PCD.format(1, "binary").encode()[:-12] + struct.pack("<9f", *range(9))),
        ("a.las", make_las_with_count(1)),
        ("a.off", b"OFF\n1 0 0\n1 2 3\n4 5 6\n7 8 9\n"),
    ],
    ids=range(6),
)
def test_trailing_rows_are_reported(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    cloud = read_scan(tmp_path / name)
    assert len(cloud) == 1
    assert "2 further rows" in cloud.notes[0]


@pytest.mark.parametrize("nan", ["-nan(ind)", "1.#QNAN", "-1.#IND00", "1.#INF"])
def test_windows_nan_strings_are_dropped(tmp_path, nan):
    for name, text in {
        "a.ply": f"{PLY.format('ascii', 3)}4 5 6\n7 8 {nan}\n",
        "a.pcd": f"{PCD.format(3, 'ascii')}7 8 {nan}\n",
        "a.off": f"OFF\n3 0 0\n1 2 3\n4 5 6\n7 8 {nan}\n",
        "a.obj": f"v 1 2 3\nv 4 5 6\nv 7 8 {nan}\n",
        "a.xyz": f"1 2 3\n4 5 6\n7 8 {nan}\n",
    }.items():
        (tmp_path / name).write_text(text)
        assert read_scan(tmp_path / name).world.tolist() == [[1, 2, 3], [4, 5, 6]], name


def test_zero_count_pcd_field_is_skipped(tmp_path):
    header = b"FIELDS x _ y z _\nSIZE 4 1 4 4 1\nTYPE F U F F U\nCOUNT 1 0 1 1 4\nPOINTS 1\nDATA binary\n"
    (tmp_path / "a.pcd").write_bytes(header + struct.pack("<4f", 1, 2, 3, 0))
    assert read_scan(tmp_path / "a.pcd").world.tolist() == [[1, 2, 3]]


def test_gaussian_splat_colors_are_read(tmp_path):
    properties = "".join(f"property float {name}\n" for name in ("f_dc_0", "f_dc_1", "f_dc_2", "opacity"))
    (tmp_path / "a.ply").write_text(PLY.format("ascii", 1).replace("end_", f"{properties}end_")[:-1] + " 0 1 -9 2\n")
    assert read_scan(tmp_path / "a.ply").colors.tolist() == [[128, 199, 0]]
