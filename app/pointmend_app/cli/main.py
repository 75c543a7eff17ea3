"""Argument parsing and command dispatch."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from pointmend import __version__
from pointmend.errors import PointmendError, wrap_system_errors
from pointmend_app.cli.common import AXES, print_error

COMMANDS = (
    "info",
    "complete",
    "merge",
    "adapt",
    "evaluate",
    "study",
    "train",
    "scan",
    "pack",
    "import-model",
    "export-model",
    "extract",
    "doctor",
)


def is_cli_invocation(arguments: Sequence[str]) -> bool:
    """Return False if `arguments` is empty or one existing path, which opens the window. A mistyped command is True."""
    return bool(arguments) and (arguments[0] in COMMANDS or len(arguments) > 1 or not Path(arguments[0]).exists())


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "pointmend",
        usage="pointmend [SCANS | PROJECT]\n       pointmend COMMAND ...",
        description="Complete partial 3D scans, and adapt the model to your own. Without a command, opens the window.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True, prog="pointmend")
    for name in COMMANDS:
        module = import_module(f"pointmend_app.cli.{name.replace('-', '_')}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run_command)
        module.add_arguments(command)
    return parser


def _join_axis_arguments(arguments: Sequence[str]) -> list[str]:
    """Rewrite `--up -y` as `--up=-y`, because argparse would parse -y as an option."""
    tokens: list[str] = []
    for token in arguments:
        if tokens[-1:] in (["--up"], ["--library-up"]) and token in AXES:
            tokens[-1] += f"={token}"
        else:
            tokens.append(token)
    return tokens


def run_cli(arguments: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does for unencodable characters
    if len(arguments) == 1 and arguments[0] not in COMMANDS and not arguments[0].startswith("-"):
        print_error(f"{arguments[0]}: no such file, folder or command; the commands are {', '.join(COMMANDS)}")
        return 2
    args = make_parser().parse_args(_join_axis_arguments(arguments))
    try:
        with wrap_system_errors(arguments[0]):
            return int(args.run(args))
    except PointmendError as error:
        print_error(error)
        return 1
    except KeyboardInterrupt:
        return 130
