"""The compilation of CPU kernels, and farthest-point sampling for a single cloud.

Kernels are serial and release the GIL: numba's parallel layer can abort the process when two threads call it. Squared
distances are compared as integers, whose minimum vectorises; non-negative floats sort as their bits do.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import patch

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from numba.np import linalg

# Before its first kernel, numba imports scipy.linalg (0.2 s) only to check that scipy is installed.
with patch.object(linalg, "ensure_blas", create=True):
    import_module("numba.np.arraymath")

_jit = partial(njit, nogil=True, fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")

_MAX_INT32 = np.int32(0x7FFFFFFF)


def compile_kernel(function: Callable) -> Any:
    try:
        return _jit(function, cache=True)
    except RuntimeError:  # numba has no writable cache directory, so each process recompiles
        return _jit(function)


@intrinsic
def _bitcast_int32(_typing: Any, _value: Any) -> Any:
    def emit_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.int32))

    return types.int32(types.float32), emit_code


@compile_kernel
def sample_farthest_indices(points: np.ndarray, count: int, skip_radius: float) -> np.ndarray:
    """Return `count` farthest-point indices of (N, 3) float32 `points`, from index 0, with ties to the lowest index."""
    xs, ys, zs = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    distances = np.full(len(points), _MAX_INT32, np.int32)
    if skip_radius > 0:
        for i in range(len(points)):
            if xs[i] * xs[i] + ys[i] * ys[i] + zs[i] * zs[i] <= skip_radius * skip_radius:
                distances[i] = -1
    indices = np.zeros(count, np.int64)
    for iteration in range(1, count):
        x, y, z = xs[indices[iteration - 1]], ys[indices[iteration - 1]], zs[indices[iteration - 1]]
        max_distance = np.int32(-1)
        for i in range(len(distances)):
            dx, dy, dz = xs[i] - x, ys[i] - y, zs[i] - z
            distances[i] = min(distances[i], _bitcast_int32(dx * dx + dy * dy + dz * dz))
            max_distance = max(max_distance, distances[i])
        index = np.int32(len(distances))
        for i in range(len(distances)):
            index = min(index, np.int32(i) if distances[i] == max_distance else _MAX_INT32)
        indices[iteration] = index
    return indices
