import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh

import pointmend
from pointmend.networks.registry import NETWORKS
from pointmend_app.cli.main import make_parser, run_cli
from pointmend_resources import SAMPLES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def test_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(NETWORKS, "tiny", None)
    namespace = {}
    exec("\n".join(extract_code_blocks("python.md", "python")), namespace)
    assert (tmp_path / "chair.stl").stat().st_size > 10_000
    assert namespace["adapted"].get_single_model().network.name == "tiny"
    assert len(pointmend.complete(namespace["scan"], namespace["adapted"]).raw) == 64 * 8


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """The working directory, with the files that the examples refer to."""
    monkeypatch.chdir(tmp_path)
    for name in ("scans/chair", "meshes/bin", "kitti/velodyne", "kitti/label_2", "kitti/calib"):
        Path(name).mkdir(parents=True)
    shutil.copy(SAMPLES / "chair" / "chair_1.pcd", "scans/chair/office_1.pcd")
    trimesh.creation.cylinder(1, 3).export("meshes/bin/round.ply")
    points = np.random.default_rng(0).random((200, 4), np.float32)
    pointmend.write("room.ply", points[:, :3])
    np.save("room_instances.npy", np.arange(200) % 2)
    points.tofile("kitti/velodyne/0.bin")
    Path("kitti/label_2/0.txt").write_text("Car 0 0 0 0 0 9 9 2 2 4 0 0 0 0")
    Path("kitti/calib/0.txt").write_text("R0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0")
    return tmp_path


def extract_commands(page):
    lines = re.findall(r"^(?:    )?pointmend (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", [page for page in PAGES if extract_commands(page)], ids=lambda page: page.name)
def test_documented_commands_parse_and_run(page, example_directory):
    for argv in extract_commands(page):
        arguments = make_parser().parse_args(argv)
        if Path(argv[1]).exists():
            overrides = ["--steps=1", "--set=batch_size=2", "--set=checkpoints=1"] * hasattr(arguments, "steps")
            assert run_cli(argv + overrides) == 0, argv
            assert argv[0] == "evaluate" or arguments.output.is_file() or any(arguments.output.iterdir())


def test_project_example_runs(example_directory):
    namespace = {}
    exec(*extract_code_blocks("projects.md", "python"), namespace)
    assert namespace["scan"].up == "y"


def extract_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in extract_anchors(target), (name, anchor)


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []
