"""Grouping of scans that show the same shape.

A group grows from a seed scan. Each iteration fuses the members and registers the remaining scans to the result, so
views are chained around the object, and each candidate is tested against the free space of all members.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pointmend.completion.instance_fusion.acceptance import (
    can_join_group,
    can_merge_groups,
    has_sufficient_coverage,
    is_consistent,
)
from pointmend.completion.instance_fusion.config import FUSION
from pointmend.completion.instance_fusion.constraints import GroupConstraints
from pointmend.completion.observation import Observation
from pointmend.geometry.registration.matching import Match, evaluate_match, find_matches, refine_pose
from pointmend.geometry.registration.oriented_cloud import OrientedPointCloud, fuse_surfaces

_CONFIG = FUSION.grouping


class GroupMember(NamedTuple):
    name: str
    surface: OrientedPointCloud  # in scan units
    constraints: GroupConstraints = GroupConstraints()


def make_oriented_cloud(observation: Observation) -> OrientedPointCloud:
    """Return the oriented points of `observation` in scan units, since objects of different sizes must not match."""
    unit, sensor = observation.unit or 1, observation.sensor
    return OrientedPointCloud.from_points(observation.points * unit, None if sensor is None else sensor * unit)


@dataclass(frozen=True, eq=False)
class InstanceGroup:
    members: tuple[GroupMember, ...]
    poses: tuple[np.ndarray, ...]  # (4, 4) from each member to the group's frame

    @cached_property
    def registered_surfaces(self) -> list[OrientedPointCloud]:
        return [member.surface.apply_pose(pose) for member, pose in zip(self.members, self.poses, strict=True)]

    @cached_property
    def surface(self) -> OrientedPointCloud:
        return (
            self.registered_surfaces[0]
            if len(self.members) == 1
            else fuse_surfaces(self.registered_surfaces[: 2 * _CONFIG.max_fused_count])[0]
        )

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    def can_link(self, other: GroupMember) -> bool:
        return other.constraints.can_link(self.names) and all(
            member.constraints.can_link([other.name]) for member in self.members
        )

    def has_must_link(self, other: GroupMember) -> bool:
        return other.constraints.joined is not None and any(
            member.constraints.joined == other.constraints.joined for member in self.members
        )

    def add_members(self, members: Sequence[GroupMember], poses: Sequence[np.ndarray]) -> "InstanceGroup":
        return InstanceGroup((*self.members, *members), (*self.poses, *poses))

    def select_members(self, indices: Sequence[int]) -> "InstanceGroup":
        return InstanceGroup(
            tuple(self.members[index] for index in indices), tuple(self.poses[index] for index in indices)
        )


def find_groups(scans: Sequence[GroupMember], max_registrations: int) -> list[InstanceGroup]:
    """Return the groups in `scans`, largest first. Each of up to about `max_registrations` takes a few milliseconds."""
    scans = [scan for scan in scans if len(scan.surface.points) >= _CONFIG.min_point_count]
    if scans and np.median([scan.surface.noise / scan.surface.diagonal for scan in scans]) > _CONFIG.max_noise:
        scans = [scan for scan in scans if scan.constraints.joined is not None]
    return _GroupSearch(scans, max_registrations).find_groups()


class _GroupSearch:
    def __init__(self, scans: Sequence[GroupMember], max_registrations: int):
        self._scans, self._budget = scans, max_registrations
        self._unassigned = set(range(len(scans)))
        self._descriptors = np.array([_compute_descriptor(scan.surface) for scan in scans])

    def find_groups(self) -> list[InstanceGroup]:
        groups: list[InstanceGroup] = []
        last_success_budget = self._budget
        for seed in sorted(self._unassigned, key=lambda index: _rank_seed(self._scans[index])):
            if (
                seed in self._unassigned
                and self._budget > max(last_success_budget - _CONFIG.max_failed_registrations, 0)
                and (group := self._grow_group(seed))
            ):
                last_success_budget = self._budget
                self._unassigned -= {index for index in self._unassigned if self._scans[index].name in set(group.names)}
                groups = _merge_group(groups, group)
        groups.sort(key=lambda group: -len(group.members))
        return [group for group in groups if not any(_is_subshape(group, other) for other in groups)]

    def _grow_group(self, seed: int) -> InstanceGroup | None:
        group = InstanceGroup((self._scans[seed],), (np.eye(4),))
        distances = np.abs(self._descriptors - self._descriptors[seed]).sum(axis=1)
        others = sorted(
            self._unassigned - {seed}, key=lambda index: (not group.has_must_link(self._scans[index]), distances[index])
        )
        pending = [self._scans[index] for index in others]
        while pending and (self._budget > 0 or len(group.members) == 1):
            count = len(group.members)
            group = self._add_candidates(group, pending[: _CONFIG.candidate_count * count**2])
            names = set(group.names)
            pending = [member for member in pending if member.name not in names]
            if len(group.members) == count or count >= _CONFIG.max_fused_count:
                break
        if len(group.members) >= _CONFIG.min_group_size:
            group = _cross_validate_group(group)
        is_linked = len(group.members) > 1 and group.select_members([0]).has_must_link(group.members[1])
        return group if is_linked or len(group.members) >= _CONFIG.min_group_size else None

    def _add_candidates(self, group: InstanceGroup, candidates: Sequence[GroupMember]) -> InstanceGroup:
        """Return `group` with the matching `candidates`, added by descending score and rechecked against those added
        before."""
        accepted = []
        for member in filter(group.can_link, candidates):
            self._budget -= 1
            for match in find_matches(member.surface, group.surface)[:1]:
                if can_join_group(match, member.surface, group.surface, group.has_must_link(member)):
                    accepted.append((member, match))
        accepted.sort(key=lambda item: -compute_priority(item[1]))
        while accepted:
            count = max(1, len(group.members) // 2)
            for member, match in accepted[:count]:
                group = group.add_members([member], [match.pose]) if group.can_link(member) else group
            accepted = [
                (member, match)
                for member, match in accepted[count:]
                if group.has_must_link(member) or _is_valid_member(member.surface, group, match.pose)
            ]
        return group


def compute_priority(match: Match) -> float:
    """Return the score that orders a group's candidates. A well-constrained pose adds less drift."""
    return match.score + min(match.pose_constraint, _CONFIG.max_constraint_bonus)


def _is_valid_member(scan: OrientedPointCloud, group: InstanceGroup, pose: np.ndarray) -> bool:
    match = evaluate_match(scan, group.surface, pose)
    return is_consistent(match, scan, group.surface) and (
        len(group.members) < FUSION.overlap.min_view_count or has_sufficient_coverage(match, scan)
    )


def _cross_validate_group(group: InstanceGroup) -> InstanceGroup:
    """Refine each member's pose against the other folds, and drop the members that are inconsistent with them."""
    count, keep_indices, poses = len(group.members), [], list(group.poses)
    for fold in range(min(_CONFIG.fold_count, count)):
        others = group.select_members([index for index in range(count) if index % _CONFIG.fold_count != fold])
        for index in range(fold, count, _CONFIG.fold_count):
            member = group.members[index]
            poses[index] = refine_pose(group.registered_surfaces[index], others.surface) @ poses[index]
            if others.has_must_link(member) or _is_valid_member(member.surface, others, poses[index]):
                keep_indices.append(index)
    return InstanceGroup(group.members, tuple(poses)).select_members(sorted(keep_indices))


def _merge_group(groups: Sequence[InstanceGroup], new: InstanceGroup) -> list[InstanceGroup]:
    """Merge `new` into a matching group, or else append it. A break in a chain of views can split one object."""
    for old in groups:
        if all(map(old.can_link, new.members)):
            is_linked = any(map(old.has_must_link, new.members))
            for match in find_matches(new.surface, old.surface)[:1]:
                if can_merge_groups(match, new.surface, old.surface, is_linked):
                    merged = old.add_members(new.members, [match.pose @ pose for pose in new.poses])
                    return [merged if group is old else group for group in groups]
    return [*groups, new]


def _is_subshape(small: InstanceGroup, large: InstanceGroup) -> bool:
    """Return whether `small` is a part of `large`: views that all miss the same part agree on a smaller object."""
    if _CONFIG.subshape_size_ratio * len(small.members) > len(large.members) or any(
        member.constraints != GroupConstraints() for member in small.members
    ):
        return False
    return any(
        match.overlap > _CONFIG.subshape_overlap and match.outlier_fraction < _CONFIG.subshape_outlier_fraction
        for match in find_matches(small.surface, large.surface)
    )


def _compute_descriptor(surface: OrientedPointCloud) -> np.ndarray:
    """Return yaw-invariant quantiles of height and radius, used to order the candidates."""
    points, quantiles = surface.points[surface.sample_indices], (0.02, 0.25, 0.5, 0.75, 0.98)
    radii = np.linalg.norm(points[:, :2] - points[:, :2].mean(axis=0), axis=1)
    return np.append(np.quantile(points[:, 2].max() - points[:, 2], quantiles), np.quantile(radii, quantiles))


def _rank_seed(member: GroupMember) -> tuple[bool, float]:
    """Return a sort key: must-link scans first, then those with the most varied normals."""
    normals = member.surface.normals
    return member.constraints.joined is None, -np.linalg.eigvalsh(normals.T @ normals)[0] / len(normals)
