"""Corrupt files yield a cloud or a one-line error, never a crash."""

import numpy as np
import pypcd4
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from pointmend.errors import PointmendError
from pointmend.formats.reading import read_scan
from pointmend.formats.writing import CLOUD_FORMATS, MESH_FORMATS, write_geometry
from pointmend.geometry.cloud import Cloud, Mesh

TEXT_WITH_COUNT = ["text.ply", "text.pcd", "text.stl", "mesh.off", "a.pts", "a.ptx"]
NAMES = [
    *(f"a.{file_format}" for file_format in CLOUD_FORMATS),
    *(f"mesh.{file_format}" for file_format in MESH_FORMATS),
    *TEXT_WITH_COUNT,
]
NAMES += ["packed.pcd", "a.e57", "a.bin", "a.csv"]
WITHOUT_COUNT = {"a.xyz", "a.csv", "a.bin", "mesh.obj"}  # no row count or terminator


@pytest.fixture(scope="module")
def valid_files(tmp_path_factory):
    """Return the bytes of a small valid file of every format, by file name."""
    directory, sphere = tmp_path_factory.mktemp("sound"), trimesh.creation.icosphere(1)
    points = np.round(sphere.vertices, 1)
    cloud = Cloud.from_world(points, colors=np.full((len(points), 3), 99, np.uint8))
    for file_format in CLOUD_FORMATS:
        write_geometry(directory / f"a.{file_format}", cloud)
    for file_format in MESH_FORMATS:
        write_geometry(directory / f"mesh.{file_format}", Mesh(cloud.points, sphere.faces, colors=cloud.colors))
    sphere.export(directory / "text.ply", encoding="ascii")
    sphere.export(directory / "text.stl", "stl_ascii")
    sphere.export(directory / "mesh.off")
    pypcd4.PointCloud.from_xyz_points(points).save(directory / "text.pcd", pypcd4.Encoding.ASCII)
    pypcd4.PointCloud.from_xyz_points(points).save(directory / "packed.pcd", pypcd4.Encoding.BINARY_COMPRESSED)
    rows = np.column_stack([points, np.full(len(points), 0.5)])
    rows.astype("<f4").tofile(directory / "a.bin")
    np.savetxt(directory / "a.csv", rows, "%.1f", ";", header="X;Y;Z;Intensity", comments="")
    np.savetxt(directory / "a.pts", rows, "%.1f", header=str(len(rows)), comments="")
    pose = "0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1"
    np.savetxt(directory / "a.ptx", rows, "%.1f", header=f"6\n7\n{pose}", comments="")
    with pytest.importorskip("pye57").E57(str(directory / "a.e57"), "w") as file:
        file.write_scan_raw(dict(zip(("cartesianX", "cartesianY", "cartesianZ"), points.T.copy(), strict=True)))
    assert all(len(read_scan(directory / name)) >= len(points) for name in NAMES)
    return {name: (directory / name).read_bytes() for name in NAMES}


EDITS = st.tuples(
    st.floats(0, 1).map(lambda fraction: fraction**3),  # mostly in the header
    st.sampled_from([b"\xff\xff\xff\x7f", b"\0", b"\n", b"-", b"99999999", b" ", b""]) | st.binary(max_size=4),
    st.booleans(),
)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=30)
@given(edits=st.lists(EDITS, min_size=1, max_size=3))
def test_mutated_files_yield_finite_cloud_or_one_line_error(tmp_path, valid_files, name, edits):
    data = bytearray(valid_files[name])
    for fraction, patch, overwrites in edits:
        offset = int(fraction * len(data))
        data[offset : offset + (len(patch) if overwrites else 1)] = patch
    path = tmp_path / name
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    try:
        cloud = read_scan(path)
    except PointmendError as error:
        assert str(error).startswith(f"{path}: ")
        assert "\n" not in str(error)
    else:
        assert len(cloud)
        assert np.isfinite(cloud.world).all()


@pytest.mark.parametrize("name", [name for name in NAMES if name not in WITHOUT_COUNT])
def test_truncated_files_are_rejected(tmp_path, valid_files, name):
    # In text formats, truncation inside the last number is indistinguishable from a shorter number.
    max_length = valid_files[name].rstrip().rindex(b" ") - 8 if name in TEXT_WITH_COUNT else len(valid_files[name]) - 1
    for length in np.linspace(1, max_length, 25).astype(int):
        path = tmp_path / f"{length}{name}"
        path.write_bytes(valid_files[name][:length])
        with pytest.raises(PointmendError, match=name):
            read_scan(path)
