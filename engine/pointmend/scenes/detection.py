"""Detection of a room or street that was opened as a single object."""

from pointmend.geometry.cloud import Cloud, subsample_indices
from pointmend.geometry.scene.up_axis import score_up_axes
from pointmend.scenes.context import SceneContext
from pointmend.scenes.progress import run_generator
from pointmend.scenes.segments import SurfaceType, segment_scene

_MIN_POINT_COUNT, _MAX_POINT_COUNT = 10_000, 100_000
_MIN_GROUND_FRACTION = 0.05  # of the points


def contains_several_objects(cloud: Cloud) -> bool:
    """Return whether `cloud` has a floor, the size of a room or street, and at least two proposals."""
    if len(cloud) < _MIN_POINT_COUNT or not any(score_up_axes(cloud.points).values()):
        return False
    cloud = cloud.select_points(subsample_indices(len(cloud), _MAX_POINT_COUNT))
    if not (context := SceneContext.from_cloud(cloud, cloud.up or "auto")).is_metric:
        return False
    segments = run_generator(segment_scene(cloud, context))
    has_floor = (segments.surfaces == SurfaceType.GROUND).mean() >= _MIN_GROUND_FRACTION
    return bool(has_floor and segments.proposal_indices.max() >= 1)
