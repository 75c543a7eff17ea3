import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from pointmend.geometry.sampling import sample_surface
from pointmend.synthesis.library import generate_shape

_NO_MODIFIER = Qt.KeyboardModifier.NoModifier


class MouseDriver:
    """Sends mouse events to the top-level window, as the window system does, so that Qt routes them to a pane."""

    def __init__(self, user):
        self._user = user

    @staticmethod
    def project_points(pane, world):
        """Return the (..., 2) logical pixel positions in `pane` of the (..., 3) `world` points."""
        world = np.asarray(world, float)
        origin = world.reshape(-1, 3)[0]
        return pane.to_screen((world.reshape(-1, 3) - origin).astype(np.float32), origin)[0].reshape(
            *world.shape[:-1], 2
        )

    def drag_path(self, pane, path, modifier=_NO_MODIFIER):
        window = self._user.window
        points = [pane.mapTo(window, QPoint(round(float(x)), round(float(y)))) for x, y in path]
        # The delay prevents two clicks from merging into a double click.
        QTest.mousePress(window.windowHandle(), Qt.MouseButton.LeftButton, modifier, points[0], 600)
        for point in points[1:]:
            QTest.mouseMove(window.windowHandle(), point)
        QTest.mouseRelease(window.windowHandle(), Qt.MouseButton.LeftButton, modifier, points[-1])
        self._user.wait_until_idle()

    def click_point(self, pane, world, modifier=_NO_MODIFIER):
        self.drag_path(pane, [self.project_points(pane, world)], modifier)

    def click_highest(self, pane, world):
        self.click_point(pane, world[world[:, 2].argmax()])

    def draw_lasso(self, pane, world, modifier=_NO_MODIFIER):
        """Draw a rectangular lasso around the `world` points."""
        screen = self.project_points(pane, world)
        (left, top), (right, bottom) = screen.min(axis=0) - 3, screen.max(axis=0) + 3
        self.drag_path(pane, [(left, top), (right, top), (right, bottom), (left, bottom)], modifier)


@pytest.fixture
def mouse(user):
    return MouseDriver(user)


@pytest.fixture
def scene_data(tmp_path):
    """(scene path, chair points, table points) for a floor with two objects, at georeferenced coordinates."""
    rng, objects = np.random.default_rng(0), []
    for category, x in (("chair", 1.2), ("table", 3.2)):
        points = sample_surface(generate_shape(category, 0).mesh, 1500, rng)
        points = (points - [0, 0, points[:, 2].min()]) / np.ptp(points, axis=0).max()
        objects.append(points + np.array([500_000 + x, 5_400_001.5, 200]))
    floor = rng.random((6000, 3)) * [4.5, 3, 0.01] + [500_000, 5_400_000, 199.99]
    (tmp_path / "scenes").mkdir()
    np.save(tmp_path / "scenes/yard.npy", np.concatenate([*objects, floor]))
    return tmp_path / "scenes/yard.npy", *objects


@pytest.fixture
def pane(user, scene_data):
    user.trigger_action("open scene", scene_data[0])
    user.trigger_action("view top")
    return user.window.annotator.page.pane
