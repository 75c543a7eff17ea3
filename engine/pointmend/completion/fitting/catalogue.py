"""Catalogues of initial shapes for fitting, each described by its extents and an occupancy grid."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from pointmend.completion.fitting.parametric import ParametricShape
from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import UPRIGHT, Axis
from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.meshing.proximity import sort_faces_spatially
from pointmend.geometry.sampling import sample_surface
from pointmend.synthesis.deform import normalise_mesh
from pointmend_resources import ROOT

_log = logging.getLogger(__name__)
CATALOGUE_PATH = ROOT / "catalogue.npz"
_GRID_SIZE = 16
_MESH_CACHE_SIZE = 64
_MAX_DISTANCE = 0.25  # distance encoded by byte 255, as a fraction of the diagonal
_ANISOTROPY_WEIGHT = 0.012  # cost of anisotropic scaling, as a mean distance


def compute_descriptors(meshes: Iterable[Mesh]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 3) box extents of `meshes`, for a diagonal of 1, and (N, 512) bit-packed occupancy grids."""
    extents, cells = [], []
    for mesh in map(normalise_mesh, meshes):
        extents.append(np.maximum(np.ptp(mesh.vertices, axis=0), 1e-3))
        occupied = np.zeros(_GRID_SIZE**3, bool)
        occupied[_compute_cell_indices(sample_surface(mesh, 8000, np.random.default_rng(0)) / extents[-1])] = True
        cells.append(np.packbits(occupied))
    return np.array(extents, np.float16), np.array(cells)


def _compute_cell_indices(points: np.ndarray) -> np.ndarray:
    """Return the (N,) flat cell indices of `points` in a centred unit cube."""
    return ((points + 0.5) * _GRID_SIZE).astype(int).clip(0, _GRID_SIZE - 1) @ (_GRID_SIZE**2, _GRID_SIZE, 1)


class Catalogue:
    def __init__(
        self, factories: Sequence[Callable[[], ParametricShape]], extents: np.ndarray, cells: np.ndarray
    ) -> None:
        self.factories, self._extents = factories, extents.astype(np.float32)
        self._distances = _compute_distance_fields(np.unpackbits(cells, axis=1).view(bool), self._extents)

    def compute_costs(self, points: np.ndarray, weights: np.ndarray, extents: np.ndarray) -> np.ndarray:
        """Return (N,) approximate Chamfer distances from weighted `points` to each shape, scaled to the centred box
        `extents`."""
        cell_weights = np.bincount(
            _compute_cell_indices(points / extents), weights / weights.sum(), _GRID_SIZE**3
        ).astype(np.float32)
        target_field = _compute_distance_fields(cell_weights[None] > 0, extents[None].astype(np.float32))[0]
        anisotropy = np.log((self._extents + 0.03) / (extents + 0.03)).std(axis=1)
        return (
            _compute_chamfer(self._distances, cell_weights, target_field) * (_MAX_DISTANCE / 255)
            + _ANISOTROPY_WEIGHT * 8 * anisotropy**2
            + _ANISOTROPY_WEIGHT * anisotropy
        )


@cache
def load_catalogue(family: str) -> Catalogue:
    with np.load(CATALOGUE_PATH) as archive:
        seeds, extents, cells = (archive[f"{family}/{name}"] for name in ("seeds", "sides", "cells"))
    return Catalogue([partial(ParametricShape.from_family, family, int(seed)) for seed in seeds], extents, cells)


class Library:
    """User meshes from a file, or from a directory whose subdirectories name the categories."""

    def __init__(self, path: Path | str, up: Axis = "y") -> None:
        from pointmend.formats.collection import find_meshes
        from pointmend.formats.reading import read_mesh

        if up not in UPRIGHT:
            raise PointmendError(f"a library's up axis must be one of {', '.join(UPRIGHT)}, not {up!r}")

        @lru_cache(_MESH_CACHE_SIZE)
        def load_shape(name: str, file: Path) -> ParametricShape:
            mesh = read_mesh(file)
            vertices = (mesh.vertices @ UPRIGHT[up].T).astype(np.float32)
            return ParametricShape(name, Mesh(vertices, sort_faces_spatially(vertices, mesh.faces)))

        entries = find_meshes(path)
        self.files = [entry.path for entry in entries]
        groups: dict[str | None, list[Callable[[], ParametricShape]]] = {}
        self.errors: list[str] = []  # one for each mesh that is skipped
        for entry in entries:
            groups.setdefault(entry.category, []).append(partial(load_shape, entry.name, entry.path))
        self._catalogues = {}
        for category, factories in groups.items():
            readable: list[Callable[[], ParametricShape]] = []
            meshes = self._iter_readable_meshes(factories, readable)
            if first_meshes := list(islice(meshes, 1)):
                descriptors = compute_descriptors(chain(first_meshes, meshes))
                self._catalogues[category] = Catalogue(readable, *descriptors)
        if not self._catalogues:
            raise PointmendError(self.errors[0])
        for error in self.errors:
            _log.warning("Left out of the library: %s", error)

    def _iter_readable_meshes(
        self, factories: list[Callable[[], ParametricShape]], readable: list[Callable[[], ParametricShape]]
    ) -> Iterator[Mesh]:
        """Yield the mesh of each of `factories` that loads, appending that factory to `readable`."""
        for factory in factories:
            try:
                mesh = factory().mesh
            except PointmendError as error:
                self.errors.append(str(error))
            else:
                readable.append(factory)
                yield mesh

    def get_catalogues(self, category: str | None) -> list[Catalogue]:
        """Return the catalogue of `category` if there is one, or else all catalogues."""
        if category is not None and category in self._catalogues:
            return [self._catalogues[category]]
        return list(self._catalogues.values())


@compile_kernel
def _compute_distance_fields(occupied: np.ndarray, extents: np.ndarray) -> np.ndarray:
    """Return (N, cells) uint8 distances to the nearest occupied cell. Only occupied cells are 0."""
    fields = np.empty(occupied.shape, np.uint8)
    squares, minima = np.empty((_GRID_SIZE, _GRID_SIZE**2), np.float32), np.empty(_GRID_SIZE**2, np.float32)
    transposed = np.empty((_GRID_SIZE**2, _GRID_SIZE), np.float32)
    for shape in range(len(occupied)):
        flat = squares.reshape(-1)
        for cell in range(_GRID_SIZE**3):
            flat[cell] = 0 if occupied[shape, cell] else 1
        # Separable transform: each pass processes the outermost axis and transposes it to be the innermost.
        for axis in range(3):
            for layer in range(_GRID_SIZE):
                minima[:] = 1
                for source in range(_GRID_SIZE):
                    offset = np.float32(((layer - source) * extents[shape, axis] / _GRID_SIZE) ** 2)
                    for cell in range(_GRID_SIZE**2):
                        candidate = squares[source, cell] + offset
                        minima[cell] = candidate if candidate < minima[cell] else minima[cell]
                for cell in range(_GRID_SIZE**2):
                    transposed[cell, layer] = minima[cell]
            flat_transposed = transposed.reshape(-1)
            for cell in range(_GRID_SIZE**3):
                flat[cell] = flat_transposed[cell]
        for cell in range(_GRID_SIZE**3):
            fields[shape, cell] = min(np.ceil(np.sqrt(flat[cell]) * np.float32(255 / _MAX_DISTANCE)), 255)
    return fields


@compile_kernel
def _compute_chamfer(distances: np.ndarray, cell_weights: np.ndarray, target_field: np.ndarray) -> np.ndarray:
    sums = np.empty(len(distances), np.float32)
    for shape in range(len(distances)):
        to_shape, from_shape, count = np.float32(0), np.int32(0), np.int32(0)
        for cell in range(_GRID_SIZE**3):
            to_shape += cell_weights[cell] * np.float32(distances[shape, cell])
            occupied = np.int32(distances[shape, cell] == 0)
            from_shape = np.int32(from_shape + occupied * np.int32(target_field[cell]))
            count = np.int32(count + occupied)
        sums[shape] = to_shape + 0.7 * from_shape / count
    return sums
