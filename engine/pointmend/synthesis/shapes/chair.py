"""Chairs: dining, office, shell, lounge and upholstered."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_rotation, make_superellipse
from pointmend.synthesis.shapes import supports
from pointmend.synthesis.shapes.sofa import make_upholstered_seat


def generate_chair(sampler: ParameterSampler) -> MeshBuilder:
    category = sampler.sample_weighted(dining=46, office=20, lounge=10, upholstered=14, tub=6, stool=4)
    if category == "upholstered":
        return make_upholstered_seat(sampler, seat_count=1, half_width=sampler(0.33, 0.52))
    x = sampler(0.19, 0.27)
    y = sampler(0.19, 0.28)
    height = sampler(0.38, 0.48)
    thickness = sampler.sample_choice(sampler(0.015, 0.04), sampler(0.03, 0.1))
    back_height, tilt = sampler(0.3, 0.65), sampler(0, 0.27)
    if category == "office":
        x, y, thickness, back_height = x * 1.1, y * 1.1, sampler(0.04, 0.11), sampler(0.4, 0.8)
    elif category in ("lounge", "tub"):
        x, y, height, thickness = sampler(0.24, 0.36), sampler(0.25, 0.37), sampler(0.22, 0.38), sampler(0.03, 0.15)
        tilt = sampler(0.15, 0.65)
    elif category == "stool":
        height, back_height = sampler(0.45, 0.8), sampler(0.15, 0.4)
    exponent = 2.5 if category == "tub" else sampler.sample_choice(20, 20, 20, 8, 6, 4, 3)
    seat, corner = make_superellipse(exponent) * (x, y), 0.5 ** (1 / exponent)  # the legs are under the seat's corners
    seat[:, 1] *= 1 + sampler.sample_choice(0, sampler(0, 0.12)) * seat[:, 0] / x
    top = MeshBuilder().add_lathe(
        [(0.96, -thickness), (1, -thickness * 0.7), (1, -thickness * 0.3), (0.95, 0)], section=seat
    )
    if category == "tub":
        top.add_part(_make_tub_shell(sampler, x, y, back_height * 0.8))
    elif category != "stool" or sampler.sample_bernoulli(0.6):
        top.add_part(
            _make_backrest(sampler, y * sampler(0.85, 1), back_height, category),
            make_rotation("y", -tilt),
            (0.015 - x, 0, -thickness / 2),
        )
        if sampler.sample_bernoulli({"dining": 0.25, "stool": 0.1}.get(category, 0.7)):
            top.add_mirrored(_make_arm(sampler, x, y, tilt, category))
    recline = sampler(0, 0.2) if category == "lounge" else sampler.sample_choice(0, sampler(0, 0.07))
    support = _make_support(sampler, x * corner, y * corner, height + thickness * 0.7, category)
    return support.add_part(top, make_rotation("y", -recline), (0, 0, height + thickness))


def _make_support(sampler: ParameterSampler, x: float, y: float, height: float, category: str) -> MeshBuilder:
    style = sampler.sample_weighted(legs=66, sled=8, cantilever=7, cross=4, folding=4, panels=3, pedestal=5, star=6)
    if category == "office" and sampler.sample_bernoulli(0.85):
        return supports.make_star_base(
            sampler,
            sampler(0.26, 0.36),
            height,
            sampler.sample_choice(5, 5, 5, 4),
            castors=sampler.sample_bernoulli(0.85),
        )
    if style == "legs":
        return supports.make_legs(sampler, x, y, height, sampler(0.009, 0.027))
    if style == "star":
        return supports.make_star_base(sampler, sampler(0.24, 0.36), height, sampler.sample_choice(4, 5), castors=False)
    if style == "folding":
        bar, front, back = sampler(0.009, 0.018), x + sampler(0, 0.12), -x - sampler(0, 0.15)
        side = MeshBuilder().add_tube([(-x * sampler(0.3, 0.9), y, height), (front, y, 0)], bar)
        side.add_tube([(x * sampler(-0.4, 0.7), y - bar, height), (back, y - bar, 0)], bar)
        return MeshBuilder().add_mirrored(side)
    if style == "pedestal":
        return supports.make_pedestal(sampler, sampler(0.18, 0.3), height)
    if style == "panels":
        return supports.make_side_panels(sampler, x, y, height)
    return supports.make_side_frames(sampler, x, y, height, sampler(0.008, 0.02), style)


def _make_backrest(sampler: ParameterSampler, y: float, back_height: float, category: str) -> MeshBuilder:
    """Return a vertical backrest with its base at the origin."""
    style = (
        sampler.sample_weighted(solid=4, raised=3, ladder=1.5, spindles=2.5)
        if category == "dining"
        else sampler.sample_choice("solid", "solid", "raised")
    )
    thickness = sampler(0.012, 0.04) if category == "dining" else sampler(0.02, 0.11)
    curve = sampler.sample_choice(0, sampler(0, 0.08))
    arch = sampler.sample_choice(0, sampler(0, 0.08))
    taper = sampler.sample_choice(1, sampler(0.7, 1.15))
    lumbar, back = sampler.sample_choice(0, sampler(-0.02, 0.04)), MeshBuilder()

    def add_panel(low: float, high: float, width: float = y) -> None:
        lateral = np.linspace(-1, 1, 7)
        lateral, face = np.concatenate([lateral, lateral[::-1]]), np.repeat([0.5, -0.5], 7)
        relative_z = np.linspace(low, high, 4)[:, None] / back_height
        depth = face * thickness + curve * (lateral**2 - 1) + lumbar * np.sin(np.pi * relative_z)
        ys = lateral * width * (1 + (taper - 1) * relative_z)
        back.add_loft(np.stack([depth, ys, relative_z * (back_height - arch * lateral**2)], axis=-1))

    if style == "solid":
        add_panel(0, back_height)
    elif style == "raised":
        add_panel(back_height * (sampler(0.2, 0.65) if category == "dining" else sampler(0.12, 0.35)), back_height)
    elif style == "ladder":
        slat = sampler(0.03, 0.08)
        for high in np.linspace(back_height, back_height * sampler(0.3, 0.5), sampler.randint(2, 4)):
            add_panel(high - slat, high)
    else:
        low, count = sampler.sample_choice(0, sampler(0.06, 0.15)), sampler.sample_choice(1, 2, 3, 4, 5, 6)
        add_panel(back_height - sampler(0.04, 0.12), back_height)
        if low:
            add_panel(low - 0.035, low)
        half_width = sampler(0.04, 0.09) if count == 1 else sampler(0.006, 0.02)
        for lateral in np.linspace(-1, 1, count + 2)[1:-1]:
            depth = curve * (lateral**2 - 1)
            back.add_box(
                (depth - 0.007, depth + 0.007),
                (lateral * y - half_width, lateral * y + half_width),
                (low, back_height - 0.04),
            )
    if category == "office" and style == "raised":
        back.add_box(
            (-curve - thickness / 2 - 0.02, -curve - thickness / 2), (-0.035, 0.035), (-0.05, back_height * 0.6)
        )
    elif style != "solid" or sampler.sample_bernoulli(0.3):
        post = [(0, y - 0.015, 0), (0, y * taper - 0.015, back_height - arch + sampler(-0.03, 0.03))]
        back.add_mirrored(MeshBuilder().add_tube(post, sampler(0.009, 0.022), sampler.sample_bernoulli(0.6)))
    if category == "office" and sampler.sample_bernoulli(0.15):
        back.add_box(
            (-curve - 0.03, 0.03 - curve), (-0.13, 0.13), (back_height, back_height + sampler(0.1, 0.2)), rounding=0.8
        )
    return back


def _make_arm(sampler: ParameterSampler, x: float, y: float, tilt: float, category: str) -> MeshBuilder:
    height = sampler(0.15, 0.26)
    radius = sampler(0.009, 0.022)
    outer_y = y + sampler(-0.01, 0.04)
    front = x * sampler(0.4, 0.95)
    rear, square, arm = -x - height * np.tan(tilt), sampler.sample_bernoulli(0.5), MeshBuilder()
    style = (
        sampler.sample_choice("tee", "loop", "rail")
        if category == "office"
        else sampler.sample_weighted(rail=7, panel=2, loop=1)
    )
    if style == "panel":
        return arm.add_box(
            (rear, x), (y - 0.02, y + sampler(0, 0.08)), (-0.06, height), rounding=sampler.sample_choice(0, 0.8)
        )
    if style == "tee":
        rear, front = -x * sampler(0.4, 0.7), x * sampler(0.3, 0.6)
        arm.add_tube([(-0.03, y - 0.04, -0.05), (-0.03, outer_y, 0), (-0.03, outer_y, height)], radius, square)
    elif style == "loop":
        rear = -x * sampler(0.6, 0.9)
        path = [(front * 0.6, y, -0.04), (front, outer_y, height), (rear, outer_y, height), (rear * 0.6, y, -0.04)]
        arm.add_tube(path, radius, square)
    else:
        arm.add_tube(
            [
                (front + sampler(0, 0.05), y - 0.01, -0.04),
                (front, outer_y, height),
                (rear, y, height + sampler(0, 0.04)),
            ],
            radius,
            square,
        )
    if style == "tee" or sampler.sample_bernoulli(0.5):
        half_width = sampler(0.02, 0.04)
        arm.add_box(
            (rear, front + 0.02), (outer_y - half_width, outer_y + half_width), (height, height + sampler(0.015, 0.04))
        )
    return arm


def _make_tub_shell(sampler: ParameterSampler, x: float, y: float, back_height: float) -> MeshBuilder:
    """Return a shell that curves around the back and decreases in height towards the front."""
    half_angle, thickness, flare = sampler(1.6, 2.3), sampler(0.05, 0.35), sampler(0, 0.25)
    low, drop = sampler.sample_choice(-0.05, -0.05, -0.25), sampler(0, 0.7)
    angles = np.linspace(-half_angle, half_angle, 13)[:, None]
    radius = np.array([0.9, 0.9 + thickness, 0.9 + thickness + flare, 0.9 + flare])
    rim = np.array([0, 0, 1, 1]) * (back_height * (1 - drop * (angles / half_angle) ** 2) - low) + low
    return MeshBuilder().add_loft(np.stack([-np.cos(angles) * radius * x, np.sin(angles) * radius * y, rim], axis=-1))
