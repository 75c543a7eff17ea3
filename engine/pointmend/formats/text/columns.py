"""Mapping of column names to roles: coordinates, colours, normals and intensity."""

import itertools
import re
from collections.abc import Container, Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from pointmend.formats.raw_data import FormatError, RawPointData
from pointmend.formats.units import METRES_PER_UNIT, parse_column_unit
from pointmend.geometry.cloud import subsample_indices

XYZ, RGB, NORMAL = ("x", "y", "z"), ("red", "green", "blue"), ("nx", "ny", "nz")
ROLES = (*XYZ, *RGB, *NORMAL, "intensity")
RGB_16_BIT = tuple(f"{name}_16bit" for name in RGB)  # fields that preserve colours beyond the 8 bits of `Cloud.colors`

# Earlier aliases take precedence, so a table with both Z and Height uses Z.
_ROLE_ALIASES = {
    "x": "x easting east eastings posx positionx pointx points0 px xcoord coordx xcoordinate cartesianx xm xcm xmm"
    " x1 pointsmxyz0 e",
    "y": "y northing north northings posy positiony pointy points1 py ycoord coordy ycoordinate cartesiany ym ycm ymm"
    " y1 pointsmxyz1 n",
    "z": "z elevation height elev altitude alt posz positionz pointz points2 pz zcoord coordz zcoordinate cartesianz "
    "zm zcm zmm z1 pointsmxyz2 level h",
    "red": "red r diffusered colorred rf",
    "green": "green g diffusegreen colorgreen gf",
    "blue": "blue b diffuseblue colorblue bf",
    "nx": "nx normalx",
    "ny": "ny normaly",
    "nz": "nz normalz",
    "intensity": "intensity scalarintensity reflectance reflectivity remission i",
}
_IGNORED_FIELDS = ("", "alpha", "rgb", "rgba")  # padding and colour components
UNIT_PATTERN = re.compile(r"\s*[(\[][^()\[\]]{0,40}[)\]]")


def normalise_column_name(name: str) -> str:
    """Strip case, punctuation and unit from `name`: `Normal_X [m]` gives `normalx`, and `Easting_ft` gives
    `easting`."""
    tokens = re.findall(r"[^\W_]+", UNIT_PATTERN.sub("", name).lower())
    return "".join(tokens[:-1] if tokens[1:] and tokens[-1] in METRES_PER_UNIT else tokens)


def infer_roles_from_names(names: Iterable[str]) -> list[str]:
    """Return the role of each of `names`, or "" for a column without one."""
    normalised = [normalise_column_name(name) for name in names]
    roles = [""] * len(normalised)
    for role, aliases in _ROLE_ALIASES.items():
        if alias := next((name for name in aliases.split() if name in normalised), None):
            roles[normalised.index(alias)] = role
    return roles


def build_raw_data(roles: Sequence[str], columns: Sequence[np.ndarray], names: Sequence[str] = ()) -> RawPointData:
    """Assemble `columns` by their `roles`. Named columns without a role become fields."""
    by_role = dict(zip(roles, columns, strict=True))

    def get_triple(group: Sequence[str]) -> list[np.ndarray] | None:
        return [by_role[role] for role in group] if by_role.keys() >= set(group) else None

    if (xyz := get_triple(XYZ)) is None:
        raise FormatError("has no x, y and z")
    used = {"intensity", *(role for group in (XYZ, RGB, NORMAL) if get_triple(group) for role in group)}
    extra_columns = {
        name: values for name, role, values in zip(names, roles, columns, strict=False) if role not in used
    }
    units = tuple(parse_column_unit(names[roles.index(axis)]) if names else None for axis in XYZ)
    return RawPointData(
        xyz,
        get_triple(RGB),
        get_triple(NORMAL),
        by_role.get("intensity"),
        units=units,
        fields=sanitise_fields(extra_columns),
    )


def parse_named_columns(columns: dict[str, np.ndarray]) -> RawPointData:
    return build_raw_data(infer_roles_from_names(columns), list(columns.values()), list(columns))


def sanitise_fields(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the numeric `columns`, in order, with unique names that are valid in every output format."""
    fields: dict[str, np.ndarray] = {}
    for name, values in columns.items():
        if name.strip("_ ").lower() not in _IGNORED_FIELDS and values.ndim == 1 and values.dtype.kind in "biuf":
            fields[make_field_name(name, fields)] = values
    return fields


def make_field_name(name: str, used_names: Container[str]) -> str:
    """Return `name` as at most 32 ASCII word characters, with a numeric suffix if it is among `used_names`."""
    base = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:32] or "field"
    candidates = (f"{base[:27]}_{number}" if number > 1 else base for number in itertools.count(1))
    return next(candidate for candidate in candidates if candidate not in used_names)


def downcast_to_integer(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return `values` as `dtype` if that is an integer type and the cast is lossless; otherwise unchanged."""
    cast = values.astype(dtype)
    return cast if cast.dtype.kind != "f" and np.array_equal(cast, values) else values


def to_records(columns: dict[str, np.ndarray]) -> np.ndarray:
    return np.rec.fromarrays(list(columns.values()), [(name, values.dtype) for name, values in columns.items()])


def find_color_maximum(colors: Sequence[np.ndarray]) -> int:
    """Return the value of full brightness in three channels: 1, 255 or 65,535. Floats may overshoot it."""
    if colors[0].dtype in (np.uint8, np.uint16):
        return 255 if max(channel.max() for channel in colors) <= 255 else 65535
    sample = np.concatenate([channel[subsample_indices(len(channel), 20_000)] for channel in colors])
    brightest = np.quantile(positive, 0.99, method="higher") if len(positive := sample[sample > 0]) else 255
    return 1 if brightest < 2 else 255 if brightest < 2 * 255 else 65535


def convert_colors(colors: Sequence[np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return three channels as (N, 3) uint8, and the `RGB_16_BIT` fields if that conversion loses bits."""
    converted, maximum = np.empty((len(colors[0]), 3), np.uint8), find_color_maximum(colors)
    for index, channel in enumerate(colors):
        if channel.dtype in (np.uint8, np.uint16):
            converted[:, index] = channel >> 8 if maximum > 255 else channel
        else:
            converted[:, index] = np.fmin(np.fmax(channel * (255 / maximum), 0), 255) + 0.5
    if maximum <= 255 or all((converted[:, n] * np.uint16(257) == channel).all() for n, channel in enumerate(colors)):
        return converted, {}
    return converted, {name: c.clip(0, maximum).astype(np.uint16) for name, c in zip(RGB_16_BIT, colors, strict=True)}
