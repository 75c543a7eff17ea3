"""Watercraft: open boats, motor boats, sailing boats and ships."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler

_LENGTHS = {"open": (3, 6), "motor": (6, 20), "sailing": (6, 16), "ship": (40, 200)}


def generate_watercraft(sampler: ParameterSampler) -> MeshBuilder:
    category = sampler.sample_weighted(open=2, motor=3.5, sailing=2, ship=2.5)
    return MeshBuilder().add_part(_make_boat(sampler, category), sampler(*_LENGTHS[category]) * np.eye(3))


def _make_boat(sampler: ParameterSampler, category: str) -> MeshBuilder:
    """Return a boat with a hull of length 1."""
    half_beam, deck = (
        (sampler(0.06, 0.1), sampler(0.06, 0.1)) if category == "ship" else (sampler(0.11, 0.2), sampler(0.09, 0.17))
    )
    stations = np.linspace(0, 1, 10)[:, None]
    stern, taper_start = sampler.sample_choice(0.1, sampler(0.6, 1), sampler(0.6, 1)), sampler(0.35, 0.7)
    beam = half_beam * np.where(
        stations < 0.3,
        stern + (1 - stern) * np.sin(stations / 0.3 * np.pi / 2),
        1.01 - np.clip((stations - taper_start) / (1 - taper_start), 0, 1) ** 2,
    )
    section_y, section_z = np.array([1, sampler(0.85, 1), sampler(0.4, 0.8), 0]), np.array([1, 0.5, 0.12, 0])
    if category == "open":
        section_y, section_z = np.concatenate([[0, 0.7, 0.92], section_y]), np.concatenate([[0.15, 0.3, 1], section_z])
    section_y = np.concatenate([section_y, -section_y[-2::-1]])
    section_z = np.concatenate([section_z, section_z[-2::-1]])
    sheer, rake = deck * (1 + sampler(0, 0.5) * stations**3), sampler(0.03, 0.15)
    builder = MeshBuilder().add_loft(
        np.stack([stations - rake * stations**2 * (1 - section_z), beam * section_y, sheer * section_z], axis=-1)
    )
    if category == "open":
        for bench in np.linspace(0.25, 0.6, sampler.randint(1, 3)):
            builder.add_box((bench, bench + 0.07), (-half_beam * 0.88, half_beam * 0.88), (deck * 0.7, deck * 0.78))
        return builder
    back, front, half_width, roof_z = sampler(0.08, 0.35), sampler(0.45, 0.7), half_beam * sampler(0.55, 0.85), deck
    for _ in range({"motor": sampler.randint(1, 2), "ship": sampler.randint(2, 4)}.get(category, 1)):
        storey = sampler(0.05, 0.1) if category == "motor" else sampler(0.02, 0.04)
        builder.add_box(
            (back, front), (-half_width, half_width), (roof_z, roof_z + storey), sampler.sample_choice(0, 0.6)
        )
        back, front = back + (front - back) * sampler(0, 0.2), front - (front - back) * sampler(0.1, 0.35)
        half_width, roof_z = half_width * sampler(0.7, 1), roof_z + storey
    if category == "sailing":
        mast, top, camber = sampler(0.5, 0.62), deck + sampler(0.8, 1.3), sampler(0, 0.12)
        builder.add_tube([(mast, 0, deck), (mast, 0, top)], 0.008).add_box(
            (0.4, 0.55), (-0.006, 0.006), (-sampler(0, 0.16), 0.01)
        )
        for clew in sampler.sample_choice((), (0.1,), (0.1, 0.98), (0.1, 0.98)):
            sail = np.array([(mast, 0, roof_z + 0.05), (clew, camber, roof_z + 0.05), (mast, 0, top)])
            builder.add_loft(np.stack([sail, np.add(sail, (0, 0.003, 0))]))
    elif category == "ship" or sampler.sample_bernoulli(0.4):
        centre_x = (back + front) / 2
        builder.add_tube(
            [(centre_x, 0, roof_z), (centre_x - 0.01, 0, roof_z + sampler(0.04, 0.14))], sampler(0.004, 0.025)
        )
    return builder
