"""Put scans or meshes into one small file that `train` and `adapt` read on a bare server."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pointmend.errors import PointmendError
from pointmend_app.cli.common import add_columns_argument, add_split_argument, print_error, process_items


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="SCANS | MESHES", help="a dataset, or a folder of category folders")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PACK", help="the .npz file to make")
    parser.add_argument("--meshes", action="store_true", help="they are meshes to train on, so keep their faces")
    parser.add_argument("--truth", type=Path, metavar="DIR", help="the complete shapes, paired with SCANS by name")
    add_split_argument(parser)
    add_columns_argument(parser)


def run_command(args: Namespace) -> int:
    from pointmend.formats.collection import find_meshes, find_scans
    from pointmend.formats.datasets.pack import PackType, is_pack, make_pack_arrays, write_pack

    if args.output.suffix.lower() != ".npz":
        raise PointmendError(f"{args.output}: a pack's name must end in .npz")
    if args.output.exists() and not is_pack(args.output):
        raise PointmendError(f"{args.output}: exists and is no pack, so it is not replaced")
    if args.meshes and (args.truth or args.split or args.columns):
        raise PointmendError("--truth, --split and --columns are for scans, not for --meshes")
    pack_type: PackType = "meshes" if args.meshes else "scans"
    entries = (
        find_meshes(args.data)
        if args.meshes
        else find_scans(args.data, args.truth, split=args.split, columns=args.columns)
    )
    packed = []
    entries = [entry for entry in entries if entry.path.resolve() != args.output.resolve()]
    status = process_items(
        entries, lambda entry: packed.append((entry, make_pack_arrays(entry, pack_type, print_error))), "Packing"
    )
    write_pack(args.output, pack_type, packed)
    print(f"Packed {len(packed)} {pack_type} into {args.output} ({args.output.stat().st_size / 1e6:.1f} MB).")
    return status
