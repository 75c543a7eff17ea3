"""The thresholds of each stage of instance fusion.

Lengths are fractions of the bounding-box diagonal. `Match` defines the overlap, the pose constraint and the fractions.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ConsistencyConfig:
    """Whether two registered surfaces can be one object. The noise tolerance is added to each maximum."""

    max_free_space_violation: float = 0.008
    max_outlier_fraction: float = 0.05
    max_scale_error: float = 0.03  # anisotropic scale that would improve the fit
    base_noise: float = 0.007  # the noise tolerance is 0 up to this noise
    noise_slope: float = 3.0  # its growth per unit of further noise
    max_noise_tolerance: float = 0.025


@dataclass(frozen=True)
class CoverageConfig:
    """Whether a scan covers enough of a shape. The allowed occlusion and the noise tolerance add to each maximum."""

    max_missing_fraction: float = 0.04
    max_silhouette_excess: float = 0.025
    occlusion_per_constraint: float = 12.0  # bounds the allowed occlusion by the pose constraint
    occlusion_per_detail: float = 3.0  # bounds it by the scan's non-planar fraction above `min_detail`
    min_detail: float = 0.05
    max_occlusion: float = 0.6


@dataclass(frozen=True)
class OverlapConfig:
    """The overlap that a scan needs to join a group: more where its pose is less constrained."""

    strong_constraint: float = 0.025
    weak_constraint: float = 0.008
    min_view_count: int = 3  # silhouettes that constrain the pose as `strong_constraint` does
    min_view_detail: float = 0.15  # non-planar fraction that a scan needs for that
    strong_overlap: float = 0.55  # above `strong_constraint`
    weak_overlap: float = 0.7  # above `weak_constraint`
    max_overlap: float = 0.9  # otherwise, and the upper bound on the required overlap
    overlap_per_missing: float = 0.6  # added per unit of missing fraction
    sensorless_overlap: float = 0.85  # without a sensor position, where neither free space nor silhouettes are known
    sensorless_constraint: float = 0.04  # minimum pose constraint in that case
    min_detail: float = 0.2  # non-planar fraction above which a surface is distinctive
    linked_overlap: float = 0.3  # for must-linked scans or groups, which skip the other rules
    linked_max_violation: float = 0.05  # of free space, for must-linked scans
    detailed_group_overlap: float = 0.35  # to merge a distinctive group into another
    planar_group_overlap: float = 0.6  # to merge any other group


@dataclass(frozen=True)
class GroupingConfig:
    """The search for groups."""

    min_point_count: int = 150  # fewer points cannot distinguish similar objects
    max_noise: float = 0.02  # median over the scans; more makes similar shapes indistinguishable
    min_group_size: int = 3  # two views of different objects match too often
    max_fused_count: int = 40  # members, at which a group stops growing
    candidate_count: int = 10  # nearest scans by descriptor that are registered, times the squared member count
    max_failed_registrations: int = 600  # consecutive registrations that yield no group
    max_constraint_bonus: float = 0.1  # of the pose constraint, added to the score that orders the candidates
    fold_count: int = 4  # for the cross-validation of members
    subshape_size_ratio: int = 3  # a group may be a part of one with this many times its members
    subshape_overlap: float = 0.95  # minimum, for such a part
    subshape_outlier_fraction: float = 0.02  # maximum, for such a part


@dataclass(frozen=True)
class TemplateConfig:
    """The construction of a template from a group."""

    max_extent_ratio: float = 1.1  # of the fused extents to those of the members' completions
    extent_tolerance: float = 0.02  # added to that bound
    extent_quantile: float = 0.75  # over the members' completions
    max_prediction_count: int = 12  # members that are completed for that bound
    trim_fraction: float = 0.003  # of the points at each end of an extent
    single_view_cosine: float = 0.93  # mean cosine between the views and their mean, above which they are one view
    fill_spacing: float = 0.012  # between generated points
    min_fill_distance: float = 0.02  # from a generated point to the measured points
    free_space_margin: float = 0.01  # for generated points, plus twice the noise


@dataclass(frozen=True)
class MatchingConfig:
    """The completion of a scan from a template."""

    max_candidate_count: int = 24  # templates, ordered by height difference
    min_overlap: float = 0.8
    linked_overlap: float = 0.5  # for a must-linked scan, which skips the other rules
    outlier_distance: float = 0.025  # from a scan's point to the template, plus twice the noise
    max_outlier_fraction: float = 0.02
    fill_tolerance: float = 0.02  # subtracted from the missing fraction that includes generated points
    score_margin: float = 0.04  # a match within this score of the best is ambiguous, if its shape differs
    max_shape_distance: float = 0.03  # root mean square distance, above which two shapes differ
    source_radius: float = 0.015  # a generated point this near to a template's measured point counts as borrowed
    min_error: float = 0.004  # expected error of a template's measured points, unless their noise is higher


@dataclass(frozen=True)
class FusionConfig:
    consistency: ConsistencyConfig = field(default_factory=ConsistencyConfig)
    coverage: CoverageConfig = field(default_factory=CoverageConfig)
    overlap: OverlapConfig = field(default_factory=OverlapConfig)
    grouping: GroupingConfig = field(default_factory=GroupingConfig)
    template: TemplateConfig = field(default_factory=TemplateConfig)
    matching: MatchingConfig = field(default_factory=MatchingConfig)


FUSION = FusionConfig()
