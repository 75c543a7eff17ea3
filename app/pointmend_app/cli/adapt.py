"""Adapt a model to your own scans, without ground truth."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from pointmend.learning.runs.directory import Run
from pointmend_app.cli.common import add_model_arguments, add_scan_arguments
from pointmend_app.cli.runs import add_run_arguments, build_run_config, monitor_run


def add_arguments(parser: ArgumentParser) -> None:
    add_scan_arguments(parser, optional=True)
    parser.add_argument("--method", metavar="NAME", help="rescan (the default), sfda or dapointr")
    parser.add_argument("--source", type=Path, metavar="DIR", help="your meshes or pairs, for rescan and dapointr")
    parser.add_argument("--truth", type=Path, metavar="DIR", help="complete shapes; only reported, never learned from")
    add_model_arguments(parser)
    add_run_arguments(parser)


def run_command(args: Namespace) -> int:
    from pointmend.learning.inputs import RunInputs

    inputs = RunInputs.from_options(data=args.scans, **vars(args))
    resumed_run = Run(args.output) if args.resume else None
    scans = (inputs.merge_stored(resumed_run) if resumed_run else inputs).list_scan_loaders()
    # Imported last, so that a mistyped path or option is reported without waiting for torch.
    from pointmend.learning.adaptation import adapt_model, get_method_class

    method = get_method_class(args.method or (resumed_run.metadata.method if resumed_run else None))
    if resumed_run:
        resumed_run.check_method(method.name)
    config = build_run_config(method.config_type, args)
    return monitor_run(partial(adapt_model, scans, args.output, config, inputs=inputs, resume=args.resume), args.output)
