import numpy as np
import pytest

from pointmend.completion.merging.config import DuplicateConfig
from pointmend.completion.merging.filters import compute_duplicate_mask


def make_grid(z, x_range=(0, 0.5), spacing=0.01):
    x, y = np.meshgrid(np.arange(*x_range, spacing), np.arange(0, 0.5, spacing))
    return np.column_stack([x.ravel(), y.ravel(), np.full(x.size, z)]).astype(np.float32)


def find_duplicates(generated, predicted, measured, sensor=None):
    return compute_duplicate_mask(generated, predicted, measured, sensor, 1.0, DuplicateConfig())


@pytest.mark.parametrize("offset", [-0.03, 0.01, 0.03])
def test_the_only_predicted_layer_over_a_nearly_complete_scan_is_a_duplicate(offset):
    inexact, exact = make_grid(offset, (0, 0.08)), make_grid(0, (0.2, 1))
    opposite_face = make_grid(-0.2, (0, 1))
    measured = np.concatenate([make_grid(0, (0, 1)), opposite_face])
    assert find_duplicates(inexact, np.concatenate([inexact, exact, opposite_face]), measured).all()


def test_one_side_of_a_thin_slab_has_no_duplicates():
    assert not find_duplicates(make_grid(-0.01), make_grid(-0.01), make_grid(0)).any()


def test_a_partial_scan_without_a_sensor_has_no_duplicates():
    assert not find_duplicates(make_grid(0.01), make_grid(0.01, (0, 1)), make_grid(0)).any()


def test_the_hidden_face_of_a_slab_is_no_duplicate():
    underside = make_grid(-0.03, (0, 0.1))
    assert not find_duplicates(underside, np.concatenate([make_grid(0.002), underside]), make_grid(0)).any()


@pytest.mark.parametrize(("sensor_z", "expected"), [(2, False), (-2, True)])
def test_only_points_on_the_side_of_the_sensor_are_duplicates(sensor_z, expected):
    mask = find_duplicates(make_grid(-0.01), make_grid(-0.01), make_grid(0), np.array([0.2, 0.2, sensor_z]))
    assert (mask == expected).all()


def test_points_that_continue_the_measured_surface_are_no_duplicates():
    assert not find_duplicates(make_grid(0, (0.505, 0.6)), make_grid(0, (0, 0.6)), make_grid(0)).any()


def test_filter_accepts_no_generated_points():
    empty = np.empty((0, 3), np.float32)
    assert not len(find_duplicates(empty, make_grid(0), make_grid(0)))
