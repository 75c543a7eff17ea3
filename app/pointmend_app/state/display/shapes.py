"""Renderable shapes as arrays, which workers can build. World coordinates are `origin + points`."""

from dataclasses import dataclass

import numpy as np

from pointmend.geometry.cloud import subsample_indices

Colors = np.ndarray | str  # (N, 3) uint8, or one "#rrggbb"
SPLAT_SCALE = 2.1  # splat width over point spacing that leaves few holes in a surface


def estimate_spacing(points: np.ndarray) -> float:
    """Estimate the median distance to the fourth nearest neighbour among (N, 3) surface `points`."""
    from scipy.spatial import cKDTree

    sample = points[subsample_indices(len(points), 60_000)]
    if len(sample) < 5:
        return 0.0
    knn_distances = cKDTree(sample, balanced_tree=False).query(sample[subsample_indices(len(sample), 1000)], 5)[0][:, 4]
    return float(np.median(knn_distances) * np.sqrt(len(sample) / len(points)))


@dataclass(frozen=True, eq=False)
class RenderShape:
    points: np.ndarray  # (N, 3)
    origin: np.ndarray  # (3,) float64
    colors: Colors
    opacity: float = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class PointShape(RenderShape):
    size: float = 1.0  # multiplies the pane's default size for this point count
    width: float | None = None  # in world units; if set, points are flat splats with eye-dome lighting


@dataclass(frozen=True, eq=False, kw_only=True)
class MeshShape(RenderShape):
    faces: np.ndarray  # (F, 3)


@dataclass(frozen=True, eq=False, kw_only=True)
class LineShape(RenderShape):
    segments: np.ndarray  # (S, 2) indices of points
    width: float = 2.0  # pixels


@dataclass(frozen=True)
class ColorScale:
    """The range of the colour scale, in the scan's units."""

    title: str
    low: float
    high: float


@dataclass(frozen=True)
class Legend:
    swatches: tuple[tuple[str, str], ...] = ()  # (colour, label)
    scale: ColorScale | None = None
