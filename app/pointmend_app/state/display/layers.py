"""The layer types that a pane can display. All functions run on a worker thread."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pointmend.completion.export import ExportOptions, fit_completion, mesh_completion
from pointmend.completion.result import Completion, Flag
from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.project.reports.colors import GENERATED, MEASURED, NEUTRAL, REJECTED, TRUTH, get_series_color
from pointmend.project.results import ModelSpec, ResultCache
from pointmend.project.runs import ModelId
from pointmend.project.scans import Recipe
from pointmend_app.state.learning.models import ModelRole

TEMPLATE_COLOR = "#d9cf3f"


@dataclass(frozen=True)
class Layer:
    kind: str = "scan"  # a key of LAYER_TYPES
    model: ModelRole | ModelId = "best"
    index: int = 0  # decoder layer (1-based; 0 for all), or fitted-model alternative (0-based)


@dataclass(frozen=True)
class LayerRequest:
    """One layer of one scan, with exactly the inputs of its render data. Used as the cache key."""

    snapshot: Recipe = field(compare=False)
    version: str
    layer_type: str
    index: int
    coloring: str
    model: ModelSpec | None
    model_pair: tuple[ModelSpec, ModelSpec | None] | None  # the source and adapted models
    mask: tuple[Literal["octant", "nearest"], int] | None  # (mask type, seed)
    reviewed: bool = False  # use the final completion, with annotations, instead of the model's

    @property
    def spec(self) -> ModelSpec:
        assert self.model is not None
        return self.model

    def get_completion(self, results: ResultCache) -> Completion:
        if self.reviewed and self.model_pair:
            return results.get_final_completion(self.snapshot, *self.model_pair)
        return results.get_completion(self.snapshot, self.spec)


@dataclass(frozen=True, eq=False)
class LayerPart:
    """Points or mesh vertices with one colour and legend label."""

    cloud: Cloud
    color: str
    label: str
    size: float = 1.0
    is_context: bool = False  # drawn translucent, and never recoloured
    faces: np.ndarray | None = None
    uncertainty: np.ndarray | None = None
    note: str = ""  # displayed in the pane


@dataclass(frozen=True)
class LayerType:
    title: str
    make_parts: Callable[[ResultCache, LayerRequest], list[LayerPart]]
    help: str
    requires: Literal["scan", "model", "mask", "annotations"] = "model"  # "mask" implies a model too


def make_completion_parts(completion: Completion) -> list[LayerPart]:
    flags, from_template = completion.flags, np.zeros(1, bool) if completion.borrowed is None else completion.borrowed
    groups = {
        "Measured": (flags == Flag.MEASURED, MEASURED),
        "Borrowed": (from_template, TEMPLATE_COLOR),
        "Generated": ((flags == Flag.GENERATED) & ~from_template, GENERATED),
        "Rejected": (flags == Flag.REJECTED, REJECTED),
    }
    return [
        LayerPart(
            completion.everything.select_points(mask),
            color,
            label,
            size=0.6 if color == REJECTED else 1,
            uncertainty=completion.point_uncertainty[mask],
        )
        for label, (mask, color) in groups.items()
        if mask.any()
    ]


def make_raw_part(completion: Completion) -> LayerPart:
    return LayerPart(completion.raw, GENERATED, "Network output")


def make_mesh_part(mesh: Mesh, note: str = "") -> LayerPart:
    from pointmend.geometry.meshing.creases import split_at_creases

    mesh = split_at_creases(mesh)
    return LayerPart(Cloud(mesh.vertices, mesh.origin, mesh.colors), "#b3c1d4", "", faces=mesh.faces, note=note)


def _build_scan(results: ResultCache, request: LayerRequest) -> list[LayerPart]:
    return [LayerPart(results.get_scan(request.snapshot).cloud, MEASURED, "Measured")]


def _make_context_part(results: ResultCache, request: LayerRequest) -> LayerPart:
    return LayerPart(results.get_scan(request.snapshot).cloud, NEUTRAL, "Scan", size=0.6, is_context=True)


def _build_truth(results: ResultCache, request: LayerRequest) -> list[LayerPart]:
    if (truth := results.get_scan(request.snapshot).truth) is None:
        raise PointmendError("This scan has no truth. File > Attach Truth adds some.")
    return [LayerPart(truth, TRUTH, "Truth")]


def _build_completion(results: ResultCache, request: LayerRequest) -> list[LayerPart]:
    return make_completion_parts(request.get_completion(results))


def _build_final(results: ResultCache, request: LayerRequest) -> list[LayerPart]:
    assert request.model_pair is not None
    return make_completion_parts(results.get_final_completion(request.snapshot, *request.model_pair))


def _build_raw(results: ResultCache, request: LayerRequest) -> list[LayerPart]:
    return [make_raw_part(results.get_completion(request.snapshot, request.spec))]


def _build_coarse(results: ResultCache, request: LayerRequest) -> list[LayerPart]:
    coarse = results.get_completion(request.snapshot, request.spec).coarse
    return [LayerPart(coarse, GENERATED, "Coarse points", size=1.5), _make_context_part(results, request)]


def _build_mesh(results: ResultCache, request: LayerRequest) -> list[LayerPart]:
    return [make_mesh_part(mesh_completion(request.get_completion(results)))]


def _build_fitted(results: ResultCache, request: LayerRequest) -> list[LayerPart]:
    assert request.model_pair is not None
    fit = fit_completion(
        results.get_final_completion(request.snapshot, *request.model_pair), ExportOptions(alternative=request.index)
    )
    return [make_mesh_part(fit.mesh, fit.sentence), _make_context_part(results, request)]


def _build_masked_input(results: ResultCache, request: LayerRequest) -> list[LayerPart]:
    assert request.mask is not None
    retained, removed = results.make_probe(request.snapshot, request.spec).split_input(*request.mask)
    return [LayerPart(retained, MEASURED, "Kept"), LayerPart(removed, REJECTED, "Removed", size=0.75, is_context=True)]


def _build_masked_output(results: ResultCache, request: LayerRequest) -> list[LayerPart]:
    assert request.mask is not None
    output = results.make_probe(request.snapshot, request.spec).predict_masked(*request.mask)
    return [LayerPart(output, GENERATED, "Network output")]


def _build_skeleton(results: ResultCache, request: LayerRequest) -> list[LayerPart]:
    skeleton, fine = results.make_probe(request.snapshot, request.spec).compute_skeleton()
    return [
        LayerPart(skeleton, GENERATED, "Skeleton", size=1.5),
        LayerPart(fine, NEUTRAL, "Output", size=0.6, is_context=True),
    ]


def _build_votes(results: ResultCache, request: LayerRequest) -> list[LayerPart]:
    votes = results.make_probe(request.snapshot, request.spec).predict_votes()
    if not votes:
        raise PointmendError("This network has no decoder layers that vote.")
    if request.index > len(votes):
        raise PointmendError(f"This network's decoder has {len(votes)} layers.")
    return [
        LayerPart(vote, get_series_color(number), f"Layer {number}", size=1 if request.index else 0.7)
        for number, vote in enumerate(votes, 1)
        if request.index in (0, number)
    ]


LAYER_TYPES = {
    "scan": LayerType("Scan", _build_scan, "The measured points.", "scan"),
    "truth": LayerType("Truth", _build_truth, "The complete shape, where one is known.", "scan"),
    "final": LayerType("As exported", _build_final, "The best completion, with your corrections.", "annotations"),
    "completion": LayerType("Completion", _build_completion, "The measured points, and generated ones in the gaps."),
    "mesh": LayerType("Mesh", _build_mesh, "A closed surface over the completion."),
    "fitted": LayerType("Fitted model", _build_fitted, "A clean, low-polygon model fitted to the scan.", "annotations"),
    "raw": LayerType("Raw output", _build_raw, "The network's fine output, before the measured points are merged in."),
    "coarse": LayerType("Coarse points", _build_coarse, "The network's first, sparse guess."),
    "skeleton": LayerType(
        "FPS skeleton", _build_skeleton, "The farthest points of the output, which PointSFDA distils."
    ),
    "masked": LayerType(
        "Masked input", _build_masked_input, "The network's input with a part removed, as in PointSFDA.", "mask"
    ),
    "masked completion": LayerType("Masked output", _build_masked_output, "The output for the masked input.", "mask"),
    "vote": LayerType(
        "Decoder votes", _build_votes, "The completion that each decoder layer votes for, as in DAPoinTr."
    ),
}
