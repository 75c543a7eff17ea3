import numpy as np
import pytest

from pointmend.completion.instance_fusion.constraints import GroupConstraints
from pointmend.completion.instance_fusion.grouping import GroupMember, InstanceGroup, make_oriented_cloud
from pointmend.completion.instance_fusion.templates import exceeds_member_extents
from pointmend.completion.observation import Observation
from pointmend.networks.files import get_built_in_model
from pointmend.synthesis.library import generate_shape
from pointmend.synthesis.sensors import render_depth_points, to_cartesian


@pytest.mark.parametrize(
    ("offset", "outlier_count", "must_link", "expected"),
    [(0, 0, None, False), (0, 8, None, False), (0.07, 0, None, True), (0.07, 0, "a", False)],
)
def test_group_wider_than_its_members_is_rejected(offset, outlier_count, must_link, expected):
    mesh, rng, observations, poses = generate_shape("car", 0).mesh, np.random.default_rng(0), {}, []
    for azimuth in (40, 60, 130, 230, 300, 320):
        sensor = to_cartesian(azimuth, 15, 3)
        points = rng.permutation(render_depth_points(mesh, sensor, 0.012, 0.012)).astype(np.float32)[:2048]
        if azimuth == 40:
            points[:outlier_count] = rng.normal((0, 0, 0.35), 0.008, (outlier_count, 3))
        observations[str(azimuth)] = Observation(points, sensor, "car", unit=1.0)
        poses.append(np.eye(4))
        poses[-1][1, 3] = offset * np.sign(sensor[1])
    members = tuple(
        GroupMember(name, make_oriented_cloud(observation), GroupConstraints(joined=must_link))
        for name, observation in observations.items()
    )
    assert exceeds_member_extents(InstanceGroup(members, tuple(poses)), observations, get_built_in_model()) == expected
