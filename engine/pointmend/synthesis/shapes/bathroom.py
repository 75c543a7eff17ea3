"""Toilets and bathtubs."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_rotation, make_superellipse


def generate_toilet(sampler: ParameterSampler) -> MeshBuilder:
    """Return a toilet with its back at x = 0."""
    category = sampler.sample_weighted(cistern=7, flush_pipe=1.5, hung=1.5)
    x, y, rim = sampler(0.21, 0.27), sampler(0.17, 0.21), sampler(0.37, 0.44)
    back = sampler(0.17, 0.24) if category == "cistern" else sampler(0.06, 0.18)
    low, base_scale, waist_scale = sampler(0.08, 0.18) * (category == "hung"), sampler(0.55, 0.85), sampler(0.5, 0.8)
    lid = sampler.sample_weighted(shut=4.5, raised=3, none=2.5)
    # (radius, height) per ring. Lower rings are set further back.
    profile = [(base_scale, low), (waist_scale, low + (rim - low) * 0.35), (0.92, rim - 0.1), (1, rim - 0.04), (1, rim)]
    if lid == "shut":
        profile += [(1.02, rim + 0.005), (1.02, rim + 0.03), (0.85, rim + 0.045)]
    else:
        profile += [(0.97, rim + 0.02), (0.7, rim + 0.02), (0.66, rim - 0.08), (0.25, rim - sampler(0.16, 0.2))]
    section, setback = make_superellipse(sampler.sample_choice(2, 2.4, 2.4, 4)) * (x, y), sampler(0.02, 0.09)
    rings = [
        np.column_stack([section * radius + (back + x - setback * max(0, 1 - z / rim), 0), np.full(len(section), z)])
        for radius, z in profile
    ]
    trap = y * sampler(0.45, 0.9)
    builder = MeshBuilder().add_loft(np.stack(rings))
    builder.add_box((sampler.sample_choice(0, back / 2), back + x * 0.6), (-trap, trap), (low, rim - 0.19), 0.4)
    builder.add_box((0, back + x * 0.25), (-y * 0.75, y * 0.75), (rim - sampler(0.2, 0.24), rim), 0.3)
    if category == "cistern":
        half_width, top, rounding = sampler(0.17, 0.26), rim + sampler(0.28, 0.45), sampler(0.15, 0.6)
        builder.add_box((0, back - 0.02), (-half_width, half_width), (rim - 0.02, top), rounding)
        if sampler.sample_bernoulli(0.6):
            builder.add_box(
                (-0.008, back - 0.01), (-half_width - 0.01, half_width + 0.01), (top - 0.02, top + 0.02), rounding
            )
    elif category == "flush_pipe":
        top = rim + sampler(0.2, 0.45)
        builder.add_limb([(0.04, 0, rim - 0.02), (0.04, 0, top), (0.04, 0.12, top)], [0.02, 0.028, 0.02])
    if lid == "raised":
        raised_lid = MeshBuilder().add_lathe([(1, 0), (1, 0.025)], (x, 0, 0), section)
        builder.add_part(raised_lid, make_rotation("y", -sampler(1.5, 1.62)), (back + 0.03, 0, rim - 0.01))
    return builder


def generate_bathtub(sampler: ParameterSampler) -> MeshBuilder:
    """Return a bathtub with its length along y."""
    category = sampler.sample_weighted(built_in=5.5, free=3, footed=1.5)
    x = sampler(0.34, 0.46) * sampler.sample_choice(1, 1, 1, 1, sampler(1.1, 1.8))
    y = sampler(0.7, 0.95)
    rim = sampler(0.38, 0.62)
    low, lip = sampler(0.08, 0.15) * (category == "footed"), sampler(0.03, 0.1)
    basin = make_superellipse(sampler.sample_choice(2.3, 3, 4, 8), 24)
    apron = basin / np.abs(basin).max(axis=1, keepdims=True) if category == "built_in" else basin
    taper = 0 if category == "built_in" else sampler(0.03, 0.13)
    # (section, inset, height) per ring.
    rings = [(apron, taper * 1.5, low), (apron, taper * 0.7, low + 0.1), (apron, taper * 0.1, rim - 0.03)]
    rings += [(apron, 0, rim), (basin, lip, rim), (basin, lip + taper * 0.7 + 0.04, low + 0.16)]
    rings += [(basin, min(lip + taper + sampler(0.09, 0.14), x - 0.08), low + 0.06)]
    builder = MeshBuilder().add_loft(
        np.stack([np.column_stack([section * (x - inset, y - inset), np.full(24, z)]) for section, inset, z in rings])
    )
    if low:
        for end in (-1, 1):
            leg = [(end * x * 0.45, y * 0.55, low + 0.04), (end * x * 0.6, y * 0.62, 0)]
            builder.add_mirrored(MeshBuilder().add_tube(leg, [0.045, 0.025]))
    if sampler.sample_bernoulli(0.4):
        tap_y, top = y - lip / 2, rim + sampler(0.08, 0.2)
        builder.add_limb([(0, tap_y, rim - 0.02), (0, tap_y, top), (0, tap_y - 0.15, top - 0.02)], [0.018] * 3)
    return builder
