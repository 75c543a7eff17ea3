"""Regenerate scene.png and boxes.png from the main window, on a generated room and street.

xvfb-run -a -s "-screen 0 1920x1200x24" python docs/images/make_scenes.py
"""

import tempfile
from pathlib import Path

from make import open_window, save_screenshot, wait_until_idle
from PySide6.QtWidgets import QApplication

from pointmend.formats.writing import write_geometry
from pointmend.geometry.cloud import Cloud
from pointmend.project.scans import SceneRecord
from pointmend.synthesis.scenes.scanning import scan_room, scan_street

ROOM_SEED, STREET_SEED = 3, 1


def extract_objects(window, path: Path, cloud: Cloud, categories: set[str], count: int) -> None:
    """Accept the proposals for `cloud`, and keep the first `count` whose category is in `categories`."""
    write_geometry(path, cloud)
    window.state.scenes.open_scenes([SceneRecord(path)])
    wait_until_idle(window)
    window.commands.trigger_action("take proposals")
    wait_until_idle(window)
    objects = window.state.scenes.objects
    keep_names = [scene_object.name for scene_object in objects if scene_object.record.category in categories][:count]
    window.workspace.push_edit(
        window.workspace.project.make_remove_edit({scene_object.name for scene_object in objects} - set(keep_names))
    )
    window.workspace.select_scan(keep_names[0])
    wait_until_idle(window)


def main(home: Path) -> None:
    window = open_window(home, 760)
    extract_objects(
        window, home / "room.ply", scan_room(ROOM_SEED, {}).cloud, {"chair", "table", "sofa", "bed", "cabinet"}, 12
    )
    window.commands.trigger_action("hide walls")
    window.commands.trigger_action("fit")
    save_screenshot(window, "scene")
    window.commands.trigger_action("hide walls")
    window.set_theme("dark")
    extract_objects(window, home / "street.pcd", scan_street(STREET_SEED, {}).cloud, {"car"}, 10)
    window.commands.trigger_action("zoom to object")
    window.pages.camera.half_extent *= 2.5
    window.pages.camera.orbit_pivot(60, -20)
    save_screenshot(window, "boxes")
    window.close()


if __name__ == "__main__":
    app = QApplication([])
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
