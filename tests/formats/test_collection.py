import numpy as np
import pytest

from pointmend.errors import PointmendError
from pointmend.formats.collection import describe_unpaired, find_meshes, find_scans
from pointmend.formats.writing import CLOUD_FORMATS, MESH_FORMATS, write_geometry
from pointmend.geometry.cloud import Mesh


def create_files(directory, *names, text="1 2 3\n4 5 6\n"):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def test_subdirectories_name_categories_and_non_scan_files_are_skipped(tmp_path):
    create_files(tmp_path, "loose.XYZ", "chair/a.1.txt", "chair/day 2/b.ply", "стол/c.csv")
    create_files(
        tmp_path, ".DS_Store", "chair/._a.ply", "__MACOSX/a.ply", ".git/a.bin", "README.txt", "calib/0.txt", "a.jpg"
    )
    create_files(tmp_path, "notes.txt", "chair/list.csv", text="Scanned on 3 May.\nname,size\na,3\n")
    (tmp_path / "chair" / "loop").symlink_to(tmp_path)
    assert [(entry.name, entry.category) for entry in find_scans(tmp_path)] == [
        ("chair/a.1", "chair"),
        ("chair/day 2/b", "chair"),
        ("loose", None),
        ("стол/c", "стол"),
    ]
    assert [entry.name for entry in find_meshes(tmp_path)] == ["chair/day 2/b"]


def test_empty_tables_are_listed(tmp_path):
    create_files(tmp_path, "empty.txt", text="")
    create_files(tmp_path, "bare.csv", text="x,y,z\n")
    assert [entry.name for entry in find_scans(tmp_path)] == ["bare", "empty"]


def test_duplicate_stems_get_unique_names_and_share_truth(tmp_path):
    scans = create_files(tmp_path / "scans", "a.ply", "A.xyz", "a_ply.xyz")
    entries = find_scans(scans, create_files(tmp_path / "truth", "a.xyz"))
    assert {entry.name: entry.truth_path is not None for entry in entries} == {
        "A_xyz": True,
        "a_ply_2": True,
        "a_ply": False,
    }


def test_truth_is_paired_by_name_and_unpaired_files_are_reported(tmp_path):
    scans = create_files(tmp_path / "scans", "chair/a.xyz", "chair/b.xyz", "table/a.xyz")
    truth = create_files(tmp_path / "truth", "table/a.csv", "table/b.csv", "c.csv", text="7 8 9\n")
    entries = find_scans(scans, truth)
    assert [entry.truth_path for entry in entries] == [None, None, truth / "table/a.csv"]
    assert (entries[0].load_truth(), entries[2].load_truth().world.tolist()) == (None, [[7, 8, 9]])
    assert [line.split(": ")[0] for line in describe_unpaired(entries, truth)] == [
        "chair/a",
        "chair/b",
        str(truth / "c.csv"),
        str(truth / "table/b.csv"),
    ]


def test_single_file_pairs_with_truth_in_category_directory(tmp_path):
    create_files(tmp_path, "a.xyz", "truth/chair/a.xyz", "truth/chair/b.xyz")
    assert find_scans(tmp_path / "a.xyz", tmp_path / "truth")[0].truth_path == tmp_path / "truth/chair/a.xyz"
    assert find_scans(tmp_path / "a.xyz", tmp_path / "truth/chair/b.xyz")[0].truth_path.name == "b.xyz"


def test_scans_and_truth_directories_are_paired(tmp_path):
    [entry] = find_scans(create_files(tmp_path, "scans/chair/a.xyz", "truth/chair/a.xyz"))
    assert (entry.name, entry.category, entry.truth_path) == ("chair/a", "chair", tmp_path / "truth/chair/a.xyz")


def test_columns_are_passed_to_reader(tmp_path):
    [entry] = find_scans(create_files(tmp_path, "a.xyz"), columns=["z", "y", "x"])
    assert entry.load_cloud().world[0].tolist() == [3, 2, 1]


def test_missing_scans_or_split_raise(tmp_path):
    with pytest.raises(PointmendError, match="holds no scans"):
        find_scans(create_files(tmp_path, "README.md"))
    with pytest.raises(PointmendError, match="No such file"):
        find_scans(tmp_path / "missing")
    with pytest.raises(PointmendError, match="no dataset with a 'test' split"):
        find_scans(create_files(tmp_path, "a.xyz"), split="test")


@pytest.mark.parametrize("truth", ["truth/chair/a.xyz", "truth/test/chair/a.xyz"])
def test_split_and_truth_directories_are_not_categories(tmp_path, truth):
    create_files(tmp_path, "train/chair/a.xyz", "test/chair/a.xyz", truth)
    assert [(entry.name, entry.category, entry.truth_path, entry.held_out) for entry in find_scans(tmp_path)] == [
        ("train/chair/a", "chair", None, False),
        ("test/chair/a", "chair", tmp_path / truth, True),
    ]
    assert [(entry.name, entry.held_out) for entry in find_scans(tmp_path, split="test")] == [("test/chair/a", False)]


def test_train_directory_among_categories_is_a_category(tmp_path):
    create_files(tmp_path, "train/a.xyz", "car/a.xyz")
    assert [entry.category for entry in find_scans(tmp_path)] == ["car", "train"]


def test_flat_mesh_directory_names_category(tmp_path):
    (tmp_path / "bed").mkdir()
    (tmp_path / "bed/a.obj").touch()
    for path in (tmp_path, tmp_path / "bed"):
        assert [entry.category for entry in find_meshes(path)] == ["bed"]


def test_documentation_filter_matches_only_full_stems(tmp_path):
    create_files(tmp_path, "license_plate.csv", "readme_stand.txt", "LICENSE.txt")
    assert [entry.name for entry in find_scans(tmp_path)] == ["license_plate", "readme_stand"]


def test_output_files_are_excluded_from_scans(tmp_path, utm_cloud):
    create_files(tmp_path, "chair/a.xyz")
    write_geometry(tmp_path / "chair/cut.ply", utm_cloud)
    mesh = Mesh(utm_cloud.points, np.array([[0, 1, 2]]))
    for file_format in CLOUD_FORMATS:
        write_geometry(
            tmp_path / f"out/chair/a.{file_format}",
            utm_cloud,
            fields={"flag": np.ones(40, "u1"), "uncertainty": np.ones(40)},
        )
        write_geometry(tmp_path / f"chair/raw.{file_format}", utm_cloud.with_points(utm_cloud.points))
    for file_format in MESH_FORMATS:
        write_geometry(tmp_path / f"out/chair/mesh.{file_format}", mesh)
    assert [entry.name for entry in find_scans(tmp_path)] == ["chair/a", "chair/cut"]
    assert len(find_scans(tmp_path / "out")) == len(CLOUD_FORMATS) + len(MESH_FORMATS)


@pytest.mark.parametrize("scans", ["scans", "test"])
def test_output_files_do_not_affect_layout_detection_and_can_be_truth(tmp_path, utm_cloud, scans):
    create_files(tmp_path, f"{scans}/chair/a.xyz", "truth/chair/b.xyz")
    for directory in ("out", "truth"):
        write_geometry(tmp_path / directory / "chair/a.ply", utm_cloud.with_points(utm_cloud.points))
    [entry] = find_scans(tmp_path)
    assert (entry.category, entry.truth_path) == ("chair", tmp_path / "truth/chair/a.ply")


@pytest.mark.parametrize("layout", ["chair/{}/a.xyz", "{}/chair/a.xyz"])
def test_test_split_is_held_out_at_any_depth(tmp_path, layout):
    create_files(tmp_path, "other/b.xyz", *map(layout.format, ("Test", "train", "validation")))
    assert {entry.name for entry in find_scans(tmp_path) if not entry.held_out} == {
        "other/b",
        layout.format("train")[:-4],
    }


@pytest.mark.parametrize(("train", "test"), [("Train", "Test"), ("train_set", "test_set"), ("training data", "eval")])
def test_split_name_variants_are_recognised(tmp_path, train, test):
    for directory in (train, test):
        (tmp_path / directory / "chair").mkdir(parents=True)
        (tmp_path / directory / "chair" / "a.xyz").write_text("0 0 1\n")
    actual = [(entry.name, entry.category, entry.held_out) for entry in find_scans(tmp_path)]
    assert actual == [(f"{train}/chair/a", "chair", False), (f"{test}/chair/a", "chair", True)]
