"""The page shown while no project is open."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QWidget

from pointmend.project.project import find_project_directory
from pointmend_app.panels.widgets.basic import STRETCH, make_button, make_column, make_container, make_label, make_row
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.panels.widgets.theme import make_icon
from pointmend_app.state.opening import ProjectOpener
from pointmend_app.state.preferences import Preferences

_STEPS = (
    ("folder-open-outline", "Open", "Scans of objects, in a folder for each category."),
    ("auto-fix", "Adapt", "The model learns from your scans. It needs no labels."),
    ("export", "Export", "Clouds or closed meshes, right where the scans were."),
)


class WelcomePage(QWidget):
    def __init__(self, preferences: Preferences, opener: ProjectOpener, commands: Commands) -> None:
        super().__init__()
        self._preferences, self._opener = preferences, opener
        trigger = commands.trigger_action
        self.samples = make_button("Try the Samples", partial(trigger, "samples"), "play", role="primary")
        directory_button = make_button("Open Folder…", partial(trigger, "open folder"), "folder-open-outline")
        files_button = make_button("Open Files…", partial(trigger, "open files"), "file-outline")
        scene_button = make_button(
            "Open a Scene…", partial(trigger, "open scene"), "home-city-outline", "Cut objects out of a room or street."
        )
        for button in (self.samples, directory_button, files_button, scene_button):
            button.setMinimumHeight(36)
        self._icon_labels = [QLabel() for _ in _STEPS]
        steps = [
            make_column(
                icon_label, make_label(title, "heading"), make_label(text, "muted", wrap=True), STRETCH, spacing=4
            )
            for icon_label, (_, title, text) in zip(self._icon_labels, _STEPS, strict=True)
        ]
        self._recent = make_column(spacing=0)
        self.recent: list[QWidget] = []
        self._recent_heading = make_label("Recent projects", "heading")
        page = make_container(
            make_column(
                make_column(
                    make_label("Pointmend", "display"),
                    make_label("Complete partial 3D scans, and adapt the model to your own.", "muted"),
                ),
                make_row(*steps, spacing=24),
                make_column(
                    make_row(self.samples, directory_button, files_button, scene_button, spacing=10),
                    make_label("Or drop files, a folder, a dataset or a project here.", "muted"),
                    spacing=10,
                ),
                make_column(self._recent_heading, self._recent),
                spacing=28,
            )
        )
        page.setFixedWidth(660)
        self.setLayout(make_column(STRETCH, make_row(STRETCH, page, STRETCH), STRETCH))
        for icon_label, (name, _, _) in zip(self._icon_labels, _STEPS, strict=True):
            icon_label.setPixmap(make_icon(name, self.palette().accent().color().name()).pixmap(30))
            icon_label.setAlignment(Qt.AlignmentFlag.AlignLeft)
        self.update_recent_projects()

    def update_recent_projects(self) -> None:
        for old_button in self.recent:
            old_button.hide()
            old_button.deleteLater()
        projects = {
            Path(directory): title
            for directory, title in self._preferences.recent.items()
            if find_project_directory(Path(directory))
        }
        self.recent = [
            make_button(title, partial(self._opener.open_paths, [directory]), "history", str(directory), "row")
            for directory, title in list(projects.items())[:5]
        ]
        for button in self.recent:
            self._recent.addWidget(button)
        self._recent_heading.setVisible(bool(self.recent))
