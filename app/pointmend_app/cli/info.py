"""Show what a scan or mesh file holds."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from pointmend_app.cli.common import add_columns_argument, add_keep_all_rows_argument


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    add_columns_argument(parser)
    add_keep_all_rows_argument(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run_command(args: Namespace) -> int:
    from pointmend.formats.reading import describe_file

    info = asdict(describe_file(args.file, args.columns, keep_all_rows=args.keep_all_rows))
    if args.json:
        print(json.dumps(info))
        return 0
    for key, value in info.items():
        if key == "notes":
            print(*(f"{'note':<11}{note}\n" for note in value), sep="", end="")
        elif value is not None and value != []:
            print(f"{'unit in m' if key == 'metres_per_unit' else key:<11}{_format_value(value)}")
    return 0


def _format_value(value: object) -> str:
    match value:
        case list():
            return "  ".join(map(_format_value, value))
        case float():
            return f"{value:.11g}"
        case int():
            return f"{value:,}"
    text = "".join(filter(str.isprintable, str(value)))
    return text if len(text) <= 64 else text[:61] + "..."
