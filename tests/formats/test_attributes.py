"""The CRS, units and per-point attributes survive writing, or their loss is reported."""

from dataclasses import replace

import laspy
import numpy as np
import pyproj
import pytest
import trimesh

from pointmend.formats.collection import find_scans
from pointmend.formats.reading import describe_file, read_mesh, read_scan
from pointmend.formats.writing import write_geometry
from pointmend.geometry.cloud import Cloud, Mesh

RNG = np.random.default_rng(0)
POINTS = np.round(RNG.uniform([500_000, 4_000_000, 328], [500_002, 4_000_003, 332], (50, 3)), 2)
US_FOOT = 1200 / 3937
COMPOUND_CRS = "EPSG:26918+6360"  # x and y in metres, z in US feet
BOX = trimesh.creation.box(bounds=[[100, 200, 0], [600, 900, 1000]])


def save_las(path, crs=None, keys=None, extra_dimensions=(), point_format=7, **dimensions):
    header = laspy.LasHeader(version="1.4", point_format=1 if keys else point_format)
    header.offsets, header.file_source_id = POINTS.min(axis=0), 7
    header.add_extra_dims(list(extra_dimensions))
    if crs:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(crs))
    if keys:
        directory = np.array([(1, 1, 0, len(keys)), *((key, 0, 1, value) for key, value in keys.items())], "<u2")
        header.vlrs.append(laspy.VLR("LASF_Projection", 34735, record_data=directory.tobytes()))
    las = laspy.LasData(header)
    las.x, las.y, las.z = POINTS.T
    for name, values in dimensions.items():
        las.points.array[name] = values
    las.write(path)
    return path


def write_completion(path, cloud):
    """Write `cloud` and five generated points. Return the writer's note."""
    colors = None if cloud.colors is None else np.vstack([cloud.colors, np.full((5, 3), 128, np.uint8)])
    completed = replace(cloud, points=np.vstack([cloud.points, cloud.points[:5]]), colors=colors)
    return write_geometry(path, completed, fields={"flag": completed.generated, "uncertainty": np.ones(55)})


@pytest.mark.parametrize(
    ("keys", "unit", "height_scale"),
    [
        ({3072: 2263}, US_FOOT, 1),
        ({1024: 1, 3072: 26918, 4096: 6360}, 1, US_FOOT),
        ({3072: 2263, 4096: 5703, 4099: 9003}, US_FOOT, 1),
        ({3072: 32767}, None, 1),
    ],
)
def test_geotiff_codes_define_units(tmp_path, keys, unit, height_scale):
    cloud = read_scan(save_las(tmp_path / "a.las", keys=keys))
    assert cloud.metres_per_unit == pytest.approx(unit)
    assert cloud.height_scale == pytest.approx(height_scale)
    assert any("--units" in note for note in cloud.notes) == (unit is None)


@pytest.mark.parametrize("version", ["WKT1_GDAL", "WKT2_2019"])
@pytest.mark.parametrize("file_format", ["ply", "pcd", "npz"])
def test_crs_survives_intermediate_formats(tmp_path, file_format, version):
    crs = pyproj.CRS(COMPOUND_CRS).to_wkt(version, pretty=True)
    assert write_completion(tmp_path / f"b.{file_format}", read_scan(save_las(tmp_path / "a.las", crs))) is None
    write_geometry(tmp_path / "c.las", read_scan(tmp_path / f"b.{file_format}"))
    assert read_scan(tmp_path / "c.las").crs == crs
    np.testing.assert_allclose(laspy.read(tmp_path / "c.las").xyz[:50], POINTS, rtol=0, atol=1e-4)


@pytest.mark.parametrize("file_format", ["xyz", "npy"])
def test_loss_of_crs_is_reported(tmp_path, file_format):
    cloud = read_scan(save_las(tmp_path / "a.las", keys={3072: 2263}))
    assert "cannot hold the scan's CRS" in write_geometry(tmp_path / f"b.{file_format}", cloud)


@pytest.mark.parametrize("file_format", ["ply", "obj", "stl", "glb"])
def test_mesh_returns_to_crs_units_except_in_glb(tmp_path, file_format):
    cloud = read_scan(save_las(tmp_path / "a.las", pyproj.CRS(COMPOUND_CRS).to_wkt()))
    mesh = Mesh(cloud.points[:48], np.arange(48).reshape(-1, 3), cloud.origin).with_scan_metadata(cloud)
    note = write_geometry(tmp_path / f"b.{file_format}", mesh)
    x, y, z = POINTS[:48].T
    expected = np.column_stack([x, z * US_FOOT, -y] if file_format == "glb" else [x, y, z])
    np.testing.assert_allclose(describe_file(tmp_path / f"b.{file_format}").max, expected.max(0), rtol=0, atol=1e-3)
    assert ("CRS" in (note or "")) == (file_format != "ply")


@pytest.mark.parametrize("is_declared", [True, False])
def test_glb_is_in_metres_and_pairs_with_its_scan(tmp_path, is_declared):
    scan = Cloud.from_world(BOX.sample(200, seed=0), metres_per_unit=0.001)
    mesh = Mesh(BOX.vertices.astype("f4"), BOX.faces).with_scan_metadata(scan)
    assert write_geometry(tmp_path / "a.glb", mesh) is None
    np.testing.assert_allclose(trimesh.load_mesh(tmp_path / "a.glb").extents, [0.5, 1, 0.7], atol=1e-6)
    write_geometry(tmp_path / "scan.ply", scan if is_declared else replace(scan, metres_per_unit=None))
    truth = find_scans(tmp_path / "scan.ply", tmp_path / "a.glb")[0].load_truth().world
    np.testing.assert_allclose([truth.min(axis=0), truth.max(axis=0)], BOX.bounds, atol=1e-2)


def test_glb_of_unknown_unit_is_reported_and_rewritten_upright(tmp_path):
    assert "unit is unknown" in write_geometry(tmp_path / "a.glb", Mesh(BOX.vertices.astype("f4"), BOX.faces))
    assert write_geometry(tmp_path / "b.glb", read_mesh(tmp_path / "a.glb")) is None
    np.testing.assert_allclose(trimesh.load_mesh(tmp_path / "b.glb").extents, [500, 1000, 700])


@pytest.fixture
def extra_cloud(tmp_path):
    """A LAS scan with 16-bit colours and every type of extra dimension."""
    parameters = [
        laspy.ExtraBytesParams("time_ns", "u8"),
        laspy.ExtraBytesParams("vector", "3f4"),
        laspy.ExtraBytesParams("uncertainty", "f4"),
        laspy.ExtraBytesParams("echo width", "u2", "in ns", offsets=[100], scales=[0.1], no_data=[65535]),
    ]
    dimensions = {
        "time_ns": 1_700_000_000_000_000_000 + np.arange(50),
        "vector": RNG.random((50, 3)),
        "uncertainty": RNG.random(50),
        "echo width": np.append(np.arange(49), 65535),
        "gps_time": np.linspace(604_790, 604_810, 50),
    }
    colors = {name: RNG.integers(0, 65536, 50) for name in ("red", "green", "blue")}
    return read_scan(save_las(tmp_path / "a.las", extra_dimensions=parameters, **dimensions, **colors))


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_las_preserves_extra_dimensions_colors_and_header(tmp_path, extra_cloud, suffix):
    assert "field uncertainty is renamed uncertainty_2" in write_completion(tmp_path / f"b.{suffix}", extra_cloud)
    source, output = laspy.read(tmp_path / "a.las"), laspy.read(tmp_path / f"b.{suffix}")
    stored, written = source.points.array, output.points.array
    renamed = {"uncertainty": "uncertainty_2", "echo width": "echo_width"}
    for name in ("time_ns", "red", "green", "blue", "gps_time", *renamed):
        np.testing.assert_array_equal(written[renamed.get(name, name)][:50], stored[name], strict=True)
    np.testing.assert_array_equal(written["vector_2"][:50], stored["vector"][:, 2])
    assert written["red"][-1] == 128 * 257
    assert written["echo_width"][-1] == 65535
    descriptors = {s.format_name(): s for s in output.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs}
    assert descriptors["echo_width"].no_data.tolist() == [65535]
    assert output["echo_width"][1] == pytest.approx(100.1)
    assert not any(s.min_is_relevant() or s.max_is_relevant() for s in descriptors.values())
    assert output.header.file_source_id == 7
    assert output.header.global_encoding.gps_time_type == laspy.header.GpsTimeType.WEEK_TIME
    assert output.header.global_encoding.synthetic_return_numbers


@pytest.mark.parametrize("file_format", ["ply", "pcd", "npz", "xyz"])
def test_other_formats_preserve_values_or_report_loss(tmp_path, extra_cloud, file_format):
    note = write_completion(tmp_path / f"b.{file_format}", extra_cloud)
    write_geometry(tmp_path / "c.las", read_scan(tmp_path / f"b.{file_format}"))
    source, output = laspy.read(tmp_path / "a.las"), laspy.read(tmp_path / "c.las")
    np.testing.assert_array_equal(output.red[:50], source.red)
    assert (output["time_ns"][:50].tolist() == source["time_ns"].tolist()) != ("integers in time_ns" in note)
    assert "no-data mark of echo_width" in note


def test_fields_with_equal_sanitised_names_are_kept(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,a b,a-b,强度\n1.5,2,3,4,5,6\n")
    fields = read_scan(tmp_path / "a.csv").fields
    assert {name: values.item() for name, values in fields.items()} == {"a_b": 4, "a_b_2": 5, "field": 6}


def test_unread_fields_and_viewpoint_are_reported(tmp_path):
    header = "FIELDS x y z fpfh\nCOUNT 1 1 1 2\nVIEWPOINT 1 2 3 1 0 0 0\nPOINTS 1\nDATA ascii\n"
    (tmp_path / "a.pcd").write_text(f"{header}4 5 6 7 8\n")
    cloud = read_scan(tmp_path / "a.pcd")
    assert cloud.notes[0].endswith("fpfh")
    assert "VIEWPOINT" in write_geometry(tmp_path / "b.ply", cloud)
    assert write_geometry(tmp_path / "b.pcd", cloud) is None


def test_only_marked_files_are_skipped_and_reported(tmp_path):
    (tmp_path / "scan.xyz").write_text("# x y z flag uncertainty\n1 2 3 0 0.5\n")
    write_geometry(tmp_path / "result.xyz", Cloud.from_world(POINTS), fields={"flag": np.ones(50, bool)})
    notes = []
    assert [entry.name for entry in find_scans(tmp_path, on_note=notes.append)] == ["scan"]
    assert notes == [f"{tmp_path}: skipped 1 of Pointmend's own results, such as result.xyz"]
