"""Coordinate units: declared units, detection of geographic coordinates, and float32 quantisation."""

import re
import unicodedata
from dataclasses import replace

import numpy as np

from pointmend.formats.raw_data import FormatError, RawPointData
from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.cloud import Cloud, subsample_indices

DEGREES = 0.0  # sentinel value for metres per unit
DEGREES_MESSAGE = (
    "has longitude and latitude in degrees, which are no lengths; project it to metres first, such as to UTM"
)

_UNIT_NAMES = {
    1.0: "m metre metres meter meters",
    1e-1: "dm",
    1e-2: "cm centimetre centimetres centimeter centimeters",
    1e-3: "mm millimetre millimetres millimeter millimeters",
    1e-6: "um µm μm micron microns",
    1e3: "km",
    0.0254: "in inch inches",
    0.3048: "ft foot feet ift",
    1200 / 3937: "usft ftus sft ussurveyfoot ussurveyfeet",
    0.9144: "yd",
    DEGREES: "deg degree degrees ° dd",
}
METRES_PER_UNIT = {name: metres for metres, names in _UNIT_NAMES.items() for name in names.split()}


def parse_column_unit(name: str) -> float | None:
    """Return metres per unit from a column name such as `z [mm]`, `Easting (US ft)` or `x_m`."""
    name = unicodedata.normalize("NFKC", name)  # normalises full-width brackets
    match = re.search(r"[(\[]([^()\[\]]+)[)\]]\s*$|[\s_/.-]([^\s_/.-]+)\s*$|^[xyz](mm|cm|m)$", name, re.IGNORECASE)
    return METRES_PER_UNIT.get(re.sub(r"[\s_.-]", "", match[match.lastindex or 0]).lower()) if match else None


def unify_units(raw: RawPointData) -> RawPointData:
    """Return `raw` with y and z converted to the unit of x."""
    unit = raw.units[0]
    if DEGREES in raw.units:
        return replace(raw, units=(DEGREES,) * 3)
    if len(declared := set(raw.units) - {None}) == 1 and unit is None:
        note = "gives a unit for only some of x, y and z; all are taken to have the same"
        return replace(raw, notes=(*raw.notes, note))
    if unit is None and declared:
        raise FormatError("gives different units for y and z, and none for x")
    xyz, notes = list(raw.xyz), list(raw.notes)
    for column, axis_unit in enumerate(raw.units):
        if unit and axis_unit and abs(axis_unit / unit - 1) > 1e-9:
            xyz[column] = xyz[column] * np.float64(axis_unit / unit)
            notes.append(
                f"has {'xyz'[column]} in {_format_unit(axis_unit)} and x in {_format_unit(unit)}; all"
                f" are read in {_format_unit(unit)}"
            )
    scale = raw.units[2] / unit if raw.crs and unit and raw.units[2] else 1.0
    return replace(raw, xyz=xyz, notes=tuple(notes), height_scale=scale)


def is_geographic(cloud: Cloud, declared: float | None) -> bool:
    """Return whether x and y are degrees: by the `declared` unit, or because their extent is tiny relative to z's."""
    if declared:
        return False
    sample = cloud.points[subsample_indices(len(cloud), 2048)] + cloud.origin
    magnitudes, extents = np.abs(sample[:, :2]).max(axis=0), np.ptp(sample, axis=0)
    if magnitudes.max() > 360 or magnitudes.min() > 90:  # the declared CRS can be wrong
        return False
    horizontal_extent = extents[:2].max()
    return declared == DEGREES or bool(
        0 < horizontal_extent < 0.005 * extents[2] and magnitudes.max() > 100 * horizontal_extent
    )


def check_precision(sample: np.ndarray, dtype: np.dtype, unit: float | None) -> tuple[str, ...]:
    """Return a warning if float32 rounding, in this file or an earlier one, is significant for the (n, 3) `sample`."""
    steps, diagonal = np.spacing(np.abs(sample).max(axis=0).astype(np.float32)), compute_diagonal(sample)
    if (dtype.kind, dtype.itemsize) != ("f", 4) and not _is_float32_quantised(sample, steps):
        return ()
    if not diagonal or steps.max() < min(0.002 * diagonal, max(0.03, 1e-6 * diagonal)):
        return ()
    step = f"{steps.max():.3g}" + (f" {_format_unit(unit)}" if unit else "")
    cause = f"float32 is too coarse for coordinates this large: its {'xyz'[steps.argmax()]} has steps of {step}"
    return (f"{cause}; export it again with doubles, or shifted towards zero",)


def _is_float32_quantised(sample: np.ndarray, steps: np.ndarray) -> bool:
    """Return whether the (n, 3) `sample` holds float32 values, exactly or printed with three decimals.

    `steps` is the float32 spacing per axis.
    """
    errors = np.abs(sample - sample.astype(np.float32))
    if len(sample) <= 20 or not (sample % 1).any() or errors.max() > 6e-4:
        return False
    # Round numbers are also representable in float32, but do not use the least significant bit.
    coarse = steps > 0.004
    return not errors.any() or bool(
        (np.rint(sample[:, coarse] / steps[coarse]) % 2).any(axis=0)[steps[coarse] < 0.1].any()
    )


def check_aspect_ratio(sample: np.ndarray, unit: float | None) -> tuple[str, ...]:
    """Return a warning if `unit` is None and the aspect ratio of the (n, 3) `sample` suggests mixed units (mm
    and m)."""
    extents = np.ptp(sample, axis=0)
    shortest, median, longest = np.sort(extents)
    if (
        unit is not None
        or len(sample) < 50
        or not (longest > 300 * median > 0 or 300 * shortest < median < 30_000 * shortest)
    ):
        return ()
    return (f"spans {' × '.join(f'{extent:.3g}' for extent in extents)}; check that x, y and z have the same unit",)


def _format_unit(unit: float) -> str:
    names = (names.split()[0] for metres, names in _UNIT_NAMES.items() if abs(metres - unit) < 1e-7 * unit)
    return next(names, f"units of {unit:g} m")
