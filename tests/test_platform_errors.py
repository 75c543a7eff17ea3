"""Recovery from per-scan system errors and from platform limitations."""

import io
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import PureWindowsPath

import numba.core.caching
import numpy as np
import pytest
import torch

import pointmend
from pointmend.errors import PointmendError
from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.learning.adaptation import adapt_model
from pointmend.learning.methods.rescan.config import RescanConfig
from pointmend.learning.runs.events import Finished, Notice
from pointmend.networks import devices
from pointmend.networks.files import save_model
from pointmend.project.store import make_sqlite_uri
from pointmend_app.cli.common import process_items
from pointmend_app.cli.main import run_cli

MINIMAL_CONFIG = RescanConfig(steps=1, batch_size=2, checkpoints=1)
FAILURES = {
    "numpy": lambda: np.empty(2**58),
    "torch": lambda: torch.empty(2**58),
    "name": lambda: os.stat("x" * 5000),  # noqa: PTH116
}


def test_batch_continues_after_memory_and_os_errors(capsys):
    completed = []
    tasks = FAILURES | {"good": lambda: completed.append(1)}
    assert process_items(list(tasks), lambda name: tasks[name](), "") == 1
    assert completed
    numpy, tensor, _ = capsys.readouterr().err.splitlines()
    assert "numpy: there is not enough memory" in numpy
    assert "torch: there is not enough memory" in tensor


def test_run_continues_after_memory_and_os_errors(tiny_model, sample_scans, tmp_path):
    events = list(adapt_model([*FAILURES.values(), sample_scans[0]], tmp_path, MINIMAL_CONFIG, model=tiny_model))
    assert sum(isinstance(event, Notice) and event.failure for event in events) == 3
    assert isinstance(events[-1], Finished)


def test_unencodable_name_is_escaped_on_stdout(tiny_model, sample_scans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pointmend.write("scans/krzesło/a.ply", sample_scans[0].cloud)
    save_model(tiny_model, tmp_path / "tiny")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "cp1252", write_through=True))
    assert run_cli(["adapt", "scans", "-o", "run", "--model=tiny", "--steps=1", "--set=batch_size=2"]) == 0
    assert b"krzes\\u0142o" in output.getvalue()


def test_kernels_run_without_writable_cache(monkeypatch):
    def raise_permission_error(_):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", raise_permission_error)
    assert compile_kernel(lambda value: value + 1)(1) == 2


def test_sqlite_uri_handles_unc_paths_and_special_characters(tmp_path):
    assert make_sqlite_uri(PureWindowsPath(r"\\nas\scans\my project")) == "file:////nas/scans/my%20project"
    assert make_sqlite_uri(PureWindowsPath(r"C:\scans")) == "file:///C:/scans"
    with closing(sqlite3.connect(make_sqlite_uri(tmp_path / "a?b#c"), uri=True)):
        assert (tmp_path / "a?b#c").exists()


@pytest.fixture
def mock_device_type(monkeypatch):
    """A function that sets the detected device type."""

    def clear_caches():
        devices.get_gpu_error.cache_clear()
        devices._get_default_device.cache_clear()

    yield lambda name: (monkeypatch.setattr(devices, "_detect_device_type", lambda: name), clear_caches())
    clear_caches()


def test_unsupported_gpu_falls_back_to_cpu_with_notice(
    mock_device_type, tiny_model, sample_scans, tmp_path, monkeypatch
):
    ones = torch.ones

    def mock_ones(*size, **options):
        if options.get("device") == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore")
        return ones(*size, **options)

    mock_device_type("cuda")
    monkeypatch.setattr(torch, "ones", mock_ones)
    started, notice, *_ = adapt_model(sample_scans[:1], tmp_path, MINIMAL_CONFIG, model=tiny_model)
    assert started.device == "cpu"
    assert notice.message.startswith("Using the CPU")
    assert "no kernel image" in notice.message
    assert list(devices.list_devices()) == ["cpu"]
    with pytest.raises(PointmendError, match="no kernel image"):
        devices.select_device("cuda")


def test_threadsafe_device_is_never_mps(monkeypatch):
    monkeypatch.setattr(devices, "list_devices", lambda: {"mps:0": "Apple GPU", "cpu": "CPU"})
    assert {devices.select_threadsafe_device(name) for name in ("auto", "mps:0", "cuda:1")} == {"cpu"}


def test_import_does_not_modify_environment():
    program = "import os; before = dict(os.environ); import pointmend; assert os.environ == before"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("THP")}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)
