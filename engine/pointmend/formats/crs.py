"""The units of a coordinate reference system (CRS), through pyproj."""

import json
import re
import struct
from dataclasses import replace
from typing import Any

from pointmend.errors import log_and_suppress
from pointmend.formats.raw_data import RawPointData
from pointmend.formats.units import DEGREES

# Before LAS 1.4 the CRS is stored as GeoTIFF keys. Not all convert to WKT, so they are preserved verbatim.
GEOTIFF_PREFIX, GEOTIFF_RECORDS = "GEOTIFF:", (34735, 34736, 34737)
_WKT_UNIT = re.compile(r'\bUNIT\s*\[\s*"[^"]*"\s*,\s*([.\d]+(?:[eE][-+]?\d+)?)')
_MODEL_TYPE_KEY, _GEOGRAPHIC_MODEL = 1024, 2
_CRS_AND_UNIT_KEYS = ((3072, 3076), (4096, 4099))  # horizontal, vertical


def apply_crs(raw: RawPointData, crs: str | None) -> RawPointData:
    """Return `raw` with `crs`, which is WKT or GeoTIFF keys, and with its units unless `raw` already has units."""
    if not crs or any(raw.units):
        return replace(raw, crs=crs or None)
    horizontal, vertical, *_ = [*(_parse_geotiff_units if crs.startswith(GEOTIFF_PREFIX) else _parse_units)(crs), None]
    notes = ("has a CRS that defines no known unit; give it with --units",) * (horizontal is None)
    units = horizontal, horizontal, horizontal and (vertical or horizontal)
    return replace(raw, crs=crs, units=units, notes=(*raw.notes, *notes))


def _parse_units(definition: str | int) -> list[float | None]:
    """Return metres per unit, horizontal then vertical, of a WKT string or EPSG code; None where unknown."""
    import pyproj

    with log_and_suppress(pyproj.exceptions.CRSError, IndexError):
        crs: Any = pyproj.CRS.from_epsg(definition) if isinstance(definition, int) else pyproj.CRS.from_wkt(definition)
        factors = [axis.unit_conversion_factor for axis in crs.axis_info]
        return [DEGREES if crs.is_geographic else factors[0], *factors[2:]]
    # LAS writers often omit required nodes, such as the vertical datum. The last UNIT of each part is that of its axes.
    parts = re.split(r"\bVERT_?CS\b", str(definition)) if "PROJCS" in str(definition) else [""]
    return [float(units[-1]) if (units := _WKT_UNIT.findall(part)) else None for part in parts]


def _parse_geotiff_units(crs: str) -> list[float | None]:
    """Return metres per horizontal and vertical unit. A unit key overrides the unit of the CRS's EPSG code."""
    from pyproj.database import get_units_map

    directory = bytes.fromhex(json.loads(crs.removeprefix(GEOTIFF_PREFIX)).get(str(GEOTIFF_RECORDS[0]), ""))
    keys = {key: value for key, tag_location, _, value in struct.iter_unpack("<4H", directory) if not tag_location}
    if keys.get(_MODEL_TYPE_KEY) == _GEOGRAPHIC_MODEL:
        return [DEGREES]
    factors = {int(unit.code): unit.conv_factor for unit in get_units_map("EPSG", "linear").values()}
    return [factors.get(keys.get(unit, 0)) or _parse_units(keys.get(code, 0))[0] for code, unit in _CRS_AND_UNIT_KEYS]
