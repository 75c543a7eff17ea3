"""labelCloud's `_classes.json`: a directory's class names and IDs, and the convention of its label files."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pointmend
from pointmend.atomic import write_atomically
from pointmend.formats.labels.label import read_label_text
from pointmend.formats.raw_data import wrap_read_errors

FILE_NAME = "_classes.json"
BACKGROUND = "unassigned"
_COLORS = ("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7")


class ClassRegistry:
    """The `_classes.json` of one directory, which need not exist yet. Saving preserves its existing keys."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / FILE_NAME
        with wrap_read_errors(self.path):
            self._content: dict[str, Any] = json.loads(read_label_text(self.path)) if self.path.exists() else {}
            self.convention: str | None = self._content.get("format")
            self.ids = {str(entry["name"]): int(entry["id"]) for entry in self._content.setdefault("classes", [])}
            self.background = self.ids.get(BACKGROUND, self._content.get("default"))
            self.is_from_labelcloud = self._content.get("created_with", {}).get("name") == "labelCloud"

    def add_classes(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.ids:
                class_id = self.ids[name] = max(self.ids.values(), default=-1) + 1
                self._content["classes"].append(
                    {"name": name, "id": class_id, "color": _COLORS[class_id % len(_COLORS)]}
                )

    def save_file(self, convention: str = "centroid_abs", task: str = "object_detection") -> None:
        """Write the file. `convention` and `task` are defaults for keys that it does not have yet."""
        self.add_classes([] if self.ids else [BACKGROUND])  # labelCloud requires one class
        creator = {"name": "Pointmend", "version": pointmend.__version__}
        defaults = {
            "default": min(self.ids.values(), default=0),
            "type": task,
            "format": convention,
            "created_with": creator,
        }
        content = self._content | {key: value for key, value in defaults.items() if key not in self._content}
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_text(json.dumps(content, indent="\t"))
