"""Ambiguous columns and units are either parsed correctly or rejected with the cause."""

import laspy
import numpy as np
import pytest

from pointmend.errors import PointmendError
from pointmend.formats.collection import find_scans
from pointmend.formats.datasets.entry import ScanEntry
from pointmend.formats.datasets.pack import make_pack_arrays, open_pack, write_pack
from pointmend.formats.raw_data import ColumnsError
from pointmend.formats.reading import describe_file, read_first_rows, read_scan
from pointmend.formats.writing import write_geometry
from pointmend.migration import load_format_1_cloud

RNG = np.random.default_rng(0)
CHAIR = np.round(RNG.uniform([-0.23, -0.23, 0], [0.23, 0.23, 0.93], (600, 3)), 3)
INDICES = np.arange(600)
GEOGRAPHIC = 'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.25]],UNIT["degree",0.01745]]'
PROJECTED = f'PROJCS["p",{GEOGRAPHIC},PROJECTION["Transverse_Mercator"],UNIT["{{}}",{{}}]]'
METRE_WKT, FOOT_WKT = PROJECTED.format("metre", 1), PROJECTED.format("foot", 0.3048)


def save_table(path, table):
    if path.suffix == ".bin":
        table.astype("<f4").tofile(path)
    else:
        np.save(path, table) if path.suffix == ".npy" else np.savetxt(path, table, "%.12g")
    return path


def write_las_file(path, world, crs=None, keys=None):
    header = laspy.LasHeader(version="1.4", point_format=1 if keys else 6)
    header.offsets, header.scales = world.min(axis=0), np.ptp(world, axis=0) / 1e8
    if crs:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(crs))
    if keys:
        directory = np.array([(1, 1, 0, len(keys)), *((key, 0, 1, value) for key, value in keys.items())], "<u2")
        header.vlrs.append(laspy.VLR("LASF_Projection", 34735, record_data=directory.tobytes()))
    las = laspy.LasData(header)
    las.x, las.y, las.z = world.T
    las.write(path)
    return path


@pytest.mark.parametrize("name", ["a.xyz", "a.npy"])
@pytest.mark.parametrize("trailing_columns", [(), (np.full(600, 128),) * 3, (RNG.random(600),)])
@pytest.mark.parametrize(
    "leading_columns",
    [
        (INDICES // 30, INDICES % 30),
        (INDICES * 7 % 640, INDICES * 11 % 480),
        (1.7e9 + INDICES / 1000,),
        (1.7e9 + RNG.random(600),),
        (np.cumsum(RNG.random(600)) / 100,),
        (INDICES // 50 * 0.1,),
        (INDICES, INDICES / 1000),
        (INDICES, INDICES // 30, INDICES % 30),
        (INDICES % 16,),
        (-INDICES / 1000,),
        (INDICES / 1000, INDICES),
        (345_600 + RNG.random(600),),
    ],
)
def test_leading_columns_require_names(tmp_path, name, leading_columns, trailing_columns):
    path = save_table(tmp_path / name, np.column_stack([*leading_columns, CHAIR, *trailing_columns]))
    with pytest.raises(ColumnsError, match="--columns"):
        read_scan(path)
    np.testing.assert_allclose(read_scan(path, [*["skip"] * len(leading_columns), *"xyz"]).world, CHAIR, atol=1e-6)
    assert len(read_first_rows(path, 3)[1][2]) == len(leading_columns) + 3 + len(trailing_columns)


@pytest.mark.parametrize("name", ["a.xyz", "a.npy"])
def test_id_column_is_skipped_but_sorted_x_is_not(tmp_path, name):
    np.testing.assert_allclose(
        read_scan(save_table(tmp_path / name, np.column_stack([INDICES, CHAIR]))).world, CHAIR, atol=1e-6
    )
    sorted_points = CHAIR[np.argsort(CHAIR[:, 0])]
    cloud = read_scan(
        save_table(tmp_path / f"b{name}", np.column_stack([sorted_points, RNG.integers(0, 255, (600, 3))]))
    )
    np.testing.assert_allclose(cloud.world, sorted_points, atol=1e-6)


def sample_wavy_surface():
    """Return unordered points on a sinusoidal surface."""
    x, y = np.random.default_rng(1).uniform(0, 2, (2, 900))
    return np.column_stack([x, y, np.sin(3 * x) + y])


@pytest.mark.parametrize("name", ["a.xyz", "a.npy", "a.bin"])
@pytest.mark.parametrize(
    "points",
    [
        np.unique(sample_wavy_surface(), axis=0),
        np.unique(sample_wavy_surface(), axis=0)[::-1],
        np.mgrid[:9, :9, :9].reshape(3, -1).T / 7,
    ],
)
def test_a_sorted_table_with_intensity_is_read(tmp_path, name, points):
    intensity = np.random.default_rng(2).random(len(points))
    cloud = read_scan(save_table(tmp_path / name, np.column_stack([points, intensity])))
    np.testing.assert_allclose(np.column_stack([cloud.world, cloud.intensity]), np.c_[points, intensity], atol=1e-6)


@pytest.mark.parametrize("name", ["a.xyz", "a.bin"])
def test_leading_timestamp_column_requires_names(tmp_path, name):
    time, noise = np.arange(900) / 100, np.random.default_rng(2).normal(1, 0.01, 900)
    for points in (sample_wavy_surface() + 1, np.column_stack([time / 3 + noise, np.sin(time), noise[::-1]])):
        with pytest.raises(ColumnsError, match="a time"):
            read_scan(save_table(tmp_path / name, np.column_stack([time, points])))


def test_counter_before_integer_coordinates_requires_names(tmp_path):
    with pytest.raises(ColumnsError):
        read_scan(save_table(tmp_path / "a.xyz", np.column_stack([1000 + 2 * INDICES, np.rint(CHAIR * 1000)])))


@pytest.mark.parametrize("centre", [0, 5])
@pytest.mark.parametrize("width", [3, 4, 5, 6, 7])
def test_bin_width_is_inferred_from_values(tmp_path, width, centre):
    table = np.column_stack([CHAIR + centre, RNG.random(600), RNG.integers(0, 32, (600, 3))])[:, :width].astype("<f4")
    table.tofile(tmp_path / "a.bin")
    np.testing.assert_array_equal(read_scan(tmp_path / "a.bin").world, table[:, :3])


@pytest.mark.parametrize("grid_size", [6, 7, 8, 9, 12])
@pytest.mark.parametrize("width", [3, 4, 5])
def test_bin_width_inference_ignores_grid_period(tmp_path, width, grid_size):
    grid = np.mgrid[:grid_size, :grid_size, :grid_size].reshape(3, -1).T / 7
    table = np.column_stack([grid, np.random.default_rng(0).random((len(grid), 2))])[:, :width]
    np.testing.assert_allclose(read_scan(save_table(tmp_path / "a.bin", table)).world, grid, atol=1e-6)


def test_float64_bin_is_rejected(tmp_path):
    np.column_stack([CHAIR, RNG.random(600)]).tofile(tmp_path / "a.bin")
    with pytest.raises(PointmendError, match="not float32"):
        read_scan(tmp_path / "a.bin")


@pytest.mark.parametrize("metres", [1, 30])
def test_declared_and_undeclared_geographic_coordinates_are_rejected(tmp_path, metres):
    world = CHAIR * [metres / 71_000, metres / 111_000, 1] + [8.5, 50, 100]
    paths = [
        write_las_file(tmp_path / "wkt.las", world, GEOGRAPHIC),
        write_las_file(tmp_path / "wkt2.las", world, 'GEOGCRS["WGS 84",CS[ellipsoidal,2],ANGLEUNIT["degree",0.01745]]'),
        write_las_file(tmp_path / "keys.las", world, keys={1024: 2, 2048: 4326}),
        write_las_file(tmp_path / "bare.las", world),
        save_table(tmp_path / "a.xyz", world[:, [1, 0, 2]]),
    ]
    for path in paths:
        with pytest.raises(PointmendError, match="in degrees"):
            read_scan(path)
        assert "in degrees" in describe_file(path).notes[-1]


@pytest.mark.parametrize(
    ("crs", "keys", "unit"),
    [(METRE_WKT, None, 1), (FOOT_WKT, None, 0.3048), (None, {1024: 1, 3076: 9002}, 0.3048), (GEOGRAPHIC, None, None)],
)
def test_unit_is_read_from_crs(tmp_path, crs, keys, unit):
    assert read_scan(write_las_file(tmp_path / "a.las", CHAIR + 5e5, crs, keys)).metres_per_unit == unit


@pytest.mark.parametrize("file_format", ["las", "ply"])
def test_vertical_unit_is_converted_and_restored_on_write(tmp_path, file_format):
    stored = CHAIR * [1, 1, 1 / 0.3048] + [500, 500, 0]
    cloud = read_scan(
        write_las_file(tmp_path / "a.las", stored, f'COMPD_CS["c",{METRE_WKT},VERT_CS["v",UNIT["foot",0.3048]]]')
    )
    np.testing.assert_allclose(cloud.world, CHAIR + np.array([500, 500, 0]), atol=1e-5)
    assert "z in ft" in cloud.notes[0]
    write_geometry(tmp_path / f"b.{file_format}", cloud)
    np.testing.assert_allclose(describe_file(tmp_path / f"b.{file_format}").max, stored.max(axis=0), atol=1e-4)


@pytest.mark.parametrize(
    ("header", "factors", "unit"),
    [
        ("X (m),Y (m),Z (mm)", (1, 1, 1000), 1),
        ("X\uff08m\uff09,Y\uff08m\uff09,Z\uff08mm\uff09", (1, 1, 1000), 1),
        ("x_mm,y_mm,z_m", (1, 1, 0.001), 0.001),
        ("Easting [ft],Northing [ft],Height [in]", (1, 1, 12), 0.3048),
        ("x,y,z\ncm,cm,mm", (1, 1, 10), 0.01),
        ("x,y,z", (1, 1, 1), None),
    ],
)
def test_columns_in_different_units_are_converted(tmp_path, header, factors, unit):
    np.savetxt(tmp_path / "a.csv", CHAIR * factors, "%.7f", ",", header=header, comments="", encoding="utf-8")
    cloud = read_scan(tmp_path / "a.csv")
    np.testing.assert_allclose(cloud.world, CHAIR, atol=1e-6)
    assert (cloud.metres_per_unit, len(cloud.notes)) == (unit, unit is not None)
    [entry] = find_scans(tmp_path)
    write_pack(tmp_path / "p.npz", "scans", [(entry, make_pack_arrays(entry, "scans"))])
    write_geometry(tmp_path / "a.pcd", cloud)
    assert (
        open_pack(tmp_path / "p.npz")[1][0].load_cloud().metres_per_unit
        == read_scan(tmp_path / "a.pcd").metres_per_unit
        == unit
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float32_quantisation_is_reported(tmp_path, dtype):
    [note] = read_scan(save_table(tmp_path / "a.npy", (CHAIR * 9 + [4e5, 5.8e6, 120]).astype("f4").astype(dtype))).notes
    assert "y has steps of 0.5" in note
    assert not read_scan(save_table(tmp_path / "b.npy", (CHAIR + 300).astype("f4").astype(dtype))).notes


def test_quantisation_is_reported_for_text_but_not_for_regular_grid(tmp_path):
    grid = np.column_stack([INDICES // 30 * 0.5, INDICES % 30 * 0.5, CHAIR[:, 2]])
    for points, notes in ((CHAIR * 9, 1), (grid, 0)):
        np.savetxt(tmp_path / "a.xyz", (points + np.array([4e5, 5.8e6, 120])).astype("f4"), "%.3f")
        assert ["y has steps of 0.5" in note for note in read_scan(tmp_path / "a.xyz").notes] == [True] * notes


@pytest.mark.parametrize("factors", [(1, 1, 1000), (1000, 1000, 1)])
def test_undeclared_mixed_units_are_reported(tmp_path, factors):
    assert "same unit" in read_scan(save_table(tmp_path / "a.npy", CHAIR * factors)).notes[0]


def test_format_1_reads_ambiguous_table_as_xyz(tmp_path):
    table = np.column_stack([np.sort(CHAIR, axis=0), RNG.random(600)])
    np.testing.assert_allclose(
        load_format_1_cloud(ScanEntry("a", None, save_table(tmp_path / "a.xyz", table))).world, table[:, :3], atol=1e-6
    )
