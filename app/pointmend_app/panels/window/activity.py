"""The status bar's progress indicator and cancel button for background jobs."""

from collections.abc import Sequence

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QProgressBar, QWidget

from pointmend_app.panels.widgets.basic import make_label, make_row, make_tool_button
from pointmend_app.state.jobs import Job, Worker

_SHOW_DELAY_MS = 250  # shorter jobs are not shown


class ActivityIndicator(QWidget):
    def __init__(self, workers: Sequence[Worker]) -> None:
        super().__init__()
        self._workers = workers
        self._current_job: tuple[Worker, Job] | None = None
        self.title = make_label(role="muted")
        self.bar = QProgressBar(textVisible=False)
        self.bar.setFixedWidth(140)
        self.cancel_button = make_tool_button("close-circle-outline", "Cancel", self._cancel_job)
        self.cancel_button.setStyleSheet("padding: 0")
        self.setLayout(make_row(self.title, self.bar, self.cancel_button))
        self._timer = QTimer(self, singleShot=True, interval=_SHOW_DELAY_MS)
        self._timer.timeout.connect(self._update_progress)
        for worker in workers:
            worker.changed.connect(self._schedule_update)
        self.hide()

    def _schedule_update(self) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def _update_progress(self) -> None:
        active_jobs = [(worker, job) for worker in self._workers for job in worker.jobs if job.title]
        self._current_job = active_jobs[0] if active_jobs else None
        self.setVisible(bool(active_jobs))
        if active_jobs:
            job = active_jobs[0][1]
            self.title.setText(job.title + (f" (and {len(active_jobs) - 1} more)" if len(active_jobs) > 1 else ""))
            # An indeterminate bar redraws the window on every frame, which starves the workers under software
            # rendering.
            self.bar.setMaximum(1000)
            self.bar.setVisible(bool(job.progress))
            self.bar.setValue(round((job.progress or 0) * 1000))

    def _cancel_job(self) -> None:
        if self._current_job:
            self._current_job[0].cancel_job(self._current_job[1])
