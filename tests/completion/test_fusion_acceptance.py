"""Table tests of the rules that accept a registration. Each row changes a perfect match on one side of a threshold."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from pointmend.completion.instance_fusion.acceptance import (
    can_join_group,
    can_merge_groups,
    can_use_template,
    has_sufficient_coverage,
    is_consistent,
)
from pointmend.geometry.registration.matching import Match
from pointmend.geometry.registration.oriented_cloud import OrientedPointCloud
from pointmend.geometry.registration.range_images import RangeImages

PERFECT = Match(
    np.eye(4),
    overlap=1,
    outlier_fraction=0,
    free_space_violation=0,
    missing_fraction=0,
    silhouette_excess=0,
    pose_constraint=0.2,
)
SENSOR = np.array([3.0, 3, 3])


@cache
def make_surface(shape="curved", view_count=1, noise=0.002):
    """Return the side that faces `SENSOR` of an ellipsoid or of a box's corner. `noise` is relative to the diagonal."""
    points = np.random.default_rng(0).normal(size=(3000, 3))
    if shape == "curved":
        points = points[points @ SENSOR > 0]
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    else:
        points = np.random.default_rng(0).uniform(-1, 1, (1500, 3))
        points[np.arange(1500), np.arange(1500) % 3] = 1
    surface = OrientedPointCloud.from_points(points * (0.5, 0.4, 0.3), SENSOR)
    images = RangeImages(*(array.repeat(view_count, axis=0) for array in surface.images))
    return replace(surface, images=images, noise=noise * surface.diagonal)


@pytest.mark.parametrize(
    ("changes", "noise", "expected"),
    [
        ({}, 0.002, True),
        ({"free_space_violation": 0.007}, 0.002, True),
        ({"free_space_violation": 0.009}, 0.002, False),
        ({"outlier_fraction": 0.049}, 0.002, True),
        ({"outlier_fraction": 0.051}, 0.002, False),
        ({"free_space_violation": 0.016}, 0.01, True),
        ({"free_space_violation": 0.018}, 0.01, False),
        ({"outlier_fraction": 0.074}, 0.05, True),
        ({"outlier_fraction": 0.076}, 0.05, False),
    ],
)
def test_consistency_tolerates_only_what_noise_explains(changes, noise, expected):
    surface = make_surface(noise=noise)
    assert is_consistent(PERFECT._replace(**changes), surface, surface) == expected


@pytest.mark.parametrize(
    ("factors", "expected"), [((1.01, 1, 1), True), ((1.08, 1, 1), False), ((1, 0.92, 1), False), ((1, 1, 1.08), False)]
)
def test_scaled_shape_is_inconsistent(factors, expected):
    fixed = make_surface()
    assert is_consistent(PERFECT, replace(fixed, points=fixed.points * np.float32(factors)), fixed) == expected


@pytest.mark.parametrize(
    ("shape", "changes", "expected"),
    [
        ("corner", {"missing_fraction": 0.03}, True),
        ("corner", {"missing_fraction": 0.05}, False),
        ("corner", {"silhouette_excess": 0.02}, True),
        ("corner", {"silhouette_excess": 0.03}, False),
        ("curved", {"missing_fraction": 0.63}, True),
        ("curved", {"missing_fraction": 0.65}, False),
        ("curved", {"missing_fraction": 0.15, "pose_constraint": 0.01}, True),
        ("curved", {"missing_fraction": 0.17, "pose_constraint": 0.01}, False),
    ],
)
def test_only_detailed_scans_may_be_occluded(shape, changes, expected):
    assert has_sufficient_coverage(PERFECT._replace(**changes), make_surface(shape)) == expected


@pytest.mark.parametrize(
    ("shape", "view_count", "changes", "min_overlap"),
    [
        ("curved", 1, {"pose_constraint": 0.026}, 0.55),
        ("curved", 1, {"pose_constraint": 0.024}, 0.7),
        ("curved", 1, {"pose_constraint": 0.007}, 0.9),
        ("curved", 2, {"pose_constraint": 0.007}, 0.9),
        ("curved", 3, {"pose_constraint": 0.007}, 0.55),
        ("corner", 3, {"pose_constraint": 0.007}, 0.9),
        ("curved", 1, {"missing_fraction": 0.25}, 0.7),
        ("curved", 1, {"missing_fraction": 0.62}, 0.9),
        ("curved", 0, {"pose_constraint": 0.041}, 0.85),
    ],
)
def test_weaker_pose_constraint_requires_more_overlap(shape, view_count, changes, min_overlap):
    surfaces, match = (make_surface(shape), make_surface(shape, view_count)), PERFECT._replace(**changes)
    assert can_join_group(match._replace(overlap=min_overlap + 0.01), *surfaces, is_linked=False)
    assert not can_join_group(match._replace(overlap=min_overlap - 0.01), *surfaces, is_linked=False)


@pytest.mark.parametrize(
    ("shape", "view_count", "changes", "is_linked", "expected"),
    [
        ("curved", 1, {"outlier_fraction": 0.06}, False, False),
        ("corner", 1, {"missing_fraction": 0.05}, False, False),
        ("corner", 0, {}, False, False),
        ("curved", 0, {"pose_constraint": 0.039}, False, False),
        ("corner", 0, {"overlap": 0.31, "outlier_fraction": 0.5}, True, True),
        ("curved", 1, {"overlap": 0.29}, True, False),
        ("curved", 1, {"free_space_violation": 0.049}, True, True),
        ("curved", 1, {"free_space_violation": 0.051}, True, False),
    ],
)
def test_must_link_relaxes_the_rules_for_joining(shape, view_count, changes, is_linked, expected):
    surface = make_surface(shape, view_count)
    assert can_join_group(PERFECT._replace(**changes), surface, surface, is_linked) == expected


@pytest.mark.parametrize(
    ("shape", "changes", "is_linked", "expected"),
    [
        ("curved", {"overlap": 0.36}, False, True),
        ("curved", {"overlap": 0.34}, False, False),
        ("corner", {"overlap": 0.61}, False, True),
        ("corner", {"overlap": 0.59}, False, False),
        ("corner", {"pose_constraint": 0.02}, False, False),
        ("curved", {"free_space_violation": 0.01}, False, False),
        ("corner", {"overlap": 0.31, "free_space_violation": 0.1}, True, True),
        ("corner", {"overlap": 0.29}, True, False),
    ],
)
def test_merging_of_groups(shape, changes, is_linked, expected):
    surface = make_surface(shape, 3)
    assert can_merge_groups(PERFECT._replace(**changes), surface, surface, is_linked) == expected


@pytest.mark.parametrize(
    ("shape", "view_count", "changes", "template", "expected"),
    [
        ("curved", 1, {"overlap": 0.81}, "same", True),
        ("curved", 1, {"overlap": 0.79}, "same", False),
        ("curved", 1, {"free_space_violation": 0.01}, "same", False),
        ("curved", 1, {}, "cropped", False),
        ("curved", 1, {}, "extended", True),
        ("corner", 1, {}, "same", True),
        ("corner", 1, {}, "extended", False),
        ("curved", 0, {}, "same", True),
        ("curved", 0, {"pose_constraint": 0.039}, "same", False),
        ("corner", 0, {}, "same", False),
    ],
)
def test_scan_must_lie_on_its_template_and_cover_it(shape, view_count, changes, template, expected):
    scan = make_surface(shape, view_count)
    complete_points = {
        "same": scan.points,
        "cropped": scan.points[scan.points[:, 0] < 0.3],
        "extended": np.concatenate([scan.points, scan.points[::3] + np.float32([2, -2, 0])]),
    }[template]
    assert can_use_template(PERFECT._replace(**changes), scan, scan, complete_points) == expected
