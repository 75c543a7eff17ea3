import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from pointmend.geometry.frame import make_upright_axes
from pointmend.learning.runs.events import Checkpoint, Estimate, Step
from pointmend.project.reports.comparison import SOURCE_KEPT_KEY, Comparison, ModelScores, classify_change
from pointmend.project.reports.plots import Plot, Series, save_plot
from pointmend.project.reports.tables import format_html, format_latex, format_text, write_table
from pointmend.project.reports.thumbnail import make_view_axes, render_thumbnails, select_view_axes
from pointmend.project.run_log import RunLog, smooth_values


def make_comparison(categories, before, after, label="adapted", adapted_on=(), subset="all"):
    names = [f"{category}/{index}" for index, category in enumerate(categories)]
    source, adapted = (
        {name: {"cd_l2": value} for name, value in zip(names, values, strict=False)} for values in (before, after)
    )
    models = [ModelScores("source", source), ModelScores(label, adapted, frozenset(adapted_on))]
    return Comparison(dict(zip(names, categories, strict=True)), models, subset)


def test_mean_is_macro_average_over_common_scans():
    rows = make_comparison("aaabb", [1, 2, 3, 10, 99], [1, 1, 1, 5]).rows("cd_l2")
    assert [(row.category, row.scan_count, *(cell.mean for cell in row.cells)) for row in rows] == [
        ("a", 3, 2, 1),
        ("b", 1, 10, 5),
        ("Mean", 4, 6, 3),
    ]
    assert rows[2].cells[1].change[0] == -50
    assert np.isnan(rows[1].cells[1].change[1])


def test_subset_separates_held_out_from_training_scans():
    held_out, adapted_on = (
        make_comparison("aaa", [1, 2, 3], [1, 1, 1], adapted_on=["a/0"], subset=subset)
        for subset in ("held out", "adapted on")
    )
    assert (held_out.list_scans("cd_l2"), adapted_on.list_scans("cd_l2")) == (["a/1", "a/2"], ["a/0"])


def test_paired_interval_matches_theoretical_width():
    rng = np.random.default_rng(0)
    before = rng.uniform(1, 100, 400)
    after = before + rng.normal(-1, 2, 400)
    cell = make_comparison("a" * 400, before, after).rows("cd_l2")[0].cells[1]
    change, low, high = cell.change
    assert low < change < high
    assert classify_change(cell, "cd_l2") == "better"
    assert classify_change(cell, "f1") == "worse"
    assert high - low == pytest.approx(100 * 2 * 1.96 * 2 / 20 / before.mean(), rel=0.2)
    noise = make_comparison("aaaa", [1, 2, 3, 4], [2, 1, 4, 3]).rows("cd_l2")[0].cells[1]
    assert classify_change(noise, "cd_l2") == ""


def test_interval_coverage_is_near_nominal_for_four_scans(monkeypatch):
    monkeypatch.setattr("pointmend.project.reports.comparison._RESAMPLE_COUNT", 120)
    rng = np.random.default_rng(0)
    cells = (make_comparison("aaaa", [10.0] * 4, rng.normal(10, 1, 4)).rows("cd_l2")[0].cells[1] for _ in range(200))
    assert np.mean([not classify_change(cell, "cd_l2") for cell in cells]) > 0.9


def test_names_are_escaped_in_every_table_format(tmp_path):
    name = '=1+1,"\\input{x}_%&ü'
    comparison = make_comparison([name], [2.0], [1.0], label="@run$")
    write_table(tmp_path / "m.csv", comparison, per_scan=True)
    rows = list(csv.DictReader((tmp_path / "m.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["category"], row["model"], row["CD-L2 ×10⁴"]) for row in rows] == [
        (f"'{name}", "source", "2.0"),
        (f"'{name}", "'@run$", "1.0"),
    ]
    write_table(tmp_path / "m.json", comparison)
    last = json.loads((tmp_path / "m.json").read_bytes(), parse_constant=pytest.fail)["categories"][-1]
    assert (last["category"], last["change_percent"], last["change_low"]) == (name, -50, None)
    latex = format_latex(comparison)
    assert r'=1+1,"\textbackslash{}input\{x\}\_\%\&ü & 1 & 2.00 & \textbf{1.00} & $-$50.0\% \\' in latex
    assert r"@run\$" in latex


def test_source_fallback_is_marked_and_never_best(tmp_path):
    def make_scores(label, *scores):
        return ModelScores(
            label,
            {
                name: {"cd_l2": v, SOURCE_KEPT_KEY: source_kept}
                for name, (v, source_kept) in zip("ab", scores, strict=True)
            },
        )

    models = [
        make_scores("source", (2, 0), (4, 0)),
        make_scores("<kept>", (2, 1), (4, 1)),
        make_scores("half", (2, 1), (5, 0)),
    ]
    comparison = Comparison({"a": "chair", "b": "table"}, models)
    assert [[cell.best for cell in row.cells] for row in comparison.rows("cd_l2")] == [[0, 0, 0], [1, 0, 0], [1, 0, 0]]
    assert re.search(
        r"<kept> \(source kept\) +2.00† +4.00† +3.00† +source kept\nhalf +2.00† +5.00 +3.50‡", format_text(comparison)
    )
    assert "&lt;kept&gt; (source kept)" in format_html(comparison)
    assert "<b>4.00</b>" in format_html(comparison)
    assert r"half & 2.00$^\dagger$ & 5.00 & 3.50$^\ddagger$" in format_latex(comparison)
    write_table(tmp_path / "m.csv", comparison)
    rows = list(csv.DictReader((tmp_path / "m.csv").read_text("utf-8-sig").splitlines()))
    assert [row["note"] for row in rows[-3:]] == ["", "source kept", "source partly kept"]


def test_seed_variance_widens_interval_by_students_t():
    comparison = make_comparison("a" * 50, [10.0] * 50, [10.0] * 50)

    def compute_cell(*means):
        runs = [ModelScores("run", {name: {"cd_l2": mean} for name in comparison.categories}) for mean in means]
        models = [comparison.models[0], ModelScores.from_seed_runs("method", runs)]
        return replace(comparison, models=models).rows("cd_l2")[0].cells[1]

    low_variance, high_variance = compute_cell(9, 9, 9), compute_cell(8, 9, 10)
    assert (low_variance.mean, low_variance.deviation, classify_change(low_variance, "cd_l2")) == (9, 0, "better")
    assert (high_variance.mean, high_variance.deviation, classify_change(high_variance, "cd_l2")) == (9, 1, "")
    assert high_variance.change[2] - high_variance.change[1] == pytest.approx(2 * 10 * 4.303 / np.sqrt(3), rel=0.05)


def test_plot_preserves_unicode_and_labels_metric_direction(tmp_path):
    # Of matplotlib's bundled fonts, only STIX has the first glyph, and none has the second or third.
    names = ["⌖", "椅子 $\\x$ <b>", "\U0010fffd"]
    plot = Plot(
        "Score", [Series(name, [0, 1], [100, 100 + 3e-13], "#000000") for name in names], "Step", better="lower"
    )
    assert not save_plot(tmp_path / "chart.svg", plot)
    texts = re.findall(r">([^<]+)</text>", (tmp_path / "chart.svg").read_text("utf-8"))
    assert {"(lower is better)", "椅子 $\\x$ &lt;b&gt;", "100", "104"} <= set(texts)
    warning = save_plot(tmp_path / "chart.pdf", plot)
    assert names[2] in warning
    assert names[0] not in warning
    assert b"STIX" in (tmp_path / "chart.pdf").read_bytes()


def test_run_log_computes_throughput_and_relative_scores():
    log = RunLog()
    log.add_event(Checkpoint(0, 0, {"chair": 8.0}, {}, {"chair": 0}, estimates={"chair": Estimate(0)}))
    for step in (1, 2, 3):
        log.add_event(Step(step, 2.0 * step, step / 10, {"fine": 1 / step}, {}))
    log.add_event(Checkpoint(3, 6, {"chair": 6.0}, {}, {"chair": 3}, estimates={"chair": Estimate(-0.25)}))
    assert log.estimate_throughput() == pytest.approx((0.5, 14))
    assert log.compute_category_curves(ground_truth=False) == {"chair": ([0, 3], [0, -25])}
    assert log.compute_category_curves(ground_truth=True) == {"chair": ([], [])}
    assert smooth_values([2, 2, 2], 0.9) == pytest.approx(2)
    assert smooth_values([1, 5], 0).tolist() == [1, 5]


def test_thumbnail_projects_points_with_depth_test():
    points = np.array([[0.0, -1, 1], [0, 1, 1], [0, 0, -1]])
    [image] = render_thumbnails(
        [[(points, np.uint8([[255, 0, 0], [0, 255, 0], [0, 0, 255]]))]], make_view_axes(-90, 0), 100
    )
    top, bottom = np.array(image)[[4, 95], 50]
    assert top[0] > 100
    assert top[1] == 0
    assert bottom[2] > 100
    assert not np.array(image)[50].any()


@pytest.mark.parametrize("yaw", [0.3, 2.0, 3.5, 5.5])
def test_view_axes_face_chair_front_at_any_yaw(yaw):
    rng = np.random.default_rng(0)
    chair = np.concatenate([rng.random((200, 3)) * (1, 1, 0.05), rng.random((200, 3)) * (0.05, 1, 1)])
    upright = make_upright_axes(np.array([0.6, 0, 0.8]))
    rotation = np.array([[np.cos(yaw), np.sin(yaw), 0], [-np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]]) @ upright
    _, up, towards_viewer = select_view_axes(chair @ rotation, upright)
    assert towards_viewer @ rotation[0] > 0.6
    assert up @ (0.6, 0, 0.8) > 0.9


def test_duration_estimate_counts_setup_once():
    log = RunLog()
    for step in (1, 2, 3):
        log.add_event(Step(step, 60.0 + step, step / 3, {}, {}))
    assert log.estimate_duration(100) == 160
    assert RunLog().estimate_duration(100) is None
