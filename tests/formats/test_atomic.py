import subprocess
import sys
import tempfile

from pointmend.atomic import make_temporary_directory, remove_stale_files, write_atomically

CRASH_SCRIPT = """
import os, sys
from pathlib import Path
from pointmend.atomic import make_temporary_directory, write_atomically
with make_temporary_directory() as directory, write_atomically(Path(sys.argv[1])) as temporary_path:
    (directory / "batch").touch(), temporary_path.write_text("half")
    os._exit(9)
"""


def test_stale_temporary_files_are_removed_and_active_ones_preserved(tmp_path, monkeypatch):
    output_directory, temporary_directory = tmp_path / "out", tmp_path / "tmp"
    temporary_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    with write_atomically(output_directory / "live.ply") as temporary_path, make_temporary_directory() as directory:
        temporary_path.write_text("whole")
        subprocess.run([sys.executable, "-c", CRASH_SCRIPT, output_directory / "dead.ply"], check=False)
        assert len(list(output_directory.glob("*.ply"))) == 2
        remove_stale_files(output_directory)
        remove_stale_files(temporary_directory)
        assert list(output_directory.glob("*.ply")) == [temporary_path]
        assert directory.is_dir()
    assert [path.name for path in output_directory.iterdir()] == ["live.ply"]
    assert not list(temporary_directory.iterdir())


def test_first_write_to_directory_removes_stale_files(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    subprocess.run([sys.executable, "-c", CRASH_SCRIPT, tmp_path / "dead.ply"], check=False)
    with write_atomically(tmp_path / "live.ply") as temporary_path:
        temporary_path.touch()
    assert [path.name for path in tmp_path.iterdir()] == ["live.ply"]
