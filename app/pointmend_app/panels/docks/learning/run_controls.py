"""Progress and controls for the active run, or a resume button for the selected stopped run."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QProgressBar

from pointmend.project.run_log import RunLog
from pointmend.project.text import format_count, format_duration
from pointmend_app.panels.widgets.basic import (
    ElidedLabel,
    make_button,
    make_column,
    make_label,
    make_row,
)
from pointmend_app.state.learning.runs import RunController


def format_progress(log: RunLog, status: str) -> str:
    if status == "Running" and (throughput := log.estimate_throughput()):
        return (
            f"Step {log.steps[-1].step:,} · {throughput[0]:.3g} steps/s on {log.device} ·"
            f" {format_duration(throughput[1])} left"
        )
    if status == "Stopped" and log.metadata is None:
        return "Not started"
    if status == "Preparing" and log.steps:
        return f"Resuming from step {log.steps[-1].step:,}…"
    if log.steps and status != "Running":
        return f"{status} at step {log.steps[-1].step:,}"
    return "Preparing…" if status in ("Running", "Preparing") else status


class RunControls(QFrame):
    def __init__(self, runs: RunController) -> None:
        super().__init__()
        self._runs = runs
        self.setProperty("role", "card")
        self.name, self.status = ElidedLabel(role="heading"), make_label(role="muted", wrap=True)
        self.bar = QProgressBar(maximum=1000, textVisible=False)
        self.pause_button = make_button("Pause", runs.pause_run)
        self.resume_button = make_button("Resume", lambda: runs.resume_run(self._run_key) if self._run_key else None)
        self.stop_button = make_button(
            "Stop", runs.stop_run, help="End now and keep the best model so far. The run can be resumed."
        )
        self.cancel_button = make_button(
            "Cancel",
            lambda: runs.delete_runs(self._run_key) if self._run_key else None,
            help="End now and discard the run.",
        )
        for button in (self.pause_button, self.resume_button, self.stop_button, self.cancel_button):
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # otherwise hiding it would move the focus to a text field
        self.setLayout(
            make_column(
                self.name,
                self.bar,
                self.status,
                make_row(self.pause_button, self.resume_button, self.stop_button, self.cancel_button, spacing=4),
                margin=8,
            )
        )
        runs.changed.connect(self._update_controls)
        runs.stepped.connect(self._update_controls)
        self.hide()

    @property
    def _run_key(self) -> str | None:
        runs = self._runs
        stopped = (key for key in runs.compared[:1] if runs.get_status(key) == "Stopped")
        return (runs.active if runs.active in runs.records else None) or next(stopped, None)

    def _update_controls(self) -> None:
        runs, key = self._runs, self._run_key
        self.setVisible(key is not None)
        if key is None:
            return
        log, status = runs.get_log(key), runs.get_status(key)
        self.name.setText(runs.records[key].label)
        self.status.setText(
            format_progress(log, status) + (f"\n{format_count(len(runs.queue), 'run')} waiting" if runs.queue else "")
        )
        self.bar.setValue(round(log.progress * 1000))
        self.resume_button.setText("Resume" if log.metadata else "Start")
        self.resume_button.setVisible(status in ("Paused", "Stopped"))
        self.pause_button.setVisible(self.resume_button.isHidden())
        self.pause_button.setEnabled(status == "Running")
        for button in (self.stop_button, self.cancel_button):
            button.setVisible(status != "Stopped")
        self.stop_button.setEnabled(status != "Stopping")
