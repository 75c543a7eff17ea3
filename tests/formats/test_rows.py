"""Labels and fields stay aligned with the file's rows on reading and writing."""

from dataclasses import replace

import laspy
import numpy as np
import pytest
import trimesh

from pointmend.errors import PointmendError
from pointmend.formats.labels.points import read_point_labels, write_point_labels
from pointmend.formats.reading import read_scan, read_scene
from pointmend.formats.writing import write_geometry
from pointmend.scenes.labelled import extract_labelled_objects

POINTS = np.random.default_rng(0).uniform(1, 2, (600, 3)).astype(np.float32)


def save_mesh(path, vertices, faces):
    if path.suffix != ".obj":
        trimesh.Trimesh(vertices, faces, process=False).export(path)
        return path
    # Texture seams and materials make mesh libraries split and reorder the vertices.
    lines = [f"v {x} {y} {z}" for x, y, z in vertices] + ["vt 0 0", "vt 1 1"]
    for number, face in enumerate(faces):
        lines += [
            f"usemtl m{number % 2}",
            "f " + " ".join(f"{vertex_index + 1}/{number % 2 + 1}" for vertex_index in face),
        ]
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize("name", ["a.ply", "a.obj", "a.off", "a.glb"])
def test_vertex_labels_select_matching_vertices(tmp_path, name):
    sphere, floor = trimesh.creation.icosphere(2, 0.25), trimesh.creation.box((4, 4, 0.1))
    room = trimesh.util.concatenate(
        [sphere.copy().apply_translation([1, 0, 1]), floor, sphere.apply_translation([0, 1, 1])]
    )
    labels = np.repeat([1, 0, 2], [len(sphere.vertices), 8, len(sphere.vertices)])
    np.save(tmp_path / "labels.npy", labels)
    path = save_mesh(tmp_path / name, room.vertices, room.faces)
    scene, sampled = read_scene(path), read_scan(path)
    provided = read_point_labels(tmp_path / "labels.npy", scene)
    for labelled_object in extract_labelled_objects(provided, scene):
        np.testing.assert_allclose(
            scene.world[labelled_object.indices], room.vertices[labels == labelled_object.number], atol=1e-6
        )
    assert (np.abs(scene.world[:, 2]) < 0.06).sum() > 10_000
    for labelled_object in extract_labelled_objects(read_point_labels(tmp_path / "labels.npy", sampled), sampled):
        assert np.ptp(sampled.world[labelled_object.indices], axis=0).max() <= 0.5
    write_point_labels(tmp_path / "out.npy", provided, scene)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), labels)


@pytest.mark.parametrize("name", ["a.ply", "a.obj", "a.off"])
@pytest.mark.parametrize("fine_parts", [0, 1])
def test_unreferenced_vertex_cloud_is_preserved(tmp_path, name, fine_parts):
    mesh = trimesh.util.concatenate([trimesh.creation.box(), *[trimesh.creation.icosphere(3, 0.01)] * fine_parts])
    cloud = read_scan(save_mesh(tmp_path / name, np.vstack([POINTS, mesh.vertices]), mesh.faces + 600))
    np.testing.assert_allclose(cloud.world[:600], POINTS, atol=1e-6)


def test_labels_align_with_all_finite_or_valid_rows(tmp_path):
    rows, labels = POINTS.copy(), np.arange(1, 601)
    rows[[0, 7, 8]], rows[[3, 599]] = np.nan, 0
    np.save(tmp_path / "a.npy", rows)
    cloud, keep_mask = read_scene(tmp_path / "a.npy"), rows[:, 0] > 0
    for provided in (labels, labels[np.isfinite(rows[:, 0])], labels[keep_mask]):
        np.savetxt(tmp_path / "in.txt", provided, "%d")
        point_labels = read_point_labels(tmp_path / "in.txt", cloud)
        np.testing.assert_array_equal(point_labels.numbers, labels[keep_mask])
    write_point_labels(tmp_path / "out.npy", point_labels, cloud)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), labels * keep_mask)
    write_point_labels(
        tmp_path / "out.bin", replace(point_labels, names=dict.fromkeys(labels.tolist(), "chair")), cloud
    )
    assert (tmp_path / "out.bin").stat().st_size == 597
    np.savetxt(tmp_path / "in.txt", labels[1:], "%d")
    with pytest.raises(PointmendError, match="599 labels, but the cloud has 600"):
        read_point_labels(tmp_path / "in.txt", cloud)


@pytest.mark.parametrize("file_format", ["ply", "pcd", "las", "xyz", "npz"])
def test_fields_stay_aligned_with_points(tmp_path, file_format):
    table = np.column_stack([POINTS, np.arange(600), 1.7e9 + np.arange(600) / 1000])
    table[5, 0] = np.nan
    np.savetxt(tmp_path / "a.csv", table, "%.6f", ",", header="x,y,z,label,Time (s)", comments="")
    subset = read_scan(tmp_path / "a.csv").select_points(np.array([9, 4, 5]))
    write_geometry(tmp_path / f"b.{file_format}", replace(subset, points=np.vstack([subset.points, POINTS[:1]])))
    fields = {name.lower(): values for name, values in read_scan(tmp_path / f"b.{file_format}").fields.items()}
    assert fields["label"].tolist() == [10, 4, 6, 0]
    np.testing.assert_allclose(fields["time_s"][:3], table[[10, 4, 6], 4], rtol=0, atol=1e-6)


@pytest.mark.parametrize("suffix", ["las", "laz"])
@pytest.mark.parametrize("point_format", [1, 6])
def test_las_preserves_fields_and_flags_generated_points(tmp_path, point_format, suffix):
    las, indices = laspy.create(point_format=point_format, file_version="1.4"), np.arange(600)
    las.add_extra_dim(laspy.ExtraBytesParams("range", "f4"))
    las.header.global_encoding.gps_time_type = laspy.header.GpsTimeType.STANDARD
    las.x, las.y, las.z = POINTS.T
    fields = {
        "classification": indices % 19,
        "gps_time": 3e8 + indices / 7,
        "point_source_id": indices,
        "range": indices / 4,
    }
    fields |= {
        "key_point": indices % 2,
        "return_number": indices % 3 + 1,
        "user_data": indices % 99,
        "synthetic": indices == 1,
    }
    for name, values in (fields | {"withheld": indices % 10 == 0}).items():
        las[name] = values
    las["scan_angle" if point_format == 6 else "scan_angle_rank"] = np.full(600, -2000 if point_format == 6 else -12)
    las.write(tmp_path / f"a.{suffix}")
    cloud, keep_mask = read_scan(tmp_path / f"a.{suffix}"), indices % 10 != 0
    assert cloud.notes == ("dropped 60 rows marked Withheld",)
    write_geometry(tmp_path / "b.las", replace(cloud, points=np.vstack([cloud.points, POINTS[:5]])))
    loaded = laspy.read(tmp_path / "b.las")
    for name, values in fields.items():
        np.testing.assert_array_equal(np.array(loaded[name])[:540], values[keep_mask], name)
    assert np.all(loaded.synthetic[540:])
    assert np.all(loaded.return_number[540:] == 1)
    assert not np.any(loaded.withheld)
    assert loaded.scan_angle[0] == -2000
    assert loaded.header.global_encoding.gps_time_type == 1
    write_geometry(tmp_path / "raw.las", cloud.with_points(POINTS))
    assert np.all(laspy.read(tmp_path / "raw.las").synthetic)
