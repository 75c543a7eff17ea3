import os
import runpy
import signal
import subprocess
import sys
import tomllib
import venv
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "packaging" / "bootstrap.py"
# Needs longer to stop than the 0.25 s after which `subprocess.call` kills an interrupted child.
SLOW_PROGRAM = """
import signal, sys, time
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: (time.sleep(0.4), print("saved"), sys.exit(7)))
time.sleep(0.1)
print("ready", flush=True)
time.sleep(60)
"""


@pytest.fixture
def bootstrap(tmp_path):
    """The script's globals, with `tmp_path` as the checkout and a mock for `run_command`."""
    (tmp_path / "pyproject.toml").touch()
    namespace = runpy.run_path(str(SCRIPT))["run_app"].__globals__
    namespace.update(ROOT=tmp_path, run_command=Mock(return_value=True))
    return namespace


def list_commands(bootstrap):
    return [" ".join(map(str, call.args)) for call in bootstrap["run_command"].call_args_list]


def mock_environment(bootstrap, torch_version):
    (directory := bootstrap["ROOT"] / ".venv").mkdir()
    bootstrap.update(
        find_environment=lambda: directory,
        ensure_pip=Mock(),
        check_platform=lambda: "",
        get_torch_version=lambda _: torch_version,
    )
    return directory


@pytest.mark.parametrize(("previous_pin", "is_preserved"), [(None, True), ("2.11.0", True), ("2.12.0+cu126", False)])
def test_pin_replaces_only_bootstrap_installed_torch(bootstrap, previous_pin, is_preserved):
    directory = mock_environment(bootstrap, "2.12.0+cu126")
    if previous_pin:
        (directory / "pinned-torch").write_text(previous_pin)
    bootstrap["ensure_environment"]("e57")
    constraints = (directory / "constraints.txt").read_text().splitlines()
    assert f"--constraint {directory / 'constraints.txt'}" in list_commands(bootstrap)[-1]
    assert ("torch==2.12.0+cu126" in constraints) is is_preserved
    assert len(constraints) > 50


@pytest.mark.parametrize(
    ("system", "has_gpu", "torch_version", "expects_cuda"),
    [
        ("win32", True, "", True),
        ("win32", False, "", False),
        ("win32", True, "2.12.0", False),
        ("linux", True, "", False),
    ],
)
def test_windows_with_nvidia_gpu_gets_cuda_build(bootstrap, system, has_gpu, torch_version, expects_cuda):
    mock_environment(bootstrap, torch_version)
    bootstrap.update(sys=SimpleNamespace(platform=system), shutil=SimpleNamespace(which=lambda _: has_gpu))
    bootstrap["ensure_environment"]("e57")
    assert ("--index-url https://download.pytorch.org/whl/cu" in list_commands(bootstrap)[0]) is expects_cuda


@pytest.mark.parametrize(
    ("installed", "expected_command"),
    [("python9.9", "python9.9 -m venv"), ("py", "py -9.9 -m venv"), (None, "uv venv --no-project --python 9.9")],
)
def test_required_python_is_found_or_downloaded(bootstrap, tmp_path, installed, expected_command):
    bootstrap.update(PYTHON="9.9", has_required_version=lambda program, *_: program == installed)
    assert bootstrap["create_environment"](tmp_path / ".venv")
    assert list_commands(bootstrap)[-1].endswith(f"{expected_command} {tmp_path / '.venv'}")


def test_failed_download_exits_with_one_line(bootstrap, tmp_path):
    bootstrap.update(PYTHON="9.9", has_required_version=lambda *_: False, run_command=Mock(return_value=False))
    with pytest.raises(SystemExit, match=r"Install Python 9\.9"):
        bootstrap["ensure_pip"](tmp_path / ".venv")


def test_existing_environment_is_never_cleared(bootstrap, tmp_path):
    venv.create(directory := tmp_path / ".venv", symlinks=os.name != "nt")
    assert bootstrap["find_environment"]() == directory
    bootstrap["ensure_pip"](directory)
    [command] = list_commands(bootstrap)
    assert "-m ensurepip" in command
    bootstrap["PYTHON"] = "9.9"
    assert bootstrap["find_environment"]() == tmp_path / ".venv-9.9"


@pytest.mark.parametrize(
    ("system", "machine", "glibc", "expected"),
    [
        ("linux", "x86_64", "2.35", ""),
        ("linux", "x86_64", "2.31", "need glibc 2.34 or newer"),
        ("linux", "aarch64", "2.35", "need glibc 2.39 or newer"),
        ("win32", "arm64", "", "need a Python for 64-bit x86"),
        ("win32", "amd64", "", ""),
    ],
)
def test_unsupported_platform_is_reported(bootstrap, system, machine, glibc, expected):
    bootstrap.update(
        sys=SimpleNamespace(platform=system),
        sysconfig=SimpleNamespace(get_platform=lambda: f"win-{machine}"),
        platform=SimpleNamespace(machine=lambda: machine, libc_ver=lambda: ("glibc", glibc)),
    )
    assert bootstrap["check_platform"]() == expected


def test_package_requires_the_pinned_python(bootstrap):
    specifier = SpecifierSet(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"])
    assert list(specifier.filter(f"3.{minor}" for minor in range(10, 20))) == [bootstrap["PYTHON"]]


@pytest.mark.skipif(os.name == "nt", reason="needs process groups")
@pytest.mark.parametrize("call", ["replace_process(*command)", "sys.exit(run_to_completion(command)[0])"])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_program_handles_signal_before_script_exits(call, signal_number):
    script = f"from bootstrap import *; command = [sys.executable, '-c', {SLOW_PROGRAM!r}]; {call}"
    with subprocess.Popen(
        [sys.executable, "-B", "-c", script], cwd=SCRIPT.parent, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        assert process.stdout.readline() == b"ready\n"
        # A terminal signals the process group; `kill` signals only the script.
        (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
        assert process.stdout.read() == b"saved\n"
    assert process.returncode == 7
