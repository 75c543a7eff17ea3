"""Write a model file to pass on, without your scans' points, names or paths."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, RUN@last, RUN@STEP or a model file")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the model file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    parser.add_argument(
        "--templates", action="store_true", help="include the templates, which hold your scans' points and depth images"
    )
    parser.add_argument(
        "--category-names", action="store_true", help="keep the names of your own categories (default: number them)"
    )


def run_command(args: argparse.Namespace) -> int:
    from pointmend import export_model

    note = export_model(
        args.model,
        args.output,
        templates=args.templates,
        category_names=args.category_names,
        overwrite=args.overwrite,
    )
    print(f"Wrote {args.output}. {note}".rstrip())
    return 0
