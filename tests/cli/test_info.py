import json
import subprocess
import sys

from pointmend_app.cli.main import run_cli


def test_json_has_the_counts_and_exact_bounds(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("500000.001,5400000.002,3\nnan,0,0\n590000.004,5400001.005,6\n")
    assert run_cli(["info", str(tmp_path / "a.csv"), "--json"]) == 0
    expected = {
        "points": 2,
        "dropped": 1,
        "faces": 0,
        "min": [500000.001, 5400000.002, 3],
        "max": [590000.004, 5400001.005, 6],
    }
    assert json.loads(capsys.readouterr().out).items() >= expected.items()


def test_ambiguous_columns_give_one_line_error_unless_named(tmp_path, capsys):
    (tmp_path / "a.txt").write_text("2 1.5 2.5 3.5\n2 4.5 5.5 6.5\n")
    assert run_cli(["info", str(tmp_path / "a.txt")]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "a.txt" in line
    assert "--columns" in line
    assert run_cli(["info", str(tmp_path / "a.txt"), "--columns", "label,x,y,z"]) == 0
    assert "max        4.5  5.5  6.5" in capsys.readouterr().out


def test_info_imports_no_heavy_dependency(tmp_path):
    (tmp_path / "a.xyz").write_text("1 2 3\n")
    program = (
        "import sys; from pointmend_app.cli.main import run_cli; run_cli(['info', sys.argv[1]]);"
        "print({'torch', 'PySide6', 'numba', 'scipy', 'trimesh', 'polars'} & set(sys.modules))"
    )
    output = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "a.xyz"], capture_output=True, text=True, check=True
    )
    assert output.stdout.splitlines()[-1] == "set()"
