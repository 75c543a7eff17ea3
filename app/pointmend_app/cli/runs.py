"""Options, configuration and terminal progress shared by `train` and `adapt`."""

import json
import os
import signal
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pointmend.errors import PointmendError, log_and_suppress
from pointmend.learning.config import RunConfig
from pointmend.learning.runs.control import RunControl
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.estimates import compute_true_changes, format_changes, format_estimates
from pointmend.learning.runs.events import Checkpoint, Event, Finished, Notice, Started, Step
from pointmend.learning.variants import parse_settings
from pointmend_app.cli.common import print_error


def add_run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RUN", help="the run folder to make")
    parser.add_argument("--minutes", type=float, metavar="N", help="time for the whole run")
    parser.add_argument("--steps", type=int, metavar="N", help="run this many steps instead of by the clock")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--preset", metavar="NAME", help="a named group of settings")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a JSON object of settings, or a run's run.json")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="one setting; may be repeated")
    parser.add_argument(
        "--resume", action="store_true", help="go on with the run in RUN, which remembers its data and options"
    )


def build_run_config[Config: RunConfig](config_type: type[Config], args: Namespace) -> Config:
    """Build a config from, in rising precedence: the preset or resumed run, --config, --set and dedicated options."""
    settings: dict[str, Any] = {}
    if args.config:
        from pointmend.migration import upgrade_run_settings

        try:
            stored = dict(json.loads(args.config.read_bytes()))
            settings |= upgrade_run_settings(dict(stored["settings"])) if "settings" in stored else stored
        except (OSError, ValueError, TypeError) as error:
            raise PointmendError(f"{args.config}: cannot be read as a JSON object of settings: {error}") from error
    settings |= parse_settings(args.set)
    settings |= {
        name: getattr(args, name) for name in ("minutes", "steps", "seed", "device") if getattr(args, name) is not None
    }
    if getattr(args, "resume", False):
        return config_type.from_stored(Run(args.output).metadata.settings, args.preset, **settings)
    return config_type.from_settings(args.preset, **settings)


def _format_checkpoint(checkpoints: Sequence[Checkpoint]) -> str:
    """Describe the last of `checkpoints`, relative to the first."""
    last = checkpoints[-1]
    columns = {
        "estimated change in error": format_estimates(last.estimates),
        "true change": format_changes(compute_true_changes(checkpoints, last.step)),
    }
    parts = [f"{title}: {text}" for title, text in columns.items() if text and last.step]
    return "; ".join([f"step {last.step} ({last.seconds:.0f} s)", *parts])


@contextmanager
def _stop_on_signal(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on SIGINT or SIGTERM. A second SIGINT aborts; a scheduler may repeat SIGTERM, so it does not."""

    def handle_signal(*_: object) -> None:
        signal.signal(signal.SIGINT, previous_handlers[signal.SIGINT])
        # Unbuffered, because the handler may interrupt a write. A closed pipe must not prevent saving.
        with log_and_suppress(OSError):
            os.write(2, b"\nStopping; press Ctrl+C again to abort.\n")
        stop()

    previous_handlers = {number: signal.signal(number, handle_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def monitor_run(start: Callable[..., Iterator[Event]], run_directory: Path, *, keep_best: bool = True) -> int:
    """Print the events of `start` and return the exit status.

    SIGINT or SIGTERM stops the run resumably. The status is 130 if that happened before the run had started.
    """
    from tqdm import tqdm

    control, status, has_started = RunControl(), 0, False
    checkpoints: list[Checkpoint] = []
    quiet = os.environ.get("RANK", "0") != "0" or None  # non-zero ranks under torchrun; None is tqdm's auto mode
    with (
        _stop_on_signal(partial(control.stop, keep_best=keep_best)),
        tqdm(total=1.0, bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}", leave=False, disable=quiet) as bar,
    ):
        for event in start(control=control):
            match event:
                case Started():
                    has_started = True
                    bar.write(f"{f'Resuming at step {event.step}' if event.step else 'Starting'} on {event.device}.")
                case Step():
                    bar.set_postfix_str(f"step {event.step}, loss {sum(event.losses.values()):.4g}", refresh=False)
                    bar.update(max(0, min(event.progress, 0.9999) - bar.n))
                case Checkpoint():
                    checkpoints = checkpoints or Run(run_directory).read_checkpoints()
                    bar.write(_format_checkpoint([checkpoints[0], event]))
                case Notice():
                    print_error(event.message)
                    status |= event.failure
                case Finished():
                    for finding in event.findings:
                        bar.write(finding)
                    advice = "Stopped; go on with --resume. " * event.stopped
                    bar.write(f"{event.summary} {advice}Use it with --model {run_directory}")
    return 130 if control.is_stopping and not has_started and not quiet else status
