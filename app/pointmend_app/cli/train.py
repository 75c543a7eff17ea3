"""Train a source model on meshes, on scans with their truth, or on generated shapes."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from pointmend_app.cli.common import AXES, add_device_argument
from pointmend_app.cli.runs import add_run_arguments, build_run_config, monitor_run


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, nargs="?", metavar="MESHES | PAIRS", help="default: generated shapes alone")
    parser.add_argument("--network", metavar="NAME", help="default: planner, the built-in architecture")
    parser.add_argument("--model", metavar="M", help="start from this model instead of from scratch")
    parser.add_argument("--truth", type=Path, metavar="DIR", help="the complete shapes, paired with PAIRS by name")
    parser.add_argument("--up", choices=AXES, help="the up axis (default: y for meshes, z for pairs)")
    parser.add_argument("--aligned", action="store_true", help="the pairs are already in the canonical frame")
    add_run_arguments(parser)
    add_device_argument(parser)


def run_command(args: Namespace) -> int:
    from pointmend.learning.methods.supervised import SupervisedConfig
    from pointmend.learning.training import train_model

    config = build_run_config(SupervisedConfig, args)
    options = {name: getattr(args, name) for name in ("network", "model", "truth", "up", "aligned", "resume")}
    return monitor_run(partial(train_model, args.data, args.output, config, **options), args.output)
