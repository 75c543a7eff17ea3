"""Columns and colours are read as stated. Where they are ambiguous, the suggested columns are right for the file."""

import re
import struct

import numpy as np
import pytest

from pointmend.errors import PointmendError
from pointmend.formats.collection import find_scans
from pointmend.formats.raw_data import ColumnsError
from pointmend.formats.reading import read_mesh, read_scan
from pointmend.migration import upgrade_format_2_options

RNG = np.random.default_rng(0)
POINTS = np.round(RNG.uniform([2.75, 0.75, -0.9], [3.25, 1.25, 0], (600, 3)), 4)
COLORS = RNG.integers([170, 30, 0], [230, 90, 60], (600, 3))
INDICES, NOISE = np.arange(600), RNG.random((600, 30))


def save_table(path, *columns, header="", delimiter=" "):
    table = np.column_stack(columns)
    if path.suffix == ".bin":
        table.astype("<f4").tofile(path)
    elif path.suffix == ".npy":
        np.save(path, table)
    else:
        np.savetxt(path, table, "%.15g", delimiter, header=header, comments="")
    return path


def get_suggestion(path):
    with pytest.raises(ColumnsError) as error_info:
        read_scan(path)
    return re.search(r"--columns ?(\S*)$", str(error_info.value))[1]


def read_as_suggested(path):
    return read_scan(path, get_suggestion(path).split(","))


@pytest.mark.parametrize("width", [3, 4, 6, 11, 12, 24])
def test_columns_state_bin_width(tmp_path, width):
    path = save_table(tmp_path / "a.bin", POINTS, NOISE[:, : width - 3])
    cloud = read_scan(path, [*"xyz", *["skip"] * (width - 3)])
    np.testing.assert_allclose(cloud.world, POINTS, atol=1e-6)
    assert cloud.notes == ()


def test_columns_that_contradict_bin_values_are_reported(tmp_path):
    path = save_table(tmp_path / "a.bin", POINTS, NOISE[:, 0])
    assert "values suggest 4" in read_scan(path, "xyz").notes[0]
    with pytest.raises(PointmendError, match="the 7 columns named"):
        read_scan(path, [*"xyz", *["skip"] * 4])


@pytest.mark.parametrize("offset", [0, -2])
@pytest.mark.parametrize("width", [11, 12, 13, 14, 15, 16, 17, 18, 20, 23])
def test_wide_bin_requires_columns(tmp_path, width, offset):
    path = save_table(tmp_path / "a.bin", POINTS + offset, NOISE[:, : width - 3])
    np.testing.assert_allclose(read_as_suggested(path).world, POINTS + offset, atol=1e-6)


@pytest.mark.parametrize("columns", [None, [*"xyz", "intensity", "skip", "skip"]])
def test_bin_attributes_may_exceed_coordinate_limit(tmp_path, columns):
    path = save_table(tmp_path / "a.bin", POINTS, NOISE[:, :2], np.full(600, 1.55e15))
    np.testing.assert_allclose(read_scan(path, columns).world, POINTS, atol=1e-6)


@pytest.mark.parametrize("name", ["a.npy", "a.txt", "a.bin"])
@pytest.mark.parametrize(
    "attributes", [(COLORS, INDICES % 2 * 8), (COLORS / 255, INDICES % 2 * 0.5), (INDICES * 7 % 256, COLORS)]
)
def test_four_color_like_columns_require_names(tmp_path, name, attributes):
    cloud = read_as_suggested(save_table(tmp_path / name, POINTS, *attributes))
    np.testing.assert_allclose(cloud.world, POINTS, atol=1e-6)
    np.testing.assert_array_equal(cloud.colors, COLORS)


@pytest.mark.parametrize(("name", "attributes"), [("a.pts", (INDICES % 9, COLORS)), ("a.txt", (COLORS, [255] * 600))])
def test_pts_intensity_and_opaque_alpha_are_not_colors(tmp_path, name, attributes):
    np.testing.assert_array_equal(read_scan(save_table(tmp_path / name, POINTS, *attributes)).colors, COLORS)


@pytest.mark.parametrize("maximum", [1, 255, 65535])
@pytest.mark.parametrize("overshoot", [1, 1.000001, 1.3])
@pytest.mark.parametrize("name", ["a.xyz", "a.ply", "a.obj", "a.off"])
def test_color_range_tolerates_overshoot(tmp_path, name, overshoot, maximum):
    colors = COLORS / 255
    colors[:20, 0] = overshoot
    properties = "".join(f"property float {role}\n" for role in (*"xyz", "red", "green", "blue"))
    header = {
        "a.xyz": "x y z r g b\n",
        "a.ply": f"ply\nformat ascii 1.0\nelement vertex 600\n{properties}end_header\n",
        "a.off": "COFF\n600 0 0\n",
    }.get(name, "")
    rows = ("v " * (name == "a.obj") + " ".join(map(str, row)) + "\n" for row in np.c_[POINTS, colors * maximum])
    (tmp_path / name).write_text(header + "".join(rows))
    np.testing.assert_array_equal(read_scan(tmp_path / name).colors, np.rint(colors.clip(0, 1) * 255))


def test_obj_mesh_has_byte_colors(tmp_path):
    (tmp_path / "a.obj").write_text("v 0 0 0 200 59 29\nv 1 0 0 200 59 29\nv 0 1 0 200 59 29\nf 1 2 3\n")
    assert read_mesh(tmp_path / "a.obj").colors.tolist() == [[200, 59, 29]] * 3


@pytest.mark.parametrize(("type_code", "dtype"), [("I", "<i4"), ("U", "<u4"), ("F", "<u4")])
def test_ascii_pcd_packed_color_is_read(tmp_path, type_code, dtype):
    packed = (0xFF000000 + COLORS @ [65536, 256, 1]).astype(dtype)
    header = f"FIELDS x y z rgb\nTYPE F F F {type_code}\nPOINTS 600\nDATA ascii"
    cloud = read_scan(save_table(tmp_path / "a.pcd", POINTS, packed, header=header))
    np.testing.assert_array_equal(cloud.colors, COLORS)


@pytest.mark.parametrize(
    ("header", "columns", "delimiter"),
    [
        ("# TIMESTAMP (ns), ROW, X1 (m), Y1 (m), Z1 (m)", (1.6e18 + INDICES * 0, INDICES % 64, POINTS), ","),
        ('"Points_m_XYZ:0","Points_m_XYZ:1","Points_m_XYZ:2","laser_id","range"', (POINTS, NOISE[:, :2]), ","),
        ("0,1,2,3,4,5", (POINTS, COLORS), ","),
        ("0\t1\t2\t3\t4\t5", (POINTS, COLORS), "\t"),
        ("#   POINT3D_ID, X, Y, Z, R, G, B, ERROR, TRACK[] as (A, B)", (INDICES, POINTS, COLORS, NOISE[:, 0]), " "),
    ],
)
def test_exporter_headers_are_read(tmp_path, header, columns, delimiter):
    path = save_table(tmp_path / "a.txt", *columns, header=header, delimiter=delimiter)
    np.testing.assert_allclose(read_scan(path).world, POINTS, atol=1e-6)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("range,signal,lidar_x,lidar_y,lidar_z", (NOISE[:, :2], POINTS)),
        ("c0,c1,c2,laser,ring", (POINTS, COLORS[:, :2])),
        ("stamp,row,column,a,b,c", (1.6e9 + INDICES / 7, INDICES % 16, INDICES // 16, POINTS)),
        ("", (INDICES % 16, POINTS, NOISE[:, 0])),
        ("", (345_600 + NOISE[:, 0], POINTS, COLORS)),
        ("", (INDICES, INDICES / 1000, POINTS)),
    ],
)
def test_suggested_columns_select_coordinates(tmp_path, header, columns):
    path = save_table(tmp_path / "a.csv", *columns, header=header, delimiter=",")
    np.testing.assert_allclose(read_as_suggested(path).world, POINTS, atol=1e-6)


def test_columns_are_not_suggested_without_evidence(tmp_path):
    path = save_table(tmp_path / "a.csv", INDICES, NOISE[:, :2], POINTS, header="n,q,w,a,b,c", delimiter=",")
    assert get_suggestion(path) == ""


def test_sparse_pixel_indices_require_columns(tmp_path):
    path = save_table(tmp_path / "a.txt", INDICES * 7 % 480, INDICES * 11 % 640, np.rint(POINTS * 1000))
    np.testing.assert_array_equal(read_as_suggested(path).world, np.rint(POINTS * 1000))


@pytest.mark.parametrize("missing", ["-nan(ind)", "1.#QNAN", "NA"])
def test_missing_first_row_is_counted(tmp_path, missing):
    cloud = read_scan(save_table(tmp_path / "a.xyz", POINTS, header=" ".join([missing] * 3)))
    assert cloud.dropped == 1
    assert cloud.row_count == 601


def test_rows_with_zero_x_and_y_give_one_note_and_can_be_kept(tmp_path):
    zero_rows = np.column_stack([np.zeros((2400, 2)), np.round(512 + RNG.beta(0.5, 0.5, 2400), 3)])
    path = save_table(tmp_path / "a.xyz", np.vstack([zero_rows, POINTS + np.array([691_000, 5_335_000, 513])]))
    assert read_scan(path).notes == ("dropped 2,400 rows whose x is 0, which marks a missing return",)
    assert len(read_scan(path, keep_all_rows=True)) == 3000


@pytest.mark.parametrize("name", ["a.xyz", "a.pcd"])
def test_missing_line_end_is_reported(tmp_path, name):
    path = save_table(tmp_path / name, POINTS, header="FIELDS x y z\nPOINTS 600\nDATA ascii" * (name == "a.pcd"))
    assert read_scan(path).notes == ()
    path.write_bytes(path.read_bytes()[:-2])
    assert "may be truncated" in read_scan(path).notes[0]


def test_colmap_binary_model_is_one_scan(tmp_path):
    records = (struct.pack("<Q3d3BdQ", n, *POINTS[n], *COLORS[n], 0.5, n % 3) + bytes(8 * (n % 3)) for n in range(600))
    (tmp_path / "points3D.bin").write_bytes(struct.pack("<Q", 600) + b"".join(records))
    for name in ("cameras.bin", "images.bin", "images.txt"):
        (tmp_path / name).write_text("1 2 3 4\n")
    [entry] = find_scans(tmp_path)
    np.testing.assert_allclose(entry.load_cloud().world, POINTS, atol=1e-6)
    np.testing.assert_array_equal(entry.load_cloud().colors, COLORS)


def save_splats(path, opacities):
    names = (*"xyz", "f_dc_0", "f_dc_1", "f_dc_2", "opacity")
    header = "ply\nformat ascii 1.0\nelement vertex 600\n" + "".join(f"property float {name}\n" for name in names)
    return save_table(path, POINTS, NOISE[:, :3], opacities, header=f"{header}end_header")


def test_invisible_splats_are_dropped(tmp_path):
    cloud = read_scan(save_splats(tmp_path / "a.ply", np.repeat([-8, -2, 4], 200)))
    np.testing.assert_allclose(cloud.world, POINTS[200:], atol=1e-6)
    assert cloud.notes == ("dropped 200 rows of invisible splats",)


def test_format_2_options_select_the_same_points(tmp_path):
    columns_by_path = {
        save_splats(tmp_path / "a.ply", np.repeat([-8, 4], 300)): None,
        save_table(tmp_path / "a.txt", INDICES, POINTS, COLORS, INDICES % 2): None,
        save_table(tmp_path / "a.bin", POINTS, NOISE[:, 0]): tuple("xyz"),
    }
    for path, columns in columns_by_path.items():
        cloud = read_scan(path, **upgrade_format_2_options(path, columns))
        np.testing.assert_allclose(cloud.world, POINTS, atol=1e-6)


@pytest.mark.parametrize("cell", ["(29.191)", "29.191-", "29.191m", "-29.191 mm"])
def test_malformed_coordinate_column_is_not_skipped(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f"1202.548,{cell},0.274,12,200,31\n" * 5)
    with pytest.raises(PointmendError, match="line 1 has"):
        read_scan(tmp_path / "a.csv")


@pytest.mark.parametrize("width", [3, 4, 5])
def test_bin_sweep_with_alternating_beams_is_read_whole(tmp_path, width):
    beams, azimuths = np.meshgrid(np.arange(16), np.linspace(0, 2 * np.pi, 1800))
    elevations = np.radians(beams - 15 * (beams % 2 == 0))
    ranges = np.minimum(np.where(elevations < 0, -1.7 / np.sin(elevations), np.inf), 15 + 5 * np.sin(3 * azimuths))
    xyz = ranges * np.cos(elevations) * [np.cos(azimuths), np.sin(azimuths), np.tan(elevations)]
    table = np.stack([*xyz, RNG.random(beams.shape), beams], axis=-1).reshape(-1, 5)
    cloud = read_scan(save_table(tmp_path / "a.bin", table[:, :width]))
    np.testing.assert_allclose(cloud.world, table[:, :3], atol=1e-5)
