"""Large road vehicles: box vans, buses, flatbeds, tankers and tippers."""

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_superellipse


def generate_truck(sampler: ParameterSampler) -> MeshBuilder:
    category = sampler.sample_weighted(box=4, bus=3, flat=1.5, tank=0.7, tipper=1.3)
    length = sampler(5.5, 12)
    half_width = sampler(1.05, 1.28)
    height = sampler(2.6, 3.8)
    wheel_radius = sampler(0.4, 0.53)
    builder, side = MeshBuilder(), MeshBuilder()
    if category == "bus":
        builder.add_box(
            (0, length), (0.02 - half_width, half_width - 0.02), (0.35, min(height, 3.3)), sampler(0.08, 0.3)
        )
    else:
        cab, bonnet = sampler(1.5, 2.3), sampler.sample_choice(0, 0, sampler(0.7, 1.5))
        roof, deck, cargo_length = sampler(2.2, max(height, 2.8)), 2 * wheel_radius + 0.1, length - cab - bonnet
        builder.add_box(
            (cargo_length, cargo_length + cab),
            (-half_width * 0.93, half_width * 0.93),
            (0.45, roof),
            sampler(0.1, 0.35),
        )
        builder.add_box((0.2, cargo_length + 0.3), (-0.45, 0.45), (wheel_radius, deck + 0.05))
        if bonnet:
            builder.add_box(
                (cargo_length + cab - 0.3, length),
                (-half_width * 0.8, half_width * 0.8),
                (0.45, sampler(1.3, 1.8)),
                0.3,
            )
        if category == "tank":
            builder.add_tube(
                [(0, 0, deck + half_width * 0.9), (cargo_length - 0.2, 0, deck + half_width * 0.9)], half_width * 0.9
            )
        else:
            top = {"box": height, "flat": deck + sampler(0.15, 0.5), "tipper": deck + sampler(0.8, 1.5)}[category]
            cavity = [] if category == "box" else [(0.97, top), (0.97, deck + 0.08)]
            centre_x = cargo_length / 2 - 0.08
            builder.add_lathe(
                [(1, deck), (1, top), *cavity], (centre_x, 0, 0), make_superellipse(20) * (centre_x, half_width)
            )
    rear = length * sampler(0.18, 0.28)
    axles = [length - sampler(1.1, 1.6) - (category == "bus"), rear] + [
        rear + 2.3 * wheel_radius
    ] * sampler.sample_bernoulli(0.35)
    for x in axles:
        side.add_wheel(x, (half_width - 0.35, half_width), wheel_radius)
        builder.add_tube([(x, 0.2 - half_width, wheel_radius), (x, half_width - 0.2, wheel_radius)], 0.08, square=True)
    return builder.add_mirrored(side)
