"""Furniture supports. Each extends from z = 0 to `height`, under a top with the half-extents `x` and `y`."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_superellipse


def make_legs(sampler: ParameterSampler, x: float, y: float, height: float, radius: float) -> MeshBuilder:
    square, side = sampler.sample_bernoulli(0.55), MeshBuilder()
    x, y = x - radius, y - radius
    splay = sampler(0.02, 0.2) * height if sampler.sample_bernoulli(0.35) else 0
    splay_x, splay_y = splay, splay * sampler.sample_choice(0, 0.5, 1)
    x, y = x - splay_x * sampler(0.3, 1), y - splay_y * sampler(0.3, 1)
    foot_radius = radius * sampler.sample_choice(1, 1, sampler(0.5, 0.9))
    bow = sampler(-0.06, 0.06) * height if sampler.sample_bernoulli(0.2) else 0
    for end in (-1.0, 1.0):
        midpoint = (end * (x + splay_x / 2 + bow), y + splay_y / 2, height / 2)
        path = [(end * x, y, height), midpoint, (end * (x + splay_x), y + splay_y, 0)]
        side.add_tube(path, [radius, (radius + foot_radius) / 2, foot_radius], square)
    builder = MeshBuilder()
    if sampler.sample_bernoulli(0.35):
        relative_z = sampler(0.1, 0.55)
        bar_x = x + splay_x * (1 - relative_z)
        bar_y = y + splay_y * (1 - relative_z)
        z = relative_z * height
        bar = radius * sampler(0.5, 0.9)
        layout = sampler.sample_weighted(ring=4, h=3, sides=2, cross=1)
        if layout == "cross":
            side.add_tube([(-bar_x, -bar_y, z), (bar_x, bar_y, z)], bar, square)
        else:
            side.add_tube([(-bar_x, bar_y, z), (bar_x, bar_y, z)], bar, square)
        for cross_x in {"ring": (-bar_x, bar_x), "h": (sampler.sample_choice(0, -bar_x),)}.get(layout, ()):
            builder.add_tube([(cross_x, -bar_y, z), (cross_x, bar_y, z)], bar, square)
    if sampler.sample_bernoulli(0.5):
        apron = (height - min(sampler(0.03, 0.12), height / 3), height)
        side.add_box((-x, x), (y - 0.01, y + 0.01), apron)
        for end in (-x, x):
            builder.add_box((end - 0.01, end + 0.01), (-y, y), apron)
    return builder.add_mirrored(side)


def make_star_base(
    sampler: ParameterSampler, radius: float, height: float, spoke_count: int, castors: bool
) -> MeshBuilder:
    hub, bar = min(sampler(0.06, 0.2), height / 2), sampler(0.012, 0.025)
    tip = 0.06 if castors else bar
    spoke = MeshBuilder().add_tube(
        [(0, 0, hub), (radius * 0.6, 0, tip + (hub - tip) * sampler(0.3, 0.8)), (radius, 0, tip)], bar, True
    )
    if castors:
        spoke.add_sphere((radius, 0, 0.028), 0.028)
    column = MeshBuilder().add_tube([(0, 0, hub - bar), (0, 0, height)], sampler(0.02, 0.045))
    return column.add_radial(spoke, spoke_count, sampler.sample_choice(0, np.pi / spoke_count))


def make_pedestal(sampler: ParameterSampler, radius: float, height: float) -> MeshBuilder:
    stem, plate = radius * sampler.sample_choice(sampler(0.07, 0.2), sampler(0.15, 0.6)), sampler(0.01, 0.05)
    flare = plate + sampler.sample_choice(0.005, sampler(0.02, 0.3)) * height
    profile = [
        (radius, 0),
        (radius, plate),
        (stem * 1.3, flare),
        (stem * sampler(0.8, 1.6), height * 0.6),
        (stem, height),
    ]
    return MeshBuilder().add_lathe(profile, section=make_superellipse(sampler.sample_choice(2, 2, 2, 20)))


def make_side_frames(
    sampler: ParameterSampler, x: float, y: float, height: float, radius: float, style: str
) -> MeshBuilder:
    """Return a bent tube on each side. `style` is "sled", "cantilever", "cross" or "trestle"."""
    paths: dict[str, list[list[tuple[float, float]]]] = {
        "sled": [[(x, height), (x * sampler(1, 1.15), 0), (-x * sampler(1, 1.2), 0), (-x, height)]],
        "cantilever": [[(-x, height), (x, height), (x, 0), (-x, 0)]],
        "cross": [[(x, height), (-x, 0)], [(-x, height), (x, 0)]],
        "trestle": [[(0, height), (0, 0)], [(-x, 0), (x, 0)], [(-x, height), (x, height)]],
    }
    square, side = sampler.sample_bernoulli(0.5), MeshBuilder()
    for path in paths[style]:
        side.add_tube([(path_x, y - radius, np.clip(z, radius, height - radius)) for path_x, z in path], radius, square)
    builder = MeshBuilder().add_mirrored(side)
    if style == "cantilever" or sampler.sample_bernoulli(0.5):
        path_x, z = (0, height * sampler(0.25, 0.6)) if style in ("cross", "trestle") else (-x, radius)
        builder.add_tube([(path_x, radius - y, z), (path_x, y - radius, z)], radius, square)
    return builder


def make_side_panels(sampler: ParameterSampler, x: float, y: float, height: float) -> MeshBuilder:
    return MeshBuilder().add_mirrored(MeshBuilder().add_box((-x, x), (y - sampler(0.015, 0.06), y), (0, height)))


def make_feet(sampler: ParameterSampler, x: float, y: float, height: float) -> MeshBuilder:
    radius, square, side = sampler(0.012, 0.04), sampler.sample_bernoulli(0.6), MeshBuilder()
    inset, taper = radius + sampler(0, 0.05), sampler.sample_choice(1, 0.6)
    for path_x in (inset - x, x - inset):
        side.add_tube([(path_x, y - inset, height), (path_x, y - inset, 0)], [radius, radius * taper], square)
    return MeshBuilder().add_mirrored(side)
