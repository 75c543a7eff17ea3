"""One dock area of the window, with a tab per panel."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDockWidget, QStackedWidget, QTabBar, QWidget

from pointmend_app.panels.widgets.basic import STRETCH, make_column, make_container, make_row, make_tool_button
from pointmend_app.panels.widgets.theme import make_icon

_MAX_WIDGET_SIZE = 16_777_215


class DockArea(QDockWidget):
    """If `collapsible`, the area can collapse to its tab bar, and expands when a tab is clicked."""

    expanded = Signal()

    def __init__(self, name: str, *, collapsible: bool) -> None:
        super().__init__(f"{name} Panels")
        self.setObjectName(name)
        self.setFeatures(QDockWidget.DockWidgetFeature.DockWidgetClosable)
        self.setTitleBarWidget(QWidget())
        self.tabs, self.pages = QTabBar(expanding=False), QStackedWidget()
        self.collapse_button = make_tool_button(
            "chevron-down", "Fold or open these panels", lambda: self.set_collapsed(not self.collapsed)
        )
        self._bar = make_container(make_row(self.tabs, STRETCH, self.collapse_button))
        self.setWidget(make_container(make_column(self._bar, self.pages, spacing=0)))
        self.collapse_button.setVisible(collapsible)
        self.tabs.currentChanged.connect(self.pages.setCurrentIndex)
        self.tabs.tabBarClicked.connect(self._handle_tab_clicked)

    @property
    def collapsed(self) -> bool:
        return self.pages.isHidden()

    def add_panel(self, title: str, panel: QWidget) -> None:
        self.pages.addWidget(panel)
        self.tabs.addTab(title)

    def raise_panel(self, panel: QWidget) -> None:
        self.tabs.setCurrentIndex(self.pages.indexOf(panel))
        self.set_collapsed(False)
        self.show()

    def _handle_tab_clicked(self, index: int) -> None:
        if panel := self.pages.widget(index):
            self.raise_panel(panel)

    def set_collapsed(self, collapsed: bool) -> None:
        if collapsed != self.collapsed:
            self.pages.setVisible(not collapsed)
            self.collapse_button.setIcon(make_icon("chevron-up" if collapsed else "chevron-down"))
            self.widget().setMaximumHeight(self._bar.sizeHint().height() if collapsed else _MAX_WIDGET_SIZE)
            if not collapsed:
                self.expanded.emit()
