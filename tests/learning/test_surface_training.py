import numpy as np
import pytest
import torch

from pointmend.learning.surface.training import TrainingConfig, train_field
from pointmend.networks.surface_field import FieldConfig, SurfaceField, load_surface_field
from pointmend.synthesis.library import ShapeLibrary
from pointmend.synthesis.primitives import MeshBuilder
from pointmend.synthesis.signed_distance import SignedDistanceOracle


def test_signed_distances_ignore_interior_faces_and_thicken_sheets():
    builder = MeshBuilder().add_box((-0.3, 0), (-0.2, 0.2), (-0.2, 0.2)).add_box((-0.2, 0.3), (-0.15, 0.15), (0, 0.002))
    oracle = SignedDistanceOracle(builder.to_mesh(), np.random.default_rng(0))
    queries = np.array([(-0.15, 0, 0.01), (-0.35, 0, 0), (0.15, 0, 0.001), (0.15, 0, 0.02)])
    np.testing.assert_allclose(oracle.compute_signed_distances(queries, 0.012), (0.15, -0.05, 0.006, -0.013), atol=5e-4)


def test_training_resumes_from_its_checkpoint(tmp_path):
    library, config = ShapeLibrary(generated=["table"]), TrainingConfig(60, batch_size=1, checkpoint_seconds=0)
    first, second = (SurfaceField(FieldConfig(8, (8, 8, 8), 8)) for _ in range(2))
    first_step, loss = next(train_field(first, library, tmp_path, config))
    second_step, _ = next(train_field(second, library, tmp_path, config))
    assert np.isfinite(loss)
    assert (first_step, second_step) == (1, 2)
    assert 0 < (second.stem.weight - first.stem.weight).abs().max() < 1e-3
    saved = load_surface_field(tmp_path / "surface.safetensors")
    assert torch.dist(saved.stem.weight, second.stem.weight).item() == pytest.approx(0, abs=1e-2)
