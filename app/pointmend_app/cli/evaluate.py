"""Score one or more models on scans, with their truth where there is some."""

import json
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from pointmend.learning.runs.checkpoints import format_source_note
from pointmend_app.cli.common import (
    add_device_argument,
    add_keep_all_rows_argument,
    add_scan_arguments,
    list_scan_entries,
    load_scan,
    make_completion_getter,
    print_error,
    process_items,
)

if TYPE_CHECKING:
    from pointmend.formats.datasets.entry import ScanEntry
    from pointmend.learning.evaluation import Evaluation

_HEADINGS = {
    "cd_l2": "CD-L2",
    "cd_l1": "CD-L1",
    "f1": "F@1%",
    "f2": "F@2%",
    "ucd": "UCD",
    "uhd": "UHD",
    "label_free": "label-free",
}


def add_arguments(parser: ArgumentParser) -> None:
    add_scan_arguments(parser)
    add_keep_all_rows_argument(parser)
    parser.add_argument("--truth", type=Path, metavar="DIR", help="the complete shapes, paired by name")
    parser.add_argument(
        "--model", action="append", metavar="M", help="a model, RUN, RUN@last or RUN@STEP; may be repeated"
    )
    parser.add_argument("--raw", action="store_true", help="score the network's own output, as the papers do")
    parser.add_argument("--json", action="store_true", help="print every scan's metrics as JSON")
    add_device_argument(parser)


def run_command(args: Namespace) -> int:
    from pointmend.formats.collection import describe_unpaired

    entries = list_scan_entries(args, args.truth)
    for line in describe_unpaired(entries, args.truth) if args.truth else ():
        print_error(line)

    from pointmend.inference.model_set import open_model
    from pointmend.learning.evaluation import Evaluation

    evaluations = [Evaluation(open_model(model, args.device), args.raw) for model in args.model or [None]]
    get_completions = make_completion_getter(
        entries, partial(load_scan, args=args, with_truth=True), [evaluation.model for evaluation in evaluations]
    )

    def score_entry(entry: "ScanEntry") -> None:
        scan, completions = get_completions(entry)
        for evaluation, completion in zip(evaluations, completions, strict=True):
            evaluation.add_completion(scan, completion)

    status = process_items(entries, score_entry, "Scoring")
    if args.json:
        keys = ("mean", "categories", "scans", "source_kept")
        print(
            json.dumps(
                {evaluation.model.name: {key: getattr(evaluation, key) for key in keys} for evaluation in evaluations}
            )
        )
    elif evaluations[0].scans:
        print("\n\n".join(_format_table(evaluation) for evaluation in evaluations))
        if any(any(evaluation.source_kept.values()) for evaluation in evaluations):
            print("\nWhere the source is kept, the figures are the source model's. RUN@last scores a run's last step.")
        if "cd_l2" not in evaluations[0].mean:
            print("\nWithout truth, UCD and UHD measure only the fit to the scan, not the completion.")
    return status


def _format_table(evaluation: "Evaluation") -> str:
    columns = [name for name in _HEADINGS if name in evaluation.mean]
    rows = [(evaluation.model.name + ", raw output" * evaluation.raw, [_HEADINGS[name] for name in columns], "")]
    source_fractions = [*evaluation.source_kept.values(), fmean(evaluation.source_kept.values())]
    for (label, metrics), source_fraction in zip(
        [*evaluation.categories.items(), ("mean", evaluation.mean)], source_fractions, strict=True
    ):
        rows.append(
            (
                label,
                [f"{metrics[name]:.3f}" if name in metrics else "-" for name in columns],
                format_source_note(source_fraction),
            )
        )
    width = max(len(label) for label, _, _ in rows)
    lines = (f"{label:{width}}{''.join(cell.rjust(11) for cell in cells)}  {note}" for label, cells, note in rows)
    return "\n".join(map(str.rstrip, lines))
