"""The thresholds of each stage of merging. Lengths are fractions of the prediction's bounding-box diagonal."""

from dataclasses import dataclass, field

from pointmend.geometry.free_space import FREE_SPACE_MARGIN


@dataclass(frozen=True)
class RejectionConfig:
    """Rejection of measured points that are far from the prediction, and either isolated or at floor level."""

    min_distance: float = 0.03  # from the prediction, and of an isolated point from its neighbours
    max_distant_fraction: float = 0.25  # a prediction that misses more of the scan is too unreliable to reject points
    neighbour_count: int = 5  # isolation is the distance to the last of these, the point itself included
    isolation_ratio: float = 2.5  # of that distance to its median over the scan
    floor_tolerance: float = 0.02  # height from the scan's bottom within which a point is at floor level
    floor_quantile: float = 0.005  # of z, that defines the bottom of the scan and of the prediction


@dataclass(frozen=True)
class SmoothingConfig:
    """Projection of predicted points towards their local planes."""

    neighbour_count: int = 16  # points per plane
    radius: float = 0.035  # of the neighbours' Gaussian weights
    factor: float = 0.75  # fraction of the distance to the plane; a full projection would erode edges and tips


@dataclass(frozen=True)
class SymmetryConfig:
    """Copies of the scan under the symmetries that the prediction supports."""

    sample_count: int = 400  # measured points that refine a plane and are tested against free space
    trim_fraction: float = 0.01  # of the points at each end of the extent that the initial plane halves
    noise: float = 0.006  # added to each point's expected error to give its tolerance
    tolerance_factor: float = 2.0  # a copied point is supported within this multiple of its neighbour's tolerance
    max_distance: float = 0.035  # upper bound on that distance
    min_support: float = 0.9  # fraction of a copy that must be supported
    max_free_space_fraction: float = 0.02  # of a copy
    quarter_turns: tuple[int, ...] = (2, 1, 3)  # rotations that are tested if both mirror planes are valid


@dataclass(frozen=True)
class DiffuseConfig:
    """Downsampling of diffuse points: those whose expected error is too high for them to form a surface."""

    max_eigenvalue_ratio: float = 0.1  # of a planar neighbourhood's smallest variance to its second smallest
    max_planar_error: float = 0.03  # above it, a point in a planar neighbourhood is diffuse
    max_nonplanar_error: float = 0.013  # likewise for other points
    voxel_sizes: tuple[float, ...] = (0.02, 0.03, 0.045)
    spacing_ratio: float = 1.6  # a diffuse point is downsampled with each voxel size below this multiple of its error


@dataclass(frozen=True)
class UpsamplingConfig:
    """Sampling of triangles between neighbouring points, to match the scan's density."""

    min_spacing: float = 0.004
    max_spacing: float = 0.016
    edge_count: int = 6  # neighbours per point
    max_edge_ratio: float = 1.2  # to the median distance of the last neighbour; longer edges would bridge real holes
    samples_per_cell: float = 0.3  # per squared spacing of triangle area; the triangles overlap about tenfold
    max_sample_count: int = 200_000


@dataclass(frozen=True)
class DuplicateConfig:
    """Removal of generated points that repeat the measured surface."""

    voxel_size: float = 0.008  # of the measured points; also the tangential offset of a point directly above one
    neighbour_count: int = 12  # per normal
    slope: float = 1.0  # further tangential offset per unit of normal offset
    residual_ratio: float = 1.5  # of the prediction's local distance from the scan, within which a layer is the nearest
    margin: float = 0.012  # added to that distance
    coverage_distance: float = 0.015  # within which a predicted point is covered by the scan
    min_coverage: float = 0.77  # fraction of covered points from which a scan is nearly complete
    min_enclosure: float = 0.75  # likewise, fraction of measured normals that meet another measured surface


@dataclass(frozen=True)
class MergeConfig:
    voxel_size: float = 0.012  # each voxel keeps the predicted point with the lowest expected error
    min_scan_distance: float = 0.006  # generated points that are nearer to a measured point are dropped
    free_space_margin: float = FREE_SPACE_MARGIN  # generated points this far in front of a hit are dropped
    # For a network that predicts no error: the error on the scan, and its growth per unit of distance from the scan.
    base_error: float = 0.004
    error_slope: float = 0.1
    rejection: RejectionConfig = field(default_factory=RejectionConfig)
    smoothing: SmoothingConfig = field(default_factory=SmoothingConfig)
    symmetry: SymmetryConfig = field(default_factory=SymmetryConfig)
    diffuse: DiffuseConfig = field(default_factory=DiffuseConfig)
    upsampling: UpsamplingConfig = field(default_factory=UpsamplingConfig)
    duplicates: DuplicateConfig = field(default_factory=DuplicateConfig)


DEFAULT_MERGE_CONFIG = MergeConfig()
