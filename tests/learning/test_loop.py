import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pointmend.errors import PointmendError
from pointmend.inference.model_set import open_model
from pointmend.learning.adaptation import adapt_model
from pointmend.learning.methods.rescan.config import RescanConfig
from pointmend.learning.methods.rescan.method import Rescan
from pointmend.learning.methods.supervised import SupervisedConfig
from pointmend.learning.runs.control import RunControl
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.events import Checkpoint, Finished, Notice, Step
from pointmend.learning.training import train_model
from pointmend.networks.files import save_model

FAST_SETTINGS = {"steps": 4, "batch_size": 2, "checkpoints": 2, "device": "cpu"}


@pytest.fixture
def scans(sample_scans):
    return [replace(scan, truth=None) for scan in sample_scans]


@pytest.fixture(params=["supervised", "rescan"])
def start_run(request, tiny_model, scans):
    if request.param == "supervised":
        return lambda directory, **options: train_model(
            None, directory, SupervisedConfig(**FAST_SETTINGS), model=tiny_model, **options
        )
    return lambda directory, **options: adapt_model(
        scans, directory, RescanConfig(**FAST_SETTINGS), model=tiny_model, **options
    )


def has_equal_weights(first, second, step):
    actual, expected = (load_file(Run(directory).get_model_path(step)) for directory in (first, second))
    return all(torch.equal(actual[key], expected[key]) for key in actual)


def read_steps(directory):
    return [event.step for event in Run(directory).read_events() if isinstance(event, Step)]


def test_training_lowers_the_loss(tiny_model, tmp_path):
    events = list(
        train_model(None, tmp_path, SupervisedConfig(steps=60, batch_size=8, checkpoints=1), model=tiny_model)
    )
    losses = [sum(event.losses.values()) for event in events if isinstance(event, Step)]
    assert np.mean(losses[-10:]) < 0.85 * np.mean(losses[:10])
    assert Run(tmp_path).read_events() == events


@pytest.mark.parametrize("keep_best", [True, False])
def test_stopped_run_resumes_to_identical_weights(start_run, tmp_path, keep_best):
    list(start_run(tmp_path / "whole"))
    control = RunControl()
    for event in start_run(tmp_path / "parts", control=control):
        if isinstance(event, Step) and event.step == 3:
            control.stop(keep_best=keep_best)
    assert event.stopped
    assert Run(tmp_path / "parts").get_model_path(3).exists() is keep_best
    assert not list(start_run(tmp_path / "parts", resume=True))[-1].stopped
    assert has_equal_weights(tmp_path / "whole", tmp_path / "parts", 4)
    assert read_steps(tmp_path / "parts") == [1, 2, 3, 4]


@pytest.mark.parametrize("event_count", range(1, 9))
def test_run_interrupted_after_any_event_resumes(tiny_model, scans, tmp_path, event_count):
    def start_run(directory, **options):
        return adapt_model(scans[:1], directory, RescanConfig(**FAST_SETTINGS), model=tiny_model, **options)

    events = start_run(tmp_path)
    for _ in range(event_count):
        next(events)
    events.close()
    with (tmp_path / "events.jsonl").open("ab") as file:
        file.write(b'{"event": "St')
    list(start_run(tmp_path, resume=True))
    assert read_steps(tmp_path) == [1, 2, 3, 4]
    assert [checkpoint.step for checkpoint in Run(tmp_path).read_checkpoints()] == [0, 1, 2, 4]


def test_process_killed_at_random_times_resumes_to_identical_weights(tiny_model, tmp_path):
    save_model(tiny_model, tmp_path / "tiny")
    settings = {"steps": 24, "batch_size": 1, "checkpoints": 24, "device": "cpu"}
    command = [
        sys.executable,
        "-u",
        "-m",
        "pointmend_app",
        "train",
        "-o",
        tmp_path / "killed",
        "--model",
        tmp_path / "tiny",
    ]
    command += [f"--set={name}={value}" for name, value in settings.items()]
    for attempt, delay in enumerate(np.random.default_rng(0).uniform(0, 0.2, 2)):
        with subprocess.Popen(command + ["--resume"] * attempt, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline()
            assert process.stdout.readline()
            time.sleep(delay)
            process.kill()
        assert open_model(tmp_path / "killed").get_single_model().frame == "scan"
    list(train_model(None, tmp_path / "killed", resume=True))
    list(train_model(None, tmp_path / "whole", SupervisedConfig(**settings), model=tiny_model))
    assert has_equal_weights(tmp_path / "killed", tmp_path / "whole", 24)
    assert read_steps(tmp_path / "killed") == list(range(1, 25))


def test_run_cannot_be_overwritten_or_written_concurrently(start_run, tmp_path):
    events = start_run(tmp_path)
    next(events)
    with pytest.raises(PointmendError, match="already holds a run"):
        next(start_run(tmp_path))
    with pytest.raises(PointmendError, match="already going"):
        next(start_run(tmp_path, resume=True))
    assert isinstance(list(events)[-1], Finished)


def test_newer_run_format_raises(start_run, tmp_path):
    list(start_run(tmp_path))
    (tmp_path / "run.json").write_text((tmp_path / "run.json").read_text().replace('"format": 3', '"format": 4'))
    with pytest.raises(PointmendError, match="newer Pointmend"):
        open_model(tmp_path)


def test_non_finite_loss_keeps_last_valid_checkpoint(tiny_model, scans, tmp_path, monkeypatch):
    compute_losses = Rescan.compute_losses

    def compute_nan_losses(self, context):
        result = compute_losses(self, context)
        return result._replace(
            terms={name: term * (np.nan if context.step == 3 else 1) for name, term in result.terms.items()}
        )

    monkeypatch.setattr(Rescan, "compute_losses", compute_nan_losses)
    events = list(adapt_model(scans, tmp_path, RescanConfig(**FAST_SETTINGS, keep="last"), model=tiny_model))
    assert events[-2].failure
    assert events[-1].diverged
    assert Run(tmp_path).read_selected_steps() == {"chair": 2, "table": 2}
    assert np.isfinite(open_model(tmp_path).complete_scan(scans[0]).cloud.points).all()


def test_out_of_memory_halves_batch_size(tiny_model, scans, tmp_path, monkeypatch):
    compute_losses = Rescan.compute_losses

    def exhaust_memory(self, context):
        return compute_losses(self, context) if context.batch_size <= 2 else torch.empty(2**58)

    monkeypatch.setattr(Rescan, "compute_losses", exhaust_memory)
    events = list(adapt_model(scans, tmp_path, RescanConfig(**FAST_SETTINGS | {"batch_size": 8}), model=tiny_model))
    assert [event.message[-2] for event in events if isinstance(event, Notice)] == ["4", "2"]
    assert read_steps(tmp_path) == [1, 2, 3, 4]


def test_full_disk_keeps_last_valid_state(start_run, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    with pytest.raises(PointmendError, match="No space left"):
        for event in start_run(tmp_path):
            if isinstance(event, Step) and event.step == 3:
                monkeypatch.setattr("os.fsync", raise_disk_full)
    monkeypatch.undo()
    run = Run(tmp_path)
    saved = (0, 1, 2) if run.metadata.method == "rescan" else (0, 2)
    assert sorted((tmp_path / "models").iterdir()) == [run.get_model_path(step) for step in saved]
    list(start_run(tmp_path, resume=True))
    assert read_steps(tmp_path) == [1, 2, 3, 4]


def test_ground_truth_is_reported_but_does_not_affect_training(tiny_model, sample_scans, scans, tmp_path):
    with_truth, without_truth = (
        [
            event
            for event in adapt_model(inputs[:2], tmp_path / name, RescanConfig(**FAST_SETTINGS), model=tiny_model)
            if isinstance(event, Checkpoint)
        ]
        for name, inputs in (("shown", sample_scans), ("blind", scans))
    )
    assert with_truth[-1].true_errors["chair"] > 0
    assert not without_truth[-1].true_errors
    assert [(event.scores, event.chosen) for event in with_truth] == [
        (event.scores, event.chosen) for event in without_truth
    ]
    assert has_equal_weights(tmp_path / "shown", tmp_path / "blind", 4)


def test_model_set_returns_selected_checkpoint_per_category(tiny_model, scans, tmp_path):
    list(adapt_model(scans[:3], tmp_path, RescanConfig(**FAST_SETTINGS, keep="last"), model=tiny_model))
    models, run = open_model(tmp_path), Run(tmp_path)
    names = [models.get_model(category).name for category in ("chair", "Chairs", "table")]
    assert names == [str(run.get_model_path(step)) for step in (4, 4, 0)]


@pytest.mark.parametrize("settings", [{"minutes": -1}, {"steps": 1.5}, {"keep": "some"}, {"seed": "1"}, {"sped": 1}])
def test_invalid_setting_error_names_the_setting(settings):
    with pytest.raises(PointmendError, match=next(iter(settings))):
        RescanConfig.from_settings(**settings)
