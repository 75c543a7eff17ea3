from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pointmend
from pointmend.completion.fitting.catalogue import CATALOGUE_PATH, Library, compute_descriptors, load_catalogue
from pointmend.completion.fitting.families import FAMILIES, select_families
from pointmend.completion.fitting.fit import fit_model
from pointmend.completion.fitting.parametric import ParametricShape
from pointmend.completion.fitting.registration import FitPrior
from pointmend.completion.fitting.search import CandidateSource, search_shapes
from pointmend.completion.fitting.target import FitTarget
from pointmend.errors import PointmendError
from pointmend.formats.writing import write_geometry
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import UPRIGHT, make_yaw_rotation
from pointmend.geometry.meshing.output import separate_vertices
from pointmend.geometry.meshing.proximity import compute_offsets_to_mesh, compute_signed_offsets
from pointmend.geometry.meshing.union import compute_mesh_union, to_mesh_arrays
from pointmend.synthesis.deform import normalise_mesh
from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler
from pointmend.synthesis.shapes import GENERATORS

UTM = (500_123.0, 5_400_456.0, 210.0)


def make_table(x=0.4, y=0.7, height=0.72):
    parts = MeshBuilder().add_box((-x, x), (-y, y), (height, height + 0.04))
    for end in (-x + 0.06, x - 0.06):
        parts.add_mirrored(MeshBuilder().add_box((end - 0.025, end + 0.025), (y - 0.09, y - 0.04), (0, height)))
    return parts


def compute_distances(completion, mesh):
    points = completion.cloud.world - mesh.origin
    return np.linalg.norm(compute_offsets_to_mesh(points, mesh.vertices, mesh.faces), axis=1)


@pytest.mark.parametrize("name", FAMILIES)
def test_stored_descriptors_match_generators(name):
    """After changing a generator, run packaging/make_catalogue.py."""
    with np.load(CATALOGUE_PATH) as archive:
        seeds, extents, cells = (archive[f"{name}/{part}"] for part in ("seeds", "sides", "cells"))
    assert len(seeds) == FAMILIES[name].catalogue_size
    subset = slice(0, None, max(len(seeds) // 40, 1))
    actual_extents, actual_cells = compute_descriptors(
        ParametricShape.from_family(name, int(seed)).mesh for seed in seeds[subset]
    )
    np.testing.assert_allclose(actual_extents, extents[subset], atol=2e-3)
    # Rounding moves a few samples across cell boundaries.
    assert np.unpackbits(actual_cells ^ cells[subset]).mean() < 0.002


def test_every_category_has_a_family(make_completion):
    completion = make_completion(make_table(), None)
    for category in (*GENERATORS, "Pedestrian", "mugs", "batch 7", None):
        assert select_families(replace(completion, category=category)).keys() <= FAMILIES.keys()
    assert list(select_families(replace(completion, category="Cyclist"))) == ["bicycle"]
    assert list(select_families(replace(completion, category="batch 7", odds={"table": 0.97}))) == ["table"]


@settings(max_examples=40)
@given(st.sampled_from(list(FAMILIES)), st.integers(0, 10**6))
def test_union_is_one_solid_containing_all_parts(check_solid, name, seed):
    mesh = normalise_mesh(ParametricShape.from_family(name, seed).mesh)
    vertices, faces = to_mesh_arrays(compute_mesh_union(mesh.vertices, mesh.faces, 6e-4))
    check_solid(Mesh(separate_vertices(vertices), faces))
    assert compute_signed_offsets(mesh.vertices, vertices, faces)[1].max() < 0.005


def test_changing_one_parameter_preserves_the_others():
    shape = ParametricShape.from_family("chair", 3)
    for site in shape.choice_weights:
        changed = shape.with_parameters({site: (shape.parameters[site] + 0.5) % 1}, seed=9)
        assert all(
            changed.parameters.get(other, value) == value for other, value in shape.parameters.items() if other != site
        )


@pytest.mark.parametrize("category", ["chair", "lamp", "plane", "sofa"])
def test_held_out_shape_is_recovered_at_any_pose(make_completion, check_solid, category):
    parts = normalise_mesh(GENERATORS[category](ParameterSampler("unseen")).to_mesh())
    # A scan has no interior surfaces.
    vertices, faces = to_mesh_arrays(compute_mesh_union(parts.vertices, parts.faces, 6e-4))
    completion = make_completion(Mesh(np.float32(vertices), faces), category, heading=2.2, origin=UTM)
    fit = fit_model(completion)
    check_solid(fit.mesh)
    diagonal = np.linalg.norm(np.ptp(completion.cloud.points, axis=0))
    assert fit.name == category
    assert fit.quality == "good"
    assert len(fit.mesh.faces) < 3000
    assert np.quantile(compute_distances(completion, fit.mesh), 0.8) < 0.012 * diagonal
    assert fit.distance == pytest.approx(compute_distances(completion, fit.mesh)[completion.flags == 0].mean(), rel=0.5)


def test_planar_top_is_preserved_with_y_up(make_completion):
    upright = make_completion(make_table(), "table", heading=0.4)
    cloud = replace(upright.everything, points=np.float32(upright.everything.points @ UPRIGHT["y"]))
    heights = fit_model(replace(upright, everything=cloud, up=UPRIGHT["y"][2])).mesh.world[:, 1]
    assert heights.max() == pytest.approx(0.76, abs=0.01)
    assert heights.min() == pytest.approx(0, abs=0.03)
    assert np.ptp(heights[heights > 0.75]) < 1e-3


def test_legs_extend_to_known_ground(make_completion):
    cropped = make_completion(make_table(), "table", keep=lambda points: points[:, 2] > 0.5, origin=UTM, ground=UTM[2])
    heights = fit_model(cropped).mesh.world[:, 2] - UTM[2]
    np.testing.assert_allclose([heights.min(), heights.max()], [0, 0.76], atol=0.015)


@pytest.mark.parametrize("yaw", [0.3, 0.3 + np.pi])
def test_front_disambiguates_symmetric_shape(make_completion, yaw):
    block = (
        MeshBuilder()
        .add_box((-2.2, 2.2), (-0.9, 0.9), (0.2, 0.95), 0.5)
        .add_box((-1.2, 1.2), (-0.75, 0.75), (0.9, 1.45), 0.8)
    )
    front = make_yaw_rotation(yaw)[0]
    target = FitTarget.from_completion(make_completion(block, "car", heading=0.3, front=front))
    [best] = search_shapes(target, [CandidateSource(load_catalogue("car"), FitPrior(), has_front=True)])
    assert make_yaw_rotation(best.yaw)[0] @ target.frame.axes @ front > 0.99


def test_alternatives_are_distinct_and_deterministic(make_completion):
    completion = make_completion(make_table(), "table")
    meshes = [pointmend.fit(completion, alternative=index).mesh.vertices.tobytes() for index in (0, 1, 2, 3, 0)]
    assert len(set(meshes)) == 4
    assert meshes[0] == meshes[4]
    with pytest.raises(PointmendError, match="from 0 to 3"):
        pointmend.fit(completion, alternative=4)


def test_poor_fit_is_reported(make_completion):
    angles = np.linspace(0, 6 * np.pi, 60)
    spring = MeshBuilder().add_tube(np.column_stack([np.cos(angles), np.sin(angles), angles / 5]), 0.08)
    fit = fit_model(make_completion(spring, "car"))
    assert fit.quality == "poor"
    assert fit.summary.startswith("nothing fits")


def test_colours_are_transferred_within_max_faces(make_completion, check_solid):
    completion = make_completion(make_table(), "table")
    colors = np.where(completion.everything.points[:, 1:2] < 0, [255, 0, 0], [0, 0, 255]).astype(np.uint8)
    mesh = fit_model(replace(completion, everything=replace(completion.everything, colors=colors)), max_faces=900).mesh
    y = mesh.world[:, 1]
    assert len(check_solid(mesh).faces) <= 900
    assert (mesh.colors[y < -0.1] == [255, 0, 0]).all()
    assert (mesh.colors[y > 0.1] == [0, 0, 255]).all()


def test_user_library_meshes_are_fitted(make_completion, check_solid, tmp_path):
    trestle = (
        MeshBuilder().add_box((-0.4, 0.4), (-0.7, 0.7), (0.7, 0.76)).add_lathe([(0.3, 0), (0.05, 0.7)], capped=False)
    )
    for name, parts in {"table": make_table(0.35, 0.8), "trestle": trestle}.items():
        mesh = parts.to_mesh()  # in millimetres, y up, and as a triangle soup
        write_geometry(tmp_path / f"{name}.stl", Mesh(np.float32(1000 * mesh.vertices @ UPRIGHT["y"]), mesh.faces))
    library = Library(tmp_path)
    for name, parts in {"table": make_table(), "trestle": trestle}.items():
        fit = pointmend.fit(completion := make_completion(parts, "desk", heading=1), library=library)
        check_solid(fit.mesh)
        assert fit.name == name
        assert fit.quality == "good"
        assert compute_distances(completion, fit.mesh).mean() < 0.01
    with pytest.raises(PointmendError, match="no alternative 2"):
        pointmend.fit(completion, library=library, alternative=2)


def test_library_skips_unreadable_meshes(tmp_path, caplog):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty/a.stl").touch()
    (tmp_path / "damaged.ply").write_text("ply\nformat ascii 1.0\nelement vertex 9")
    with pytest.raises(PointmendError, match=r"damaged\.ply|a\.stl"):
        Library(tmp_path)
    write_geometry(tmp_path / "table.stl", make_table().to_mesh())
    library = Library(tmp_path)
    [catalogue] = library.get_catalogues(None)
    assert [factory().name for factory in catalogue.factories] == ["table"]
    assert len(library.errors) == 2
    assert "damaged.ply" in caplog.text


def test_scan_below_float32_range_is_rejected(sample_scans):
    with pytest.raises(PointmendError, match=r"units across, and the minimum is 1e-15"):
        pointmend.fit(sample_scans[0].cloud.world * 1e-25)
