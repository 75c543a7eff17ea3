"""Virtual scans of whole scenes, with the flaws of hand-held depth cameras and of LiDARs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.scene.voxels import downsample_voxels
from pointmend.geometry.search import find_knn
from pointmend.synthesis.primitives import ParameterSampler
from pointmend.synthesis.scenes.assets import AssetFactory
from pointmend.synthesis.scenes.builder import CATEGORIES, SceneBuilder
from pointmend.synthesis.scenes.rooms import furnish_room
from pointmend.synthesis.scenes.streets import furnish_street
from pointmend.synthesis.sensors import make_look_at_axes, to_cartesian


class ScannedScene(NamedTuple):
    cloud: Cloud  # z up, in metres
    instance_ids: np.ndarray  # (N,) per point
    categories: np.ndarray  # (K,) index into CATEGORIES per instance


@compile_kernel
def _rasterise_faces(
    vertices: np.ndarray, faces: np.ndarray, us: np.ndarray, vs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (V, U) inverse depths and face indices for the rays (u, v, 1). Triangles may extend behind the camera."""
    inverse_depths, hit_faces = np.zeros((len(vs), len(us))), np.zeros((len(vs), len(us)), np.int64)
    edge_normals = np.empty((3, 3))
    for face in range(len(faces)):
        left, right, low, high, behind_count = np.inf, -np.inf, np.inf, -np.inf, 0
        for corner in range(3):
            i = faces[face, corner]
            z = max(vertices[i, 2], 1e-6)
            behind_count += z <= 1e-6
            left, right = min(left, vertices[i, 0] / z), max(right, vertices[i, 0] / z)
            low, high = min(low, vertices[i, 1] / z), max(high, vertices[i, 1] / z)
        if behind_count == 3 or left > us[-1] or right < us[0] or low > vs[-1] or high < vs[0]:
            continue
        if behind_count:
            left, right, low, high = us[0], np.inf, vs[0], np.inf
        for corner in range(3):
            b, c = faces[face, (corner + 1) % 3], faces[face, (corner + 2) % 3]
            for axis in range(3):
                next_axis, last_axis = (axis + 1) % 3, (axis + 2) % 3
                edge_normals[corner, axis] = (
                    vertices[b, next_axis] * vertices[c, last_axis] - vertices[b, last_axis] * vertices[c, next_axis]
                )
        a = faces[face, 0]
        volume = (
            edge_normals[0, 0] * vertices[a, 0]
            + edge_normals[0, 1] * vertices[a, 1]
            + edge_normals[0, 2] * vertices[a, 2]
        )
        if abs(volume) < 1e-12:
            continue
        first, last = np.searchsorted(us, left), np.searchsorted(us, right)
        for row in range(np.searchsorted(vs, low), np.searchsorted(vs, high)):
            for column in range(first, last):
                weight_a = (
                    edge_normals[0, 0] * us[column] + edge_normals[0, 1] * vs[row] + edge_normals[0, 2]
                ) / volume
                weight_b = (
                    edge_normals[1, 0] * us[column] + edge_normals[1, 1] * vs[row] + edge_normals[1, 2]
                ) / volume
                weight_c = (
                    edge_normals[2, 0] * us[column] + edge_normals[2, 1] * vs[row] + edge_normals[2, 2]
                ) / volume
                if (
                    min(weight_a, weight_b, weight_c) >= 0
                    and weight_a + weight_b + weight_c > inverse_depths[row, column]
                ):
                    inverse_depths[row, column], hit_faces[row, column] = weight_a + weight_b + weight_c, face
    return inverse_depths, hit_faces


class _Scanner:
    def __init__(self, builder: SceneBuilder) -> None:
        self.sampler, self.rng = builder.sampler, builder.rng
        assets, vertices, instance_ids = zip(*builder.placements, strict=True)
        starts = np.cumsum([0, *map(len, vertices)])
        self.vertices = np.concatenate(vertices)
        self.faces = np.concatenate([asset.mesh.faces + start for asset, start in zip(assets, starts, strict=False)])
        self.instance_ids = np.repeat(instance_ids, [len(asset.colors) for asset in assets])
        self.colors = np.concatenate([asset.colors for asset in assets])
        self.categories = np.array([CATEGORIES.index(category) for category in builder.categories])

    def render_view(
        self,
        eye: np.ndarray,
        forward: np.ndarray,
        us: np.ndarray,
        vs: np.ndarray,
        max_depth: float,
        erode: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, 3) hits from `eye` and their face indices. `erode` drops depth edges, as depth cameras do."""
        axes = make_look_at_axes(-forward)
        inverse, faces = _rasterise_faces((self.vertices - eye) @ axes.T, self.faces, us, vs)
        valid_mask = inverse > 1 / max_depth
        if erode:
            valid_mask[:, 1:] &= inverse[:, 1:] < 1.08 * inverse[:, :-1]
        rows, columns = np.nonzero(valid_mask)
        rays = np.column_stack([us[columns], vs[rows], np.ones(len(rows))])
        return rays / inverse[valid_mask][:, None] @ axes + eye, faces[valid_mask]

    def sample_noise(self, points: np.ndarray, wavelength: float, channels: int = 1) -> np.ndarray:
        """Return (N, channels) smooth noise at `points`, with a standard deviation of about 1."""
        phases = (points @ self.rng.normal(0, 3.6 / wavelength, (3, 8)) + self.rng.uniform(0, 7, 8)).astype(np.float32)
        return np.sin(phases) @ self.rng.normal(0, 0.5, (8, channels))

    def make_scene(
        self, points: np.ndarray, faces: np.ndarray, sensor: np.ndarray | None, colored: bool
    ) -> ScannedScene:
        colors = None
        if colored:
            corners = self.vertices[self.faces[faces]]
            normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
            shading = np.abs(normals @ to_cartesian(self.sampler(0, 360), 60, 1)) / (
                np.linalg.norm(normals, axis=1) + 1e-12
            )
            light = 0.25 * self.sample_noise(points, 1.5) + self.sampler(0.05, 0.35) * self.sample_noise(points, 0.4)
            light += self.sampler(0, 0.6) * (shading[:, None] - 0.6) + self.sampler(0, 0.3) * self.sample_noise(
                points, 0.12
            )
            shaded = self.colors[faces] * np.exp(light + self.sampler(0.02, 0.1) * self.sample_noise(points, 0.4, 3))
            # Fusion blurs colours between neighbouring points.
            colors = (255 * shaded[find_knn(points, points, 3)].mean(axis=1)).clip(0, 255).astype(np.uint8)
        cloud = Cloud(points.astype(np.float32), colors=colors, sensor=sensor, metres_per_unit=1.0)
        return ScannedScene(cloud, self.instance_ids[faces], self.categories)


def _make_factory(seed: int, meshes: Mapping[str, Sequence[Mesh]]) -> AssetFactory:
    return AssetFactory(SceneBuilder(ParameterSampler(f"scene/{seed}"), np.random.default_rng(seed)), meshes)


def scan_room(seed: int, meshes: Mapping[str, Sequence[Mesh]]) -> ScannedScene:
    """Return a generated room, usually as fused from a hand-held camera, else as one view or as laser panoramas."""
    furnish_room(factory := _make_factory(seed, meshes))
    builder, sampler, rng, scanner = factory.builder, factory.sampler, factory.builder.rng, _Scanner(factory.builder)

    def sample_position() -> np.ndarray:
        for _ in range(20):
            x, y = sampler(0.3, builder.bounds[1] - 0.3), sampler(0.3, builder.bounds[3] - 0.3)
            if builder.is_free((x - 0.15, x + 0.15, y - 0.15, y + 0.15)):
                break
        return np.array([x, y, sampler(1.1, 1.75)])

    style, eye, views = sampler.sample_weighted(fused=8, single=0.8, laser=1.2), sample_position(), []
    if style == "single":
        inward = np.array([builder.bounds[1] / 2, builder.bounds[3] / 2, 0.5]) - eye
        views = [scanner.render_view(eye, inward, np.linspace(-0.8, 0.8, 260), np.linspace(-0.6, 0.6, 200), 7, True)]
    elif style == "laser":
        grid, eyes = np.linspace(-1, 1, 130), [eye, *(sample_position() for _ in range(sampler.randint(0, 2)))]
        directions = [(0, 89), (0, -89), (0, 0), (90, 0), (180, 0), (270, 0)]
        views = [
            scanner.render_view(position, to_cartesian(*direction, 1), grid, grid, 8)
            for position in eyes
            for direction in directions
        ]
    else:
        us = np.linspace(-0.7, 0.7, 88)
        vs = np.linspace(-0.5, 0.5, 64)
        drift = sampler(0, 0.008)
        pitch = sampler(-32, -10)
        for _ in range(int(sampler(0.6, 1.8) * builder.bounds[1] * builder.bounds[3]) + 16):
            forward = to_cartesian(sampler(0, 360), np.clip(sampler.gauss(pitch, 18), -80, 40), 1)
            points, faces = scanner.render_view(
                sample_position(), forward, us, vs, sampler(2.5, 4), sampler.sample_bernoulli(0.8)
            )
            views.append((points + rng.normal(0, drift, 3), faces))
    points, faces = map(np.concatenate, zip(*views, strict=True))
    keep = downsample_voxels(points, 0.022, len(points))[0]
    # Dark and specular objects give few returns, and fused meshes have few vertices on planar floors and walls.
    instance_ids = scanner.instance_ids[faces[keep]]
    holes = (
        scanner.sample_noise(points[keep], sampler(0.5, 1.5))[:, 0]
        > rng.uniform(0.6, 5, len(scanner.categories))[instance_ids]
    )
    density = (
        sampler(0.2, 0.8)
        * np.where(instance_ids < 3, sampler(0.5, 1), 1)
        * np.exp(0.25 * scanner.sample_noise(points[keep], 1)[:, 0])
    )
    keep = keep[~holes & (rng.random(len(keep)) < density)]
    points, faces = points[keep], faces[keep]
    if style == "fused":
        points += sampler(0.4, 1) * (points[find_knn(points, points, sampler.randint(4, 9))].mean(axis=1) - points)
        roughness = rng.uniform(0.3, 1.8, len(scanner.categories))[scanner.instance_ids[faces], None]
        points += sampler(0.003, 0.013) * roughness * scanner.sample_noise(points, 0.3, 3)
        points += sampler(0.001, 0.007) * roughness * scanner.sample_noise(points, 0.11, 3)
        points += sampler(0.005, 0.025) * scanner.sample_noise(points, 2.5, 3) + rng.normal(0, 0.008, points.shape) * (
            roughness > 1.6
        )
        points[:, :2] += points[:, 2:] * rng.normal(0, 0.03, 2)  # drift shears the walls
    points += rng.normal(0, sampler(0.001, 0.004), points.shape)
    return scanner.make_scene(points, faces, eye if style == "single" else None, sampler.sample_bernoulli(0.8))


def scan_street(seed: int, meshes: Mapping[str, Sequence[Mesh]]) -> ScannedScene:
    """Return a generated street, as one sweep of a car-mounted LiDAR or as several merged sweeps."""
    furnish_street(factory := _make_factory(seed, meshes))
    sampler, rng, scanner = factory.sampler, factory.builder.rng, _Scanner(factory.builder)
    merged, height = sampler.sample_bernoulli(0.2), sampler(1.6, 2.2)
    eyes = [np.array([x, 0, height]) for x in ((-14, 0, 14) if merged else (0,))]
    rings = np.tan(
        np.radians(
            np.arange(
                -25,
                25 if merged else sampler.sample_choice(2.5, 2.5, 12),
                sampler.sample_choice(0.4, 0.4, sampler(0.3, 1.3)),
            )
        )
    )
    us, views = np.tan(np.radians(np.arange(-22.5, 22.5, sampler(0.17, 0.35)))), []
    for eye in eyes:
        for azimuth in np.arange(0, 360, 45) + sampler(0, 45):
            points, faces = scanner.render_view(eye, to_cartesian(azimuth, 0, 1), us, rings, 25 if merged else 55)
            rays = (points - eye) / np.linalg.norm(points - eye, axis=1, keepdims=True)
            views.append((points + rays * rng.normal(0, 0.018, (len(rays), 1)), faces))
    points, faces = map(np.concatenate, zip(*views, strict=True))
    instance_ids, tops = scanner.instance_ids[faces], np.zeros(len(scanner.categories))
    np.maximum.at(tops, instance_ids, points[:, 2])
    # Windows and dark paint give few returns.
    is_car = scanner.categories[instance_ids] == CATEGORIES.index("car")
    relative_z = points[:, 2] / (tops[instance_ids] + 1e-6)
    glass = is_car & (points[:, 2] > 0.95) & (relative_z < 0.93) & (scanner.sample_noise(points, 1.2)[:, 0] < 0.8)
    dark = scanner.sample_noise(points, 1.5)[:, 0] > rng.uniform(-0.3, 3, len(tops))[instance_ids] + 1.5 * ~is_car
    keep = rng.random(len(points)) > np.where(glass | dark, 0.88, 0.05)
    points, faces = points[keep], faces[keep]
    points[:, 2] += sampler(0, 0.12) * scanner.sample_noise(points * (1, 1, 0), 25)[:, 0]
    return scanner.make_scene(points, faces, None if merged else eyes[0], merged and sampler.sample_bernoulli(0.5))
