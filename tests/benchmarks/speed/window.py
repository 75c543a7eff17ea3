"""GUI benchmarks: first frame, first completion, and orbiting a large scan. Each runs in a separate process."""

import os
import sys
import tempfile
import time
from pathlib import Path


def report_and_exit(seconds):
    """Print the time and peak memory, and exit without waiting for background loading."""
    from timing import read_peak_mb

    print(seconds * 1e3, read_peak_mb(), flush=True)
    os._exit(0)


def report_first_frame(window):
    from PySide6.QtTest import QTest

    assert QTest.qWaitForWindowExposed(window, 60_000)
    window.repaint()
    report_and_exit(time.process_time())


def show_bare_window():
    from pyvistaqt import QtInteractor
    from qtpy.QtWidgets import QApplication, QMainWindow

    app, window = QApplication([]), QMainWindow()
    window.setCentralWidget(QtInteractor(window))
    window.resize(app.primaryScreen().availableSize())
    window.show()
    report_first_frame(window)


def launch_app(path, on_shown):
    """Run the real start-up sequence, and call `on_shown` with the window once it is visible."""
    from pointmend_app.panels import launch

    load_libraries = launch.load_libraries

    def handle_shown(workspace):
        from PySide6.QtWidgets import QApplication

        [window] = (widget for widget in QApplication.topLevelWidgets() if hasattr(widget, "workspace"))
        if path:
            load_libraries(workspace)
        on_shown(window)

    launch.load_libraries = handle_shown
    launch.launch_window(path and Path(path))


def measure_first_frame():
    launch_app(None, report_first_frame)


def measure_first_completion(path):
    def watch_views(window):
        window.state.views.drawn.connect(lambda: window.state.views.is_ready and report_and_exit(time.process_time()))

    launch_app(path, watch_views)


def measure_orbit(count):
    import numpy as np
    from PySide6.QtCore import QPoint, Qt
    from PySide6.QtTest import QTest
    from PySide6.QtWidgets import QApplication
    from timing import sample_chair

    from pointmend_app.state.display.shapes import PointShape
    from pointmend_app.viewport.camera import Camera
    from pointmend_app.viewport.pane import Pane

    app, pane, times = QApplication([]), Pane(Camera()), []
    pane.resize(1200, 800)
    pane.show_shapes("scan", [PointShape(sample_chair(int(count)), np.zeros(3), "#808080")])
    pane.camera.fit_sphere(np.zeros(3), 0.6)
    pane.show()
    assert QTest.qWaitForWindowExposed(pane, 60_000)
    QTest.mousePress(pane, Qt.MouseButton.LeftButton, pos=QPoint(100, 400))
    for frame in range(15):
        start = time.process_time()
        QTest.mouseMove(pane, QPoint(130 + 20 * frame, 400))
        for _ in range(3):
            app.processEvents()
        times.append(time.process_time() - start)
    assert pane.camera.dragging
    report_and_exit(np.mean(times))


def main(directory):
    import shutil
    import subprocess

    from timing import Measurement, print_header, print_row

    from pointmend_resources import SAMPLES

    def measure_child(*arguments, repeats=1):
        measurements = []
        for _ in range(repeats):
            environment = os.environ | {"XDG_DATA_HOME": tempfile.mkdtemp(dir=directory)}
            output = subprocess.check_output([sys.executable, __file__, *map(str, arguments)], env=environment)
            measurements.append(Measurement(*map(float, output.split())))
        return min(measurements)

    print_header()
    first_frame, bare_window = (measure_child(name, repeats=3) for name in ("measure_first_frame", "show_bare_window"))
    print_row("First frame", first_frame, "bare pyvistaqt window", bare_window.ms)
    shutil.copytree(SAMPLES / "chair", directory / "scans/chair")
    print_row("From starting to the first completion", measure_child("measure_first_completion", directory / "scans"))
    baseline_ms = measure_child("measure_orbit", 100_000).ms
    for count in (1_000_000, 10_000_000):
        print_row(
            f"A frame while orbiting {count:,} points",
            measure_child("measure_orbit", count),
            "100,000 points",
            baseline_ms,
        )


if len(sys.argv) > 1:
    globals()[sys.argv[1]](*sys.argv[2:])
else:
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
