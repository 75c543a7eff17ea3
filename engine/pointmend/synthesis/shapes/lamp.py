"""Lamps: table, floor, desk, arc, hanging and street lamps, and chandeliers."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_rotation, make_superellipse


def generate_lamp(sampler: ParameterSampler) -> MeshBuilder:
    category = sampler.sample_weighted(
        table=33, floor=17, desk=16, arc=11, pendant=11, chandelier=4, lantern=4, street=4, sculpted=7
    )
    if category in ("table", "floor"):
        return _make_standing_lamp(sampler, is_floor_lamp=category == "floor")
    if category in ("desk", "arc"):
        return _make_arm_lamp(sampler, jointed=category == "desk")
    if category == "lantern":
        radius, height = sampler(0.07, 0.2), sampler(0.2, 0.7)
        body = [
            (radius * sampler(0.6, 1), 0.03),
            (radius * sampler(1, 1.3), height / 2),
            (radius * sampler(0.6, 1), height),
        ]
        section = make_superellipse(sampler.sample_choice(2, 2, 20))
        return _make_base(sampler, radius * 0.8).add_lathe(body, section=section, capped=sampler.sample_bernoulli(0.5))
    if category == "sculpted":
        height, max_radius = sampler(0.3, 1.2), sampler(0.08, 0.25)
        levels = np.cumsum([0, *(sampler(0.1, 1) for _ in range(9))])
        radii = [max_radius * sampler(0.5, 1), *(max_radius * sampler(0.3, 1) ** 2 for _ in range(9))]
        profile = np.column_stack([radii, levels * height / levels[-1]])
        return MeshBuilder().add_lathe(
            profile, section=make_superellipse(sampler.sample_choice(2, 2, 2, 20)), capped=sampler.sample_bernoulli(0.7)
        )
    if category == "street":
        height, extent = sampler(2, 4), sampler.sample_choice(0, sampler(0.3, 0.9))
        head = (
            MeshBuilder()
            .add_tube([(0, 0, height - 0.3), (extent, 0, height)], 0.025)
            .add_sphere((extent, 0, height), sampler(0.13, 0.25))
        )
        pole = MeshBuilder().add_lathe(
            [(sampler(0.1, 0.2), 0), (0.08, sampler(0.2, 0.7)), (0.045, 0.8), (0.035, height)]
        )
        return pole.add_radial(head, sampler.sample_choice(1, 1, 2, 4) if extent else 1)
    drop, radius, height = sampler(0.15, 1), sampler(0.1, 0.3), sampler(0.1, 0.35)
    builder = (
        MeshBuilder()
        .add_tube([(0, 0, 0), (0, 0, drop)], sampler(0.004, 0.012))
        .add_part(_make_base(sampler, sampler(0.04, 0.08)), origin=(0, 0, drop))
    )
    if category == "pendant":
        return builder.add_part(_make_shade(sampler, radius, height), origin=(0, 0, -height))
    extent = sampler(0.2, 0.45)
    branch = MeshBuilder().add_tube([(0, 0, 0), (extent * 0.6, 0, -sampler(0, 0.12)), (extent, 0, 0.03)], 0.008)
    branch.add_part(_make_shade(sampler, sampler(0.03, 0.08), sampler(0.08, 0.14)), origin=(extent, 0, 0.03))
    return builder.add_sphere((0, 0, 0), sampler(0.03, 0.07)).add_radial(branch, sampler.randint(3, 8))


def _make_base(sampler: ParameterSampler, radius: float, exponent: float = 2) -> MeshBuilder:
    thickness = sampler(0.008, 0.035)
    return MeshBuilder().add_lathe(
        [(radius, 0), (radius, thickness), (radius * 0.15, thickness + sampler.sample_choice(0, sampler(0, 0.06)))],
        section=make_superellipse(exponent),
    )


def _make_shade(sampler: ParameterSampler, radius: float, height: float, exponent: float = 2) -> MeshBuilder:
    """Return a shade that extends upwards from z = 0, usually with a bulb."""
    relative_z, top_scale = np.linspace(0, 1, 6), sampler(0.3, 0.8)
    style = sampler.sample_weighted(cone=40, drum=27, bell=10, dome=12, globe=6, bowl=5)
    radii = {
        "cone": 1 + (top_scale - 1) * relative_z,
        "drum": 1 - sampler.sample_choice(0, 0.12) * relative_z,
        "bell": top_scale + (1 - top_scale) * (1 - relative_z) ** 2,
        "dome": np.sqrt(1 - 0.99 * relative_z**2),
        "globe": np.sqrt(1 - 0.95 * (2 * relative_z - 1) ** 2),
        "bowl": 0.15 + 0.85 * np.sqrt(relative_z),
    }[style]
    height *= {"dome": 0.75, "bowl": 0.55}.get(style, 1)
    builder = MeshBuilder().add_lathe(
        np.column_stack([radii * radius, relative_z * height]),
        section=make_superellipse(exponent),
        capped=sampler.sample_bernoulli(0.12),
    )
    if sampler.sample_bernoulli(0.65):
        builder.add_sphere((0, 0, height * 0.45), min(radius * 0.3, sampler(0.025, 0.045)), 1.4)
    if style in ("cone", "drum", "bell") and sampler.sample_bernoulli(0.3):
        builder.add_radial(MeshBuilder().add_tube([(0, 0, height * 0.9), (radii[-1] * radius, 0, height)], 0.003), 3)
    return builder


def _make_standing_lamp(sampler: ParameterSampler, is_floor_lamp: bool) -> MeshBuilder:
    stem = sampler(0.95, 1.5) if is_floor_lamp else sampler(0.18, 0.5)
    radius = sampler(0.12, 0.28) if is_floor_lamp else sampler(0.1, 0.24)
    exponent = sampler.sample_choice(2, 2, 2, 2, 2, 20)
    builder = MeshBuilder().add_part(
        _make_shade(sampler, radius * (0.8 if exponent > 2 else 1), radius * sampler(0.9, 2), exponent),
        origin=(0, 0, stem),
    )
    rod = sampler(0.006, 0.018)
    body = (
        sampler.sample_weighted(rod=7, turned=2, tripod=1)
        if is_floor_lamp
        else sampler.sample_weighted(rod=3, turned=2, vase=4, block=1)
    )
    builder.add_tube([(0, 0, stem * 0.8 * (body == "tripod")), (0, 0, stem + 0.06)], rod)
    if body == "tripod":
        return builder.add_radial(
            MeshBuilder().add_tube([(0, 0, stem * sampler(0.8, 1)), (radius * sampler(1, 1.6), 0, 0)], rod), 3
        )
    relative_z = np.linspace(0, 1, 10)
    if body == "turned":
        builder.add_lathe([(rod + sampler(0, 1) ** 2 * 0.04, z * stem) for z in relative_z])
    elif body == "vase":
        bulge = np.exp(-(((relative_z - sampler(0.15, 0.7)) / sampler(0.2, 0.5)) ** 2))
        builder.add_lathe(np.column_stack([0.015 + bulge * radius * sampler(0.25, 0.65), relative_z * stem * 0.92]))
    elif body == "block":
        half_width = radius * sampler(0.2, 0.5)
        builder.add_lathe(
            [(half_width, 0), (half_width * sampler(0.4, 1.1), stem * 0.88)],
            section=make_superellipse(sampler.sample_choice(2, 20)),
        )
    if body in ("rod", "turned") or sampler.sample_bernoulli(0.5):
        builder.add_part(
            _make_base(sampler, radius * sampler(0.4, 0.8), sampler.sample_choice(exponent, exponent, 2, 20))
        )
    return builder


def _make_arm_lamp(sampler: ParameterSampler, jointed: bool) -> MeshBuilder:
    scale = 1 if jointed or sampler.sample_bernoulli(0.5) else sampler(2, 3.5)
    extent, height = sampler(0.1, 0.6) * scale, sampler(0.35, 0.65) * scale
    if jointed:
        path = np.array([(0, 0, 0), (sampler(-0.18, 0.08), 0, height * sampler(0.5, 0.9)), (extent, 0, height)])
    else:
        angles, bend_start = np.linspace(0, sampler(1.6, 2.8), 7), sampler(0.45, 0.8)
        bend = [
            extent * (1 - np.cos(angles)) / 2,
            0 * angles,
            height * (bend_start + (1 - bend_start) * np.sin(angles)),
        ]
        path = np.vstack([(0, 0, 0), np.column_stack(bend)])
    builder = _make_base(sampler, sampler(0.06, 0.11) * scale**0.6, sampler.sample_choice(2, 2, 2, 20)).add_tube(
        path, sampler(0.005, 0.012)
    )
    if jointed and sampler.sample_bernoulli(0.4):
        builder.add_tube(np.add(path, (0.02, 0, -0.015)), 0.005)
    radius = sampler(0.045, 0.1) * scale**0.7
    head = MeshBuilder().add_part(_make_shade(sampler, radius, radius * 1.7), origin=(0, 0, -radius * 1.3))
    if sampler.sample_bernoulli(0.15):
        head = MeshBuilder().add_box((-0.03, sampler(0.1, 0.25)), (-0.03, 0.03), (-0.02, 0))
    return builder.add_part(head, make_rotation("y", -sampler(0, 0.9)), path[-1])
