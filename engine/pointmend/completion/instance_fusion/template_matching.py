"""Completion of a scan from a matching template."""

from typing import NamedTuple

import numpy as np

from pointmend.completion.inference import NetworkOutput
from pointmend.completion.instance_fusion.acceptance import can_use_template
from pointmend.completion.instance_fusion.config import FUSION
from pointmend.completion.instance_fusion.grouping import make_oriented_cloud
from pointmend.completion.observation import Observation
from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.registration.matching import find_matches
from pointmend.geometry.registration.oriented_cloud import transform_points
from pointmend.geometry.search import compute_nearest_distances, find_knn
from pointmend.networks.adaptation_state import Template
from pointmend.networks.model import Model

_CONFIG = FUSION.matching


class TemplateMatch(NamedTuple):
    """A template registered to an observation, in the observation's frame."""

    template: Template
    measured: np.ndarray  # (N, 3)
    fill: np.ndarray  # (M, 3)
    unit: float

    @property
    def complete_points(self) -> np.ndarray:
        return np.concatenate([self.measured, self.fill])

    def replace_prediction(self, output: NetworkOutput) -> NetworkOutput:
        surface = self.template.surface
        measured_errors = np.full(len(self.measured), max(surface.noise, _CONFIG.min_error * surface.diagonal))
        errors = (np.concatenate([measured_errors, self.template.fill_errors]) / self.unit).astype(np.float32)
        return output._replace(
            fine=self.complete_points,
            error=errors,
            disagreement=None,
            mean_prediction=None,
            marginal_error=None,
            uncertainty=None,
        )

    def find_source_scans(self, generated: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        """Return the (G,) mask of `generated` points near measured ones, and their scans' names by descending
        contribution."""
        nearest = find_knn(generated, self.measured, 1)[:, 0]
        distances = np.linalg.norm(generated - self.measured[nearest], axis=1) * self.unit
        from_template = distances < _CONFIG.source_radius * self.template.surface.diagonal
        counts = np.bincount(self.template.member_indices[nearest[from_template]])
        return from_template, tuple(self.template.members[index] for index in np.argsort(-counts) if counts[index])


def match_template(observation: Observation, model: Model) -> TemplateMatch | None:
    """Return the template that matches `observation`, or None if none does or if a different shape matches as well."""
    constraints, unit = observation.constraints, observation.unit or 1
    candidates = [
        item
        for item in model.measured.templates
        if constraints.can_link(item.members) and _is_category_compatible(observation.category, item.category, model)
    ]
    if not candidates or len(observation.points) < FUSION.grouping.min_point_count:
        return None
    scan = make_oriented_cloud(observation)
    candidates = [item for item in candidates if constraints.joined in item.must_link_keys] or candidates
    candidates.sort(key=lambda item: abs(np.ptp(item.surface.points[:, 2]) - np.ptp(scan.points[:, 2])))
    results = [
        (match, item)
        for item in candidates[: _CONFIG.max_candidate_count]
        for match in find_matches(scan, item.surface)
    ]
    if not results:
        return None
    (best, template), *alternatives = sorted(results, key=lambda item: -item[0].score)
    inverse_pose = np.linalg.inv(best.pose)
    complete_points = transform_points(template.complete_points, inverse_pose)
    if constraints.joined in template.must_link_keys:
        if best.overlap < _CONFIG.linked_overlap:
            return None
    elif not can_use_template(best, scan, template.surface, complete_points) or any(
        match.score > best.score - _CONFIG.score_margin
        and _is_different_shape(complete_points, transform_points(other.complete_points, np.linalg.inv(match.pose)))
        for match, other in alternatives
    ):
        return None
    count = len(template.surface.points)
    return TemplateMatch(
        template, complete_points[:count] / np.float32(unit), complete_points[count:] / np.float32(unit), unit
    )


def _is_category_compatible(query: str | None, reference: str | None, model: Model) -> bool:
    return (
        None in (query, reference)
        or query == reference
        or 0 <= model.get_category_index(query) == model.get_category_index(reference)
    )


def _is_different_shape(first: np.ndarray, second: np.ndarray) -> bool:
    distances = np.append(compute_nearest_distances(first[::8], second), compute_nearest_distances(second[::8], first))
    return bool(np.sqrt(np.square(distances).mean()) > _CONFIG.max_shape_distance * compute_diagonal(first))
