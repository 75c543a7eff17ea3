"""Measure PointSFDA and DAPoinTr in their papers' setting, and print the tables of docs/results.md.

    python tests/benchmarks/published_methods.py DATA WORK [RUN_PREFIX ...] [--small] [--device DEVICE]

Source models are trained from scratch on clean, aligned views of generated shapes. They are adapted to DATA/adapt, and
the raw output of the last step is scored on DATA/test against DATA/truth. Each finished run leaves its per-scan scores
in WORK, so an interrupted experiment resumes at the next run. The full size needs a GPU; --small suits one CPU core.
"""

import argparse
import json
import time
from contextlib import closing
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from pointmend.completion.inference import run_inference
from pointmend.completion.observation import MAX_POINT_COUNT, Observation
from pointmend.completion.pipeline import preprocess_for_model
from pointmend.completion.scan import Scan
from pointmend.formats.collection import find_scans
from pointmend.geometry.metrics import compute_truth_metrics
from pointmend.geometry.sampling import sample_surface, voxel_downsample_indices
from pointmend.learning.data.pairs import Pair, StoredPairs
from pointmend.learning.data.targets import Target, Targets, split_targets
from pointmend.learning.methods.dapointr.method import Dapointr, DapointrConfig
from pointmend.learning.methods.sfda import Sfda, SfdaConfig
from pointmend.learning.methods.supervised import Supervised, SupervisedConfig
from pointmend.learning.trainer.distributed import ProcessGroup
from pointmend.learning.trainer.step import TrainStep
from pointmend.networks.devices import select_device
from pointmend.networks.files import load_model, save_model
from pointmend.networks.model import Model
from pointmend.networks.registry import NETWORKS
from pointmend.synthesis.library import ShapeLibrary
from pointmend.synthesis.sensors import simulate_scan

CATEGORIES = ("chair", "table", "lamp")
VIEWS_PER_SHAPE = 3
VARIANTS = {
    "fine-only": "A",
    "distillation-only": "B",
    "masks-only": "C",
    "feature-distillation": "D",
    "mean-teacher": "E",
    "program": "full",
}
# DAPoinTr's presets train from scratch for days, so here they continue from the source model, as their control does.
CONTINUED = {"from_scratch": False, "schedule": "cosine"}
PAPER_WEIGHTS = {name: DapointrConfig.presets["paper"][name] for name in ("token_weight", "query_weight")}
SOURCE_ONLY = dict(DapointrConfig.presets["source-only"])


class Backbone(NamedTuple):
    network: str
    config: dict
    training: dict  # settings of the source model's training
    adaptation: dict  # settings that override the method's defaults or preset


class Size(NamedTuple):
    shape_count: int
    backbones: dict[str, Backbone]
    variant_steps: int
    sfda_overrides: dict


FULL = Size(
    2400,
    {
        "pcn": Backbone(
            "pcn", {}, {"steps": 4000, "batch_size": 32, "learning_rate": 1.5e-3}, {"steps": 1600, "batch_size": 16}
        ),
        "snowflake": Backbone(
            "snowflake", {}, {"steps": 2000, "batch_size": 24, "learning_rate": 2e-3}, {"steps": 500, "batch_size": 16}
        ),
        "dapointr": Backbone(
            "dapointr",
            {"encoder_blocks": 3, "decoder_blocks": 4},
            {"steps": 2000, "batch_size": 24, "learning_rate": 2e-3},
            {"steps": 600, "batch_size": 12},
        ),
    },
    1200,
    {},
)
SMALL = Size(
    600,
    {
        "pcn": Backbone(
            "pcn",
            {"coarse_points": 64, "code_width": 256, "hidden_width": 128, "input_points": 256},
            {"steps": 800, "batch_size": 16, "learning_rate": 4e-3},
            {"steps": 200, "batch_size": 8},
        ),
        "snowflake": Backbone(
            "snowflake",
            {"code_width": 64, "seeds": 48, "start_points": 64, "splits": (1, 16), "centres": 64, "input_points": 256},
            {"steps": 400, "batch_size": 8, "learning_rate": 3e-3},
            {"steps": 100, "batch_size": 4},
        ),
        "dapointr": Backbone(
            "pointr",
            {"queries": 48, "first_centres": 64, "centres": 32, "width": 128, "wide": 128, "input_points": 256}
            | {"encoder_blocks": 2, "decoder_blocks": 2},
            {"steps": 1000, "batch_size": 8, "learning_rate": 3e-3},
            {"steps": 160, "batch_size": 8},
        ),
    },
    200,
    # An eighth of the steps, so a higher learning rate that decays within the run.
    {"learning_rate": 4e-4, "schedule": "cosine"},
)


@cache
def generate_pairs(shape_count, corrupt):
    """Return aligned depth views of generated shapes; with `corrupt`, of the same shapes with noise and occlusion."""
    library, rng, pairs = ShapeLibrary((), CATEGORIES), np.random.default_rng(0), []
    for index in range(shape_count):
        mesh, category = library.sample_shape(np.random.default_rng([1, index]), CATEGORIES[index % len(CATEGORIES)])
        surface = sample_surface(mesh, 5000, rng)
        truth = surface[voxel_downsample_indices(surface, 0.011)][:MAX_POINT_COUNT]
        for _ in range(VIEWS_PER_SHAPE):
            points = simulate_scan(mesh, "depth", rng, corrupt).points[:MAX_POINT_COUNT]
            pairs.append(Pair(Observation(points, None, category, boxed=True), truth, category))
    return StoredPairs(pairs)


class Experiment:
    def __init__(self, data_directory, work_directory, size, device):
        self.data_directory, self.work_directory, self.size, self.device = data_directory, work_directory, size, device
        self._scans = {}

    def list_runs(self):
        """Return a function for each run name. It builds the run's method and lists the categories to score."""
        overrides, runs = self.size.sfda_overrides, {}
        for backbone in self.size.backbones:
            runs[f"source-{backbone}"] = lambda backbone=backbone: self.make_training(backbone, corrupt=False)
        runs["oracle-pcn"] = lambda: self.make_training("pcn", corrupt=True)

        def add_adaptation(name, *arguments, **settings):
            runs[name] = lambda: self.make_adaptation(*arguments, **settings)

        for backbone in ("pcn", "snowflake"):
            for category in CATEGORIES:
                add_adaptation(f"sfda-{backbone}-{category}", Sfda, backbone, (category,), "program", **overrides)
        for preset in VARIANTS:
            add_adaptation(
                f"variant-{preset}", Sfda, "pcn", CATEGORIES, preset, steps=self.size.variant_steps, **overrides
            )
        add_adaptation("dapointr-source-only", Dapointr, "dapointr", CATEGORIES, "source-only")
        add_adaptation("dapointr-defaults", Dapointr, "dapointr", CATEGORIES, None)
        add_adaptation("dapointr-weighted", Dapointr, "dapointr", CATEGORIES, None, **PAPER_WEIGHTS)
        add_adaptation(
            "dapointr-paper-source-only", Dapointr, "dapointr", CATEGORIES, "paper", **CONTINUED, **SOURCE_ONLY
        )
        for preset in ("paper", "program"):
            add_adaptation(f"dapointr-{preset}", Dapointr, "dapointr", CATEGORIES, preset, **CONTINUED)
        return runs

    def make_training(self, backbone_name, corrupt):
        backbone = self.size.backbones[backbone_name]
        network_class = NETWORKS[backbone.network]
        model = Model(network_class(network_class.config_type(**backbone.config)).to(self.device))
        config = SupervisedConfig.from_settings(**backbone.training, reuse=4 if self.device.type == "cuda" else 1)
        return Supervised(config, model, generate_pairs(self.size.shape_count, corrupt)), CATEGORIES

    def make_adaptation(self, method_class, backbone_name, categories, preset, **settings):
        self.execute_run(f"source-{backbone_name}")
        model = load_model(self.work_directory / f"source-{backbone_name}.safetensors")
        model.network.to(self.device)
        config_class = SfdaConfig if method_class is Sfda else DapointrConfig
        config = config_class.from_settings(preset, **self.size.backbones[backbone_name].adaptation | settings)
        scans = self.load_scans("adapt", categories, model)
        targets, _ = split_targets([Target.from_scan(*scan) for scan in scans])
        pairs = generate_pairs(self.size.shape_count, False) if method_class.needs_source else None
        return method_class(config, model, Targets(targets), pairs), categories

    def load_scans(self, split, categories, model):
        """Return (scan, observation, transform) for each scan of `split`. Only test scans have ground truth."""
        if split not in self._scans:
            entries = find_scans(
                self.data_directory / split, self.data_directory / "truth" if split == "test" else None
            )
            scans = [
                Scan.from_entry(entry, aligned=True, with_truth=split == "test")
                for entry in entries
                if entry.category in CATEGORIES
            ]
            self._scans[split] = [(scan, *preprocess_for_model(scan, model)[:2]) for scan in scans]
        return [item for item in self._scans[split] if item[0].category in categories]

    def score_model(self, model, categories):
        """Return [CD-L2 × 10⁴, F-score at 2%] of the raw output, by test scan."""
        model.network.eval()
        scans, observations, transforms = zip(*self.load_scans("test", categories, model), strict=True)
        scores = {}
        for scan, transform, output in zip(scans, transforms, run_inference(observations, model), strict=True):
            metrics = compute_truth_metrics(transform.to_world(output.fine), scan.truth.world, 1)
            scores[scan.name] = [metrics.cd_l2, metrics.f2]
        return scores

    def execute_run(self, name):
        """Train and score the run `name`, unless its result file exists."""
        path = self.work_directory / f"{name}.json"
        if path.exists():
            return
        torch.manual_seed(0)
        method, categories = self.list_runs()[name]()
        config, start_time, checkpoints = method.config, time.monotonic(), []
        with closing(TrainStep(method, ProcessGroup())) as train_step:
            for step in range(1, config.steps + 1):
                train_step.run_step(step - 1, (step - 1) / config.steps, config.batch_size)
                if step in (config.steps // 2, config.steps):
                    checkpoints.append({"step": step, "scans": self.score_model(method.model, categories)})
        if isinstance(method, Supervised):
            save_model(method.model, path.with_suffix(".safetensors"))
        seconds = time.monotonic() - start_time
        path.write_text(json.dumps({"config": asdict(config), "seconds": seconds, "checkpoints": checkpoints}))
        curve = [f"{np.mean([cd for cd, _ in checkpoint['scans'].values()]):.1f}" for checkpoint in checkpoints]
        print(f"{name}: {config.steps} steps in {seconds:.0f} s; cd {' to '.join(curve)}", flush=True)


def read_scores(work_directory, names):
    """Return the final scores of the runs `names` as a (category, scan, metric) array; None if one is missing."""
    paths = [work_directory / f"{name}.json" for name in names]
    if not all(path.exists() for path in paths):
        return None
    scores = {}
    for path in paths:
        scores |= json.loads(path.read_text())["checkpoints"][-1]["scans"]
    return np.array([[scores[name] for name in sorted(scores) if name.startswith(category)] for category in CATEGORIES])


def format_comparison(title, baseline, result):
    """Return a table row, with the 95% interval of a paired bootstrap over the scans of each category."""
    before, after = baseline[..., 0], result[..., 0]
    indices = np.random.default_rng(0).integers(before.shape[1], size=(4000, *before.shape))
    means = [np.take_along_axis(scores[None], indices, 2).mean((1, 2)) for scores in (before, after)]
    low, high = np.percentile(100 * (means[1] / means[0] - 1), (2.5, 97.5))
    cells = [
        title,
        f"{before.mean():.1f} → {after.mean():.1f}",
        f"{after.mean() / before.mean() - 1:+.0%} ({low:+.0f}, {high:+.0f})",
        *(f"{change:+.0%}" for change in after.mean(1) / before.mean(1) - 1),
        f"{baseline[..., 1].mean():.3f} → {result[..., 1].mean():.3f}",
    ]
    return "| " + " | ".join(cells).replace(" -", " −").replace("(-", "(−") + " |"


def print_table(work_directory):
    comparisons = [
        ("PCN trained with noise and occlusion", "source-pcn", ["oracle-pcn"]),
        ("`sfda` on PCN", "source-pcn", [f"sfda-pcn-{category}" for category in CATEGORIES]),
        ("`sfda` on SnowflakeNet", "source-snowflake", [f"sfda-snowflake-{category}" for category in CATEGORIES]),
        ("`dapointr` against `source-only`", "dapointr-source-only", ["dapointr-defaults"]),
        ("the same, with the paper's alignment weights", "dapointr-source-only", ["dapointr-weighted"]),
        ("the same, preset `paper`", "dapointr-paper-source-only", ["dapointr-paper"]),
        ("the same, preset `program`", "dapointr-paper-source-only", ["dapointr-program"]),
        *((f"{letter}, `{preset}`", "source-pcn", [f"variant-{preset}"]) for preset, letter in VARIANTS.items()),
    ]
    print(f"\n| Run | cd | Change (95% interval) | {' | '.join(CATEGORIES)} | f |\n" + "|---" * 7 + "|")
    for title, baseline_name, names in comparisons:
        baseline, result = read_scores(work_directory, [baseline_name]), read_scores(work_directory, names)
        if baseline is not None and result is not None:
            print(format_comparison(title, baseline, result))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("prefixes", nargs="*", default=[""], help="of the runs to execute, such as sfda-pcn")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    experiment = Experiment(args.data, args.work, SMALL if args.small else FULL, select_device(args.device))
    for prefix in args.prefixes:
        for name in experiment.list_runs():
            if name.startswith(prefix):
                experiment.execute_run(name)
    print_table(args.work)


if __name__ == "__main__":
    main()
