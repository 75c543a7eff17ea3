"""The estimated change in error: its interval, its use in checkpoint selection, and its display."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointmend.completion.preprocessing.normalisation import preprocess_scan
from pointmend.geometry.cloud import Cloud
from pointmend.learning.adaptation import adapt_model
from pointmend.learning.data.duplicates import find_duplicates
from pointmend.learning.data.targets import Target
from pointmend.learning.methods.rescan.config import RescanConfig
from pointmend.learning.methods.rescan.method import Rescan
from pointmend.learning.runs.directory import Run, RunMetadata
from pointmend.learning.runs.estimates import format_summary
from pointmend.learning.runs.events import CONFIDENCE, Checkpoint, Estimate, Finished, Notice, Step
from pointmend.learning.selection.checkpoint_selection import estimate_change, select_checkpoints
from pointmend.project.reports.comparison import Comparison, ModelScores
from pointmend.project.reports.grid import RUNS_HEADING
from pointmend.project.reports.run_plots import make_checkpoint_plot
from pointmend.project.reports.run_summary import RunSummary, select_best_run
from pointmend.project.reports.tables import format_html, format_latex, format_text, write_table
from pointmend.project.run_log import RunLog

CHAIR_ESTIMATE = Estimate(-0.66, -0.76, -0.52)


def make_checkpoints(*estimates, true_errors=None):
    """Return the source's checkpoint and one per item of `estimates`, with their selections."""
    scores = dict.fromkeys(["chair", "box"], 1.0)
    checkpoints = []
    for step, by_category in enumerate([dict.fromkeys(scores, Estimate(0, 0, 0)), *estimates]):
        checkpoint = Checkpoint(step, 62, scores, true_errors[step] if true_errors else {}, {}, estimates=by_category)
        checkpoints.append(replace(checkpoint, chosen=select_checkpoints([*checkpoints, checkpoint], "best")))
    return checkpoints


def make_log(checkpoints, *, minutes=1, diverged=False):
    log = RunLog(RunMetadata("rescan", {"minutes": minutes}, "source"))
    for event in [*checkpoints, Step(1, 1, 1, {}, {}), Finished(1, 62, False, "", diverged=diverged)]:
        log.add_event(event)
    return log


@pytest.mark.parametrize("scan_count", [4, 20])
@pytest.mark.parametrize("change", [-0.5, 0, 0.2])
def test_interval_covers_the_population_change(scan_count, change):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        before = rng.lognormal(0, 0.7, scan_count)
        after = before * (1 + change) * rng.lognormal(0, 0.3, scan_count)
        estimate = estimate_change(dict(enumerate(before)), dict(enumerate(after)), is_trained=False)
        covered.append(estimate.low <= change <= estimate.high)
    assert np.mean(covered) > CONFIDENCE - 0.05


@given(st.lists(st.tuples(st.floats(0.05, 1e4), st.floats(0.05, 1e4)), min_size=2, max_size=30))
def test_interval_is_finite_and_contains_its_estimate(pairs):
    estimate = estimate_change(*(dict(enumerate(errors)) for errors in zip(*pairs, strict=True)), is_trained=True)
    assert -1 <= estimate.low <= estimate.change <= estimate.high < np.inf


def test_one_scan_gives_no_estimate():
    assert estimate_change({"a": 9}, {"a": 1}, is_trained=False) is None


@pytest.mark.parametrize("is_trained", [False, True])
def test_small_gain_of_trained_weights_is_within_the_interval(is_trained):
    estimate = estimate_change({"a": 10, "b": 20}, {"a": 9, "b": 18}, is_trained=is_trained)
    assert estimate.change == pytest.approx(-0.1)
    assert (estimate.high > 0) == is_trained


@pytest.mark.parametrize(
    ("first", "second", "expected_step"),
    [
        (Estimate(-0.3, -0.6, 0.01), Estimate(0.2, 0.1, 0.3), 0),
        (Estimate(-0.3, -0.6, 0.01), Estimate(-0.1, -0.15, -0.05), 2),
        (CHAIR_ESTIMATE, Estimate(-0.7, -0.9, -0.2), 2),
        (CHAIR_ESTIMATE, Estimate(-0.7, -0.9, 0.1), 1),
        (Estimate(-0.9), Estimate(-0.9), 0),
    ],
)
def test_source_is_kept_unless_the_gain_is_beyond_the_interval(first, second, expected_step):
    assert make_checkpoints({"chair": first}, {"chair": second})[-1].chosen == {"chair": expected_step, "box": 0}


@pytest.mark.parametrize(
    ("estimate", "expected_step"), [(Estimate(-0.54, -0.79, 0.03), 1), (Estimate(-0.02, -0.1, 0.2), 0)]
)
def test_rescan_selects_an_expected_gain_without_claiming_it(estimate, expected_step):
    checkpoints = make_checkpoints({"chair": estimate})
    selected_steps = select_checkpoints(checkpoints, "best", Rescan.risk_aversion)
    assert selected_steps == {"chair": expected_step, "box": 0}
    summary = format_summary([checkpoints[0], replace(checkpoints[1], chosen=selected_steps)])
    assert "fell" not in summary
    assert ("its gain is uncertain, for chair -54% (-79% to +3%)." in summary) == bool(expected_step)


def test_summary_chart_and_tables_show_the_same_estimate(tmp_path):
    estimates = {"chair": CHAIR_ESTIMATE, "box": Estimate(-0.1, -0.3, 0.1)}
    checkpoints = make_checkpoints(estimates, true_errors=[{"chair": 10}, {"chair": 4}])
    assert format_summary(checkpoints) == (
        "Estimated error fell 66% for chairs (-76% to -52%). True error fell 60% for chairs."
        " The source model is kept for boxes: no gain lay beyond its 80% interval."
    )
    log = make_log(checkpoints)
    legend = [series.name for series in make_checkpoint_plot({"": log}, ground_truth=False).series if series.in_legend]
    assert legend == ["box: source kept", "chair: -66% (-76% to -52%)", "chosen checkpoint"]
    scores = ModelScores("Source", {"a": {"label_free": 3.0, "ucd": 1.0}})
    comparison = Comparison({"a": "chair"}, [scores], runs=[RunSummary.from_logs("Rescan", [(log, None)])])
    assert comparison.list_metrics() == ["ucd"]
    assert "-66% (-76% to -52%), true -60%" in format_text(comparison)
    assert "-66% (-76% to -52%), true -60%" in format_html(comparison)
    assert r"$-$66\% ($-$76\% to $-$52\%), true $-$60\% & 1 min 2 s & 1 \\" in format_latex(comparison)
    write_table(tmp_path / "table.csv", comparison)
    rows = csv.DictReader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines())
    [row] = [row for row in rows if (row["metric"], row["category"]) == (RUNS_HEADING, "chair")]
    assert [float(row[key]) for key in ("change_percent", "change_low", "seconds", "steps")] == [-66, -76, 62, 1]


def test_best_run_and_notes_account_for_failed_runs():
    good, weak = (make_checkpoints({"chair": estimate}) for estimate in (CHAIR_ESTIMATE, Estimate(-0.1, -0.2, -0.01)))
    logs = {"lost": RunLog(error_message="damaged"), "diverged": make_log(good, diverged=True), "weak": make_log(weak)}
    assert select_best_run(logs) == "weak"
    assert select_best_run({"good": make_log(good), **logs}) == "good"
    summary = RunSummary.from_logs("", [(log, None) for log in logs.values()])
    assert summary.note == "1 of 3 seeds lost, 1 of 3 seeds diverged"
    assert RunSummary.from_logs("", [(make_log(good, minutes=0.5), None)]).note == "over time"


def test_shuffled_shifted_and_jittered_copies_are_duplicates(sample_scans):
    rng, original = np.random.default_rng(0), sample_scans[0]
    world = original.cloud.world
    copies = {"shuffled": rng.permutation(world), "shifted": world + 100, "noisy": rng.normal(world, 0.001)}
    scans = [*sample_scans, *(replace(original, name=name, cloud=Cloud.from_world(copies[name])) for name in copies)]
    targets = [Target(scan.name, preprocess_scan(scan).observation) for scan in scans]
    assert find_duplicates(targets) == dict.fromkeys(copies, original.name)


def test_copies_of_one_scan_count_once_and_claim_no_gain(sample_scans, tiny_model, tmp_path):
    scans = [replace(sample_scans[0], name=f"chair/{index:02}") for index in range(12)]
    config = RescanConfig(steps=2, batch_size=2, checkpoints=1, sensor=False)
    events = list(adapt_model(scans, tmp_path, config, model=tiny_model))
    [notice] = [event for event in events if isinstance(event, Notice)]
    assert "(11) count once" in notice.message
    assert Run(tmp_path).metadata.trained == ["chair/00"]
    assert len(Run(tmp_path).metadata.adapted_names) == 12
    assert events[-1].summary == "The source model is kept for chairs: there are too few distinct scans to show a gain."
    assert list(adapt_model(scans, tmp_path, replace(config, steps=3), resume=True))[-1].step == 3


def test_trained_weights_get_no_estimate_from_their_training_scans(sample_scans, tiny_model, tmp_path):
    config = RescanConfig(steps=2, batch_size=2, checkpoints=1, sensor=False, twins=False, workload=0.01)
    list(adapt_model([replace(scan, truth=None) for scan in sample_scans[:2]], tmp_path, config, model=tiny_model))
    _, untrained, trained = Run(tmp_path).read_checkpoints()
    assert list(untrained.estimates) == ["chair"]
    assert not trained.estimates
