"""Turn a published PCN, SnowflakeNet, PoinTr, AdaPoinTr or DAPoinTr checkpoint into a model file."""

import argparse
import sys
from pathlib import Path
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="a .pth file; nothing in it is run")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace MODEL if it exists")
    parser.add_argument(
        "--projected",
        action=argparse.BooleanOptionalAction,
        help="whether a model of 8,192 points was trained on Projected ShapeNet (default: ask in a terminal, else no)",
    )
    parser.add_argument(
        "--frame",
        choices=["canonical", "sphere"],
        help="the frame it was trained in (default: sphere for 8,192 points, as ShapeNet-55 has, else canonical)",
    )
    parser.add_argument(
        "--padding",
        choices=["repeat", "zeros"],
        help="how its short training scans were filled (default: as published)",
    )
    parser.add_argument("--grid-side", type=int, metavar="N", help="PoinTr's folding grid (default: as published)")
    parser.add_argument(
        "--centres",
        type=int,
        nargs=2,
        metavar=("N1", "N2"),
        help="AdaPoinTr's encoder sizes (default: 512 256, or 256 128 with --projected)",
    )


def _ask_projected() -> bool:
    if not sys.stdin.isatty():
        print("Assuming ShapeNet-55 or -34; for Projected ShapeNet, add --projected.")
        return False
    return input("Was it trained on Projected ShapeNet, not ShapeNet-55 or -34? [y/N] ").lower().startswith("y")


def run_command(args: argparse.Namespace) -> int:
    from pointmend.networks.published.checkpoints import describe_model, import_model

    sizes = dict(zip(("first_centres", "centres"), args.centres or (), strict=False))
    if args.grid_side is not None:
        sizes["grid_side"] = args.grid_side
    options: dict[str, Any] = {"frame": args.frame, "padding": args.padding, "projected": bool(args.projected)}
    if args.projected is None:
        options["ask_projected"] = _ask_projected
    model = import_model(args.checkpoint, args.output, overwrite=args.overwrite, **options, **sizes)
    print(f"{args.output}: {describe_model(model)}")
    return 0
