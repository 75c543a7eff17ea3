import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pointmend.geometry.box import Box, compute_min_upright_box
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import UPRIGHT, SimilarityTransform, make_yaw_rotation
from pointmend.geometry.sampling import sample_surface
from pointmend.geometry.yaw import estimate_dominant_yaw
from pointmend.synthesis.library import generate_shape


@given(st.integers(0, 2**31))
def test_transforms_compose_and_invert(seed):
    rng = np.random.default_rng(seed)
    outer, inner = (
        SimilarityTransform(Rotation.random(random_state=rng).as_matrix(), rng.normal(size=3), rng.uniform(0.2, 5))
        for _ in "ab"
    )
    points = rng.normal(size=(9, 3))
    np.testing.assert_allclose(outer.compose(inner).to_local(points), inner.to_local(outer.to_local(points)), atol=1e-4)
    np.testing.assert_allclose(outer.to_world(outer.to_local(points)), points, atol=1e-5)


@pytest.mark.parametrize("up", "xyz")
def test_upright_axes_are_proper_rotations(up):
    assert UPRIGHT[up][2, "xyz".index(up)] == 1
    assert np.linalg.det(UPRIGHT[up]) == pytest.approx(1)


def test_cloud_keeps_millimetre_precision_at_map_coordinates():
    world = np.array([[512_345.678, 5_412_345.001, 20.5], [512_346.679, 5_412_347.002, 21.5]])
    np.testing.assert_allclose(Cloud.from_world(world).world, world, rtol=0, atol=1e-6)


@given(st.integers(0, 89))
def test_min_upright_box_and_dominant_yaw_recover_rotation(degrees):
    axes = make_yaw_rotation(np.radians(degrees))
    box = compute_min_upright_box(Box(np.array([5.0, 6, 7]), np.array([4.0, 2, 1]), axes).corners)
    np.testing.assert_allclose([*box.centre, *box.size], [5, 6, 7, 4, 2, 1], atol=1e-9)
    cabinet = sample_surface(generate_shape("cabinet", 0).mesh, 600, np.random.default_rng(0)) @ axes
    assert abs((np.degrees(estimate_dominant_yaw(cabinet)) - degrees + 45) % 90 - 45) <= 1.5
