import os
import subprocess
import sys

PROGRAM = """
import os, signal, sys
from PySide6.QtCore import Qt
from pointmend_app.__main__ import main
from pointmend_app.panels.window.main_window import MainWindow

class InstrumentedWindow(MainWindow):
    painted = False

    def paintEvent(self, event):
        if not self.painted:
            self.painted, once = True, Qt.ConnectionType.SingleShotConnection
            print("first frame with", sorted({"torch", "pyvista"} & set(sys.modules)))
            self.workspace.selection_changed.connect(self.docks.panels["adapt"].start_adaptation, once)
            self.state.runs.stepped.connect(self.send_sigterm, once)

    def send_sigterm(self):
        os.kill(os.getpid(), signal.SIGTERM)

sys.modules[MainWindow.__module__].MainWindow = InstrumentedWindow
sys.exit(main())
"""


def test_window_shows_before_torch_import_and_sigterm_stops_run_resumably(scans, tmp_path):
    environment = os.environ | {"XDG_DATA_HOME": str(tmp_path / "data"), "HOME": str(tmp_path)}
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM, scans],
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert (process.returncode, process.stdout, "Traceback" in process.stderr) == (0, "first frame with []\n", False), (
        process.stderr
    )
    [events] = tmp_path.rglob("events.jsonl")
    assert '"stopped": true' in events.read_text().splitlines()[-1]
    assert (events.parent / "state.safetensors").exists()
