"""Model fitting for a completion, and the quality of the fit."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from pointmend.completion.fitting import ALTERNATIVE_COUNT
from pointmend.completion.fitting.catalogue import Library, load_catalogue
from pointmend.completion.fitting.deformation import deform_shape
from pointmend.completion.fitting.families import FAMILIES, select_families
from pointmend.completion.fitting.registration import FitPrior
from pointmend.completion.fitting.search import CandidateSource, search_shapes
from pointmend.completion.fitting.target import FitTarget
from pointmend.completion.result import Completion
from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.meshing.output import build_world_mesh
from pointmend.geometry.meshing.proximity import compute_signed_offsets
from pointmend.geometry.meshing.topology import MeshArrays
from pointmend.geometry.meshing.union import compute_mesh_union, to_mesh_arrays
from pointmend.geometry.surface import sample_surface_cloud

if TYPE_CHECKING:
    from manifold3d import Manifold

SAMPLE_COUNT = 8192
_GOOD_SCORE, _ROUGH_SCORE = 0.85, 0.6
_COMPLEXITY_WEIGHT = 25.0
_LIBRARY_RIGIDITY = 4.0  # library meshes have their true proportions
# Lengths are fractions of the bounding-box diagonal.
_TYPICAL_NOISE = 0.005
_OVERLAP = 6e-4
_INLIER_DISTANCE_RANGE = 0.02, 0.05  # for the lowest and the highest noise level
_COVERAGE_DISTANCE = 0.04
_CONTACT_DISTANCE, _MAX_LEG_LENGTH = 0.06, 0.7  # maximum ground offsets: for any shape, and for one with legs
_COLOR_SPACING = 0.025


@dataclass(frozen=True, eq=False)
class Fit:
    """A low-polygon model fitted to a scan."""

    mesh: Mesh  # one watertight solid in the scan's coordinates, with the scan's colours
    name: str  # the generator's family, or the library's file
    explained: float  # inlier fraction of the measured points
    distance: float  # mean distance from the measured points to the mesh, in scan units
    score: float  # 0 to 1: `explained`, reduced where the model and the completion differ

    @property
    def quality(self) -> Literal["good", "rough", "poor"]:
        """The band of `score`. "poor" means that no candidate fits."""
        return "good" if self.score >= _GOOD_SCORE else "rough" if self.score >= _ROUGH_SCORE else "poor"

    @property
    def summary(self) -> str:
        verdict = "nothing fits; the nearest is" if self.quality == "poor" else f"a {self.quality} fit:"
        return f"{verdict} {self.name}, with {self.explained:.0%} of the measured points on it (score {self.score:.2f})"

    @property
    def sentence(self) -> str:
        return f"{self.summary[0].upper()}{self.summary[1:]}."

    def cloud(self, count: int = SAMPLE_COUNT) -> Cloud:
        """Return `count` uniform surface samples of `mesh`, with normals."""
        return sample_surface_cloud(self.mesh, count, np.random.default_rng(0))


def fit_model(
    completion: Completion, alternative: int = 0, library: Library | None = None, max_faces: int | None = None
) -> Fit:
    """Return the fit of rank `alternative` among the meshes of `library`, or else among the procedural shapes."""
    target, cloud = FitTarget.from_completion(completion), completion.cloud
    name, solid = fit_solid(completion, target, alternative, library)
    surface = to_mesh_arrays(solid if cloud.colors is None else solid.refine_to_length(_COLOR_SPACING))
    mesh = replace(build_world_mesh(surface, cloud, target.frame, max_faces), method="model")
    return Fit(mesh, name, *_score_fit(target, to_mesh_arrays(solid)))


def fit_solid(
    completion: Completion,
    target: FitTarget,
    alternative: int = 0,
    library: Library | None = None,
    overlap: float = _OVERLAP,
    use_assemblies: bool = True,
) -> tuple[str, "Manifold"]:
    """Return the fitted shape's name and the union of its parts, in the frame of `target`.

    Without `use_assemblies`, an object of no known category is fitted with primitives only.
    """
    sources = _make_sources(completion, target, library, use_assemblies)
    ranked = search_shapes(target, sources, ALTERNATIVE_COUNT if alternative else 1)
    if alternative >= len(ranked):
        raise PointmendError(f"there is no alternative {alternative}: too few models match")
    posed = ranked[alternative]
    shape = posed.shape
    family = FAMILIES[shape.name] if library is None else None
    vertices = (
        posed.vertices if family and family.primitive else deform_shape(target, posed, bool(family and family.curved))
    )
    if target.ground is not None and (posed.prior.on_ground or vertices[:, 2].min() < target.ground):
        heights = vertices[:, 2]
        heights += (target.ground - heights.min()) * np.square((heights.max() - heights) / (np.ptp(heights) or 1))
    return shape.name, compute_mesh_union(vertices, shape.mesh.faces, overlap)


def _score_fit(target: FitTarget, surface: MeshArrays) -> tuple[float, float, float]:
    """Return `explained`, `distance` and `score` of a `Fit`. Generated points are used if none is measured."""
    measured, generated = (
        compute_signed_offsets(target.points[mask if mask.any() else ~mask][:1500], *surface)[1]
        for mask in (target.measured, ~target.measured)
    )
    measured = np.abs(measured)
    inlier_fraction = float((measured < np.clip(6 * target.noise, *_INLIER_DISTANCE_RANGE)).mean())
    agreement = (generated < _COVERAGE_DISTANCE).mean() * (1 - target.measure_support(*surface)[0])
    return (
        inlier_fraction,
        float(measured.mean() * target.frame.scale),
        float(inlier_fraction * agreement**target.completion_weight),
    )


def _make_sources(
    completion: Completion, target: FitTarget, library: Library | None, use_assemblies: bool
) -> list[CandidateSource]:
    ground_offset = np.inf if target.ground is None else target.points[:, 2].min() - target.ground
    if library is not None:
        prior = FitPrior(rigidity=_LIBRARY_RIGIDITY, on_ground=abs(ground_offset) < _CONTACT_DISTANCE)
        category = None if completion.category_predicted else completion.category
        return [CandidateSource(catalogue, prior) for catalogue in library.get_catalogues(category)]
    families = {
        FAMILIES[name]: (load_catalogue(name), bias)
        for name, bias in select_families(completion).items()
        if use_assemblies or name != "other"
    }
    sources, has_primitives = [], any(family.primitive for family in families)
    for family, (catalogue, bias) in families.items():
        on_ground = -_CONTACT_DISTANCE < ground_offset < (_CONTACT_DISTANCE if family.may_float else _MAX_LEG_LENGTH)
        complexity = (
            _COMPLEXITY_WEIGHT
            / target.completion_weight
            * max(target.noise / _TYPICAL_NOISE, 1) ** 2
            * (has_primitives and not family.primitive)
        )
        sources.append(
            CandidateSource(catalogue, FitPrior(bias, complexity, family.rigidity, on_ground), family.has_front)
        )
    return sources
