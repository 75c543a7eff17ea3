import multiprocessing
import re

import numpy as np
import pytest
from PySide6.QtCore import Qt

import pointmend
from pointmend.learning.methods.sfda import SfdaConfig
from pointmend.learning.runs.events import Checkpoint, Estimate
from pointmend.learning.variants import make_variants
from pointmend.networks.files import save_model
from pointmend.project.annotations.records import FrozenCompletion
from pointmend.project.features import FeatureEmbedding
from pointmend.project.records import Edit
from pointmend.project.reports.run_plots import make_checkpoint_plot
from pointmend.project.run_log import RunLog
from pointmend.project.runs import ModelId
from pointmend_app.panels.dialogs.figure_dialog import FigureDialog
from pointmend_app.panels.dialogs.model_export_dialog import ModelExportDialog
from pointmend_app.panels.dialogs.study_dialog import StudyDialog
from pointmend_app.panels.widgets.chart import Chart


def read_svg_texts(path):
    return re.findall(r">([^<]+)</text>", path.read_text("utf-8"))


def test_study_resumes_after_restart_and_exports_table_and_figure(user, scans, truth, tiny_model, tmp_path):
    save_model(tiny_model, tmp_path / "tiny.safetensors")
    (scans / "chair/chair2.pcd").unlink()
    for directory in (scans, truth):
        (directory / "table").rename(directory / "机")
    user.trigger_action("panes 1")
    user.open_path(scans)
    user.trigger_action("import model", tmp_path / "tiny.safetensors")
    user.trigger_action("study")
    dialog = user.find_dialog(StudyDialog)
    for index in range(dialog.methods.count()):
        dialog.methods.item(index).setCheckState(Qt.CheckState.Unchecked)
    dialog.extra_variants.setText("sfda,rate=0")
    assert "no setting named rate" in dialog.summary.text()
    assert not dialog.start_button.isEnabled()
    dialog.extra_variants.setText("sfda,learning_rate=0")
    dialog.settings.setText("batch_size=2, checkpoints=1")
    dialog.steps.setValue(1)
    dialog.seeds.setValue(2)
    user.click_widget(dialog.start_button)
    user.wait_until_idle()
    user.trigger_action("stop study")
    user.wait_for_runs()
    user.restart_window()
    user.click_widget(user.window.welcome.recent[0])
    user.wait_until_idle()
    user.trigger_action("truth", truth)
    user.trigger_action("resume study")
    user.wait_until(lambda: "The study has finished" in user.window.banner.text.text())
    user.wait_until_idle()
    metrics, name = user.panels["metrics"], "PointSFDA (learning_rate=0)"
    source, method = metrics.table.texts
    assert method == [f"{name} (source kept)", *(f"{text}†" for text in source[1:4]), "source kept"]
    assert "over 2 seeds" in metrics.note.text()
    metrics.protocol.setCurrentIndex(1)
    metrics.checkpoint.setCurrentText("Last step")
    user.wait_until_idle()
    raw = pointmend.evaluate(scans, truth, tmp_path / "tiny.safetensors", raw=True)
    assert float(metrics.table.texts[0][3]) == pytest.approx(raw.mean["cd_l2"], rel=0.01)
    assert metrics.table.texts[1][0] == f"{name}, last step"
    user.stub_file_dialog(tmp_path / "bars.svg")
    user.click_widget(metrics.bars.export_button)
    user.wait_until_idle()
    assert {"(shorter is better)", "CD-L2 ×10⁴ of the raw output", "机"} <= {*read_svg_texts(tmp_path / "bars.svg")}

    runs = user.window.raise_dock("runs")
    user.wait_until_idle()
    assert runs.table.texts[0][-2:] == ["", "source kept"]
    frame = user.window.grid.frames[0]
    user.select_menu_item(frame.layer_button, "Adapted model")
    assert frame.layer_button.text() == "Source model (kept by the run)"
    user.trigger_action("export figure", tmp_path / "figure.svg")
    figure = user.find_dialog(FigureDialog)
    assert not figure.preview_label.pixmap().isNull()
    user.click_widget(figure.export_button)
    user.wait_until_idle()
    assert {f"{source[1]}, source kept", "Measured", "Generated"} <= {*read_svg_texts(tmp_path / "figure.svg")}
    user.trigger_action("export report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.search("<h1>.*source kept</h1>", page)
    assert re.search("<figcaption>.*&nbsp;机", page)

    runs.details.setCurrentWidget(runs.checkpoints)
    table = runs.checkpoints.table
    user.click_widget(table.viewport(), table.visualRect(table.model().index(1, 0)).center())
    user.trigger_action("export model", tmp_path / "last.safetensors")
    export_dialog = user.find_dialog(ModelExportDialog)
    assert not export_dialog.templates.isChecked()
    assert not export_dialog.category_names.isChecked()
    export_dialog.category_names.setChecked(True)
    user.click_widget(export_dialog.export_button)
    user.wait_until_idle()
    key = user.state.runs.compared[0]
    assert frame.layer_button.text() == "Adapted model"
    assert user.state.models.adapted == ModelId("run", key, 1)
    checkpoint_path = user.workspace.project.get_run_directory(key) / "models/step-0000001.safetensors"
    assert (tmp_path / "last.safetensors").read_bytes() == checkpoint_path.read_bytes()

    user.state.runs.get_log(key).selected_steps["chair"] = 1
    user.click_widget(runs.source_button)
    assert "different checkpoints" in user.messages[-1].text
    assert user.state.models.source.kind == "imported"


def test_study_keeps_a_killed_run_and_shows_its_best_run(user, scans, tiny_model, tmp_path):
    save_model(tiny_model, tmp_path / "tiny.safetensors")
    user.trigger_action("panes 1")
    user.open_path(scans)
    user.trigger_action("import model", tmp_path / "tiny.safetensors")
    state, banner = user.state, user.window.banner
    settings = {"steps": 2, "batch_size": 2, "checkpoints": 1, "workload": 0.01}
    variants = make_variants(["sfda", "sfda,learning_rate=1e30"], settings, {"sfda": SfdaConfig})
    state.studies.start_study(variants, 1, state.models.source, list(user.workspace.project.scans), {})
    best_key, _ = state.runs.records
    user.wait_until(multiprocessing.active_children)
    multiprocessing.active_children()[0].kill()
    user.wait_until(lambda: "1 of the study's 2 runs did not finish" in banner.text.text())
    user.wait_until_idle()
    metrics = user.panels["metrics"]
    assert [row[-1] for row in metrics.table.texts] == ["diverged", "unfinished"]

    user.click_widget(banner.action_button)
    user.wait_until(lambda: "The best run is PointSFDA, seed 0." in banner.text.text())
    user.wait_until_idle()
    assert metrics.table.texts[0][-2:] == ["2", ""]
    assert state.models.adapted == ModelId("run", best_key)
    user.restart_window()
    user.click_widget(user.window.welcome.recent[0])
    user.wait_until_idle()
    assert user.state.models.adapted == ModelId("run", best_key)
    assert user.state.runs.compared == [best_key]


def test_corrections_are_scored_separately_from_model(user, scans, truth, tiny_model, tmp_path):
    save_model(tiny_model, tmp_path / "tiny.safetensors")
    user.trigger_action("panes 1")
    user.open_path(scans)
    user.trigger_action("import model", tmp_path / "tiny.safetensors")
    user.trigger_action("truth", truth)
    metrics = user.window.raise_dock("metrics")
    user.wait_until_idle()
    before = metrics.table.texts
    complete_points = np.load(truth / "table/table1.npy")
    empty = np.zeros((0, 3), np.float32)
    perfect = FrozenCompletion(
        np.zeros(3),
        np.float32(complete_points),
        np.zeros(len(complete_points), np.float32),
        empty,
        empty,
        corrected=True,
    )
    user.workspace.push_edit(Edit("Correct").put_record("table/table1", perfect))
    user.wait_until_idle()
    chair, table, _ = metrics.table.texts
    assert metrics.table.headers[3] == "With corrections"
    assert [row[:3] for row in metrics.table.texts] == before
    assert chair[3] == chair[2]
    assert float(table[3]) < 0.2 * float(table[2])


def test_feature_embedding_is_coloured_and_exported_by_category(user, scans, tmp_path, monkeypatch):
    coordinates = np.arange(8.0).reshape(2, 2, 2)
    embedding = FeatureEmbedding(*coordinates, ["chair/chair1", "table/table1"], ["table", "bed"], ["chair", "table"])
    monkeypatch.setattr("pointmend_app.panels.docks.learning.features_panel.compute_embeddings", lambda *_: [embedding])
    user.trigger_action("panes 1")
    user.open_path(scans)
    features = user.window.raise_dock("features")
    user.wait_until_idle()
    user.click_widget(features.draw_button)
    user.wait_until_idle()
    features.coloring.setCurrentText("Colour by category")
    (table, bed), target = (
        [point.brush().color() for point in scatter.points()] for scatter in features.charts[0].plot_item.items
    )
    assert table == target[1] != target[0]
    assert bed not in target
    user.stub_file_dialog(tmp_path / "map.csv")
    user.click_widget(features.charts[0].export_button)
    user.wait_until_idle()
    rows = (tmp_path / "map.csv").read_text("utf-8-sig").splitlines()
    assert len(rows) == 5
    assert {"table,triangles,0.0,1.0", "table,dots,6.0,7.0"} <= set(rows)


@pytest.mark.parametrize("score", [0.1 + 0.2, 5.81, 1e-7])
def test_constant_series_has_round_tick_labels(qtbot, score):
    log, chart = RunLog(), Chart()
    qtbot.addWidget(chart)
    for step, value in enumerate((score, np.nextafter(score, 9))):
        log.add_event(
            Checkpoint(step, 0, {"chair": value}, {}, {"chair": 0}, estimates={"chair": Estimate(value / score - 1)})
        )
    chart.draw_lines(make_checkpoint_plot({"run": log}, ground_truth=False))
    axis = chart.plot_item.getAxis("left")
    spacing, values = axis.tickValues(*chart.plot_item.viewRange()[1], 200)[0]
    tick_labels = axis.tickStrings(values, 1, spacing)
    assert "0" in tick_labels
    assert max(map(len, tick_labels)) <= 5
    assert chart.direction_label.text() == "↓ better"
