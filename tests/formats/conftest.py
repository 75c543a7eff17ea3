import numpy as np
import pytest

from pointmend.geometry.cloud import Cloud


@pytest.fixture
def utm_cloud():
    """Return 40 points at UTM coordinates, rounded to millimetres, with every attribute."""
    rng = np.random.default_rng(0)
    normals = rng.normal(size=(40, 3))
    return Cloud.from_world(
        np.round(rng.uniform(-3, 3, (40, 3)), 3) + np.array([500_123, 5_400_456, 210]),
        colors=rng.integers(0, 256, (40, 3), np.uint8),
        normals=(normals / np.linalg.norm(normals, axis=1, keepdims=True)).astype(np.float32),
        intensity=rng.integers(300, 4000, 40).astype(np.float32),
        sensor=np.array([500_120.5, 5_400_450.25, 212.0]),
    )
