"""Generators of category-free shapes: lofts, frames, folded slabs, arrays and branching bodies."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_rotation, make_superellipse


def _sample_cross_section(sampler: ParameterSampler) -> np.ndarray:
    return make_superellipse(sampler.sample_choice(20, 20, 20, 2, 2, 4, 8), sampler.sample_choice(16, 16, 16, 6, 8))


def generate_loft(sampler: ParameterSampler) -> MeshBuilder:
    """Stack cross-sections that step, taper or shift; one face may stay flat."""
    section = _sample_cross_section(sampler)
    half_extents = np.array([sampler(0.15, 1), sampler(0.3, 1)])
    height = 0.0
    rings = []
    flat_back, first_depth = sampler.sample_bernoulli(0.35), half_extents[0]
    for _ in range(sampler.randint(2, 6)):
        rings.append(
            np.column_stack(
                [
                    section * half_extents + (half_extents[0] - first_depth if flat_back else 0, 0),
                    np.full(len(section), height),
                ]
            )
        )
        change = (
            sampler.sample_choice("extend", "step", "taper")
            if len(rings) > 1
            else sampler.sample_choice("extend", "taper")
        )
        height += 0.001 if change == "step" else sampler.sample_choice(sampler(0.03, 0.2), sampler(0.2, 1))
        if change != "extend":
            half_extents = np.clip(
                half_extents
                * np.exp(
                    [sampler(-0.9, 0.5), sampler(-0.9, 0.5)] if sampler.sample_bernoulli(0.5) else sampler(-1, 0.6)
                ),
                0.03,
                1.2,
            )
    rings.append(np.column_stack([rings[-1][:, :2], np.full(len(section), height + sampler(0.02, 0.6))]))
    builder = MeshBuilder().add_loft(np.array(rings), capped=sampler.sample_bernoulli(0.85))
    return MeshBuilder().add_part(
        builder, sampler.sample_choice(np.eye(3), np.eye(3), np.diag([1.0, 1, -1]), make_rotation("y", np.pi / 2))
    )


def generate_frame(sampler: ParameterSampler) -> MeshBuilder:
    """Join posts and rails along a box's edges, and fill some of its faces with panels."""
    depth = sampler(0.1, 0.6)
    width = sampler(0.2, 0.9)
    height = sampler(0.3, 2)
    radius = sampler(0.008, 0.04)
    square = sampler.sample_bernoulli(0.6)
    top_scale, side, builder = sampler.sample_choice(1, 1, 1, sampler(0.05, 1)), MeshBuilder(), MeshBuilder()
    for sign in (-1, 1):
        side.add_tube([(sign * depth, width, 0), (sign * depth * top_scale, width, height)], radius, square)
    for level in np.linspace(1, sampler(0, 0.5), sampler.randint(1, 5)):
        x, z = depth * (1 + (top_scale - 1) * level), height * level
        if sampler.sample_bernoulli(0.5):
            builder.add_box((-x, x), (-width, width), (z - sampler(0.01, 0.05), z))
        else:
            builder.add_tube(
                [(x, width, z), (x, -width, z), (-x, -width, z), (-x, width, z), (x, width, z)], radius, square
            )
    if sampler.sample_bernoulli(0.3):
        builder.add_box((-depth - 0.02, -depth), (-width, width), (height * sampler(0, 0.6), height))
    if sampler.sample_bernoulli(0.3):
        side.add_box((-depth, depth), (width, width + sampler(0.02, 0.2)), (height * sampler(0, 0.5), height))
    return builder.add_mirrored(side)


def generate_folded_slabs(sampler: ParameterSampler) -> MeshBuilder:
    """Extrude a thick polyline sideways."""
    builder = MeshBuilder()
    position = np.zeros(3)
    angle = sampler.sample_choice(0, 0, np.pi / 2, sampler(0, np.pi))
    width = sampler(0.2, 0.9)
    for _ in range(sampler.randint(2, 5)):
        length = sampler(0.2, 1.2)
        thickness = sampler.sample_choice(sampler(0.005, 0.03), sampler(0.03, 0.15))
        matrix = make_rotation("y", -angle)
        builder.add_part(
            MeshBuilder().add_box(
                (0, length), (-width, width), (-thickness, thickness), sampler.sample_choice(0, 0, 0.5)
            ),
            matrix,
            position,
        )
        position = position + matrix[:, 0] * length
        angle = angle + sampler.sample_choice(np.pi / 2, -np.pi / 2, sampler(-2, 2))
        width *= sampler.sample_choice(1, 1, 1, sampler(0.3, 1.3))
    return builder


def generate_array(sampler: ParameterSampler) -> MeshBuilder:
    """Repeat one part along a line, an arc or a helix, with or without rails."""
    count = sampler.randint(3, 12)
    half_extents = np.array(
        [sampler(0.02, 0.2), sampler(0.1, 0.7), sampler.sample_choice(sampler(0.01, 0.05), sampler(0.05, 0.2))]
    )
    part = (
        MeshBuilder().add_box(*np.outer(half_extents, (-1, 1)).tolist())
        if sampler.sample_bernoulli(0.7)
        else MeshBuilder().add_tube([(0, -half_extents[1], 0), (0, half_extents[1], 0)], half_extents[2] / 2)
    )
    step = np.array(
        [
            sampler.sample_choice(0, 1, 1) * half_extents[0] * sampler(1.5, 3),
            0,
            sampler.sample_choice(0, 1, 1) * sampler(0.08, 0.25),
        ]
    )
    step[0] += 0 if step.any() else half_extents[0] * 2.5
    angle, builder, ends = sampler.sample_choice(0, 0, 0, sampler(0.15, 0.6)), MeshBuilder(), []
    for index in range(count):
        matrix = make_rotation("z", angle * index)
        position = matrix @ (0, half_extents[1] * 1.2, 0) + (0, 0, step[2] * index) if angle else step * index
        builder.add_part(part, matrix, position)
        ends.append([position + matrix @ (0, sign * half_extents[1], 0) for sign in (-1, 1)])
    if sampler.sample_bernoulli(0.7):
        radius, square = sampler(0.01, 0.06), sampler.sample_bernoulli(0.6)
        for rail in np.swapaxes(ends, 0, 1):
            builder.add_tube(rail if angle else rail[[0, -1]], radius, square)
    return MeshBuilder().add_part(
        builder, sampler.sample_choice(np.eye(3), np.eye(3), np.eye(3), make_rotation("x", np.pi / 2))
    )


def generate_branching_body(sampler: ParameterSampler) -> MeshBuilder:
    """Grow rounded limbs from a trunk, usually with mirror symmetry."""
    joints, is_symmetric = [(np.zeros(3), sampler(0.15, 0.4))], sampler.sample_bernoulli(0.7)
    builder = MeshBuilder().add_sphere(*joints[0])
    for index in range(sampler.randint(2, 8)):
        start, radius = sampler.sample_choice(*joints)
        on_axis = is_symmetric and not start[1] and (index < 2 or sampler.sample_bernoulli(0.3))
        direction = np.array([sampler(-1, 1), 0 if on_axis else sampler(0, 1), sampler(-1, 1)])
        end, end_radius = start + direction * sampler(0.25, 0.8), radius * sampler(0.35, 1.1)
        limb = MeshBuilder().add_limb(np.array([start, end]), [radius * sampler(0.5, 1), end_radius])
        if is_symmetric and not on_axis:
            builder.add_mirrored(limb)
        else:
            builder.add_part(limb)
        joints.append((end, end_radius))
    return builder


_GENERATORS = (
    generate_loft,
    generate_loft,
    generate_frame,
    generate_folded_slabs,
    generate_array,
    generate_branching_body,
)


def generate_abstract_shape(sampler: ParameterSampler) -> MeshBuilder:
    return sampler.choice(_GENERATORS)(sampler)
