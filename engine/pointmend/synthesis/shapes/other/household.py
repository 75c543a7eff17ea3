"""Vessels, bins, crates and screens."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_superellipse
from pointmend.synthesis.shapes import supports


def generate_vessel(sampler: ParameterSampler) -> MeshBuilder:
    return make_vessel(sampler, sampler.sample_weighted(turned=5, can=0.6, cup=1.4, bowl=1.5, bottle=1.5))


def make_vessel(sampler: ParameterSampler, category: str) -> MeshBuilder:
    """Return a vessel, sometimes with a handle or a spout. `subtype` is "bottle", "can", "cup", "bowl" or "turned"."""
    levels = np.linspace(0, 1, 12)
    if category == "turned":
        height = sampler.sample_choice(sampler(0.4, 1), sampler(1.5, 3), sampler(2.5, 7))
        knots = np.linspace(0, 1, sampler.randint(2, 5)) ** sampler(0.6, 1.5)
        radii = np.interp(levels, knots, [sampler.sample_choice(1, sampler(0.35, 1)) for _ in knots])
    elif category == "bottle":
        height, shoulder, neck = sampler(4, 8), sampler(0.5, 0.78), sampler(0.25, 0.5)
        radii = np.interp(levels, [shoulder, shoulder + sampler(0.1, 0.22)], [1, neck])
    else:
        height, base_scale = (
            (sampler(0.3, 1.3), sampler(0.3, 0.7)) if category == "bowl" else (sampler(1.3, 3.4), sampler(0.55, 1))
        )
        radii = 1 - (1 - base_scale) * (1 - levels) ** sampler(1, 3)
    section, closed = make_superellipse(2, 24), category in ("bottle", "can")
    if category == "turned":
        section = make_superellipse(sampler.sample_choice(2, 2, 4)) * (1, sampler.sample_choice(1, 1, sampler(0.5, 1)))
        closed = sampler.sample_bernoulli(0.55)
    builder = MeshBuilder().add_lathe(
        [(0, 0), *zip(radii, levels * height, strict=True)], section=section, capped=closed
    )
    if sampler.sample_bernoulli({"cup": 0.5, "turned": 0.3}.get(category, 0)):
        extent = sampler(0.4, 0.8)
        handle = [(3, 0), (4, extent), (8, extent), (9, 0)]
        path, bar = [(-radii[ring] - offset, 0, height * levels[ring]) for ring, offset in handle], sampler(0.06, 0.12)
        builder.add_limb(path[:3], [bar] * 3).add_tube(path[2:], bar)
        if category == "turned" and sampler.sample_bernoulli(0.4):
            builder.add_tube([(radii[4], 0, height * 0.36), (radii[4] + 0.8, 0, height * 0.9)], [0.2, 0.08])
    return MeshBuilder().add_part(builder, sampler(0.035, 0.12) * np.eye(3))


def generate_waste_bin(sampler: ParameterSampler) -> MeshBuilder:
    x, height, exponent = sampler(0.15, 0.4), sampler(0.3, 1.2), sampler.sample_choice(2, 4, 8, 20)
    section = make_superellipse(exponent) * (x, x if exponent == 2 else x * sampler(0.7, 1.4))
    profile = [(0, 0), (sampler(0.7, 1), 0), (1, height)]
    if lidded := sampler.sample_bernoulli(0.6):
        profile += [(1.06, height), (1.06, height + 0.03), (0, height + sampler(0.03, 0.12))]
    return MeshBuilder().add_lathe(profile, section=section, capped=lidded)


def generate_crate(sampler: ParameterSampler) -> MeshBuilder:
    x, y = sampler(0.05, 0.4), sampler(0.1, 0.4)
    return MeshBuilder().add_box((-x, x), (-y, y), (0, sampler(0.08, 1)), sampler.sample_choice(0, 0, 0.2, 0.7))


def generate_screen(sampler: ParameterSampler) -> MeshBuilder:
    y, low = sampler(0.15, 0.4), sampler(0.06, 0.2)
    return supports.make_pedestal(sampler, sampler(0.08, 0.15), low).add_box(
        (-0.02, sampler(0, 0.04)), (-y, y), (low, low + y * 1.2)
    )
