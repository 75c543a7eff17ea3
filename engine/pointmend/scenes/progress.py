"""A long task is a generator that yields its progress, from 0 to 1, and returns its result."""

from collections.abc import Generator


def run_generator[Result](task: Generator[float, None, Result]) -> Result:
    """Exhaust `task`, discarding its progress, and return its result."""
    while True:
        try:
            next(task)
        except StopIteration as stop:
            return stop.value


def scale_progress[Result](
    task: Generator[float, None, Result], start: float, end: float
) -> Generator[float, None, Result]:
    """Run `task`, mapping its progress to the range from `start` to `end`."""
    while True:
        try:
            fraction = next(task)
        except StopIteration as stop:
            return stop.value
        yield start + fraction * (end - start)
