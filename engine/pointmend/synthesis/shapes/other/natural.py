"""Blobs and quadrupeds."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_superellipse


def generate_blob(sampler: ParameterSampler) -> MeshBuilder:
    """Return a randomly displaced ellipsoid, resembling a fruit, a stone, a head or a bone."""
    latitude, ring = np.linspace(-1.5, 1.5, 13)[:, None], make_superellipse(2, 16)
    sphere = np.stack(
        np.broadcast_arrays(np.cos(latitude) * ring[:, 0], np.cos(latitude) * ring[:, 1], np.sin(latitude)), -1
    )
    # Half are symmetric in y.
    coordinates = np.where([False, sampler.sample_bernoulli(0.5), False], np.abs(sphere), sphere)
    frequencies = np.reshape([sampler(-1.7, 1.7) for _ in range(18)], (3, 6)) * sampler(1, 3)
    displacement = np.sin(coordinates @ frequencies + [sampler(0, 2 * np.pi) for _ in range(6)]).sum(
        axis=-1, keepdims=True
    )
    extents = np.array([sampler(0.6, 1.8), sampler(0.6, 1), sampler(0.5, 1.5)]) * sampler(0.03, 0.2)
    return MeshBuilder().add_loft(sphere * np.exp(displacement * sampler(0.0, 0.13)) * extents)


def generate_quadruped(sampler: ParameterSampler) -> MeshBuilder:
    length, girth, leg_length = sampler(0.25, 0.6), sampler(0.12, 0.26), sampler(0.15, 0.7)
    body_z, side = leg_length + girth / 2, MeshBuilder()
    rump, chest = (-length, 0, body_z), (length, 0, body_z)
    builder = (
        MeshBuilder()
        .add_sphere(rump, girth)
        .add_limb([rump, (0, 0, body_z - 0.02), chest], [girth, girth * sampler(0.9, 1.2), girth])
    )
    skull = np.array([length + sampler(0.15, 0.35), 0, body_z + sampler(0, 0.55)])
    muzzle = np.add(skull, (sampler(0.1, 0.3), 0, -sampler(0, 0.15)))
    builder.add_limb(np.array([chest, skull, muzzle]), [girth * 0.7, girth * sampler(0.45, 0.8), girth * 0.3])
    builder.add_tube([rump, (-length - sampler(0.25, 0.7), 0, body_z + sampler(-0.3, 0.3))], [girth * 0.25, 0.015])
    for x in (-length, length):
        leg = [(x, girth * 0.6, body_z), (x + sampler(-0.08, 0.08), girth * 0.6, leg_length / 2), (x, girth * 0.6, 0)]
        side.add_tube(leg, [girth * 0.5, girth * 0.3, girth * 0.22])
    return builder.add_mirrored(side)
