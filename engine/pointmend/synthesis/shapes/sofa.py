"""Benches, armchairs, and sofas that are straight, have a chaise or go round a corner."""

from itertools import pairwise

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_rotation
from pointmend.synthesis.shapes import supports


def generate_sofa(sampler: ParameterSampler) -> MeshBuilder:
    half_width = sampler(0.65, 1.35)
    if sampler.sample_bernoulli(0.07):
        return _make_bench(sampler, half_width)
    return make_upholstered_seat(
        sampler,
        sampler.sample_choice(1, 2, 2) if half_width < 0.9 else sampler.sample_choice(1, 2, 3, 3, 3, 4),
        half_width,
    )


def _make_bench(sampler: ParameterSampler, y: float) -> MeshBuilder:
    x, seat, thickness, extent = sampler(0.15, 0.3), sampler(0.35, 0.48), sampler(0.03, 0.12), y * sampler(0.65, 1)
    builder = MeshBuilder().add_box((-x, x), (-y, y), (seat, seat + thickness), sampler.sample_choice(0, 0.5))
    has_panels = sampler.sample_bernoulli(0.4)
    builder.add_part(
        supports.make_side_panels(sampler, x, extent, seat)
        if has_panels
        else supports.make_legs(sampler, x, extent, seat, sampler(0.02, 0.04))
    )
    if sampler.sample_bernoulli(0.55):
        back_height = sampler(0.3, 0.55)
        back = MeshBuilder().add_box((0, 0.03), (-y, y), (back_height * sampler(0, 0.6), back_height))
        back.add_mirrored(MeshBuilder().add_box((-0.02, 0.02), (extent - 0.05, extent), (0, back_height)))
        builder.add_part(back, make_rotation("y", -sampler(0, 0.35)), (0.02 - x, 0, seat))
    return builder


def make_upholstered_seat(sampler: ParameterSampler, seat_count: int, half_width: float) -> MeshBuilder:
    x, y = sampler(0.36, 0.52), half_width
    base_z = sampler.sample_choice(0, sampler(0.02, 0.08), sampler(0.04, 0.1), sampler(0.1, 0.22))
    seat = sampler(0.36, 0.48)
    top = sampler(0.62, 0.98) + (sampler(0, 0.2) if y < 0.6 else 0)
    rounding = sampler.sample_choice(0, 0.3, 0.6, 1)
    deck = max(seat - sampler(0.08, 0.18), base_z + 0.04) if sampler.sample_bernoulli(0.8) else seat
    back, tilt = sampler(0.07, 0.26), sampler.sample_choice(0, sampler(0, 0.3))
    arm = sampler(0.06, min(0.28, y / 2.5)) if sampler.sample_bernoulli(0.85) else 0
    arm_top = min(
        top, sampler.sample_choice(seat + sampler(0.08, 0.28), seat + sampler(0.1, 0.25), top - sampler(0, 0.15))
    )
    layout = sampler.sample_weighted(straight=72, chaise=11, corner=17) if y > 0.85 else "straight"

    builder = MeshBuilder().add_box(
        (-x, x - 0.01), (arm - y, y - arm * (layout != "corner")), (base_z, deck), rounding * 0.3
    )
    backrest_top = top - sampler(0, 0.18) if (pillows := sampler.sample_bernoulli(0.6)) else top
    backrest = MeshBuilder().add_box(
        (0, back),
        (-y, y) if sampler.sample_bernoulli(0.6) else (arm - y, y - arm),
        (0, backrest_top - base_z),
        rounding,
    )
    builder.add_part(backrest, make_rotation("y", -tilt * 0.6), (-x, 0, base_z))
    pillow_depth, pillow_tilt = sampler(0.1, 0.2), tilt + sampler(0, 0.2)
    for left, right in pairwise(np.linspace(arm - y, y - arm, seat_count + 1)):
        if deck < seat:
            builder.add_box((back - x, x), (left, right), (deck, seat), max(rounding, 0.3))
        if pillows:
            pillow = MeshBuilder().add_box((0, pillow_depth), (left, right), (0, top - seat), max(rounding, 0.5))
            builder.add_part(pillow, make_rotation("y", -pillow_tilt), (back - x - 0.03, 0, seat - 0.03))
    side = _make_arm(sampler, x, y, arm, base_z, arm_top, rounding) if arm else MeshBuilder()
    if layout == "straight":
        builder.add_mirrored(side)
    else:
        extent, width = x + sampler(0.5, 0.9 if layout == "chaise" else 1.6), sampler(0.65, 0.95)
        builder.add_part(side, np.diag([1.0, -1, 1])).add_box(
            (x, extent), (y - width, y), (base_z, deck), rounding * 0.3
        )
        if deck < seat:
            builder.add_box((x, extent), (y - width, y - back * (layout == "corner")), (deck, seat), max(rounding, 0.3))
        if base_z:
            builder.add_part(
                supports.make_feet(sampler, (extent - x) / 2, width / 2, base_z),
                origin=((extent + x) / 2, y - width / 2, 0),
            )
        if layout == "chaise":
            builder.add_part(side)
        else:
            builder.add_box((-x, extent), (y - back - pillow_depth * pillows, y), (base_z, top), rounding)
            if arm and sampler.sample_bernoulli(0.6):
                builder.add_box((extent, extent + arm), (y - width, y), (base_z, arm_top), rounding)
    if base_z:
        builder.add_part(supports.make_feet(sampler, x, y, base_z))
    if y > 0.6 and sampler.sample_bernoulli(0.25):
        cushion = MeshBuilder().add_box((0, 0.12), (-0.19, 0.19), (0, 0.36), 1)
        side_cushion = MeshBuilder().add_part(
            cushion, make_rotation("z", -sampler(0, 0.8)) @ make_rotation("y", -0.4), (0, y - arm - 0.22, seat)
        )
        builder.add_mirrored(side_cushion)
    return builder


def _make_arm(
    sampler: ParameterSampler, x: float, y: float, width: float, base_z: float, top: float, rounding: float
) -> MeshBuilder:
    style = sampler.sample_weighted(block=6, rolled=2, flared=1.5, open=0.8)
    front = x - sampler.sample_choice(0, sampler(0, 0.15))
    if style == "open":
        arm_y = y - width
        return MeshBuilder().add_tube(
            [(front, arm_y, 0), (front, arm_y, top), (-x, arm_y, top), (-x, arm_y, 0)], sampler(0.015, 0.035), True
        )
    if style == "flared":
        block = MeshBuilder().add_box((-x, front), (0, width * 0.7), (0, top - base_z), rounding)
        return MeshBuilder().add_part(block, make_rotation("x", -sampler(0.08, 0.3)), (0, y - width, base_z))
    if style == "rolled":
        roll = [(-x, y - width * 0.4, top - width * 0.6), (front, y - width * 0.4, top - width * 0.6)]
        return (
            MeshBuilder()
            .add_box((-x, front), (y - width, y - width * 0.2), (base_z, top - width * 0.6))
            .add_tube(roll, width * 0.62)
        )
    return MeshBuilder().add_box((-x, front), (y - width, y), (base_z, top), rounding)
