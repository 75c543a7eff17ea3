"""User-specified must-link and cannot-link constraints between scans."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class GroupConstraints:
    joined: str | None = None  # must-link key: scans that share it are fused with looser thresholds
    apart: tuple[str, ...] = ()  # cannot-link: names of scans that this one is never fused or matched with

    def can_link(self, names: Collection[str]) -> bool:
        return set(self.apart).isdisjoint(names)
