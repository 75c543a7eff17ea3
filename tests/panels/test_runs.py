import csv
import json
import multiprocessing
import shlex

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtWidgets import QApplication, QInputDialog, QToolButton

from pointmend.learning.runs.directory import Run
from pointmend.networks.files import save_model
from pointmend.networks.published.pcn import PCN
from pointmend_app.cli.main import run_cli
from pointmend_app.panels.dialogs.figure_dialog import FigureDialog
from pointmend_app.panels.dialogs.train_dialog import TrainDialog


@pytest.fixture
def user(user, scans, tiny_model, tmp_path):
    """A `User` with `scans` open and `tiny_model` imported as the source model."""
    save_model(tiny_model, tmp_path / "tiny.safetensors")
    user.trigger_action("panes 1")
    user.open_path(scans)
    user.trigger_action("import model", tmp_path / "tiny.safetensors")
    assert user.panels["adapt"].source.currentText() == "tiny"
    return user


def get_step_numbers(user, key):
    return [event.step for event in user.state.runs.get_log(key).steps]


def click_marker(user, chart, scatter, index):
    x, y = (values[index] for values in scatter.getData())
    QApplication.processEvents()
    user.click_widget(
        chart.plot_widget.viewport(), chart.plot_widget.mapFromScene(chart.plot_item.vb.mapViewToScene(QPointF(x, y)))
    )


def test_run_pause_queue_cancel_and_resume_after_restart(user):
    runs, panel = user.state.runs, user.panels["adapt"]
    panel.form.editors["learning_rate"].setText("fast")
    user.start_run()
    assert "learning_rate must be a number" in user.window.banner.text.text()
    assert not runs.records
    panel.form.editors["learning_rate"].setText("1e-3")
    frame = user.window.grid.frames[0]
    user.select_menu_item(frame.layer_button, "Source model")
    source = user.get_shapes(0)[1].points
    user.select_menu_item(frame.layer_button, "Adapted model")
    user.start_run(steps=5000, checkpoints=1000)
    first = runs.active
    user.wait_until(lambda: user.get_shapes(0) and not np.array_equal(user.get_shapes(0)[1].points, source))
    assert user.window.navigator.best_button.text() == "Latest"
    assert runs.active == first
    user.wait_until(lambda: "steps/s" in panel.controls.status.text() and "left" in panel.controls.status.text())
    user.click_widget(panel.controls.pause_button)
    user.qtbot.wait(300)  # wait for step events already sent by the run's process
    paused_at = len(get_step_numbers(user, first))
    user.start_run(steps=100_000, checkpoints=1, keep="last")
    user.qtbot.wait(200)
    assert len(get_step_numbers(user, first)) <= paused_at + 2
    assert "1 run waiting" in panel.controls.status.text()
    user.click_widget(panel.controls.resume_button)
    user.wait_until(lambda: len(get_step_numbers(user, first)) > paused_at + 3)

    user.click_widget(panel.controls.cancel_button)
    user.wait_until(lambda: runs.active not in (first, None) and get_step_numbers(user, runs.active))
    second, project = runs.active, user.workspace.project
    assert list(runs.records) == [second]
    assert project.get_run_directory(first).exists()

    user.restart_window()
    assert not project.get_run_directory(first).exists()
    user.click_widget(user.window.welcome.recent[0])
    user.wait_until_idle()
    before, controls = len(get_step_numbers(user, second)), user.panels["adapt"].controls
    assert controls.status.text() == f"Stopped at step {before}"
    user.click_widget(controls.resume_button)
    user.wait_until(lambda: len(get_step_numbers(user, second)) > before + 1)
    user.click_widget(controls.stop_button)
    user.wait_for_runs()
    steps = get_step_numbers(user, second)
    assert steps == list(range(1, len(steps) + 1))
    assert Run(project.get_run_directory(second)).read_selected_steps()["chair"] == steps[-1]


def test_window_survives_run_crash_and_resumes_after_project_edits(user):
    runs, controls = user.state.runs, user.panels["adapt"].controls
    user.start_run(steps=100_000)
    key = runs.active
    user.wait_until(lambda: get_step_numbers(user, key))
    [child] = multiprocessing.active_children()
    child.kill()
    user.wait_for_runs()
    assert "ended unexpectedly" in user.window.banner.text.text()
    assert runs.get_status(key) == "Stopped"
    project = user.workspace.project
    user.workspace.push_edit(project.changing("", ["chair/chair1"], up="y", erased=np.arange(50)))
    user.workspace.push_edit(project.make_remove_edit(["table/table1"]))
    user.click_widget(controls.resume_button)
    user.wait_until(lambda: not runs.active or (runs.get_status(key) == "Running" and get_step_numbers(user, key)))
    user.click_widget(controls.stop_button)
    user.wait_for_runs()
    steps = get_step_numbers(user, key)
    assert steps == list(range(1, len(steps) + 1))
    assert runs.get_log(key).finished_event.stopped


def test_device_selection_is_applied_and_persisted(user):
    panel = user.window.raise_dock("adapt")
    assert panel.device.currentText().startswith("Automatic: ")
    panel.device.setCurrentText("CPU")
    assert "on the CPU" in panel.summary.text()
    user.start_run(steps=1)
    user.wait_for_runs()
    [key] = user.state.runs.records
    assert user.state.runs.get_log(key).metadata.settings["device"] == user.state.models.results.device == "cpu"
    user.restart_window()
    assert user.state.runs.device == "cpu"


def test_moved_project_offers_to_resume_active_run_not_queued_run(user, tmp_path):
    user.trigger_action("save as", tmp_path / "project")
    user.start_run(steps=100_000)
    active_key = user.state.runs.active
    user.start_run()
    user.wait_until(lambda: get_step_numbers(user, active_key))
    user.restart_window()
    assert [button.text() for button in user.window.welcome.recent] == ["project"]
    (tmp_path / "elsewhere").mkdir()
    user.trigger_action("open folder", (tmp_path / "project").rename(tmp_path / "elsewhere/moved"))
    controls = user.panels["adapt"].controls
    table = user.window.raise_dock("runs").table
    before = get_step_numbers(user, active_key)
    assert controls.name.text() == "Rescan"
    assert [row[1] for row in table.texts] == ["Not started", "Stopped, 0%"]
    user.click_widget(controls.resume_button)
    assert controls.status.text() == f"Resuming from step {before[-1]}…"
    user.wait_until(lambda: len(get_step_numbers(user, active_key)) > len(before))
    user.click_widget(controls.stop_button)
    user.wait_for_runs()
    assert "can be resumed" in user.window.banner.text.text()
    user.click_widget(controls.resume_button)
    assert not user.window.banner.isVisible()


def test_metrics_filter_by_search_and_next_project_resets_panels(user, truth):
    search = user.panels["scans"].search
    search.setText("chair")
    metrics = user.window.raise_dock("metrics")
    user.wait_until_idle()
    assert metrics.table.texts[-1][:2] == ["Mean", "3"]
    user.click_widget(metrics.search_filter, QPoint(6, metrics.search_filter.height() // 2))
    user.wait_until_idle()
    assert [row[:2] for row in metrics.table.texts] == [["chair", "2"]]
    user.window.raise_dock("edit")
    user.open_path(truth)
    user.wait_until(lambda: not search.findChild(QToolButton).isVisible())
    assert len(user.workspace.order) == 3
    assert not metrics.isVisible()
    assert user.panels["adapt"].isVisible()


def test_charts_checkpoints_metrics_and_exports(user, truth, tmp_path, monkeypatch):
    window, runs = user.window, user.state.runs
    user.trigger_action("truth", truth)
    user.start_run(steps=4, checkpoints=2, keep="last")
    user.wait_for_runs()
    [key], progress = runs.records, user.panels["progress"]
    log = runs.get_log(key)
    assert progress.isVisible()
    assert list(progress.losses.curves) == list(log.steps[0].losses)
    assert sorted(progress.scores.curves) == ["chair", "table"]
    assert sorted(name.partition(": ")[0] for name in progress.errors.curves) == ["chair", "table"]
    assert progress.errors.star_markers.xData.tolist() == [4, 4]
    name, curve = next(iter(progress.losses.curves.items()))
    raw = [event.losses[name] for event in log.steps]
    assert not np.allclose(curve.yData, raw)
    progress.smoothing.setValue(0)
    progress.log_scale.setChecked(True)
    user.wait_until_idle()
    assert np.allclose(curve.getData()[1], np.log10(raw))

    frame, navigator = window.grid.frames[0], window.navigator
    user.select_menu_item(frame.layer_button, "Source model")
    source = user.get_shapes(0)[1].points
    user.select_menu_item(frame.layer_button, "Other Models", "Rescan", "Step 2")
    intermediate = user.get_shapes(0)[1].points
    user.select_menu_item(frame.layer_button, "Adapted model")
    assert navigator.step.text() == "Step 4"
    assert not np.array_equal(user.get_shapes(0)[1].points, intermediate)
    for expected in (intermediate, source):
        navigator.slider.setFocus()
        user.press_key(Qt.Key.Key_Left)
        user.wait_until_idle()
        assert np.array_equal(user.get_shapes(0)[1].points, expected)
    user.click_widget(navigator.best_button)
    user.trigger_action("colour change")
    assert navigator.step.text() == "Step 4"
    assert frame.pane.hud.legend.scale.title == "Change by adapting"

    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("<script>$\\x$", True))
    user.click_widget(window.raise_dock("runs").rename_button)
    metrics = window.raise_dock("metrics")
    user.wait_until_idle()
    assert metrics.table.headers == ["Category", "Scans", "tiny", "<script>$\\x$", "Change [95%]"]
    assert metrics.metric_combo.count() == 7
    assert float(metrics.table.texts[0][3]) == pytest.approx(log.checkpoints[-1].true_errors["chair"], rel=0.01)
    assert [len(bars.opts["width"]) for bars in metrics.bars.bars] == [2, 2]
    click_marker(user, metrics.scatter, metrics.scatter.scatter_item, 2)
    assert user.workspace.current == "table/table1"
    metrics.per_scan.setChecked(True)
    metrics.subset.setCurrentText("Adapted on")
    user.wait_until_idle()
    assert [row[:2] for row in metrics.table.texts] == [[name, "adapted on"] for name in sorted(log.metadata.trained)]
    metrics.subset.setCurrentText("All scans")

    user.trigger_action("export metrics", tmp_path / "scans.csv")
    assert len(list(csv.DictReader((tmp_path / "scans.csv").read_text("utf-8-sig").splitlines()))) == 6
    user.trigger_action("export metrics", tmp_path / "all.json")
    assert len(json.loads((tmp_path / "all.json").read_bytes())["categories"]) == 6 * 3 * 2 + 1
    user.trigger_action("export report", tmp_path / "report")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "http" not in page.split("base64")[0]
    assert "Best cases" in page
    assert "Worst cases" in page
    assert page.count('src="data:image/png') == page.count("<img") >= 3 + 3 * 4
    user.workspace.select_scan("chair/chair1", ["chair/chair2"])
    user.trigger_action("export figure", tmp_path / "figure.png")
    user.click_widget(user.find_dialog(FigureDialog).export_button)
    user.wait_until_idle()
    figure = np.array(Image.open(tmp_path / "figure.png").convert("RGB"), int)
    assert all((np.ptp(half, axis=2) > 40).mean() > 0.01 for half in np.array_split(figure, 2))

    features = window.raise_dock("features")
    user.click_widget(features.draw_button)
    user.wait_until_idle()
    assert [[len(scatter.data) for scatter in chart.plot_item.items] for chart in features.charts] == [[30, 3], [30, 3]]
    click_marker(user, features.charts[1], features.charts[1].plot_item.items[1], 2)
    assert user.workspace.current == "table/table1"


def test_copied_command_reproduces_run_and_imported_run_is_compared(user, tmp_path, monkeypatch):
    runs, adapt = user.state.runs, user.panels["adapt"]
    adapt.method.setCurrentText("PointSFDA")
    adapt.form.preset_combo.setCurrentText("paper")
    assert not adapt.form.editors["squared"].isChecked()
    assert "Square the distances" in adapt.form.editors["squared"].toolTip()
    user.start_run(epochs=0)
    user.wait_for_runs()
    panel = user.window.raise_dock("runs")
    user.click_widget(panel.copy_button)
    assert user.messages[-1].level == "info"
    monkeypatch.chdir(tmp_path)
    assert run_cli([*shlex.split(QApplication.clipboard().text())[1:], "--set", "checkpoints=2"]) == 0

    user.trigger_action("open run", tmp_path / "run")
    gui_log, cli_log = (runs.get_log(key) for key in runs.records)
    assert cli_log.steps[-1].losses == pytest.approx(gui_log.steps[-1].losses, rel=1e-3)
    assert [row[:4] for row in panel.table.texts] == [
        ["run", "Finished", "sfda", "2"],
        ["PointSFDA", "Finished", "sfda", "2"],
    ]
    second_row = panel.table.visualRect(panel.table.model().index(1, 0)).center()
    user.click_widget(panel.table.viewport(), second_row, Qt.KeyboardModifier.ControlModifier)
    user.wait_until_idle()
    assert [row for row in panel.settings.texts if row[0] != "from"] == [["checkpoints", "2", "1"]]
    user.click_widget(panel.compare_button)
    assert [user.state.views.format_title(setup.layer) for setup in user.state.views.panes][2:4] == ["PointSFDA", "run"]
    assert len(user.panels["metrics"].models) == 3
    user.window.raise_dock("progress")
    assert list(user.panels["progress"].losses.curves) == ["run", "PointSFDA"]

    user.click_widget(user.window.raise_dock("runs").delete_button)
    assert not runs.records
    user.trigger_action("undo")
    assert len(panel.table.texts) == 2


def test_dapointr_runs_without_source_data_and_plots_its_statistics(user):
    user.panels["adapt"].method.setCurrentText("DAPoinTr")
    user.start_run(steps=4)
    user.wait_for_runs()
    progress = user.panels["progress"]
    progress.stat.setCurrentText("discriminator accuracy")
    user.wait_until_idle()
    [curve] = progress.stats.curves.values()
    assert len({item.opts["pen"].color().name() for item in progress.losses.curves.values()}) == len(
        progress.losses.curves
    )
    assert progress.stats.isVisible()
    assert 0 <= curve.yData.min() <= curve.yData.max() <= 1


def test_published_checkpoint_is_imported_and_compared(user, tmp_path):
    weights = PCN(PCN.config_type(4, 32)).state_dict()
    published = {
        key: value[..., None] if "conv" in key and value.ndim == 2 else value for key, value in weights.items()
    }
    torch.save({"base_model": published}, tmp_path / "PCN.pth")
    user.trigger_action("import model", tmp_path / "PCN.pth")
    assert "PCN is now the source model (pcn" in user.window.banner.text.text()
    metrics = user.window.raise_dock("metrics")
    user.select_menu_item(metrics.models_button, "tiny")
    assert metrics.table.headers[2:4] == ["PCN", "tiny"]
    assert metrics.table.texts[-1][:2] == ["Mean", "3"]
    user.trigger_action("undo")
    assert user.panels["adapt"].source.currentText() == "tiny"
    assert metrics.table.headers[2:] == ["tiny"]


def test_source_model_is_trained_from_mesh_directory(user, tmp_path):
    (tmp_path / "meshes/crate").mkdir(parents=True)
    trimesh.creation.box((1, 2, 3)).export(tmp_path / "meshes/crate/box.ply")
    user.trigger_action("train")
    dialog = user.find_dialog(TrainDialog)
    dialog.data.setText(str(tmp_path / "meshes"))
    dialog.initial_model.setCurrentText("tiny")
    for name in ("steps", "batch_size", "checkpoints"):
        dialog.form.editors[name].setValue(1)
    user.click_widget(dialog.start_button)
    user.wait_for_runs()
    models = user.state.models
    assert models.adapted is None
    user.click_widget(user.window.banner.action_button)
    assert user.panels["adapt"].source.currentText() == "Model from meshes"
    assert models.results.get_models(models.source_spec).get_single_model().categories == ("chair", "table", "crate")


def test_invalid_model_and_run_are_rejected_and_measurement_is_cancellable(user, tmp_path):
    (tmp_path / "junk.pth").write_bytes(b"no checkpoint")
    user.trigger_action("import model", tmp_path / "junk.pth")
    user.trigger_action("open run", tmp_path)
    assert "junk.pth" in user.messages[-2].text
    assert "is not a run folder" in user.messages[-1].text
    assert len(user.state.models.model_ids) == 2

    (tmp_path / "many").mkdir()
    for index in range(300):
        np.save(tmp_path / "many" / f"{index}.npy", np.random.default_rng(index).random((100, 3)))
    user.trigger_action("add folder", tmp_path / "many")
    metrics, activity = user.window.raise_dock("metrics"), user.window.activity
    user.wait_until(lambda: activity.isVisible() and activity.title.text() == "Measuring" and activity.bar.value() > 0)
    user.click_widget(activity.cancel_button)
    user.wait_until(metrics.measure_button.isVisible)
    assert not user.state.scores.is_measuring
    assert len(user.state.scores.get_scores(user.state.models.source)) < 300
