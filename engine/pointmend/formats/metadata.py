"""Per-cloud metadata, stored as header comments or small arrays in formats without native fields for it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from textwrap import wrap
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from pointmend.formats.crs import apply_crs
from pointmend.formats.raw_data import RawPointData
from pointmend.geometry.cloud import Cloud, Mesh

METADATA_SIZES = {"sensor": 3, "metres_per_unit": 1, "ground": 4}  # value count by key
_MAX_COMMENT_LENGTH = 200  # common PLY libraries reject long header lines


def get_metadata(item: Cloud | Mesh) -> dict[str, np.ndarray]:
    numbers = {name: np.asarray(v, float) for name in METADATA_SIZES if (v := getattr(item, name, None)) is not None}
    return numbers | ({"crs": np.array(item.crs)} if item.crs else {})


def format_metadata_comments(metadata: Mapping[str, np.ndarray]) -> list[str]:
    """Return one comment per key. The CRS is percent-encoded, and continues over several comments."""
    lines = [[name, *map(repr, values.ravel().tolist())] for name, values in metadata.items() if name != "crs"]
    lines += [["crs", part] for part in wrap(quote(str(metadata.get("crs", "")), '[]",:'), _MAX_COMMENT_LENGTH)]
    return [" ".join(["pointmend", *tokens]) for tokens in lines]


def parse_metadata_comments(lines: Iterable[list[str]]) -> dict[str, Any]:
    """Return the metadata in tokenised header `lines`, such as `comment pointmend sensor 0 0 1.5`."""
    entries = [(tokens[2], tokens[3:]) for tokens in lines if tokens[1:2] == ["pointmend"] and tokens[3:]]
    return dict(entries) | {"crs": unquote("".join(values[0] for name, values in entries if name == "crs"))}


def apply_metadata(raw: RawPointData, metadata: Mapping[str, Any]) -> RawPointData:
    """Return `raw` with `metadata` applied. Values of the wrong length or with non-finite numbers are ignored."""
    provided = {
        name: np.asarray(metadata[name], float).ravel() for name in METADATA_SIZES if metadata.get(name) is not None
    }
    valid = {
        name: values
        for name, values in provided.items()
        if len(values) == METADATA_SIZES[name] and np.isfinite(values).all()
    }
    unit = float(valid.get("metres_per_unit", [0])[0])
    units = (unit,) * 3 if unit > 0 else raw.units
    raw = replace(raw, sensor=valid.get("sensor", raw.sensor), ground=valid.get("ground"), units=units)
    return apply_crs(raw, None if (crs := metadata.get("crs")) is None else str(crs))
