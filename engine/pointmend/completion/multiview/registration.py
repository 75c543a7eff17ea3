"""Registration of scans that the user states to be one object."""

from collections.abc import Generator, Mapping, Sequence

import numpy as np

from pointmend.completion.instance_fusion.acceptance import can_merge_scan
from pointmend.completion.instance_fusion.grouping import GroupMember, InstanceGroup, compute_priority
from pointmend.geometry.registration.matching import Match
from pointmend.geometry.registration.rigid import find_rigid_matches, refine_match

_MAX_SEED_COUNT = 6


def find_largest_group(
    members: Sequence[GroupMember], file_poses: Mapping[str, np.ndarray]
) -> Generator[float, None, InstanceGroup]:
    """Return the largest group of `members` that register consistently, yielding progress.

    Members with the same name are alternatives. `file_poses` has the (4, 4) transform from each member to its file's
    coordinates, which the scans may share already.
    """
    groups: list[InstanceGroup] = []
    for seed in members:
        if not any(seed in group.members for group in groups):
            groups.append((yield from _grow_group(seed, members, file_poses)))
            if 2 * len(groups[-1].members) > len(file_poses) or len(groups) == _MAX_SEED_COUNT:
                break
    return max(groups, key=lambda group: len(group.members), default=InstanceGroup((), ()))


def _grow_group(
    seed: GroupMember, members: Sequence[GroupMember], file_poses: Mapping[str, np.ndarray]
) -> Generator[float, None, InstanceGroup]:
    group, search_tilts = InstanceGroup((seed,), (np.eye(4),)), False
    while pending := [member for member in members if member.name not in group.names]:
        candidates: dict[str, tuple[GroupMember, Match]] = {}  # only the best match of each scan
        for member in pending:
            yield len(group.members) / len(file_poses)
            matches = find_rigid_matches(member.surface, group.surface, search_tilts)
            file_pose = np.linalg.inv(file_poses[seed.name]) @ file_poses[member.name]
            if np.linalg.norm(file_pose[:3, 3]) < group.surface.diagonal:
                matches.insert(0, refine_match(member.surface, group.surface, file_pose))
            for match in matches:
                if member.name not in candidates or match.score > candidates[member.name][1].score:
                    candidates[member.name] = member, match
        grown = _add_best_candidates(group, list(candidates.values()))
        if grown is group and search_tilts:
            break
        # The tilt search is much slower, so it runs only when no upright scan can be added.
        group, search_tilts = grown, grown is group
    return group


def _add_best_candidates(group: InstanceGroup, candidates: Sequence[tuple[GroupMember, Match]]) -> InstanceGroup:
    """Return `group` with the best acceptable `candidates`, at most doubling it: later matches have more evidence."""
    grown = group
    for member, match in sorted(candidates, key=lambda item: -compute_priority(item[1])):
        if grown is not group:
            match = refine_match(member.surface, grown.surface, match.pose)
        if can_merge_scan(match, member.surface, grown.surface):
            grown = grown.add_members([member], [match.pose])
        if len(grown.members) == 2 * len(group.members):
            break
    return grown
