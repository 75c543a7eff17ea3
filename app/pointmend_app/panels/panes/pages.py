"""The stack of pages in the window's central widget."""

from PySide6.QtWidgets import QSizePolicy, QStackedWidget, QWidget

from pointmend_app.panels.panes.pane_grid import PaneGrid
from pointmend_app.panels.widgets.basic import make_column, make_container
from pointmend_app.viewport.camera import Camera


class PageStack(QStackedWidget):
    """The View menu controls the visible page's `camera` and `fit_view` if it has them, else those of `grid`."""

    def __init__(self, welcome: QWidget, grid: PaneGrid, footer: QWidget) -> None:
        super().__init__()
        self.grid = grid
        grid.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.grid_page = make_container(make_column(grid, footer, spacing=2))
        self.addWidget(welcome)
        self.addWidget(self.grid_page)

    @property
    def camera(self) -> Camera:
        return getattr(self.currentWidget(), "camera", self.grid.camera)

    def fit_view(self) -> None:
        getattr(self.currentWidget(), "fit_view", self.grid.fit_view)()
