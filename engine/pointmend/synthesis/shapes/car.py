"""Cars: saloons, hatchbacks, estates, sport-utility vehicles, coupés, vans and pickups."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler

# Ranges of length and height; then, as fractions of the length from the rear, the base of the rear window, the two ends
# of the roof and the base of the windscreen.
_SUBTYPES = {
    "saloon": ((4.3, 5.1), (1.4, 1.52), (0.13, 0.3, 0.57, 0.75)),
    "hatchback": ((3.5, 4.4), (1.42, 1.58), (0.02, 0.14, 0.57, 0.78)),
    "estate": ((4.4, 4.9), (1.43, 1.58), (0.02, 0.12, 0.57, 0.74)),
    "utility": ((4.2, 5.0), (1.6, 1.88), (0.02, 0.11, 0.58, 0.74)),
    "coupe": ((4.1, 4.7), (1.2, 1.4), (0.09, 0.34, 0.53, 0.7)),
    "van": ((3.9, 5.3), (1.7, 2.1), (0.01, 0.06, 0.68, 0.85)),
    "pickup": ((4.9, 5.6), (1.7, 1.9), (0.34, 0.38, 0.62, 0.74)),
}


def generate_car(sampler: ParameterSampler) -> MeshBuilder:
    category = sampler.sample_weighted(saloon=34, hatchback=17, estate=7, utility=25, coupe=5, van=9, pickup=3)
    lengths, heights, landmarks = _SUBTYPES[category]
    length, height = sampler(*lengths), sampler(*heights)
    half_width = (1.0 + 0.175 * length + sampler(-0.06, 0.06)) / 2
    window, roof_back, roof_front, windscreen = (
        landmark + sampler(-1, 1) * min(0.025, landmark / 2) for landmark in landmarks
    )
    belt = height * sampler(0.6, 0.68) - 0.08 * (category == "van")
    sill = height * sampler(0.11, 0.16)
    wheel = 0.1 + height * sampler(0.135, 0.155)
    boot = belt + sampler(0.03, 0.13)
    profile = [
        (0, boot * sampler(0.55, 0.7)),
        (min(0.025, window * 0.7), boot - 0.04),
        (window, boot),
        (roof_back, height - sampler(0.04, 0.09)),
        (roof_back * 0.45 + roof_front * 0.55, height),
        (roof_front, height - sampler(0.03, 0.07)),
        (windscreen, belt + 0.04),
        (0.92, belt - sampler(0.04, 0.14)),
        (0.98, belt - sampler(0.15, 0.27)),
        (1, belt * sampler(0.5, 0.62)),
    ]
    stations, tops = np.array(profile).T
    axles = (sampler(0.18, 0.23), 1 - sampler(0.17, 0.21))
    arches = [axle + side * wheel / length for axle in axles for side in (-1.2, -0.8, 0, 0.8, 1.2)]
    xs = np.unique([*stations, 0.06, 0.95, *arches])
    top = np.interp(xs, stations, tops)
    bottom = sill + np.interp(xs, [0, 0.15, 0.88, 1], [sampler(0.1, 0.25), 0, 0, sampler(0.03, 0.12)])
    axle_distances = np.abs(xs[:, None] - axles).min(axis=1) * length
    skirt = np.maximum(
        bottom,
        (axle_distances < 1.15 * wheel) * (wheel + np.sqrt(np.maximum((1.12 * wheel) ** 2 - axle_distances**2, 0))),
    )
    width_profile = [sampler(0.55, 0.8), 0.87, 0.96, 1, 1, sampler(0.9, 0.96), sampler(0.72, 0.84), sampler(0.4, 0.65)]
    half_widths = half_width * np.interp(xs, [0, 0.025, 0.09, 0.25, 0.78, 0.92, 0.975, 1], width_profile)
    waist = np.minimum(boot + (belt - boot) * xs - 0.03, top - 0.07)
    cabin = np.clip((top - waist - 0.07) / (height - belt), 0, 1)
    roof = half_widths * (0.85 - cabin * sampler(0.14, 0.26) * (0.6 if category == "van" else 1))
    section = [
        (half_widths * 0.7, bottom),
        (half_widths * 0.96, np.minimum(skirt, waist - 0.04)),
        (half_widths, np.minimum(np.maximum(skirt, (bottom + waist) / 2), waist - 0.02)),
        (half_widths * 0.95, waist),
        (roof, top - 0.05),
        (roof * 0.55, top),
    ]
    section += [(-y, z) for y, z in reversed(section)]
    builder = MeshBuilder().add_loft(np.stack([np.column_stack([xs * length, y, z]) for y, z in section], axis=1))
    side = MeshBuilder()
    for axle in axles:
        side.add_wheel(axle * length, (half_width - 0.23, half_width - 0.01), wheel)
    mirror = (windscreen - 0.09) * length
    side.add_box(
        (mirror - 0.05, mirror + 0.05),
        (half_width * 0.92, half_width + sampler(0.08, 0.14)),
        (belt + 0.02, belt + 0.14),
    )
    if sampler.sample_bernoulli(0.2):
        for seat in (roof_front * length - 0.55, roof_front * length - 1.4)[: 1 if category == "pickup" else 2]:
            side.add_box((seat, seat + 0.55), (0.1, half_width * 0.75), (sill + 0.1, sill + 0.35))
            side.add_box((seat - 0.15, seat), (0.1, half_width * 0.72), (sill + 0.1, belt + 0.15))
    return builder.add_mirrored(side)
