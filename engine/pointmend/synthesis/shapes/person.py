"""People, standing, walking, sitting or riding, and the cycles that they ride."""

import numpy as np
from numpy.typing import ArrayLike

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_rotation, make_superellipse

HIP_HEIGHT = 0.92  # above the soles of a figure 1.74 m tall


def generate_person(sampler: ParameterSampler) -> MeshBuilder:
    stature = sampler(0.62, 0.88) if sampler.sample_bernoulli(0.07) else sampler(0.9, 1.1)
    return MeshBuilder().add_part(
        make_figure(sampler, sampler.sample_weighted(standing=3, walking=6, sitting=1)), stature * np.eye(3)
    )


def make_figure(sampler: ParameterSampler, pose: str) -> MeshBuilder:
    """Return a human figure with its hips at `HIP_HEIGHT`. `pose` is "standing", "walking", "sitting" or "riding"."""
    girth, stride = sampler(0.85, 1.35), sampler(-0.45, 0.45) * (pose == "walking")
    riding, seated = pose == "riding", pose in ("sitting", "riding")
    hem = sampler(0.45, 0.75) if sampler.sample_bernoulli(0.2) and not seated else 0.85
    trunk = [(sampler(0.95, 1.25), hem), (1, 0.98), (sampler(0.85, 1.05), 1.12), (1.05, 1.33), (1, 1.43), (0.35, 1.5)]
    body = MeshBuilder().add_lathe(trunk, section=make_superellipse(2.6, 12) * (0.115 * girth, 0.175 * girth**0.5))
    body.add_tube([(0, 0, 1.46), (0.01, 0, 1.56)], 0.05).add_sphere((0.02, 0, 1.62), 0.1, 1.2)
    if sampler.sample_bernoulli(0.2):
        body.add_box((-0.3, -0.08), (-0.15, 0.15), (1.0, 1.42), 0.7)
    legs, raised = MeshBuilder(), sampler.sample_bernoulli(0.15)
    for side in (-1, 1):
        swing = sampler(0.7, 1.1) if riding else -side * stride * 0.7 + raised * sampler(-0.3, 1.8)
        forearm = swing + sampler(0, 0.4) + sampler.sample_bernoulli(0.2)
        abduction = side * sampler(0.05, 0.3 + 0.6 * raised)
        arm = _compute_joints((0, side * 0.2 * girth**0.5, 1.4), (swing, forearm), (0.3, 0.33), abduction)
        body.add_limb(arm, [0.055 * girth, 0.047 * girth, 0.04])
        thigh = {"sitting": 1.5, "riding": sampler(0.6, 1.3)}.get(pose, side * stride)
        shin = sampler(-0.4, 0.1) if seated else thigh - sampler(0, 0.5) * (thigh < 0)
        leg = _compute_joints((0, side * 0.09, HIP_HEIGHT), (thigh, shin), (0.44, 0.43), side * sampler(0, 0.1))
        legs.add_limb(leg, [0.09 * girth, 0.065 * girth, 0.047]).add_tube(
            [leg[-1], np.add(leg[-1], (0.17, 0, -0.02))], 0.042
        )
    tilt, hips = make_rotation("y", sampler(0.2, 0.7) if riding else sampler(-0.04, 0.12)), np.array([0, 0, HIP_HEIGHT])
    return legs.add_part(body, tilt, hips - tilt @ hips)


def _compute_joints(
    start: ArrayLike, angles: tuple[float, float], lengths: tuple[float, float], abduction: float
) -> np.ndarray:
    """Return the (3, 3) joints of a limb below `start`, rotated forwards by `angles` and outwards by `abduction`."""
    bones = np.column_stack([np.sin(angles), (abduction, abduction), -np.cos(angles)]) * np.array(lengths)[:, None]
    return np.cumsum(np.vstack([start, bones]), axis=0)


def generate_cycle(sampler: ParameterSampler, motor: bool | None = None) -> MeshBuilder:
    """Return a bicycle, or a motorcycle if `motor`, often with a rider."""
    motor, builder = sampler.sample_bernoulli(0.3) if motor is None else motor, MeshBuilder()
    radius, half_wheelbase, bar = sampler(0.26, 0.35), sampler(0.5, 0.58) + 0.15 * motor, 0.04 if motor else 0.018
    outward = np.insert(make_superellipse()[np.arange(17) % 16], 1, 0, axis=1)
    rim, (radial, lateral) = radius * (outward + np.array([0, 0, 1])), 0.022 * make_superellipse(2, 5).T[..., None]
    tyre = rim[:, None] + radial * outward[:, None] + lateral * np.array([0, 1, 0])
    for x in (-half_wheelbase, half_wheelbase):
        if motor:
            builder.add_wheel(x, (-0.06, 0.06), radius)
        else:
            spokes = MeshBuilder().add_tube(rim[[2, 10]], 0.005).add_tube(rim[[6, 14]], 0.005)
            builder.add_part(spokes.add_loft(tyre, capped=False), origin=(x, 0, 0))
    saddle, (stem_x, stem_z) = sampler(0.78, 0.98), (half_wheelbase - sampler(0.15, 0.25), sampler(0.92, 1.1))
    seat, stem, crank, hub = (-0.25, 0, saddle), (stem_x, 0, stem_z), (-0.08, 0, 0.28), (-half_wheelbase, 0, radius)
    builder.add_tube([hub, seat, crank, hub], bar).add_tube([crank, stem, (half_wheelbase, 0, radius)], bar).add_tube(
        [seat, stem], bar
    )
    builder.add_tube([(stem_x, -0.3, stem_z), (stem_x, 0.3, stem_z)], 0.018)
    half_width = 0.14 if motor else 0.07
    builder.add_box(
        (-0.4 - 0.45 * motor, -0.12), (-half_width, half_width), (saddle - 0.04 - 0.12 * motor, saddle), 0.7
    )
    if motor:
        builder.add_box((-0.35, sampler(0.1, 0.45)), (-0.18, 0.18), (0.2, sampler(0.55, 0.9)), 0.7)
    if sampler.sample_bernoulli(0.6):
        builder.add_part(make_figure(sampler, "riding"), origin=(-0.25, 0, saddle + 0.06 - HIP_HEIGHT))
    return builder
