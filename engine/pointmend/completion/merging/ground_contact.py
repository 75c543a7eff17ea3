"""Ground contact for a prediction, which conditioning on the ground only approximates."""

import numpy as np

from pointmend.completion.inference import NetworkOutput
from pointmend.completion.observation import Observation
from pointmend.networks.categories import resolve_category

# Lamps, cabinets and small objects may be mounted or rest on furniture, so they are only kept above the ground.
_GROUND_CONTACT_CATEGORIES = {"bathtub", "bed", "car", "chair", "cycle", "person", "sofa", "table", "toilet", "truck"}
_MAX_SCALE = 2.5
_MIN_SCALED_FRACTION = 0.15  # of the prediction's height


def compute_ground_offset(prediction: NetworkOutput, observation: Observation, category: str | None) -> float:
    """Return the signed z distance from the ground to the bottom of `prediction.fine`, in normalised units.

    The result is 0 if `observation.ground` is None, or if it is positive and `category` needs no ground contact.
    """
    if observation.ground is None:
        return 0.0
    # Measured points below `observation.ground` override it. Quantiles exclude outliers.
    ground_z = min(observation.ground, np.quantile(observation.points[:, 2], 0.02))
    offset = float(np.quantile(prediction.fine[:, 2], 0.002) - ground_z)
    return offset if offset < 0 or resolve_category(category) in _GROUND_CONTACT_CATEGORIES else 0.0


def snap_to_ground(prediction: NetworkOutput, observation: Observation, category: str | None) -> NetworkOutput:
    """Scale in z the part of `prediction` below the scan, or else its lowest part, so that it ends at the ground."""
    offset = compute_ground_offset(prediction, observation, category)
    bottom_z, top_z = np.quantile(prediction.fine[:, 2], (0.002, 1))
    pivot_z = max(np.quantile(observation.points[:, 2], 0.02), bottom_z + _MIN_SCALED_FRACTION * (top_z - bottom_z))
    scale = 1 + offset / max(pivot_z - bottom_z, 1e-9)
    if not offset or scale > _MAX_SCALE:
        return prediction

    def scale_heights(points: np.ndarray) -> np.ndarray:
        heights = np.where(points[:, 2] < pivot_z, pivot_z + (points[:, 2] - pivot_z) * max(scale, 0), points[:, 2])
        return np.column_stack([points[:, :2], np.maximum(heights, bottom_z - offset)]).astype(np.float32)

    return prediction._replace(fine=scale_heights(prediction.fine), coarse=scale_heights(prediction.coarse))
