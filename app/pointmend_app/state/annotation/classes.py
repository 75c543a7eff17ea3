"""The categories bound to keys 1 to 9, and the one assigned to new objects."""

from PySide6.QtCore import QObject, Signal

from pointmend.errors import PointmendError
from pointmend.formats.labels.objects import normalise_category
from pointmend.project.project import ProjectSetting
from pointmend.project.records import Edit
from pointmend_app.state.workspace import Workspace

KEY_COUNT = 9
_DEFAULT_CLASSES = ("car", "person", "cycle", "truck", "chair", "table", "sofa", "bed", "cabinet")


class ClassShortcuts(QObject):
    changed = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._workspace = workspace
        self.selected: str | None = None  # None: predict each new object's category
        workspace.reset.connect(lambda: self.select_category(None))
        workspace.edited.connect(
            lambda edit: self.select_category(self.selected) if edit.get_keys(ProjectSetting) else None
        )

    @property
    def categories(self) -> list[str]:
        setting = self._workspace.project.get_setting("classes")
        return setting.split(",") if setting else list(_DEFAULT_CLASSES)

    def get_category(self, digit: int) -> str | None:
        return self.categories[digit - 1] if 0 < digit <= len(self.categories) else None

    def select_category(self, category: str | None) -> None:
        self.selected = category if category in self.categories else None
        self.changed.emit()

    def set_categories(self, text: str) -> None:
        """Set the categories from the comma-separated `text`. Empty `text` restores the defaults."""
        names = list(dict.fromkeys(filter(None, map(normalise_category, text.split(",")))))
        if len(names) > KEY_COUNT:
            raise PointmendError(f"Those are {len(names)} classes, and there are {KEY_COUNT} keys.")
        self._workspace.push_edit(Edit("Set the classes' keys").put_record("classes", ProjectSetting(",".join(names))))
