"""Placement of furniture groups. A method for a group along a wall takes its start pose and returns its width."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder
from pointmend.synthesis.scenes.assets import AssetFactory
from pointmend.synthesis.scenes.builder import Pose2D, SceneAsset


class FurniturePlacer:
    def __init__(self, factory: AssetFactory) -> None:
        self.factory, self.builder, self.sampler = factory, factory.builder, factory.sampler
        self.clutter_density = self.sampler.sample_choice(0.2, 0.7, 1.2, 2, 3)
        self._chair = factory.sample_asset("chair")

    def _place_at_wall(self, asset: SceneAsset, wall: Pose2D) -> Pose2D | None:
        gap = self.sampler.sample_choice(0, 0.02, self.sampler(0, 0.15))
        pose = wall.apply_offset(asset.extents[0] / 2 + gap, asset.extents[1] / 2)
        return pose if self.builder.try_add_asset(asset, pose) else None

    def _add_clutter(self, asset: SceneAsset, density: float = 1) -> None:
        """Add small objects on top of `asset`, which must be the last one added."""
        count = self.builder.rng.poisson(self.clutter_density * density * (1 + 2 * asset.extents[0] * asset.extents[1]))
        for pose, height in self.builder.sample_support_poses(count):
            self.builder.add_asset(self.factory.make_clutter(self.sampler(0.1, 0.45)), pose, height - 0.01)

    def add_seat(self, pose: Pose2D, chair: SceneAsset | None = None, footprint_scale: float = 0.7) -> None:
        chair = chair or (self._chair if self.sampler.sample_bernoulli(0.6) else self.factory.sample_asset("chair"))
        if self.builder.try_add_asset(chair, pose, footprint_scale) and self.sampler.sample_bernoulli(0.15):
            self._add_clutter(chair, 0.6)

    def _add_table_chair(self, edge: Pose2D, chair: SceneAsset | None = None) -> None:
        """Add a chair at the table edge `edge`, often partly under the table."""
        offset = self.sampler.sample_choice(0.03, self.sampler(0, 0.2), self.sampler(0.1, 0.5))
        yaw_std = self.sampler.sample_choice(0.05, 0.2, 0.8)
        self.add_seat(
            edge.apply_offset(offset, self.sampler(-0.05, 0.05), np.pi + self.sampler.gauss(0, yaw_std)), chair, 0.55
        )

    def add_cabinet(self, wall: Pose2D) -> float:
        cabinet = self.factory.sample_asset("cabinet")
        if not (pose := self._place_at_wall(cabinet, wall)):
            return 0.3
        depth, width, height = cabinet.extents
        self._add_clutter(cabinet)
        if height < 1.1 and width > 0.8 and self.sampler.sample_bernoulli(0.35):
            self.builder.add_asset(self.factory.make_screen(self.sampler(0.6, min(width, 1.3))), pose, height)
        # These objects are visible only on open shelves.
        for _ in range(int(self.clutter_density * width * height * 3)):
            size = self.sampler(0.15, 0.3)
            item_pose = pose.apply_offset(depth / 2 - size / 2 - 0.03, self.sampler(-0.5, 0.5) * (width - size))
            self.builder.add_asset(
                self.factory.make_clutter(size),
                item_pose,
                self.sampler(0.05, height - size),
                self._get_instance_id(cabinet),
            )
        return width

    def _get_instance_id(self, asset: SceneAsset) -> int:
        return next(instance_id for other, _, instance_id in reversed(self.builder.placements) if other is asset)

    def add_kitchen(self, wall: Pose2D) -> float:
        sampler = self.sampler
        width = self.sampler(0.5, 2.8)
        depth = self.sampler(0.5, 0.65)
        height = self.sampler(0.78, 0.93)
        body = (
            MeshBuilder()
            .add_box((0, depth), (0, width), (0.1, height))
            .add_box((0, depth - 0.06), (0, width), (0, 0.1))
        )
        counter = self.builder.make_asset(
            body.add_box((0, depth + 0.03), (0, width), (height, height + 0.04)), "cabinet"
        )
        if self._place_at_wall(counter, wall):
            self._add_clutter(counter, 1.5)
            if sampler.sample_bernoulli(0.7):
                self.add_wall_cabinet(wall, width)
        return width

    def add_wall_cabinet(self, wall: Pose2D, width: float) -> None:
        upper = self.factory.make_block("cabinet", self.sampler(0.28, 0.42), width, self.sampler(0.4, 0.95))
        self.builder.add_asset(upper, wall.apply_offset(upper.extents[0] / 2, width / 2), self.sampler(1.3, 1.6))

    def add_appliance(self, wall: Pose2D) -> float:
        sampler = self.sampler
        box = self.factory.make_block(
            "cabinet", sampler(0.4, 0.8), sampler(0.4, 0.9), sampler(0.5, 2.0), sampler.sample_choice(0, 0.1)
        )
        if self._place_at_wall(box, wall):
            self._add_clutter(box)
        return box.extents[1]

    def add_desk(self, wall: Pose2D) -> float:
        sampler, desk = self.sampler, self.factory.sample_asset("table", min_height=0.65)
        depth, width, height = desk.extents
        pose = wall.apply_offset(depth / 2 + sampler(0, 0.1), width / 2)
        if not self.builder.reserve_footprint((depth - 0.35, width), pose.apply_offset(-0.17)):
            return 0.3
        self.builder.add_asset(desk, pose)
        self._add_clutter(desk, 1.5)
        for _ in range(sampler.sample_choice(0, 0, 1, 2)):
            item_pose = pose.apply_offset(-depth / 4, sampler(-0.3, 0.3) * width, sampler(-0.4, 0.4))
            self.builder.add_asset(self.factory.make_screen(sampler(0.35, 0.65)), item_pose, height)
        if sampler.sample_bernoulli(0.35):
            storage = self.factory.make_block(
                sampler.sample_choice("cabinet", "other"), sampler(0.3, 0.5), sampler(0.2, 0.45), sampler(0.3, 0.62)
            )
            self.builder.add_asset(
                storage, pose.apply_offset(0, sampler.sample_choice(-1, 1) * max(width / 2 - 0.3, 0))
            )
        if sampler.sample_bernoulli(0.15):
            self.add_wall_cabinet(wall, width)
        if sampler.sample_bernoulli(0.85):
            self._add_table_chair(pose.apply_offset(depth / 2, sampler(-0.25, 0.25) * width))
        return width

    def add_side_table(self, wall: Pose2D) -> float:
        table = self.factory.sample_asset(self.sampler.sample_choice("table", "cabinet"), max_height=0.8)
        table = self.builder.make_asset(
            table.mesh, table.category, np.minimum(1, np.array([0.6, 0.7, 1]) / table.extents)
        )
        if self._place_at_wall(table, wall):
            self._add_clutter(table, 1.5)
        return table.extents[1]

    def add_bed(self, wall: Pose2D) -> float:
        sampler, bed = self.sampler, self.factory.sample_asset("bed")
        sideways = bed.extents[1] < 1.3 and sampler.sample_bernoulli(0.6)
        depth, width = bed.extents[1::-1] if sideways else bed.extents[:2]
        pose = wall.apply_offset(depth / 2 + sampler(0, 0.08), width / 2, sideways * np.pi / 2)
        if not self.builder.try_add_asset(bed, pose):
            return 0.3
        instance_id, supports = self._get_instance_id(bed), self.builder.sample_support_poses(9)
        top_z = float(np.median([height for _, height in supports]))
        self._add_clutter(bed, 0.3)
        for item_pose, _ in supports[: sampler.randint(0, 6)]:  # folds of the bed cover
            fold = self.factory.make_block("bed", sampler(0.3, 0.7), sampler(0.3, 0.6), sampler(0.1, 0.25), 1)
            self.builder.add_asset(
                SceneAsset(fold.mesh, "bed", fold.colors * 0 + bed.colors[-1]), item_pose, top_z - 0.08, instance_id
            )
        for _ in range(sampler.randint(0, 3)):
            head = pose.apply_offset(
                0.35 - bed.extents[0] / 2, sampler(-0.25, 0.25) * bed.extents[1], sampler(-0.2, 0.2)
            )
            self.builder.add_asset(
                self.factory.make_cushion(sampler(0.4, 0.7), sampler(0, 1.1)), head, top_z - 0.04, instance_id
            )
        for lateral in (-sampler(0.45, 0.7), width + sampler(0, 0.15)):
            if sampler.sample_bernoulli(0.7):
                self.add_side_table(wall.apply_offset(0, lateral))
        return width

    def add_sofa(self, wall: Pose2D) -> float:
        sampler, sofa = self.sampler, self.factory.sample_asset("sofa")
        if not (pose := self._place_at_wall(sofa, wall)):
            return 0.3
        instance_id = self._get_instance_id(sofa)
        self._add_clutter(sofa, 0.25)
        for _ in range(sampler.randint(0, 3)):
            item_pose = pose.apply_offset(
                0.42 - sofa.extents[0] / 2, sampler(-0.35, 0.35) * sofa.extents[1], sampler(-0.5, 0.5)
            )
            self.builder.add_asset(
                self.factory.make_cushion(sampler(0.35, 0.5), sampler(0.6, 1.3)), item_pose, 0.4, instance_id
            )
        table = self.factory.sample_asset("table", max_height=0.55)
        if sampler.sample_bernoulli(0.7) and self.builder.try_add_asset(
            table, pose.apply_offset((sofa.extents + table.extents)[0] / 2 + sampler(0.1, 0.5))
        ):
            self._add_clutter(table)
        return sofa.extents[1]

    def add_chairs(self, wall: Pose2D) -> float:
        sampler, chair = self.sampler, self.factory.sample_asset("chair")
        count, step = sampler.randint(1, 5), chair.extents[1] + sampler.sample_choice(0, 0.03, sampler(0, 0.3))
        for index in range(count):
            forward = chair.extents[0] / 2 + sampler(0, 0.1)
            self.add_seat(wall.apply_offset(forward, (index + 0.5) * step, sampler.gauss(0, 0.08)), chair, 0.8)
        return count * step

    def add_toilet(self, wall: Pose2D) -> float:
        self._place_at_wall(self.factory.sample_asset("toilet"), wall.apply_offset(0, 0.1))
        return 0.65

    def add_bathtub(self, wall: Pose2D) -> float:
        tub = self.factory.sample_asset("bathtub")
        return tub.extents[1] if self._place_at_wall(tub, wall) else 0.2

    def add_misc_object(self, wall: Pose2D) -> float:
        sampler, factory = self.sampler, self.factory
        match sampler.sample_weighted(clutter=7, lamp=1, plant=1, person=0.3, cycle=0.2):
            case "clutter":
                asset = factory.make_clutter(sampler(0.3, 0.9))
            case "plant":
                asset = factory.make_foliage((sampler(0.3, 0.7), sampler(0.3, 0.7), sampler(0.5, 1.6)), 0.08)
            case category:
                asset = factory.sample_asset(category)
        self._place_at_wall(asset, wall)
        return asset.extents[1]

    def add_dining_set(self, pose: Pose2D) -> None:
        """Add a table surrounded by chairs at `pose`."""
        sampler, table = self.sampler, self.factory.sample_asset("table", min_height=0.65)
        if sampler.sample_bernoulli(0.25):
            table = self.builder.make_asset(table.mesh, "table", (sampler(1, 1.4), sampler(1.2, 2), 1))
        depth, width, _ = table.extents
        if not self.builder.reserve_footprint(np.maximum(table.extents - 0.36, 0.2), pose):
            return
        self.builder.add_asset(table, pose)
        self._add_clutter(table, 0.6)
        chair, occupancy = self.factory.sample_asset("chair", min_height=0.7), sampler(0.5, 1)
        for side, (offset, length) in enumerate([(depth, width), (width, depth)] * 2):
            count = max(1, int(length / (chair.extents[1] + sampler(0.02, 0.3))))
            for index in range(count):
                if sampler.sample_bernoulli(occupancy):
                    edge = pose.apply_offset(yaw=side * np.pi / 2).apply_offset(
                        offset / 2, ((index + 0.5) / count - 0.5) * length
                    )
                    self._add_table_chair(edge, chair)
