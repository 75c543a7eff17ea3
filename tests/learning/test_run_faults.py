"""Runs that are stopped, damaged, or started from a model with templates."""

import json
import os
import shutil
import signal
import threading
from dataclasses import replace

import numpy as np
import pytest

import pointmend
from pointmend.completion.instance_fusion.grouping import make_oriented_cloud
from pointmend.completion.preprocessing.normalisation import preprocess_scan
from pointmend.errors import PointmendError
from pointmend.learning.adaptation import adapt_model
from pointmend.learning.methods.rescan.config import RescanConfig
from pointmend.learning.methods.sfda import Sfda, SfdaConfig
from pointmend.learning.runs.control import RunControl
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.events import Finished, Started
from pointmend.networks.adaptation_state import AdaptationState, Template
from pointmend.networks.files import load_model, save_model
from pointmend.workers import WorkerPool, load_result
from pointmend_app.cli.main import run_cli

OPTIONS = ["--model=tiny", "--steps=2", "--set=batch_size=2", "--set=checkpoints=1"]
ADAPT = ["adapt", "scans", "-o", "run", "--method=sfda", *OPTIONS]
RESUME = ["adapt", "-o", "run", "--resume"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, sample_scans, tiny_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(tiny_model, tmp_path / "tiny")
    pointmend.write("scans/chair/0.ply", sample_scans[0].cloud)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.*") if not path.name.startswith(".")}


def test_damaged_run_is_refused_and_left_unchanged(tmp_path, capsys):
    assert not run_cli(ADAPT)
    metadata = json.loads((tmp_path / "run/run.json").read_text())
    shutil.move("run", "intact")
    state = (tmp_path / "intact/state.safetensors").read_bytes()
    invalid_fields = [{"settings": None}, {"trained": 5}, {"scored": [5]}, {"inputs": {"data": 5}}, {"format": "3"}]
    cases = [
        ("state.safetensors", None, "is missing"),
        ("state.safetensors", state[:-1] + bytes([state[-1] ^ 1]), "is damaged"),
        ("events.jsonl", None, "is missing"),
        ("events.jsonl", b"", "is damaged"),
        ("events.jsonl", b'{"event": "Notice", "step": "0", "message": ""}\n', "is damaged"),
        *(("run.json", json.dumps(metadata | fields).encode(), "is damaged") for fields in invalid_fields),
    ]
    for name, content, message in cases:
        shutil.copytree("intact", "run", dirs_exist_ok=True)
        path = tmp_path / "run" / name
        path.unlink() if content is None else path.write_bytes(content)
        before = read_files(tmp_path / "run")
        assert run_cli(RESUME) == 1
        assert f"{name}: {message}" in capsys.readouterr().err
        assert read_files(tmp_path / "run") == before
        if name == "events.jsonl":
            with pytest.raises(PointmendError, match=message):
                pointmend.load_model("run")


@posix_only
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_the_run_resumably(monkeypatch, signal_number):
    with monkeypatch.context() as patch:
        patch.setattr(Sfda, "finish_step", lambda *_: signal.raise_signal(signal_number))
        assert not run_cli(ADAPT)
    assert Run("run").read_events()[-1].stopped
    assert not run_cli(RESUME)
    assert [event.step for event in Run("run").read_events() if isinstance(event, Started)] == [0, 1]


@posix_only
def test_signal_interrupts_preparation(tmp_path, monkeypatch):
    def prepare_method(*_):
        signal.raise_signal(signal.SIGTERM)
        pytest.fail("the preparation continued")

    monkeypatch.setattr(Sfda, "__init__", prepare_method)
    assert run_cli(ADAPT) == 130
    assert not (tmp_path / "run").exists()


def test_stop_from_another_thread_interrupts_preparation(sample_scans, tiny_model, tmp_path, monkeypatch):
    control = RunControl()

    def prepare_method(*_):
        threading.Thread(target=control.stop).start()
        for _ in range(3000):
            threading.Event().wait(0.01)
        pytest.fail("the preparation continued")

    monkeypatch.setattr(Sfda, "__init__", prepare_method)
    assert not list(adapt_model(sample_scans[:1], tmp_path / "run", SfdaConfig(), model=tiny_model, control=control))


def test_run_stopped_before_the_source_is_scored_resumes(sample_scans, tiny_model, tmp_path):
    control, config = RunControl(), SfdaConfig(steps=1, batch_size=2)
    for event in adapt_model(sample_scans[:1], tmp_path / "run", config, model=tiny_model, control=control):
        control.stop()
        assert isinstance(event, Started | Finished)
    assert list(adapt_model(sample_scans[:1], tmp_path / "run", resume=True))[-1].step == 1


@posix_only
def test_workers_block_sigint_from_their_start():
    pool = WorkerPool(signal.pthread_sigmask, 1)
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
    assert signal.SIGINT in load_result(pool.submit_call(signal.SIG_BLOCK, []))
    pool.close()


@pytest.mark.parametrize("config_type", [RescanConfig, SfdaConfig])
def test_twins_false_drops_inherited_templates(sample_scans, tiny_model, tmp_path, config_type):
    surface = make_oriented_cloud(preprocess_scan(sample_scans[1]).observation)
    fill, member_indices = np.zeros((1, 3), np.float32), np.zeros(len(surface.points), np.int32)
    template = Template("chair", ("private",), surface, member_indices, fill, fill[:, 0])
    model = replace(tiny_model, measured=AdaptationState((template,)))
    list(adapt_model(sample_scans[:1], tmp_path / "run", config_type(steps=1, batch_size=2, twins=False), model=model))
    assert [load_model(path).measured.templates for path in (tmp_path / "run/models").iterdir()] == [(), ()]


def test_resuming_with_another_preset_is_refused(capsys):
    assert not run_cli(ADAPT)
    assert run_cli([*RESUME, "--preset=paper"]) == 1
    assert "the preset paper has" in capsys.readouterr().err
    with pytest.raises(PointmendError, match="the preset paper has"):
        pointmend.adapt(run="run", resume=True, preset="paper")


def test_study_marks_diverged_and_lost_runs(tmp_path, capsys):
    methods = ["--method=sfda,learning_rate=1e30", "--method=sfda"]
    assert run_cli(["study", "scans", "-o", "study", "--seeds=1", "--checkpoint=last", *methods, *OPTIONS]) == 1
    [log_path] = tmp_path.glob("study/runs/2-*/events.jsonl")
    log_path.write_bytes(bytes(50) + log_path.read_bytes()[50:])
    capsys.readouterr()
    assert run_cli(["study", "-o", "study", "--resume"]) == 1
    assert "diverged" in capsys.readouterr().err
    for name in ("table.csv", "table.tex", "table.html"):
        text = (tmp_path / "study" / name).read_text("utf-8")
        assert "diverged" in text
        assert "lost" in text
