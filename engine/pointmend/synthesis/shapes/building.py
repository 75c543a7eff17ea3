"""Buildings with flat, gabled, hipped, shed, mansard and stepped roofs."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_rotation, make_superellipse


def generate_building(sampler: ParameterSampler) -> MeshBuilder:
    """Join up to three wings, which share one roof style, and add rooftop structures."""
    style = sampler.sample_weighted(flat=2.2, gabled=3.5, hipped=2.2, stepped=1.4, shed=0.4, mansard=0.5)
    is_block = style in ("flat", "stepped") and sampler.sample_bernoulli(0.7)
    half_length = sampler(7, 28) if is_block else sampler(4, 11)
    half_width = half_length * sampler(0.3, 1) if is_block else min(half_length, sampler(3, 6.5))
    height = sampler.sample_choice(sampler(4, 14), sampler(4, 14), sampler(10, 55)) if is_block else sampler(2.6, 10)
    slope, overhang = sampler(0.3, 1.2), sampler.sample_choice(0, sampler(0.2, 0.7))
    builder = _generate_wing(sampler, style, half_length, half_width, height, slope, overhang)
    for _ in range(sampler.sample_choice(0, 0, 0, 1, 1, 2)):
        wing_width = min(half_width, half_length / 2) * sampler(0.55, 1)
        wing_length, wing_height = sampler(0.25, 0.7) * half_length, height * sampler.sample_choice(1, sampler(0.4, 1))
        wing_style = sampler.sample_choice(style, style, style, "flat")
        wing = _generate_wing(sampler, wing_style, wing_length, wing_width, wing_height, slope, overhang)
        side = sampler.sample_choice(-1, 1)
        if sampler.sample_bernoulli(0.7):
            x = (half_length - wing_width) * sampler.sample_choice(-1, 1, sampler(-1, 1))
            inset = 0 if wing_style == "flat" else min(half_width, wing_length) * 0.8
            builder.add_part(wing, make_rotation("z", np.pi / 2), (x, side * (half_width + wing_length - inset), 0))
        else:
            builder.add_part(
                wing, origin=(side * (half_length + wing_length), (half_width - wing_width) * sampler(-1, 1), 0)
            )
    return builder


def _generate_wing(
    sampler: ParameterSampler,
    style: str,
    half_length: float,
    half_width: float,
    height: float,
    slope: float,
    overhang: float,
) -> MeshBuilder:
    """Return one closed prism with its ridge along x. `height` is that of the eaves, in metres."""

    def make_ring(x: float, y: float, z: float, offset: tuple[float, float] = (0, 0)) -> np.ndarray:
        return np.column_stack([make_superellipse(20) * (x, y) + offset, np.full(4, z)])

    x, y = half_length, half_width
    rings, roof_z = [make_ring(x, y, 0), make_ring(x, y, height)], height
    if style == "stepped":
        offset, anchor = np.zeros(2), np.array([sampler.sample_choice(-1, 0, 1), sampler.sample_choice(-1, 0, 1)])
        for _ in range(sampler.randint(1, 3)):
            inset = np.array([x * sampler(0.15, 0.5), y * sampler.sample_choice(0, sampler(0.1, 0.4))])
            x, y, offset = x - inset[0], y - inset[1], offset + anchor * inset
            step_top = roof_z + sampler(2.5, 3 + 0.5 * height)
            rings += [make_ring(x, y, z, (offset[0], offset[1])) for z in (roof_z, step_top)]
            roof_z = step_top
        return MeshBuilder().add_loft(np.array(rings))
    if style == "flat":
        if sampler.sample_bernoulli(0.4):  # parapet
            roof_z = height - sampler(0.3, 1)
            rings += [make_ring(x - 0.3, y - 0.3, z) for z in (height, roof_z)]
    elif style == "shed":
        rings[1][:, 2] += (rings[1][:, 1] + y) * slope * 0.35
    else:
        x, y = x + overhang, y + overhang
        rings.append(make_ring(x, y, height))
        if style == "mansard":
            x, y, roof_z = x - 0.25 * min(x, y), y - 0.25 * min(x, y), height + sampler(2, 3)
            rings.append(make_ring(x, y, roof_z))
            slope *= 0.35
        hip_length = 0 if style == "gabled" else min(x, y * sampler.sample_choice(1, 1, sampler(0.4, 1)))
        rings.append(make_ring(x - hip_length + 1e-3, 1e-3, roof_z + y * slope))
    builder, top_z = MeshBuilder().add_loft(np.array(rings)), float(rings[-1][:, 2].max())
    for _ in range(sampler.sample_choice(0, 0, 1, 2)):  # chimneys, dormers and plant rooms
        centre_x, centre_y = x * sampler(-0.5, 0.5), y * sampler(-0.45, 0.45)
        radius = sampler(0.3, 0.3 + 0.22 * min(x, y))
        box_top = top_z + (sampler(0.8, 2.8) if style == "flat" else sampler(0.3, 1) if radius < 0.6 else -0.2)
        base_z = max(roof_z, top_z - slope * (abs(centre_y) + radius)) if style != "flat" else roof_z
        builder.add_box(
            (centre_x - radius, centre_x + radius), (centre_y - radius, centre_y + radius), (base_z, box_top)
        )
    return builder
