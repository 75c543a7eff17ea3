"""Adapt with several methods and seeds, and compare them in one table."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pointmend.errors import PointmendError
from pointmend.learning.variants import parse_settings
from pointmend_app.cli.common import add_model_arguments, add_scan_arguments, print_error, process_items
from pointmend_app.cli.runs import monitor_run


def add_arguments(parser: ArgumentParser) -> None:
    add_scan_arguments(parser, optional=True)
    parser.set_defaults(up=None)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="STUDY", help="the folder to make")
    parser.add_argument(
        "--method",
        action="append",
        default=[],
        metavar="NAME[:PRESET][,SETTING=VALUE...]",
        help="one line of the table, such as sfda:paper,masks=2; may be repeated (default: every method)",
    )
    parser.add_argument("--seeds", type=int, metavar="N", help="runs of each (default: 3)")
    parser.add_argument("--minutes", type=float, metavar="N", help="time for each run")
    parser.add_argument("--steps", type=int, metavar="N", help="steps of each run, instead of by the clock")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="for each method that has it")
    parser.add_argument("--test", type=Path, metavar="DIR", help="scans to score (default: the test split, or SCANS)")
    parser.add_argument("--truth", type=Path, metavar="DIR", help="complete shapes of the scans that are scored")
    parser.add_argument("--source", type=Path, metavar="DIR", help="meshes or pairs, for the methods that take them")
    parser.add_argument("--checkpoint", choices=("chosen", "last"), help="of each run, to score (default: chosen)")
    parser.add_argument("--raw", action=BooleanOptionalAction, help="score the network's own output, as the papers do")
    parser.add_argument("--resume", action="store_true", help="go on with STUDY; methods and seeds can be added")
    add_model_arguments(parser)


def run_command(args: Namespace) -> int:
    from pointmend.learning.inputs import RunInputs
    from pointmend.learning.study import Study
    from pointmend.project.reports.run_summary import select_best_run
    from pointmend.project.reports.study_table import TABLE_FILE_NAMES, evaluate_study
    from pointmend.project.reports.tables import format_text
    from pointmend.project.run_log import RunLog

    settings = parse_settings(args.set)
    settings |= {name: value for name in ("minutes", "steps", "device") if (value := getattr(args, name)) is not None}
    options = {name: getattr(args, name) for name in ("test", "seeds", "checkpoint", "raw", "resume")}
    study = Study(args.output, RunInputs.from_options(data=args.scans, **vars(args)), args.method, settings, **options)
    runs, status = study.runs, 0
    for run_number, study_run in enumerate(runs, 1):
        if study_run.is_finished:
            continue
        print(f"Run {run_number} of {len(runs)}: {study_run.label}", flush=True)
        try:
            # A checkpoint saved on interruption would give this run more candidates than the others.
            status |= monitor_run(partial(study.start_run, study_run), study_run.directory, keep_best=False)
        except PointmendError as error:
            print_error(f"{study_run.label} did not finish: {error}")
            status = 1
            continue
        if not study_run.is_finished:
            print(f"Go on with the whole study by: pointmend study -o {args.output} --resume")
            return 130

    def score_scans(scans: Sequence[Any], process: Callable[[Any], object], description: str) -> None:
        nonlocal status
        status |= process_items(scans, process, description)

    comparison = evaluate_study(study, score_scans)
    print(f"\n{format_text(comparison)}\n\nWrote {', '.join(TABLE_FILE_NAMES)} in {args.output}.")
    logs = {run.directory: RunLog.from_directory(run.directory) for run in runs}
    for run in runs:
        if logs[run.directory].has_diverged:
            print_error(f"{run.label} diverged, so its scores are those of its last finite checkpoint")
            status = 1
    if best_directory := select_best_run(logs):
        print(f"Best run by estimated error: --model {best_directory}")
    if any(model.compute_source_fraction(list(model.values)) for model in comparison.models):
        print(f"For the runs' last steps: pointmend study -o {args.output} --resume --checkpoint last")
    return status
