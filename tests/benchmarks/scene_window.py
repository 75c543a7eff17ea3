"""Times a large scene in the real window, in CPU seconds of all threads.

xvfb-run -a -s "-screen 0 1600x1000x24" python tests/benchmarks/scene_window.py [POINTS]
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from driving import open_window, wait_until_idle
from PySide6.QtCore import QEventLoop, QPoint, Qt, SignalInstance
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication
from scenes import generate_car_park

from pointmend.project.scans import SceneRecord
from pointmend_app.viewport.annotation.outlines import project_to_screen


def measure_cpu_seconds(
    action: Callable[[], object], signal: SignalInstance | None = None, condition: Callable[[], object] = bool
) -> float:
    """Return the CPU seconds of `action`, or, if `signal` is given, until it is emitted while `condition` holds."""
    start, loop, end_times = time.process_time(), QEventLoop(), []

    def check_condition() -> None:
        if condition():
            end_times.append(time.process_time())
            loop.quit()

    action()
    if signal is None:
        return time.process_time() - start
    signal.connect(check_condition)
    loop.exec()
    signal.disconnect(check_condition)
    return end_times[0] - start


def main(window, path: Path, count: int) -> None:
    np.save(path, points := generate_car_park(count))
    scenes, page = window.state.scenes, window.annotator.page
    seconds = measure_cpu_seconds(
        lambda: scenes.open_scenes([SceneRecord(path)]), scenes.drawn, lambda: scenes.render_data
    )
    print(f"First picture {seconds:.2f}")
    print(f"Preparation {measure_cpu_seconds(lambda: wait_until_idle(window)):.2f}")
    rows = []
    for number, car in enumerate(np.array_split(points[: count // 2], 100)[40:46], 1):
        position = QPoint(
            *np.rint(project_to_screen(page.pane, car[[car[:, 2].argmax()]].astype(float))[0]).astype(int).tolist()
        )
        click = lambda position=position: QTest.mouseClick(page.pane, Qt.MouseButton.LeftButton, pos=position)  # noqa: E731
        highlight_seconds = measure_cpu_seconds(
            click, scenes.drawn, lambda number=number: len(scenes.render_data.names) == number
        )
        rows.append((highlight_seconds, highlight_seconds + measure_cpu_seconds(lambda: wait_until_idle(window))))
    print("Click, until its points are coloured {:.2f}; until all is drawn {:.2f}".format(*np.median(rows, axis=0)))
    for dragging in (False, True):
        page.camera.set_dragging(dragging)
        for eye_dome in (False, True):
            frames = [
                measure_cpu_seconds(lambda on=eye_dome: (page.camera.set_eye_dome(on), page.pane.grab()))
                for _ in range(5)
            ]
            print(f"A frame, {dragging=}, {eye_dome=} {np.median(frames):.3f}")


if __name__ == "__main__":
    app = QApplication([])
    with open_window() as main_window:
        main(
            main_window,
            main_window.workspace.data_directory / "park.npy",
            int(sys.argv[1]) if sys.argv[1:] else 5_000_000,
        )
