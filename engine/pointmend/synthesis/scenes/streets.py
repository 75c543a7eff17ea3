"""Streets: a road along x, vehicles close to each other and to hedges and walls, people, poles and trees."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder
from pointmend.synthesis.scenes.assets import AssetFactory
from pointmend.synthesis.scenes.builder import Pose2D

_HALF_LENGTH = 45.0


def furnish_street(factory: AssetFactory) -> None:
    """Add a street to `factory.builder`, leaving the road free at the origin for the sensor."""
    builder, sampler = factory.builder, factory.sampler
    builder.add_asset(factory.make_block("ground", 200, 200, 0.1), Pose2D(0, 0, 0), -0.1)
    builder.reserve_footprint((5, 2.2), Pose2D(0, 0, 0))
    for yaw in (-np.pi / 2, np.pi / 2):
        # The kerb faces the road, and runs to its left.
        half_road = sampler(3, 8)
        kerb = Pose2D(0, 0, yaw).apply_offset(-half_road, -_HALF_LENGTH)
        verge = sampler.sample_choice(sampler(0.1, 1), sampler(1, 3), sampler(2, 7))
        builder.add_asset(
            factory.make_block("ground", 30, 2 * _HALF_LENGTH, sampler(0.02, 0.18)),
            kerb.apply_offset(-15, _HALF_LENGTH),
        )
        _add_parked_cars(factory, kerb, half_road)
        _add_frontage(factory, kerb.apply_offset(-verge))
        for _ in range(sampler.randint(4, 22)):
            _add_roadside_object(
                factory, kerb.apply_offset(sampler(-verge, 0.3), sampler(0, 2 * _HALF_LENGTH), sampler(0, 6.3))
            )
    for _ in range(sampler.randint(0, 8)):
        yaw = sampler.sample_choice(0, np.pi, 0, np.pi, sampler(0, 6.3)) + sampler.gauss(0, 0.05)
        vehicle = factory.sample_asset(sampler.sample_weighted(car=7, truck=1.5, cycle=1.5))
        builder.try_add_asset(vehicle, Pose2D(sampler(-_HALF_LENGTH, _HALF_LENGTH), sampler(-4, 4), yaw))


def _add_parked_cars(factory: AssetFactory, kerb: Pose2D, half_road: float) -> None:
    sampler, offset = factory.sampler, 0.0
    perpendicular, occupancy = half_road > 6 and sampler.sample_bernoulli(0.6), sampler.sample_choice(0.3, 0.7, 0.95)
    while offset < 2 * _HALF_LENGTH:
        car = factory.sample_asset("car" if perpendicular or sampler.sample_bernoulli(0.93) else "truck")
        depth, width = car.extents[:2] if perpendicular else car.extents[1::-1]
        yaw = sampler.sample_choice(0, np.pi) + (0 if perpendicular else np.pi / 2) + sampler.gauss(0, 0.03)
        if sampler.sample_bernoulli(occupancy):
            factory.builder.try_add_asset(
                car, kerb.apply_offset(depth / 2 + sampler(-0.1, 0.3), offset + width / 2, yaw), 0.95
            )
        offset += width + sampler.sample_choice(sampler(0.3, 1), sampler(0.5, 2.5))


def _add_frontage(factory: AssetFactory, edge: Pose2D) -> None:
    """Add houses, walls, fences and hedges along `edge`."""
    builder, sampler, offset = factory.builder, factory.sampler, 0.0
    while offset < 2 * _HALF_LENGTH:
        length, setback = sampler(3, 16), sampler.sample_choice(0, 0, sampler(0, 2))
        centre = edge.apply_offset(-setback, offset + length / 2)
        feature = sampler.sample_weighted(house=3, wall=2, hedge=3, fence=1, gap=2)
        if feature == "house":
            builder.add_asset(factory.make_block("wall", 8, length, sampler(2.5, 10)), centre.apply_offset(-4))
            for _ in range(sampler.randint(0, 4)):
                bay = factory.make_block("wall", sampler(0.2, 1.5), sampler(0.4, 3), sampler(0.3, 3))
                builder.add_asset(
                    bay, centre.apply_offset(0, sampler(-0.5, 0.5) * length), sampler.sample_choice(0, 0, 2.5)
                )
        elif feature == "wall":
            builder.add_asset(factory.make_block("wall", 0.3, length, sampler(0.5, 2.2)), centre.apply_offset(-0.15))
        elif feature == "hedge":
            hedge = factory.make_foliage(
                (sampler(0.6, 2), length, sampler(0.7, 3)), sampler(0.12, 0.25), fill_box=sampler.sample_bernoulli(0.6)
            )
            builder.add_asset(hedge, centre.apply_offset(-hedge.extents[0] / 2 + 0.2), -0.2)
        elif feature == "fence":
            fence, height = MeshBuilder(), sampler(0.7, 1.9)
            for post in np.arange(0, length, sampler(0.15, 1.5)):
                fence.add_box((0, 0.05), (post, post + 0.06), (0, height))
            builder.add_asset(
                builder.make_asset(
                    fence.add_box((0, 0.05), (0, length), (height - sampler(0.05, 0.35), height)), "wall"
                ),
                centre,
            )
        if feature != "house":
            builder.add_asset(
                factory.make_block("wall", 8, length, sampler(3, 9)), centre.apply_offset(-sampler(9, 20))
            )
            for _ in range(sampler.randint(0, 2)):
                yard_pose = centre.apply_offset(
                    -sampler(3, 6), sampler(-0.4, 0.4) * length, sampler.randrange(4) * np.pi / 2
                )
                builder.try_add_asset(factory.sample_asset("car"), yard_pose) if sampler.sample_bernoulli(
                    0.4
                ) else _add_roadside_object(factory, yard_pose)
        offset += length


def _add_roadside_object(factory: AssetFactory, pose: Pose2D) -> None:
    builder, sampler = factory.builder, factory.sampler
    match sampler.sample_weighted(people=3, cycle=1, pole=3, tree=3, bush=3, other=2):
        case "people":
            for _ in range(sampler.sample_choice(1, 1, 2, 4)):
                builder.try_add_asset(
                    factory.sample_asset("person"),
                    pose.apply_offset(sampler(-0.8, 0.8), sampler(-0.8, 0.8), sampler(-0.4, 0.4)),
                    0.8,
                )
        case "cycle":
            builder.try_add_asset(factory.sample_asset("cycle"), pose, 0.7)
        case "pole":
            height = sampler(0.8, 6)
            pole = MeshBuilder().add_tube([(0, 0, 0), (0, 0, height)], sampler(0.03, 0.12))
            sign = (
                pole.add_box((0, 0.03), (-0.3, 0.3), (height - 0.6, height)) if sampler.sample_bernoulli(0.5) else pole
            )
            builder.try_add_asset(builder.make_asset(sign, "other"), pose, 0.3)
        case "tree":
            clearance, crown_width = sampler(1.3, 3.5), sampler(2, 6)
            trunk = builder.make_asset(
                MeshBuilder().add_tube([(0, 0, 0), (sampler(0, 0.3), 0, clearance + 1)], sampler(0.06, 0.35)), "plant"
            )
            if builder.try_add_asset(trunk, pose):
                builder.add_asset(
                    factory.make_foliage((crown_width, crown_width, sampler(2, 5)), 0.25),
                    pose,
                    clearance,
                    len(builder.categories) - 1,
                )
        case "bush":
            builder.try_add_asset(
                factory.make_foliage((sampler(0.6, 3), sampler(0.6, 3), sampler(0.6, 2.5)), sampler(0.08, 0.2)),
                pose,
                0.6,
            )
        case _:
            builder.try_add_asset(factory.make_clutter(sampler(0.6, 2)), pose, 0.8)
