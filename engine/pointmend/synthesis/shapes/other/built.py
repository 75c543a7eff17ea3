"""Houses, machines and stacks of primitives."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_rotation


def generate_house(sampler: ParameterSampler) -> MeshBuilder:
    builder, height = MeshBuilder(), sampler(2.4, 9.6)
    for wing in range(sampler.sample_choice(1, 1, 2, 3)):
        x, y, eaves = sampler(3, 7), sampler(2, 4.2), height * (sampler(0.5, 1) if wing else 1)
        ridge = eaves + sampler.sample_choice(0.01, sampler(1.2, 4.2), sampler(1.2, 4.2))
        hip = min(sampler.sample_choice(0, 0, y * 0.7), x * 0.9)
        gable = np.array([(x, -y, 0), (x, y, 0), (x, y, eaves), (x - hip, 0, ridge), (x, -y, eaves)])
        origin = (sampler(-2.5, 2.5), sampler(2, 4.5), 0) if wing else (0, 0, 0)
        builder.add_part(
            MeshBuilder().add_loft(np.stack([gable * (-1, 1, 1), gable])),
            make_rotation("z", np.pi / 2 * (wing % 2)),
            origin,
        )
    return builder


def generate_assembly(sampler: ParameterSampler) -> MeshBuilder:
    """Return a machine, tool or fitting: slabs, bars and solids of revolution, joined along the axes."""
    builder, mirrored = MeshBuilder(), sampler.sample_bernoulli(0.75)
    parent, parent_half = np.zeros(3), np.zeros(3)  # the part that the next one is attached to
    for index in range(sampler.randint(2, 7)):
        half_size = np.array(
            [sampler.sample_choice(sampler(0.02, 0.08), sampler(0.1, 0.5), sampler(0.1, 0.5)) for _ in range(3)]
        )
        half_size *= 1 if index < 2 else 0.6
        centre = parent + parent_half * [sampler.sample_choice(0, 0, sampler(-1, 1)) for _ in range(3)]
        if index:
            axis = sampler.randint(0, 2)
            centre[axis] = parent[axis] + (1 if axis == 2 else sampler.sample_choice(-1, 1)) * (
                parent_half[axis] + half_size[axis]
            )
        part = MeshBuilder().add_part(
            _make_primitive(sampler, half_size),
            make_rotation("y", sampler.sample_choice(0, 0, 0, 0, sampler(-0.7, 0.7))),
            centre,
        )
        builder.add_mirrored(part) if mirrored and abs(centre[1]) > 0.02 else builder.add_part(part)
        if not index or sampler.sample_bernoulli(0.4):
            parent, parent_half = centre, half_size
    return builder


def _make_primitive(sampler: ParameterSampler, half_size: np.ndarray) -> MeshBuilder:
    if sampler.sample_bernoulli(0.6):
        x, y, z = half_size
        return MeshBuilder().add_box((-x, x), (-y, y), (-z, z), sampler.sample_choice(0, 0, 0.3, 0.9))
    axis = sampler.randint(0, 2)
    radius = half_size[(axis + 1) % 3]
    profile = [(radius, -half_size[axis]), (radius * sampler.sample_choice(1, 1, sampler(0.3, 1)), half_size[axis])]
    return MeshBuilder().add_part(
        MeshBuilder().add_lathe(profile, capped=sampler.sample_bernoulli(0.8)), np.roll(np.eye(3), axis + 1, axis=0)
    )


def generate_stack(sampler: ParameterSampler) -> MeshBuilder:
    builder, z, mirrored, aspect = MeshBuilder(), 0.0, sampler.sample_bernoulli(0.7), sampler(0.6, 1.6)
    for _ in range(sampler.randint(2, 4)):
        size, primitive = sampler(0.08, 0.3), MeshBuilder()
        primitive_type = sampler.sample_choice("ball", "box", "bar")
        if primitive_type == "ball":
            primitive.add_sphere((0, 0, 0), size, sampler(0.5, 1.5))
        elif primitive_type == "box":
            primitive.add_box(
                (-size, size),
                (-aspect * size, aspect * size),
                (-size * sampler(0.2, 1), size),
                sampler.sample_choice(0, 0.6),
            )
        else:
            primitive.add_tube(
                [(0, 0, -size), (sampler(-0.3, 0.3), sampler(0, 0.3), size * 1.5)], size * sampler(0.15, 0.6)
            )
        part = MeshBuilder().add_part(
            primitive, origin=(sampler(-0.15, 0.15), sampler.sample_choice(0, sampler(0, 0.2)), z)
        )
        builder.add_mirrored(part) if mirrored else builder.add_part(part)
        z += size * sampler(0.3, 1.2)
    return builder
