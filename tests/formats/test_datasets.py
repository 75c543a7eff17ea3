"""Each research dataset, on a small replica of its layout."""

import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import trimesh

from pointmend.errors import PointmendError
from pointmend.formats.collection import describe_unpaired, find_scans
from pointmend.formats.writing import write_geometry
from pointmend.geometry.cloud import Cloud


def write_tagged_cloud(path, tag):
    """Write a cloud whose first x coordinate is `tag`."""
    write_geometry(path, Cloud(np.array([[tag, 2, 3], [0, 0, 0]], np.float32)))


def summarise_entries(entries):
    assert all(entry.aligned and entry.name.startswith(f"{entry.category}/") for entry in entries)
    return [(entry.name, entry.load_cloud().world[0, 0], entry.load_truth().world[0, 0]) for entry in entries]


def test_crn_rows_are_paired_with_truth(tmp_path):
    for name, labels in (("train_data.h5", [0]), ("test_data.h5", [3, 7])):
        with h5py.File(tmp_path / name, "w") as file:
            tags = np.array(labels, np.float32)[:, None, None] + np.zeros((16, 3))
            file.update(incomplete_pcds=tags, complete_pcds=tags + 10, labels=labels)
    test = [("chair/test/00000", 3, 13), ("watercraft/test/00001", 7, 17)]
    assert (
        summarise_entries(find_scans(tmp_path / "test_data.h5"))
        == summarise_entries(find_scans(tmp_path, split="test"))
        == test
    )
    assert summarise_entries(find_scans(tmp_path)) == [("plane/train/00000", 0, 10), *test]

    write_tagged_cloud(tmp_path / "results/chair/test/00000.ply", 5)
    [result] = find_scans(tmp_path / "results", tmp_path / "test_data.h5")
    assert result.load_truth().world[0, 0] == 13
    assert describe_unpaired([result], tmp_path / "test_data.h5") == [
        f"{tmp_path / 'test_data.h5'} row 1: is the truth of no scan"
    ]


def test_non_crn_hdf5_file_is_rejected(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = np.zeros(3)
    with pytest.raises(PointmendError, match="no CRN dataset"):
        find_scans(tmp_path / "a.h5")


@pytest.mark.parametrize("root", ["3D_FUTURE_Completion", "ModelNet40_Completion", "renamed"])
def test_optde_layout_is_paired_by_name(tmp_path, root):
    for tag, stem in enumerate(["table/test/t_1_0", "table/test/t_1_1", "table/train/t_2_0"]):
        write_tagged_cloud(tmp_path / root / f"{stem}_partial.npy", tag)
        write_tagged_cloud(tmp_path / root / f"{stem}_complete.npy", tag + 10)
    write_tagged_cloud(tmp_path / root / "table/test/t_0_0_complete.npy", 99)
    test = [("table/test/t_1_0", 0, 10), ("table/test/t_1_1", 1, 11)]
    assert summarise_entries(find_scans(tmp_path / root, split="test")) == test
    assert summarise_entries(find_scans(tmp_path / root / "table/test")) == test
    assert len(find_scans(tmp_path / root)) == 3


@pytest.mark.parametrize(
    ("root", "category"), [("scannet_v2_chairs_aligned", "chair"), ("MatterPort_v1_table_Yup_aligned", "table")]
)
def test_pcl2pcl_mesh_bounds_extend_to_floor(tmp_path, root, category):
    root = tmp_path / root
    (root / "point_cloud").mkdir(parents=True)
    for name in "ab":
        trimesh.creation.box(bounds=[[5, 1, 0], [7, 3, 6]]).export(root / "point_cloud" / f"{name}.ply")
    (root / "point_cloud_test_split.pickle").write_bytes(pickle.dumps(["b.ply"]))
    (root / "point_cloud_test_cache_2048.pickle").write_bytes(b"never read")
    [entry] = find_scans(root, split="test")
    assert [entry] == find_scans(root / "point_cloud_test_split.pickle")
    assert [(item.name[-1], item.held_out) for item in find_scans(root)] == [("a", False), ("b", True)]
    assert (entry.name, entry.aligned, entry.load_truth()) == (f"{category}/b", True, None)
    points = entry.load_cloud().world  # the bounding box, extended to the floor, is 2 × 3 × 6, with diagonal 7
    np.testing.assert_allclose(
        [points.min(axis=0) * 7, points.max(axis=0) * 7], [[-3, -0.5, -1], [3, 1.5, 1]], atol=1e-5
    )
    assert len(points) == 20_480


def test_split_pickle_with_globals_is_rejected(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "point_cloud_train_split.pickle").write_bytes(pickle.dumps([FileCreator()]))
    with pytest.raises(PointmendError, match="would run"):
        find_scans(tmp_path, split="train")
    assert not (tmp_path / "ran").exists()


def test_pcl2pcl_kitti_is_rotated_to_face_x(tmp_path):
    root = tmp_path / "KITTI_frustum_data_for_pcl2pcl"
    write_tagged_cloud(root / "point_cloud_train/0.ply", 0)
    write_tagged_cloud(root / "point_cloud_val/0.ply", 1)
    [entry] = find_scans(root, split="test")
    assert (entry.name, entry.load_cloud().world[0].tolist()) == ("car/val/0", [-3, 2, 1])
    assert find_scans(root / "point_cloud_val") == [entry]


def test_pcn_kitti_is_normalised_by_its_box(tmp_path):
    # A car of length 4 that faces +y, centred on (10, 20, 1).
    footprint = [(9, 18), (11, 18), (11, 22), (9, 22)]
    (tmp_path / "bboxes").mkdir()
    np.savetxt(tmp_path / "bboxes/frame_0_car_1.txt", [(x, y, z) for z in (0, 2) for x, y in footprint])
    write_geometry(tmp_path / "cars/frame_0_car_1.pcd", Cloud.from_world([[10, 22, 1], [10, 20, 2], [9, 20, 1]]))
    [entry] = find_scans(tmp_path)
    assert (entry.name, entry.aligned) == ("car/frame_0_car_1", True)
    np.testing.assert_allclose(entry.load_cloud().world, [[0.5, 0, 0], [0, 0.25, 0], [0, 0, 0.25]], atol=1e-6)


def test_pcn_views_are_paired_with_truth(tmp_path):
    (tmp_path / "PCN.json").write_text(json.dumps([{"taxonomy_id": "02818832", "taxonomy_name": "bed"}]))
    for split, taxonomy_id, views in (("train", "02691156", 2), ("test", "02818832", 1)):
        write_tagged_cloud(tmp_path / split / "complete" / taxonomy_id / "m.pcd", 10)
        for view in range(views):
            write_tagged_cloud(tmp_path / split / "partial" / taxonomy_id / "m" / f"0{view}.pcd", view)
    train = [("plane/train/m_00", 0, 10), ("plane/train/m_01", 1, 10)]
    assert summarise_entries(find_scans(tmp_path / "PCN.json")) == [*train, ("bed/test/m_00", 0, 10)]
    assert (
        summarise_entries(find_scans(tmp_path / "train"))
        == summarise_entries(find_scans(tmp_path, split="train"))
        == train
    )
    assert summarise_entries(find_scans(tmp_path / "train/partial/02691156/m/01.pcd")) == train[1:]


def test_scansalon_is_paired_by_sorted_order(tmp_path):
    for tag in (1, 2):
        write_tagged_cloud(tmp_path / f"partials/desk/scan{tag}.ply", tag)
        write_tagged_cloud(tmp_path / f"gts/desk/model{tag}.ply", tag + 10)
    assert summarise_entries(find_scans(tmp_path)) == [("table/scan1", 1, 11), ("table/scan2", 2, 12)]
    assert summarise_entries(find_scans(tmp_path / "partials/desk/scan2.ply")) == [("table/scan2", 2, 12)]


def test_dataset_test_split_is_held_out_unless_requested(tmp_path):
    for split in ("train", "test"):
        for part in ("partial", "complete"):
            write_tagged_cloud(tmp_path / f"chair/{split}/m_0_{part}.npy", 1)
    assert [(item.name, item.held_out) for item in find_scans(tmp_path)] == [
        ("chair/train/m_0", False),
        ("chair/test/m_0", True),
    ]
    assert not find_scans(tmp_path, split="test")[0].held_out
    assert not find_scans(tmp_path / "chair/test")[0].held_out
