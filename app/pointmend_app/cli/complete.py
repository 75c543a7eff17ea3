"""Complete scans, and write them as clouds, meshes or fitted models."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pointmend.errors import PointmendError
from pointmend_app.cli.common import (
    AXES,
    add_keep_all_rows_argument,
    add_model_arguments,
    add_scan_arguments,
    list_scan_entries,
    load_scan,
    make_completion_getter,
    print_error,
    print_notes,
    process_items,
)
from pointmend_app.cli.mesh_options import add_mesh_arguments, get_mesh_settings, print_mesh_method

if TYPE_CHECKING:
    from pointmend.completion.export import ExportContent, ExportOptions
    from pointmend.completion.fitting.fit import Fit
    from pointmend.completion.result import Completion
    from pointmend.formats.datasets.entry import ScanEntry


def add_arguments(parser: ArgumentParser) -> None:
    add_scan_arguments(parser)
    add_keep_all_rows_argument(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="mirrors the scans' folders")
    add_model_arguments(parser)
    parser.add_argument(
        "--guess",
        type=lambda text: int(text) if text.isdecimal() else text,
        choices=(*range(8), "hedge"),
        default=0,
        help="which whole shape, from 0, the best; hedge covers them all, and has the lowest Chamfer distance",
    )
    parser.add_argument(
        "--format",
        type=lambda text: text.lower().lstrip("."),
        default="ply",
        help="clouds: ply (the default), pcd, las, laz, xyz, npy, npz; meshes: ply, obj, stl, glb",
    )
    content = parser.add_mutually_exclusive_group()
    for name, help_text in {
        "mesh": "write closed meshes; obj, stl and glb imply it",
        "raw": "write the network's own output, without the scan's points",
        "generated": "write only the generated points",
        "all": "also write the points rejected as outliers or floor",
    }.items():
        content.add_argument(f"--{name}", dest="content", action="store_const", const=name, help=help_text)
    parser.add_argument(
        "--fit", action="store_true", help="write a fitted model: with --mesh its mesh, else 8,192 points on it"
    )
    parser.add_argument(
        "--alternative", type=int, metavar="N", help="fit a runner-up, from 1 to 3, in place of the best model"
    )
    parser.add_argument("--library", type=Path, metavar="MESHES", help="fit your own meshes: a file or a folder")
    parser.add_argument("--library-up", choices=AXES, help="their up axis (default: y)")
    add_mesh_arguments(parser)
    parser.add_argument("--npy-fields", action="store_true", help="add flag and uncertainty to npy's three columns")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results; inputs are never replaced")


def _make_export_options(args: Namespace) -> "ExportOptions":
    from pointmend.completion.export import ExportOptions
    from pointmend.formats.writing import CLOUD_FORMATS, MESH_FORMATS

    content: ExportContent = args.content or (
        "mesh" if args.format in set(MESH_FORMATS) - set(CLOUD_FORMATS) else "completed"
    )
    mesh_settings = get_mesh_settings(args, content == "mesh", "--mesh")
    if not args.fit and (args.alternative is not None or args.library):
        raise PointmendError("--alternative and --library are for fitted models; add --fit")
    if args.fit and args.detail is not None:
        raise PointmendError("a fitted model has no --detail; --max-faces limits its size")
    if args.fit and args.mesh_method:
        raise PointmendError("--mesh-method needs --mesh, and does not apply to --fit")
    if args.library_up and not args.library:
        raise PointmendError("--library-up needs a --library")
    options = ExportOptions(
        args.format,
        content,
        npy_fields=args.npy_fields,
        overwrite=args.overwrite,
        fit=args.fit,
        alternative=args.alternative or 0,
        **mesh_settings,
    )
    if args.library:
        from pointmend.completion.fitting.catalogue import Library

        return replace(options, library=Library(args.library, args.library_up or "y"))
    return options


def _print_fit(path: Path, fit: "Fit") -> None:
    from tqdm import tqdm

    (print_error if fit.quality == "poor" else tqdm.write)(f"{path}: {fit.summary}")


def _print_predicted_category(path: Path, completion: "Completion") -> None:
    from tqdm import tqdm

    name, probability = next(iter(completion.odds.items()))
    if completion.category is None:
        tqdm.write(f"{path}: category unknown; the most probable is {name} ({probability:.0%})")
    elif completion.category_predicted:
        tqdm.write(f"{path}: predicted category {name} ({probability:.0%})")


def run_command(args: Namespace) -> int:
    from pointmend.completion.export import Exporter

    options, entries = _make_export_options(args), list_scan_entries(args)
    exporter = Exporter(
        options,
        [path for entry in entries for path in (entry.path, entry.truth_path) if path],
        _print_fit,
        print_mesh_method,
    )
    # Imported last, so that a mistyped path or option is reported without waiting for torch.
    from pointmend.inference.model_set import open_model

    model = open_model(args.model, device=args.device or "auto")
    get_completions = make_completion_getter(
        entries, lambda entry: replace(load_scan(entry, args), guess=args.guess), [model]
    )
    notes: dict[Path, str | None] = {}  # by written file
    uses_source = []

    def complete_entry(entry: "ScanEntry") -> None:
        path = exporter.resolve_path(args.output, entry.name)
        _, [completion] = get_completions(entry)
        notes[path] = exporter.write_completion(completion, path)
        for warning in completion.cautions:
            print_error(f"{entry.path}: {warning}")
        if completion.odds:
            _print_predicted_category(entry.path, completion)
        uses_source.append(model.uses_source_model(completion))

    status = process_items(entries, complete_entry, "Completing")
    print_notes(notes)
    if notes:
        print(f"Wrote {len(notes):,} of {len(entries):,} to {args.output}")
    if any(uses_source):
        print(f"Source kept for {sum(uses_source):,}: the run has nothing better for them. RUN@last is its last step.")
    return status
