"""Entry point of `pointmend`: runs a command or opens the window."""

import logging
import os
import signal
import sys
from pathlib import Path

from pointmend.startup import defer_garbage_collection
from pointmend_app.cli.main import is_cli_invocation, run_cli


def main() -> int:
    # Huge pages avoid one page fault per 4 kB of each large tensor. torch reads this once, and only on Linux.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if os.environ.get("POINTMEND_DEBUG"):
        logging.basicConfig()
        for package in ("pointmend", "pointmend_app"):
            logging.getLogger(package).setLevel(logging.DEBUG)
    arguments = sys.argv[1:]
    if is_cli_invocation(arguments):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl+C
        with defer_garbage_collection():
            return run_cli(arguments)
    from pointmend_app.panels.launch import launch_window

    return launch_window(Path(arguments[0]) if arguments else None)


if __name__ == "__main__":
    sys.exit(main())
