"""User preferences that persist between GUI sessions."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from pointmend.atomic import write_atomically
from pointmend.errors import PointmendError, log_and_suppress
from pointmend_app.state.display.views import PRESETS, PaneSetup

_MAX_RECENT_COUNT = 8


class Preferences(BaseModel):
    theme: Literal["system", "light", "dark"] = "system"
    geometry: str = ""  # Qt's serialised window geometry, in base64
    docks: str = ""
    bottom_folded: bool = True
    panes: tuple[PaneSetup, ...] = PRESETS["Compare"]
    point_size: float = 1.0
    guides: bool = True
    device: str = "auto"
    folder: str = ""  # initial directory of file dialogs
    export_folder: str = ""
    export_content: str = "mesh"
    export_format: str = "ply"
    recent: dict[str, str] = {}  # titles by project directory, newest first

    @classmethod
    def from_file(cls, path: Path) -> Self:
        with log_and_suppress(OSError, ValidationError):
            return cls.model_validate_json(path.read_bytes())
        return cls()

    def write_file(self, path: Path) -> None:
        """Write the preferences to `path`, ignoring errors."""
        with log_and_suppress(PointmendError, ValueError), write_atomically(path) as temporary_path:
            temporary_path.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    def add_recent(self, directory: Path, title: str) -> None:
        others = [item for item in self.recent.items() if item[0] != str(directory)]
        self.recent = dict([(str(directory), title), *others][:_MAX_RECENT_COUNT])
