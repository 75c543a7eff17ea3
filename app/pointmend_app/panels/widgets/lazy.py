"""A base class for panels that defer updates while hidden."""

from PySide6.QtCore import QTimer, SignalInstance
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget


class LazyPanel(QWidget):
    """Coalesces emissions of `signals` into one `refresh_content` call, made when the panel is visible."""

    def __init__(self, *signals: SignalInstance) -> None:
        super().__init__()
        self._stale = True
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self._refresh_if_stale)
        for signal in signals:
            signal.connect(self.invalidate_content)

    def refresh_content(self) -> None:
        raise NotImplementedError

    def invalidate_content(self) -> None:
        self._stale = True
        if self.isVisible():
            self._timer.start(0)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh_if_stale()

    def _refresh_if_stale(self) -> None:
        if self._stale and self.isVisible():
            self._stale = False
            self.refresh_content()
