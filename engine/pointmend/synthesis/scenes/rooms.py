"""Furnished rooms: walls with fixtures, and furniture in contact with the walls and with other furniture."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder
from pointmend.synthesis.scenes.assets import AssetFactory
from pointmend.synthesis.scenes.builder import Pose2D, SceneAsset
from pointmend.synthesis.scenes.furnishing import FurniturePlacer

# Per room type: the weights of the `FurniturePlacer.add_*` groups along the walls, and the maximum dining set count.
_ROOM_TYPES: list[tuple[dict[str, float], int]] = [
    ({"bed": 4, "cabinet": 3, "desk": 2, "side_table": 1, "chairs": 0.5, "appliance": 0.5, "misc_object": 2}, 0),
    ({"sofa": 4, "cabinet": 2, "side_table": 2, "chairs": 1.5, "desk": 0.5, "misc_object": 2}, 1),
    ({"desk": 5, "cabinet": 2, "appliance": 1, "chairs": 1, "sofa": 0.4, "misc_object": 2}, 1),
    ({"chairs": 3, "cabinet": 1, "side_table": 1, "desk": 1, "misc_object": 1}, 4),
    ({"kitchen": 4, "appliance": 3, "cabinet": 1, "desk": 0.5, "misc_object": 1.5}, 1),
    ({"toilet": 3, "bathtub": 3, "kitchen": 2, "cabinet": 1, "misc_object": 2}, 0),
]


def furnish_room(factory: AssetFactory) -> None:
    """Add a furnished room to `factory.builder`, and set its `bounds` to the walls."""
    builder, sampler, placer = factory.builder, factory.sampler, FurniturePlacer(factory)
    groups, max_tables = sampler.choices(_ROOM_TYPES, (3, 3, 3, 3, 2.5, 1))[0]
    width, depth = (sampler(1.8, 3.2) if "toilet" in groups else sampler(3, 6.5) for _ in range(2))
    height, color = sampler(2.3, 3.1), builder.sample_color()
    builder.bounds, centre = (0, width, 0, depth), Pose2D(width / 2, depth / 2, 0)
    builder.add_asset(factory.make_block("ground", width + 3, depth + 3, 0.1), centre, -0.1)
    builder.add_asset(factory.make_block("ceiling", width + 3, depth + 3, 0.1), centre, height)
    if sampler.sample_bernoulli(0.3):
        builder.add_asset(
            factory.make_block("ground", sampler(1, width), sampler(1, depth), sampler(0.01, 0.04)), centre
        )
    # Each wall starts at a corner, faces the room, and runs to its left.
    corners = (Pose2D(0, 0, 0), Pose2D(width, 0, np.pi / 2), Pose2D(width, depth, np.pi), Pose2D(0, depth, -np.pi / 2))
    walls = list(zip(corners, (depth, width) * 2, strict=True))
    for start, length in walls:
        _build_wall(factory, start, length, height, color if sampler.sample_bernoulli(0.8) else builder.sample_color())

    def sample_pose(margin: float) -> Pose2D:
        yaw = sampler.randrange(4) * np.pi / 2 + sampler.sample_choice(0, 0, sampler(-0.1, 0.1), sampler(-0.8, 0.8))
        return Pose2D(sampler(margin, width - margin), sampler(margin, depth - margin), yaw)

    for _ in range(5):  # place the main group first, or it would rarely fit
        start, length = sampler.choice(walls)
        getattr(placer, f"add_{next(iter(groups))}")(start.apply_offset(0, sampler(0, length - 1.5)))
    for _ in range(sampler.randint(max_tables // 3, max_tables)):
        placer.add_dining_set(sample_pose(1.1))
    spacing = sampler(0.05, 0.8)
    for start, length in sampler.sample(walls, 4):
        offset = sampler.sample_choice(0, sampler(0, spacing))
        while offset < length - 0.3:
            offset += getattr(placer, f"add_{sampler.sample_weighted(**groups)}")(start.apply_offset(0, offset))
            offset += sampler.sample_choice(0, sampler(0, 0.1), sampler(0, spacing), sampler(0, spacing))
    for _ in range(sampler.randint(0, int(width * depth / 5))):
        group = sampler.sample_weighted(seat=3, misc_object=3, chairs=1, sofa=1, desk=0.7, side_table=1, cabinet=0.4)
        getattr(placer, f"add_{group}")(sample_pose(0.4))


def _build_wall(factory: AssetFactory, start: Pose2D, length: float, height: float, color: np.ndarray) -> None:
    """Add a wall from `start`, in segments that each have at most one feature."""
    builder, sampler, offset = factory.builder, factory.sampler, 0.0

    def add_slab(
        x_range: tuple[float, float], y_range: tuple[float, float], z_range: tuple[float, float], recolor: bool
    ) -> None:
        mesh = MeshBuilder().add_box(x_range, y_range, z_range).to_mesh()
        builder.add_asset(
            SceneAsset(mesh, "wall", np.tile(builder.sample_color() if recolor else color, (len(mesh.faces), 1))), start
        )

    while offset < length:
        feature = sampler.sample_weighted(
            plain=5, door=1, window=1.5, picture=2, pier=0.7, curtain=1, shelf=0.7, stub=0.4
        )
        width = (
            sampler(0.8, 1.0) if feature == "door" else sampler(0.3, 0.9) if feature == "pier" else sampler(0.6, 2.0)
        )
        y_range, centre = (offset, offset + width), start.apply_offset(0, offset + width / 2)
        low, high = (0.0, 2.05) if feature == "door" else (sampler(0.4, 1.2), sampler(1.6, 2.2))
        opening = feature in ("door", "window")
        for z_range in ((-0.1, low), (high, height)) if opening else ((0, height),):
            add_slab((-0.25, 0), y_range, z_range, False)
        if opening and sampler.sample_bernoulli(0.65):
            add_slab((-0.3, -sampler(0, 0.22)), y_range, (low, high), True)
        elif feature == "door":
            leaf = factory.make_block("wall", width, 0.04, 2.05)
            builder.add_asset(leaf, start.apply_offset(0, offset, sampler(-1.3, 0.8)).apply_offset(width / 2))
        if feature == "door":
            builder.reserve_footprint((0.7, width), centre.apply_offset(0.36))
        elif feature == "window" and sampler.sample_bernoulli(0.4):
            add_slab((0, sampler(0.08, 0.25)), y_range, (sampler(0, 0.15), low), True)  # a radiator
        elif feature == "picture":
            add_slab((0, sampler(0.01, 0.08)), (offset + 0.1, offset + width - 0.1), (max(low, 0.85), high), True)
        elif feature in ("pier", "stub"):
            depth, thickness = (sampler(0.1, 0.8), width) if feature == "pier" else (sampler(0.6, 1.6), 0.12)
            if builder.reserve_footprint((depth, thickness), start.apply_offset(depth / 2, offset + thickness / 2)):
                add_slab((0, depth), (offset, offset + thickness), (0, height), False)
        elif feature == "curtain":
            hem = sampler.sample_choice(0.03, low)
            builder.add_asset(
                factory.make_curtain(width, height - hem - 0.15), centre.apply_offset(sampler(0.06, 0.15)), hem
            )
        elif feature == "shelf":
            builder.add_asset(factory.make_block("other", 0.25, width, 0.03), centre.apply_offset(0.125), low + 0.6)
            for _ in range(sampler.randint(0, 4)):
                builder.add_asset(
                    factory.make_clutter(sampler(0.15, 0.35)),
                    centre.apply_offset(0.13, sampler(-0.4, 0.4) * width),
                    low + 0.63,
                )
        elif feature == "plain" and sampler.sample_bernoulli(0.25):
            builder.add_asset(factory.make_clutter(sampler(0.25, 0.7)), centre.apply_offset(0.08), sampler(0.7, 1.6))
        offset += width
