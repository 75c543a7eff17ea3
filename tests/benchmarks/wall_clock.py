"""Wall-clock latency of each interface, with all cores. Use an idle machine.

xvfb-run -a python tests/benchmarks/wall_clock.py SCANS

SCANS is a directory of category directories, with about 1,000 scans.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from driving import open_window
from five_jobs import WindowDriver
from PySide6.QtWidgets import QApplication

import pointmend
from pointmend.formats.collection import find_scans


def time_calls(title, function, items):
    results, seconds = [], []
    for item in items:
        start_time = time.monotonic()
        results.append(function(item))
        seconds.append(time.monotonic() - start_time)
    print(f"{title}: {np.median(seconds):.3g} s", flush=True)
    return results


def time_command(title, *arguments, repeats=1):
    def run_once(_):
        with tempfile.TemporaryDirectory() as directory:
            subprocess.run(["pointmend", *arguments, "-o", Path(directory, "out")], check=True, capture_output=True)

    time_calls(f"Command line, {title}", run_once, range(repeats))


def main(scans):
    entries = find_scans(scans)
    sample, model = entries[:: len(entries) // 28], pointmend.load_model()
    completions = time_calls(
        "Python, complete", lambda entry: pointmend.complete(entry.path, model, category=entry.category), sample
    )
    time_calls("Python, fit", pointmend.fit, completions)
    time_calls("Python, mesh", pointmend.to_mesh, completions)
    time_calls(
        "Importing torch", lambda _: subprocess.run([sys.executable, "-c", "import torch"], check=True), range(3)
    )
    time_command("one completion", "complete", sample[0].path, repeats=3)
    time_command("one fitted model", "complete", sample[0].path, "--fit", "--mesh")
    time_command(f"{len(entries)} completions", "complete", scans)
    time_command(f"adapting to {len(entries)} for two steps", "adapt", scans, "--steps=2")
    print("Window, each with 0.1 s of waiting for it to be idle")
    with open_window() as window:
        driver = WindowDriver(window, None, None)
        driver.trigger_menu("File > Open Folder", scans)
        for entry in ("Scan > Next Scan", "Scan > Next Guess", "Scan > Show All Guesses", "View > Panes > Mesh"):
            driver.trigger_menu(entry)


if __name__ == "__main__":
    app = QApplication([])
    main(Path(sys.argv[1]))
