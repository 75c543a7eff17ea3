"""Options and error reporting that several commands share."""

import sys
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pointmend.errors import PointmendError, group_notes, wrap_system_errors

if TYPE_CHECKING:
    from pointmend.completion.result import Completion
    from pointmend.completion.scan import Scan
    from pointmend.formats.datasets.entry import ScanEntry
    from pointmend.inference.model_set import ModelSet

UNITS = ("m", "cm", "mm", "in", "ft")
AXES = ("x", "y", "z", "-x", "-y", "-z")  # as in geometry.frame, which would load NumPy for --help


def print_error(message: object) -> None:
    from tqdm import tqdm

    tqdm.write(f"pointmend: {message}", file=sys.stderr)


def print_notes(notes: Mapping[Path, str | None]) -> None:
    for line in group_notes(notes):
        print_error(line)


def process_items[Item](items: Sequence[Item], process: Callable[[Item], object], description: str) -> int:
    """Call `process` on each of `items` with a progress bar, reporting failures. Return the exit status."""
    from tqdm import tqdm

    failed = False
    for item in tqdm(items, description, leave=False, disable=None, delay=0.5):
        subject = getattr(item, "path", item)
        try:
            with wrap_system_errors(subject):
                process(item)
        except PointmendError as error:
            print_error(error)
            failed = True
        except Exception:
            print_error(f"{subject}: met a fault in Pointmend itself:\n{traceback.format_exc()}")
            failed = True
    return int(failed)


def make_completion_getter(
    entries: Sequence["ScanEntry"], load: Callable[["ScanEntry"], "Scan"], models: Sequence["ModelSet"]
) -> Callable[["ScanEntry"], tuple["Scan", list["Completion"]]]:
    """Return a function that maps each of `entries`, in order, to its scan and one completion per model.

    Its errors name the file path instead of the entry.
    """
    from pointmend.inference.batch_predictor import BatchPredictor

    predictor = BatchPredictor([partial(load, entry) for entry in entries], models)
    indices = {entry.name: index for index, entry in enumerate(entries)}

    def get_completions(entry: "ScanEntry") -> tuple["Scan", list["Completion"]]:
        try:
            return predictor.get_result(indices[entry.name])
        except PointmendError as error:
            if not str(error).startswith(f"{entry.name}: "):
                raise
            raise PointmendError(f"{entry.path}: {str(error).removeprefix(f'{entry.name}: ')}") from error

    return get_completions


def add_scan_arguments(parser: ArgumentParser, *, optional: bool = False) -> None:
    """Add the SCANS argument and the options that describe the scans."""
    help_text = "a file, a dataset, or a folder of category folders"
    parser.add_argument("scans", type=Path, nargs="?" if optional else None, metavar="SCANS", help=help_text)
    parser.add_argument("--aligned", action="store_true", help="the scans are already in the canonical frame")
    parser.add_argument("--up", choices=(*AXES, "auto"), help="the up axis (default: z, or y in glTF)")
    parser.add_argument("--category", metavar="C", help="what the scans show, in place of their folders' names")
    add_units_argument(parser)
    add_split_argument(parser)
    add_columns_argument(parser)


def add_units_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--units", choices=UNITS, help="of the coordinates, so that each kind's usual size can be used")


def get_metres_per_unit(args: Namespace) -> float | None:
    """Return metres per unit for --units, or None if it is not given."""
    from pointmend.formats.units import METRES_PER_UNIT

    return METRES_PER_UNIT.get(args.units)


def add_split_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--split", choices=("train", "val", "test"), help="the part of a dataset to use")


def add_columns_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        type=lambda text: text.split(","),
        metavar="NAMES",
        help="of text files and arrays, such as id,x,y,z; for .bin, every value of a row",
    )


def add_keep_all_rows_argument(parser: ArgumentParser) -> None:
    help_text = "keep the finite rows that are dropped as missing returns, such as those at (0, 0, 0)"
    parser.add_argument("--keep-all-rows", action="store_true", help=help_text)


def add_device_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="auto (the default), cpu, cuda, cuda:N or mps")


def add_model_arguments(parser: ArgumentParser) -> None:
    help_text = (
        "a model file, a run folder, or its checkpoint as RUN@last or RUN@STEP (default: source, the built-in one)"
    )
    parser.add_argument("--model", metavar="M", help=help_text)
    add_device_argument(parser)


def list_scan_entries(args: Namespace, truth: Path | None = None) -> Sequence["ScanEntry"]:
    from pointmend.formats.datasets.pack import list_scans

    entries = list_scans(args.scans, truth, split=args.split, columns=args.columns, on_note=print_error)
    return [replace(entry, keep_all_rows=True) for entry in entries] if vars(args).get("keep_all_rows") else entries


def load_scan(entry: "ScanEntry", args: Namespace, *, with_truth: bool = False) -> "Scan":
    from pointmend.learning.inputs import RunInputs

    scan = RunInputs(category=args.category, up=args.up, aligned=args.aligned, units=args.units).load_scan(
        entry, with_truth
    )
    for note in scan.cloud.notes:
        print_error(f"{entry.path}: {note}")
    return scan
