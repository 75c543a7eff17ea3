"""Register several scans of one object, fuse them, and complete what none of them saw."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from pointmend.errors import PointmendError
from pointmend_app.cli.common import (
    AXES,
    add_columns_argument,
    add_keep_all_rows_argument,
    add_model_arguments,
    add_units_argument,
    list_scan_entries,
    load_scan,
    print_error,
)
from pointmend_app.cli.mesh_options import add_mesh_arguments, get_mesh_settings, print_mesh_method


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", type=Path, nargs="+", metavar="SCANS", help="files, or folders of them")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="gets the first scan's coordinates"
    )
    content = parser.add_mutually_exclusive_group()
    content.add_argument("--mesh", action="store_true", help="write a closed mesh; obj, stl and glb imply it")
    content.add_argument("--fused", action="store_true", help="write only the measured points, without completing")
    add_mesh_arguments(parser)
    parser.add_argument("--up", choices=(*AXES, "auto"), help="the up axis (default: z, or y in glTF)")
    parser.add_argument("--category", metavar="C", help="what the scans show")
    add_units_argument(parser)
    add_columns_argument(parser)
    add_keep_all_rows_argument(parser)
    add_model_arguments(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result; inputs are never replaced")
    parser.set_defaults(aligned=False, split=None)


def run_command(args: Namespace) -> int:
    from pointmend.completion.export import Exporter, ExportOptions
    from pointmend.formats.writing import CLOUD_FORMATS, MESH_FORMATS, write_geometry

    output, file_format = args.output, args.output.suffix[1:].lower()
    if file_format not in (formats := dict.fromkeys(CLOUD_FORMATS + MESH_FORMATS)):
        raise PointmendError(f"{output}: the output is one file, with one of the suffixes {', '.join(formats)}")
    is_mesh = args.mesh or not (args.fused or file_format in CLOUD_FORMATS)
    settings = get_mesh_settings(args, is_mesh, "--mesh")
    options = ExportOptions(file_format, "mesh" if is_mesh else "completed", overwrite=args.overwrite, **settings)
    listed = [entry for path in args.paths for entry in list_scan_entries(Namespace(**vars(args), scans=path))]
    entries = list({(entry.path.resolve(), entry.index): entry for entry in listed}.values())
    exporter = Exporter(options, [entry.path for entry in entries], on_mesh=print_mesh_method)
    exporter.check_path(output)
    # Imported last, so that a mistyped path or option is reported without waiting for torch.
    from pointmend.completion.multiview.fusion import complete_fused_scans, fuse_scans
    from pointmend.inference.model_set import open_model
    from pointmend.scenes.progress import run_generator

    model = None if args.fused else open_model(args.model, device=args.device or "auto")
    scans = [
        replace(load_scan(entry, args), name=str(entry.path) if entry.index is None else entry.name)
        for entry in entries
    ]
    fused = run_generator(fuse_scans(scans))
    for pose in fused.poses:
        print(f"{pose.name}: {pose.summary}")
    for warning in fused.warnings:
        print_error(warning)
    if model is None:
        note = write_geometry(output, fused.scan.cloud, overwrite=args.overwrite)
    else:
        completion = complete_fused_scans(fused, model.complete_scan).completion
        note = exporter.write_completion(completion, output)
        for warning in completion.cautions:
            print_error(f"{output}: {warning}")
    if note:
        print_error(note)
    print(f"Merged {len(fused.poses):,} of {len(scans):,} scans into {output}")
    return int(bool(fused.unplaced))
