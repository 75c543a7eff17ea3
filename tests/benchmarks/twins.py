"""Template match rates for identical and similar shapes, and the time taken by fusion and matching.

    python tests/benchmarks/twins.py [SEED]

Each of twenty generated shapes is fused from 18 noisy views. Its template is matched against new views of the same
shape, of copies scaled by ±12% along one axis, and of other shapes of its category. Half of the views are occluded.
"""

import sys
import time
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from pointmend.completion.instance_fusion.grouping import GroupMember, find_groups, make_oriented_cloud
from pointmend.completion.instance_fusion.template_matching import match_template
from pointmend.completion.instance_fusion.templates import build_template
from pointmend.completion.preprocessing.normalisation import preprocess_scan
from pointmend.completion.scan import Scan
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import make_yaw_rotation
from pointmend.networks.adaptation_state import AdaptationState
from pointmend.networks.files import load_model
from pointmend.synthesis.corruptions import occlude_points
from pointmend.synthesis.library import generate_shape
from pointmend.synthesis.sensors import make_look_at_axes, render_depth_points, to_cartesian

CATEGORIES = "chair", "table", "cabinet", "sofa", "car", "toilet", "lamp", "bed", "bathtub", "other"
SCALE_FACTORS = [np.roll(np.float32([factor, 1, 1]), axis) for axis in range(3) for factor in (1.12, 1 / 1.12)]


def simulate_view(mesh, azimuth, occlusion_probability, rng):
    sensor = to_cartesian(azimuth, rng.uniform(8, 40), rng.uniform(1.8, 2.8))
    points, axes = render_depth_points(mesh, sensor, 0.012, 0.012), make_yaw_rotation(rng.uniform(0, 7))
    points = occlude_points(points, make_look_at_axes(sensor), rng) if rng.random() < occlusion_probability else points
    rays = (points - sensor) / np.linalg.norm(points - sensor, axis=1, keepdims=True)
    points = points + rays * rng.normal(0, 0.003, (len(points), 1))
    return preprocess_scan(Scan(Cloud.from_world(points @ axes, sensor=sensor @ axes))).observation


def main(rng):
    source, attempt_counts, match_counts, seconds = load_model(), Counter(), Counter(), defaultdict(list)
    for category in CATEGORIES * 2:
        mesh, *other_meshes = (generate_shape(category, int(seed)).mesh for seed in rng.integers(2**31, size=7))
        views = [simulate_view(mesh, azimuth, 0.3, rng) for azimuth in range(0, 360, 20)]
        start_time = time.process_time()
        groups = find_groups(
            [GroupMember(str(number), make_oriented_cloud(item)) for number, item in enumerate(views)], 300
        )
        model = replace(
            source, measured=AdaptationState(tuple(build_template(group, None, source) for group in groups[:1]))
        )
        seconds["Fusing 18 views"].append(time.process_time() - start_time)
        scaled_meshes = [Mesh(mesh.vertices * factors, mesh.faces) for factors in SCALE_FACTORS * 2]
        for title, shapes in (
            ("Itself", [mesh] * 12),
            ("Stretched by 12%", scaled_meshes),
            ("Another shape", other_meshes),
        ):
            for shape in shapes:
                observation, start_time = simulate_view(shape, rng.uniform(0, 360), 0.5, rng), time.process_time()
                attempt_counts[title] += 1
                match_counts[title] += match_template(observation, model) is not None
                seconds["Offering a template"].append(time.process_time() - start_time)
    print(*(f"{title}: lent to {match_counts[title]} of {count}" for title, count in attempt_counts.items()), sep="\n")
    print(*(f"{title}: {np.median(item):.3f} s" for title, item in seconds.items()), sep="\n")


if __name__ == "__main__":
    main(np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 0))
