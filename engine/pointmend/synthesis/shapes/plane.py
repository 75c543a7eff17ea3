"""Aeroplanes: airliners, business jets, fighters, propeller planes, transports and gliders."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_rotation, make_superellipse

# Ranges of the fuselage's radius, and of the wing's half span, sweep in radians, root chord and tip-to-root ratio.
_SUBTYPES = {
    "airliner": ((0.04, 0.062), (0.42, 0.54), (0.42, 0.68), (0.16, 0.25), (0.15, 0.3)),
    "business": ((0.045, 0.065), (0.38, 0.52), (0.2, 0.55), (0.16, 0.23), (0.25, 0.45)),
    "fighter": ((0.035, 0.06), (0.26, 0.42), (0.55, 1.05), (0.28, 0.52), (0.05, 0.3)),
    "propeller": ((0.05, 0.08), (0.52, 0.74), (0, 0.12), (0.17, 0.26), (0.45, 1)),
    "transport": ((0.045, 0.075), (0.5, 0.72), (0.02, 0.45), (0.13, 0.21), (0.3, 0.55)),
    "glider": ((0.03, 0.045), (0.8, 1.1), (0, 0.08), (0.1, 0.14), (0.35, 0.6)),
}
_LENGTHS = {"airliner": (30, 70), "business": (13, 30), "fighter": (13, 21), "transport": (25, 60)}
_Z_TO_X = make_rotation("y", np.pi / 2)


def generate_plane(sampler: ParameterSampler) -> MeshBuilder:
    category = sampler.sample_weighted(airliner=40, business=10, fighter=24, propeller=15, transport=9, glider=2)
    return MeshBuilder().add_part(
        _make_airframe(sampler, category), sampler(*_LENGTHS.get(category, (6.5, 11))) * np.eye(3)
    )


def _make_airframe(sampler: ParameterSampler, category: str) -> MeshBuilder:
    """Return an aeroplane with a fuselage of length 1."""
    radius, span, sweep, chord, taper = (sampler(*bounds) for bounds in _SUBTYPES[category])
    builder, side = _make_fuselage(sampler, radius, category), MeshBuilder()
    leading_x = {"fighter": sampler(0.1, 0.22) + chord, "propeller": sampler(0.72, 0.82)}.get(
        category, sampler(0.57, 0.69)
    )
    high_wing = category in ("transport", "glider") or (category == "propeller" and sampler.sample_bernoulli(0.4))
    wing_z = radius * (0.8 if high_wing else 0 if category == "fighter" else -0.5)
    dihedral = sampler(-0.05, 0.03) if high_wing or category == "fighter" else sampler(0.04, 0.13)
    wing = _make_wing(span, chord, taper, sweep, kink=category == "airliner")
    side.add_part(wing, make_rotation("x", dihedral), (leading_x, 0, wing_z))

    def get_wing_point(fraction: float) -> np.ndarray:
        return np.array(
            [leading_x - fraction * span * np.tan(sweep), fraction * span, wing_z + fraction * span * dihedral]
        )

    if category == "propeller" and not high_wing and sampler.sample_bernoulli(0.25):
        side.add_part(wing, origin=(leading_x + 0.04, 0, wing_z + 0.2))
        side.add_tube([get_wing_point(0.65) - (0.06, 0, 0), get_wing_point(0.65) - (0.03, 0, -0.18)], 0.005)
    if category in ("airliner", "business") and sampler.sample_bernoulli(0.35):
        side.add_part(
            _make_wing(sampler(0.025, 0.05), chord * taper, 0.4, 0.7), make_rotation("x", 1.3), get_wing_point(1)
        )
    nacelle_radius, nacelle_length = radius * sampler(0.38, 0.58), sampler(0.08, 0.13)
    if category == "business" or (category == "airliner" and sampler.sample_bernoulli(0.12)):
        side.add_part(
            _make_nacelle(nacelle_radius, nacelle_length * 1.2),
            origin=(sampler(0.28, 0.36), radius + nacelle_radius, radius * 0.45),
        )
    elif category in ("airliner", "transport") or (category == "propeller" and sampler.sample_bernoulli(0.25)):
        for fraction in sampler.sample_choice((sampler(0.3, 0.38),), (sampler(0.3, 0.38),), (0.36, 0.64)):
            side.add_part(
                _make_nacelle(nacelle_radius, nacelle_length),
                origin=get_wing_point(fraction) + np.array([nacelle_length * 0.55, 0, -nacelle_radius * 1.1]),
            )
    elif category == "fighter":
        side.add_part(
            _make_nacelle(radius * sampler(0.5, 0.9), sampler(0.4, 0.6)),
            origin=(0.62, radius * sampler(0.6, 1.3), -radius * 0.3),
        )
        for fraction in sampler.sample_choice((), (), (0.6,), (0.5, 0.75), (1,)):
            side.add_part(_make_nacelle(0.009, 0.2), origin=get_wing_point(fraction) + np.array([0.05, 0, -0.025]))
        if sampler.sample_bernoulli(0.2):
            side.add_part(_make_wing(0.14, 0.11, 0.3, 0.8), origin=(0.78, 0, 0.01))
    if category == "propeller":
        blades = MeshBuilder().add_radial(
            MeshBuilder().add_box((0, sampler(0.11, 0.16)), (-0.01, 0.01), (0, 0.005)), sampler.randint(2, 4)
        )
        builder.add_part(blades, _Z_TO_X, (0.99, 0, 0))
    if sampler.sample_bernoulli(0.6 if category == "propeller" else 0.3):
        ground_z = -radius - sampler(0.03, 0.07)
        for parent, x, y in ((side, leading_x - chord * 0.7, sampler(0.06, 0.12)), (builder, 0.87, 0)):
            parent.add_tube([(x, y, 0), (x, y, ground_z)], 0.004).add_sphere((x, y, ground_z), sampler(0.01, 0.022))
    return builder.add_mirrored(side.add_part(_make_tail(sampler, radius, category)))


def _make_fuselage(sampler: ParameterSampler, radius: float, category: str) -> MeshBuilder:
    nose, tail_length, tail_scale = sampler(0.09, 0.16), sampler(0.25, 0.36), sampler(0.1, 0.3)
    if category == "fighter":
        nose, tail_length, tail_scale = sampler(0.25, 0.4), 0.15, sampler(0.5, 0.85)
    elif category in ("propeller", "glider"):
        tail_length = sampler(0.5, 0.65)
    stations = np.array([0, tail_length / 2, tail_length, 1 - nose, 1 - nose / 2, 1 - nose / 6, 1])
    radii = radius * np.array(
        [tail_scale, (1 + tail_scale) / 2 + 0.05, 1, 1, 0.6 if category == "fighter" else 0.8, 0.42, 0.08]
    )
    z_offsets = (radius - radii) * np.where(stations < 0.5, 0 if category == "fighter" else 0.65, -0.3)
    ring = make_superellipse(2, 12) * (1, sampler(0.95, 1.25))
    rings = np.broadcast_arrays(
        stations[:, None], radii[:, None] * ring[:, 0], radii[:, None] * ring[:, 1] + z_offsets[:, None]
    )
    builder = MeshBuilder().add_loft(np.stack(rings, axis=-1))
    if category in ("fighter", "propeller"):
        builder.add_part(
            MeshBuilder().add_sphere((0, 0, 0), radius * 0.6),
            np.diag([3.2, 1, 1]),
            (sampler(0.6, 0.76), 0, radius * 0.85),
        )
    return builder


def _make_wing(span: float, chord: float, taper: float, sweep: float, kink: bool = False) -> MeshBuilder:
    """Return a wing along +y, with the leading edge of its root at the origin."""
    fractions = np.array([0, 0.35, 1])[:, None]
    chords = chord * (1 + (taper - 1) * fractions) * (np.array([1.15, 0.85, 1])[:, None] if kink else 1)
    airfoil_x, airfoil_z = np.array([0, 0.25, 1, 0.25]), np.array([0, 0.055, 0, -0.04]) * min(1, 0.2 / chord)
    rings = np.broadcast_arrays(
        -fractions * span * np.tan(sweep) - chords * airfoil_x, fractions * span, chords * airfoil_z
    )
    return MeshBuilder().add_loft(np.stack(rings, axis=-1))


def _make_nacelle(radius: float, length: float) -> MeshBuilder:
    """Return a nacelle that extends from the origin along -x."""
    profile = [(radius * 0.55, -length), (radius, -length * 0.55), (radius, -length * 0.15), (radius * 0.85, 0)]
    return MeshBuilder().add_part(MeshBuilder().add_lathe(profile, section=make_superellipse(2, 10)), _Z_TO_X)


def _make_tail(sampler: ParameterSampler, radius: float, category: str) -> MeshBuilder:
    """Return the +y half of the tail."""
    sweep = sampler(0.1, 0.45) if category in ("propeller", "glider") else sampler(0.55, 0.85)
    height, chord = sampler(0.14, 0.21), sampler(0.14, 0.2) * (1.3 if category == "fighter" else 1)
    leading_x, twin_fin = chord + sampler(0.01, 0.05), category == "fighter" and sampler.sample_bernoulli(0.45)
    fin = _make_wing(height, chord, sampler(0.3, 0.55), sweep)
    tail = MeshBuilder().add_part(
        fin,
        make_rotation("x", np.pi / 2 - twin_fin * sampler(0, 0.45)),
        (leading_x, twin_fin * radius * 1.3, radius * 0.5),
    )
    if category == "fighter" and sampler.sample_bernoulli(0.25):
        return tail
    t_tail = sampler.sample_bernoulli(
        {"business": 0.8, "transport": 0.4, "glider": 0.7, "airliner": 0.1}.get(category, 0)
    )
    origin = (
        (leading_x - height * np.tan(sweep), 0, radius * 0.5 + height)
        if t_tail
        else (sampler(0.12, 0.17), 0, radius * 0.45)
    )
    return tail.add_part(
        _make_wing(sampler(0.15, 0.22), sampler(0.09, 0.14), sampler(0.3, 0.6), sweep * 0.85),
        make_rotation("x", sampler(0, 0.1)),
        origin,
    )
