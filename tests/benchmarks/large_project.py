"""The window with a project of 5,000 scans: opening, stepping, and event-loop latency during adaptation.

xvfb-run -a -s "-screen 0 1920x1200x24" python tests/benchmarks/large_project.py [SCANS]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PySide6.QtCore import QEventLoop, Qt, QTimer
from PySide6.QtWidgets import QApplication

from pointmend.formats.collection import find_scans
from pointmend_app.panels.launch import load_libraries
from pointmend_app.panels.window.main_window import MainWindow
from pointmend_resources import SAMPLES

STEPS, MEASURE_SECONDS, ADAPT_SCAN_COUNT = 15, 40, 5000


def run_event_loop(milliseconds):
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


def wait_until(condition):
    while not condition():
        run_event_loop(20)


def wait_until_idle(window):
    for _ in range(2):
        run_event_loop(20)
        wait_until(
            lambda: (
                not any(worker.jobs for worker in window.workspace.workers if worker is not window.workspace.run_worker)
            )
        )


def measure_cpu_ms(action):
    """Return the process CPU time in milliseconds for `action` and the following repaint."""
    start = time.process_time()
    action()
    for _ in range(3):
        QApplication.processEvents()
    return 1000 * (time.process_time() - start)


def measure_tick_intervals(seconds):
    """Return percentiles of a 16 ms timer's intervals, in wall time and in GUI-thread CPU time, which ignores load."""
    ticks, timer = [], QTimer(interval=16, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: ticks.append((time.perf_counter(), time.thread_time())))
    timer.start()
    run_event_loop(1000 * seconds)
    wall, cpu = np.percentile(1000 * np.diff(ticks, axis=0), (50, 95, 100), axis=0).T.round()
    return f"median, 95th percentile and longest gap {wall} ms, of which the window's CPU {cpu} ms"


def write_scans(directory, count):
    rng = np.random.default_rng(0)
    samples = [(entry.category, entry.load_cloud().points) for entry in find_scans(SAMPLES)]
    for number in range(count):
        category, points = samples[number % len(samples)]
        (directory / category).mkdir(parents=True, exist_ok=True)
        np.save(directory / category / f"{number}.npy", rng.permutation(points) * rng.uniform(0.9, 1.1, 3).astype("f4"))


def main(directory, count):
    write_scans(directory / "scans", count)
    window = MainWindow(directory / "home")
    window.resize(1366, 768)
    window.show()
    load_libraries(window.workspace)
    wait_until_idle(window)
    workspace, runs = window.workspace, window.state.runs
    for phase in ("first opening", "reopening"):
        workspace.set_project(None)
        cpu_ms = measure_cpu_ms(
            lambda: (
                window.open_path(directory / "scans"),
                wait_until(lambda: workspace.current and not workspace.task_worker.jobs),
            )
        )
        print(f"{phase}, with a check of every file: {cpu_ms:.0f} ms of CPU")
        wait_until_idle(window)
    scan_list = window.docks.panels["scans"]
    print(f"search: {measure_cpu_ms(lambda: scan_list.search.setText('chair 1')):.0f} ms")
    print(f"clearing it: {measure_cpu_ms(scan_list.search.clear):.0f} ms")
    wait_until_idle(window)
    print(f"an edit: {measure_cpu_ms(lambda: window.commands.trigger_action('exclude')):.0f} ms")
    wait_until_idle(window)
    workspace.select_scan(workspace.order[0], workspace.order)
    wait_until_idle(window)
    cpu_ms = measure_cpu_ms(lambda: workspace.push_edit(workspace.project.changing("", workspace.order, category="a")))
    print(f"setting every scan's category: {cpu_ms:.0f} ms; undo: {measure_cpu_ms(workspace.undo_stack.undo):.0f} ms")
    wait_until_idle(window)
    print(f"idle event loop: {measure_tick_intervals(3)}")

    workspace.select_scan(workspace.order[0], workspace.order[:: max(1, count // ADAPT_SCAN_COUNT)])
    window.docks.panels["adapt"].scope.setCurrentText("Selected")
    window.docks.panels["adapt"].form.editors["steps"].setValue(100_000)
    window.commands.trigger_action("adapt")
    wait_until(lambda: len(runs.get_log(runs.active).steps) > 2)
    print(f"event loop during adaptation: {measure_tick_intervals(MEASURE_SECONDS)}")
    runs.stop_run(keep_best=False)
    wait_until(lambda: not runs.active)

    redraws, steps = [], []
    for _ in range(STEPS):
        wait_until_idle(window)
        steps.append(measure_cpu_ms(lambda: workspace.select_relative(1)))
        assert window.state.views.is_ready
        wait_until_idle(window)
        redraws.append(measure_cpu_ms(window.grid.camera.changed.emit))
    step, redraw = np.median(steps), np.median(redraws)
    print(f"step {step:.1f} ms, bare redraw of three panes {redraw:.1f} ms: {step / redraw:.2f} times")
    window.close()


if __name__ == "__main__":
    app = QApplication([])
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), int(sys.argv[1]) if len(sys.argv) > 1 else 5000)
