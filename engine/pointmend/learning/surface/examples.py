"""Training examples for the surface field: a simulated completed cloud, and queries with their signed distances."""

from functools import cache
from typing import cast

import numpy as np
import torch

from pointmend.completion.inference import NetworkOutput
from pointmend.completion.merging.merge import merge_prediction
from pointmend.completion.meshing.descriptors import (
    MAX_ENCODER_POINT_COUNT,
    NEIGHBOUR_COUNT,
    POINT_SPACING,
    describe_points,
    select_encoder_points,
)
from pointmend.completion.observation import MAX_POINT_COUNT, Observation, compute_network_frame, make_inputs
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import make_yaw_rotation
from pointmend.geometry.sampling import resize_points, sample_surface, voxel_downsample_indices
from pointmend.geometry.search import compute_knn_distances, compute_nearest_distances, find_knn
from pointmend.networks.builtin.latent_transformer import LATENT_NOISE_STD, LatentCompletionTransformer
from pointmend.networks.files import load_model
from pointmend.networks.model import Model
from pointmend.synthesis import corruptions
from pointmend.synthesis.deform import normalise_mesh, rotate_randomly
from pointmend.synthesis.library import LabelledMesh, ShapeLibrary
from pointmend.synthesis.noisy_scan import simulate_noisy_scan
from pointmend.synthesis.primitives import MeshBuilder, make_superellipse
from pointmend.synthesis.sensors import render_depth_points, to_cartesian
from pointmend.synthesis.signed_distance import SignedDistanceOracle

QUERY_COUNT, REFINED_QUERY_COUNT = 4096, 1280
EXAMPLE_SHAPES = (MAX_ENCODER_POINT_COUNT, 7), (QUERY_COUNT, 4), (REFINED_QUERY_COUNT, NEIGHBOUR_COUNT, 14)
_SPARSE_MIN_THICKNESS, _DENSE_MIN_THICKNESS = 0.012, 0.007
_MIN_POINT_COUNT = 100
_VESSEL_FRACTION = 0.05
_load_completion_model = cache(load_model)


def generate_examples(library: ShapeLibrary, seed: int) -> list[np.ndarray]:
    """Return up to three float16 examples of one random shape. Each is the flattened arrays of `EXAMPLE_SHAPES`:

    the encoder's cloud; queries with their signed distances; and per refined query, its neighbours' offsets, normals
    and descriptors.
    """
    rng = np.random.default_rng(seed)
    shape = _generate_vessel(rng) if rng.random() < _VESSEL_FRACTION else library.sample_shape(rng)
    generator = ExampleGenerator(shape, _load_completion_model(), rng)
    rows = [generator.generate_sparse_example(uses_model=True)]
    rows += [generator.generate_dense_example()] if rng.random() < 0.75 else []
    rows += [
        generator.generate_sparse_example(uses_model=False)
        if rng.random() < 0.55
        else generator.generate_plain_example()
    ]
    return [row for row in rows if np.isfinite(row).all()]


def _generate_vessel(rng: np.random.Generator) -> LabelledMesh:
    """Return an open container with a thin double wall, and sometimes a handle."""
    ring_count, wall, height = rng.integers(3, 7), np.exp(rng.uniform(-3.9, -1.7)), np.exp(rng.uniform(-0.9, 1.2))
    radii, levels = np.exp(rng.uniform(-0.12, 0.2, ring_count).cumsum()), np.linspace(0, height, ring_count)
    radii /= radii.max()
    inner_levels = levels.clip(min(wall * rng.uniform(1, 2), height / ring_count))
    profile = np.concatenate([np.column_stack([radii, levels]), np.column_stack([radii - wall, inner_levels])[::-1]])
    section = make_superellipse(float(rng.choice((2, 2, 2, 4, 12))), 24) * (1, min(rng.uniform(0.5, 2), 1))
    rings = [np.column_stack([section * radius, np.full(len(section), z)]) for radius, z in profile]
    builder = MeshBuilder().add_loft(np.array(rings))
    if rng.random() < 0.5:
        angles = np.linspace(0, np.pi, 7)
        z = height * (0.5 + 0.3 * np.cos(angles))
        x = np.interp(z, levels, radii) + rng.uniform(0.3, 0.7) * np.sin(angles)
        builder.add_tube(np.column_stack([x, 0 * z, z]), rng.uniform(0.03, 0.1), bool(rng.random() < 0.3))
    return LabelledMesh(normalise_mesh(builder.to_mesh()), "other")


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _compute_waves(points: np.ndarray, rng: np.random.Generator, frequency: float) -> np.ndarray:
    """Return a smooth (N, 3) random displacement field with a standard deviation of about 1."""
    phases = points.astype(np.float32) @ rng.normal(0, frequency, (3, 6)).astype(np.float32)
    return np.sin(phases + rng.uniform(0, 7, 6).astype(np.float32)) @ rng.normal(0, 0.58, (6, 3)).astype(np.float32)


def _normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)


class ExampleGenerator:
    """Simulates the clouds of one shape: completed sparse scans, dense fused scans and plain clouds."""

    def __init__(self, shape: LabelledMesh, model: Model, rng: np.random.Generator):
        mesh, self.category = shape
        if self.category == "other" and rng.random() < 0.25:
            mesh = rotate_randomly(mesh, rng)
        elif rng.random() < 0.08:
            mesh = normalise_mesh(
                Mesh((mesh.vertices @ make_yaw_rotation(rng.uniform(0, 7))).astype(np.float32), mesh.faces)
            )
        self.mesh, self.model, self.rng = mesh, model, rng
        self.oracle = SignedDistanceOracle(mesh, rng)
        truth = sample_surface(mesh, 9000, rng)
        self.truth = truth[voxel_downsample_indices(truth, 0.009)]

    def generate_sparse_example(self, uses_model: bool) -> np.ndarray:
        rng = self.rng
        measured, sensor = simulate_noisy_scan(LabelledMesh(self.mesh, self.category), rng)
        if sensor is not None and rng.random() < 0.12:  # a consumer depth camera on a small object
            errors = rng.normal(0, rng.uniform(0.3, 1), (len(measured), 1)) + _compute_waves(measured, rng, 14)[:, :1]
            measured = measured + _normalise_vectors(measured - sensor) * errors * _sample_log_uniform(rng, 0.003, 0.01)
        sensor = sensor if rng.random() < 0.7 else None
        measured = measured.astype(np.float32)
        if uses_model:
            measured, generated = self._complete_scan(measured, sensor, rng.uniform(0.6, 1.1))
        else:
            distances = compute_nearest_distances(measured, self.truth)
            measured = measured[distances <= max(0.04, distances.min())]
            generated = self._simulate_completion(measured)
        directions = self._simulate_file_normals(measured) if sensor is None else _normalise_vectors(sensor - measured)
        return self._make_example(measured, directions, generated, _SPARSE_MIN_THICKNESS)

    def generate_plain_example(self) -> np.ndarray:
        rng, count = self.rng, int(_sample_log_uniform(self.rng, 300, 12_000))
        points = (self.oracle.points if rng.random() < 0.6 else sample_surface(self.mesh, count, rng))[:count]
        points = points[voxel_downsample_indices(points, 0.9 / count**0.5)] if rng.random() < 0.5 else points
        points = corruptions.add_holes(points, rng) if rng.random() < 0.3 else points
        points = points + rng.normal(0, _sample_log_uniform(rng, 0.0002, 0.006), points.shape)
        points = corruptions.add_outliers(points, rng) if rng.random() < 0.15 else points
        return self._make_example(points, self._simulate_file_normals(points), points[:0], _SPARSE_MIN_THICKNESS)

    def generate_dense_example(self) -> np.ndarray:
        rng = self.rng
        pixel = _sample_log_uniform(rng, 0.0045, 0.011)
        view_count = int(rng.choice((1, 3, 6, 9, 12), p=(0.15, 0.1, 0.2, 0.3, 0.25)))
        azimuths = rng.uniform(0, 360) + np.arange(view_count) * 360 / view_count * (1 if view_count > 3 else 0.6)
        elevations = rng.uniform(-70 if rng.random() < 0.3 else -5, 75, view_count)
        sensors = [to_cartesian(*angles, rng.uniform(1.2, 3)) for angles in zip(azimuths, elevations, strict=True)]
        view_pixel = pixel * max(view_count / 4, 1) ** 0.5
        misalignment = _sample_log_uniform(rng, 0.0001, 0.0015) * (view_count > 1)
        views = [
            render_depth_points(self.mesh, sensor, view_pixel, view_pixel) + rng.normal(0, misalignment, 3)
            for sensor in sensors
        ]
        measured: np.ndarray = rng.permutation(np.concatenate(views)).astype(np.float32)
        if len(measured) < _MIN_POINT_COUNT:  # the shape is too thin for the rays
            return self.generate_plain_example()
        measured = corruptions.crop_bottom(measured, 0.15, rng) if rng.random() < 0.5 else measured
        measured = corruptions.add_holes(measured, rng) if rng.random() < 0.25 else measured
        measured = measured + rng.normal(0, _sample_log_uniform(rng, 0.0002, 0.0035), measured.shape)
        measured = (corruptions.add_outliers(measured, rng) if rng.random() < 0.15 else measured).astype(np.float32)
        sensor, source = sensors[0] if view_count == 1 and rng.random() < 0.7 else None, rng.random()
        if source < 0.5:  # errors that dense measurements refute stay in, so that the field learns to ignore them
            measured, generated = self._complete_scan(measured, sensor, rng.uniform(0, 1) if view_count > 3 else 1)
        else:
            generated = self._simulate_completion(measured) if source < 0.8 or view_count <= 3 else measured[:0]
        directions = self._simulate_file_normals(measured) if sensor is None else _normalise_vectors(sensor - measured)
        min_thickness = _DENSE_MIN_THICKNESS if view_count > 3 else 0.01
        return self._make_example(measured, directions, generated, min_thickness, rng.random() < 0.4)

    @torch.no_grad()
    def _complete_scan(
        self, measured: np.ndarray, sensor: np.ndarray | None, correction: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run the completion model with the truth's latent, and remove `correction` of its low-frequency error."""
        rng, network = self.rng, cast(LatentCompletionTransformer, self.model.network)
        observation = Observation(measured[:MAX_POINT_COUNT], sensor, self.category if rng.random() < 0.7 else None)
        frame = compute_network_frame(observation, self.model)
        inputs = make_inputs([observation.to_frame(frame)], self.model)
        encoded, truth = network.encode_inputs(inputs), resize_points(frame.to_local(self.truth), 2048)
        latent = network.encode_posterior(torch.from_numpy(truth)[None], inputs, encoded)
        latent = latent + LATENT_NOISE_STD * torch.from_numpy(rng.standard_normal(latent.shape, np.float32))
        encoded = network.condition_on_latent(encoded, latent, use_latent=bool(rng.random() > 0.06))
        prediction = network.decode_points(encoded, inputs.hints)
        assert prediction.error is not None
        points, errors = frame.to_world(prediction.fine[0].numpy()), prediction.error[0].numpy() * frame.scale
        centres = points.reshape(-1, 8, 3).mean(1)
        offsets = (self.truth[find_knn(points, self.truth, 1)[:, 0]] - points).reshape(-1, 8, 3).mean(1)
        neighbours = find_knn(centres, centres, 16)
        weights = np.exp(-np.square(centres[neighbours] - centres[:, None]).sum(-1, keepdims=True) / 0.06**2)
        points = points + ((weights * offsets[neighbours]).sum(1) / weights.sum(1)).repeat(8, 0) * np.float32(
            correction
        )
        spacing = float(np.median(compute_knn_distances(measured[:200], measured, min(4, len(measured)))[:, -1])) / 1.2
        merged = merge_prediction(
            measured, spacing, observation, NetworkOutput(points.astype(np.float32), centres, errors, None, 0.0, frame)
        )
        return measured[~merged.rejected], merged.generated

    def _simulate_completion(self, measured: np.ndarray) -> np.ndarray:
        """Return generated points as a model more accurate than the built-in one would give them."""
        rng = self.rng
        points = self.oracle.points if rng.random() < 0.5 else self.truth
        points = points[voxel_downsample_indices(points, rng.uniform(0.008, 0.02))]
        gaps = compute_nearest_distances(points, measured)
        errors = _compute_waves(points, rng, 25) * rng.uniform(0, 0.7) + rng.normal(size=points.shape)
        points = points + errors * _sample_log_uniform(rng, 0.0005, 0.007) * np.minimum(0.4 + gaps / 0.08, 1)[:, None]
        return points[gaps > rng.uniform(0.006, 0.016)]

    def _simulate_file_normals(self, points: np.ndarray) -> np.ndarray:
        """Most files have no normals, and some have normals that face an arbitrary viewpoint."""
        rng = self.rng
        if rng.random() < 0.75:
            return np.zeros_like(points)
        normals = self.oracle.normals[find_knn(points, self.oracle.points, 1)[:, 0]] + rng.normal(0, 0.12, points.shape)
        if rng.random() < 0.2:
            facing = (
                rng.normal(0, rng.choice((0.1, 3)), 3) - points if rng.random() < 0.7 else rng.normal(size=points.shape)
            )
            normals *= np.sign(np.einsum("nc,nc->n", normals, facing))[:, None]
        return _normalise_vectors(normals)

    def _make_example(
        self,
        measured: np.ndarray,
        directions: np.ndarray,
        generated: np.ndarray,
        min_thickness: float,
        has_relief: bool = False,
    ) -> np.ndarray:
        rng, exterior = self.rng, self.oracle.points
        cloud = np.zeros((len(measured) + len(generated), 7), np.float32)
        cloud[:, :3], cloud[:, 6] = np.concatenate([measured, rng.permutation(generated)]), -1
        cloud[: len(measured), 3:6], cloud[: len(measured), 6] = directions, 1
        cloud = cloud[voxel_downsample_indices(cloud[:, :3], POINT_SPACING)]
        anchors = exterior[rng.integers(len(exterior), size=QUERY_COUNT)]
        anchors[::4] = cloud[rng.integers(len(cloud), size=QUERY_COUNT // 4), :3]
        spreads = rng.choice((0.4 * min_thickness, 0.015, 0.05), (QUERY_COUNT, 1), p=(0.58, 0.32, 0.1))
        queries = (anchors + rng.normal(size=anchors.shape) * spreads).astype(np.float32)
        half_extents = np.maximum(self.mesh.vertices.max(0) * 1.08 + 0.03, 0.11)
        queries[1::8] = rng.uniform(-1, 1, (QUERY_COUNT // 8, 3)) * half_extents
        distances = self.oracle.compute_signed_distances(queries, min_thickness)
        if has_relief:  # a small deformation of space gives flat-faced meshes the relief of real objects
            frequency = _sample_log_uniform(rng, 20, 110)
            relief = (
                _compute_waves(np.concatenate([queries, cloud[:, :3]]), rng, frequency)
                * rng.uniform(0.03, 0.14)
                / frequency
            )
            queries, cloud[:, :3] = queries + relief[:QUERY_COUNT], cloud[:, :3] + relief[QUERY_COUNT:]
        neighbours = find_knn(queries[:REFINED_QUERY_COUNT], cloud[:, :3], min(NEIGHBOUR_COUNT, len(cloud)))
        neighbours = np.pad(neighbours, ((0, 0), (0, NEIGHBOUR_COUNT - neighbours.shape[1])), "edge")
        used, inverse = np.unique(neighbours, return_inverse=True)
        attributes = np.concatenate(describe_points(cloud, used), 1)[inverse.reshape(neighbours.shape)]
        pairs = np.concatenate([cloud[neighbours, :3] - queries[:REFINED_QUERY_COUNT, None], attributes], -1)
        selected = select_encoder_points(cloud)
        padded = np.resize(selected, EXAMPLE_SHAPES[0])
        padded[len(selected) :, 6] = 0
        return np.concatenate([padded.ravel(), np.column_stack([queries, distances]).ravel(), pairs.ravel()]).astype(
            np.float16
        )
