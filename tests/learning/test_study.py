"""Studies, checkpoint selectors and the papers' evaluation protocol, through the CLI and the Python API."""

import csv
import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy.spatial import KDTree

import pointmend
from pointmend.completion.pipeline import complete_scan
from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Cloud
from pointmend.learning.evaluation import evaluate_against_truth
from pointmend.learning.inputs import RunInputs
from pointmend.learning.methods.registry import METHODS
from pointmend.learning.methods.sfda import SfdaConfig
from pointmend.learning.runs.control import RunControl
from pointmend.learning.runs.directory import Run, RunMetadata
from pointmend.learning.runs.events import Step
from pointmend.learning.study import Study
from pointmend.learning.variants import make_variants
from pointmend.networks.files import save_model
from pointmend_app.cli.main import make_parser, run_cli
from pointmend_app.cli.runs import build_run_config

FAST_SETTINGS = {"steps": 2, "batch_size": 2, "checkpoints": 1}
FROZEN_VARIANT = "sfda,learning_rate=0"  # the weights do not change, so the source model is selected
TRAINED_VARIANT = "sfda:paper,keep=last,learning_rate=0.01"


@pytest.fixture
def working_directory(tmp_path, sample_scans, tiny_model, monkeypatch):
    """A directory with a model, one training chair, and two test chairs with truth; one name is in both splits."""
    monkeypatch.chdir(tmp_path)
    save_model(tiny_model, tmp_path / "tiny.safetensors")
    pointmend.write("adapt/chair/0.ply", sample_scans[2].cloud)
    for scan in sample_scans[:2]:
        pointmend.write(f"test/{scan.name}.ply", scan.cloud)
        pointmend.write(f"truth/{scan.name}.ply", scan.truth)
    return tmp_path


def test_study_stops_resumes_extends_and_matches_evaluate(working_directory, capsys):
    inputs = RunInputs.from_options(data="adapt", truth="truth", model="tiny.safetensors")
    study = Study(working_directory / "study", inputs, [TRAINED_VARIANT], FAST_SETTINGS, test="test", seeds=2)
    control = RunControl()
    for event in study.start_run(study.runs[0], control):
        if isinstance(event, Step):
            control.stop(keep_best=False)
    assert not study.runs[0].is_finished
    assert run_cli(["study", "-o", "study", "--resume", "--steps", "3"]) == 1
    assert "was started with steps 2" in capsys.readouterr().err
    assert run_cli(["study", "-o", "study", "--resume", "--method", FROZEN_VARIANT, "--raw"]) == 0
    stdout = capsys.readouterr().out
    assert "Resuming at step 1" in stdout
    assert "PointSFDA (learning_rate=0) (source kept)" in stdout
    assert "of the raw output, on 2 scans, none adapted on" in stdout
    assert "over 2 seeds" in stdout

    rows = csv.DictReader((working_directory / "study/table.csv").read_text("utf-8-sig").splitlines())
    source, trained, frozen = (row for row in rows if row["metric"].startswith("CD-L2"))
    runs = sorted((working_directory / "study/runs").iterdir())
    seeds = [pointmend.evaluate("test", "truth", run, raw=True).mean["cd_l2"] for run in runs[:2]]
    assert [Run(run).metadata.settings["seed"] for run in runs] == [0, 1, 0, 1]
    assert (float(trained["value"]), float(trained["seed_deviation"])) == pytest.approx(
        (np.mean(seeds), np.std(seeds, ddof=1))
    )
    assert (frozen["value"], frozen["note"], trained["note"]) == (source["value"], "source kept", "")
    assert all(
        r"source kept" in (working_directory / "study" / name).read_text("utf-8")
        for name in ("table.tex", "table.html")
    )

    before = [(run / "events.jsonl").read_bytes() for run in runs]
    last = pointmend.study(None, "study", resume=True, checkpoint="last")
    assert last.raw
    assert "source kept" not in "".join(last.get_labels("cd_l2"))
    assert before == [(run / "events.jsonl").read_bytes() for run in runs]

    capsys.readouterr()
    names = [f"{runs[2]}{suffix}" for suffix in ("", "@last", "@0")]
    assert not run_cli(["evaluate", "test/chair/0.ply", "--category=chair", "--json", *(f"--model={n}" for n in names)])
    assert [result["source_kept"]["chair"] for result in json.loads(capsys.readouterr().out).values()] == [1, 0, 1]
    with pytest.raises(PointmendError, match=r"no checkpoint '7'; it has chosen, last, 0, 2"):
        pointmend.load_model(f"{runs[2]}@7")

    (working_directory / "test/chair/1.ply").rename(working_directory / "adapt/chair/1.ply")
    with pytest.raises(PointmendError, match="not those that it started with"):
        pointmend.study(None, "study", resume=True)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--method=sfda:nope", "no preset named"),
        ("--method=sfda,seed=4", "seed itself"),
        ("--set=nope=1", "setting named nope"),
        ("--seeds=0", "a method and a seed"),
        ("--test=nowhere", "nowhere"),
        ("--model=nowhere", "no such model"),
    ],
)
def test_invalid_option_fails_before_any_file_is_written(working_directory, capsys, option, message):
    assert run_cli(["study", "adapt", "-o", "study", option]) == 1
    assert message in capsys.readouterr().err
    assert not (working_directory / "study").exists()


def test_resumed_run_without_sum_directions_ignores_preset_value(tmp_path):
    settings = {
        name: value for name, value in asdict(SfdaConfig.from_settings("paper")).items() if name != "sum_directions"
    }
    Run.create_directory(tmp_path, RunMetadata("sfda", settings, "source"))
    args = make_parser().parse_args(["adapt", "-o", str(tmp_path), "--preset", "paper", "--resume"])
    assert build_run_config(SfdaConfig, args) == replace(SfdaConfig.from_settings("paper"), sum_directions=False)


def test_setting_precedence_is_variant_then_common_then_preset():
    config_types = {name: method.config_type for name, method in METHODS.items()}
    common = {"batch_size": 3, "masks": 4, "minutes": 1}
    _, shared, overridden = make_variants(["rescan", "sfda:paper", "sfda:paper, masks=2"], common, config_types)
    assert [shared.settings[name] for name in ("batch_size", "masks", "epochs", "sum_directions")] == [3, 4, 0, True]
    assert (overridden.label, overridden.settings["masks"]) == ("PointSFDA (paper, masks=2)", 2)


@pytest.mark.parametrize("point_count", [2048, 8192])
def test_raw_protocol_scores_all_points_without_normalisation(sample_scans, tiny_model, point_count):
    raw, truth = np.random.default_rng(0).uniform(-0.2, 0.2, (2, point_count, 3))
    completion = replace(complete_scan(sample_scans[0], tiny_model), raw=Cloud.from_world(raw))
    scan = replace(sample_scans[0], aligned=True, truth=Cloud.from_world(truth))
    expected = sum(np.square(KDTree(a).query(b)[0]).mean() for a, b in ((raw, truth), (truth, raw)))
    assert evaluate_against_truth(scan, completion, raw=True).cd_l2 == pytest.approx(1e4 * expected, rel=1e-4)
