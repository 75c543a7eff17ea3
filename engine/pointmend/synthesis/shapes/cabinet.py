"""Cabinets: wardrobes, dressers, nightstands, sideboards and bookcases, with their interiors."""

from itertools import pairwise

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler
from pointmend.synthesis.shapes import supports

# Ranges of depth, width and height.
_SUBTYPES = {
    "wardrobe": ((0.42, 0.68), (0.55, 1.9), (1.6, 2.3)),
    "dresser": ((0.38, 0.56), (0.7, 1.7), (0.65, 1.05)),
    "chest": ((0.38, 0.6), (0.4, 1.0), (0.75, 1.45)),
    "nightstand": ((0.32, 0.52), (0.38, 0.7), (0.42, 0.75)),
    "sideboard": ((0.35, 0.62), (1.0, 2.3), (0.4, 0.92)),
    "bookcase": ((0.24, 0.42), (0.5, 1.5), (0.8, 2.1)),
}


def generate_cabinet(sampler: ParameterSampler) -> MeshBuilder:
    category = sampler.sample_weighted(wardrobe=2, dresser=2.2, chest=2, nightstand=2.2, sideboard=1.3, bookcase=1)
    depth, width, height = (sampler(*bounds) for bounds in _SUBTYPES[category])
    x, y = depth / 2, width / 2
    base_z = sampler.sample_choice(0, 0, sampler(0.03, 0.1), sampler(0.06, 0.2))
    if category == "nightstand" and sampler.sample_bernoulli(0.3):
        base_z = height * sampler(0.3, 0.72)
    open_fraction = {"bookcase": 0.9, "nightstand": 0.25, "sideboard": 0.3}.get(category, 0.04)
    builder = _make_carcass(sampler, x, y, base_z, height, open_fraction, is_wardrobe=category == "wardrobe")
    if base_z > 0.2:
        builder.add_part(supports.make_legs(sampler, x, y, base_z, sampler(0.012, 0.025)))
        if sampler.sample_bernoulli(0.4):
            builder.add_box((-x, x), (-y, y), (base_z * 0.3, base_z * 0.3 + 0.02))
    elif base_z and sampler.sample_bernoulli(0.65):
        builder.add_part(supports.make_feet(sampler, x, y, base_z))
    elif base_z:
        rim = sampler(-0.04, 0.02)
        builder.add_box((-x, x + rim), (-y - rim, y + rim), (0, base_z))
    if sampler.sample_bernoulli(0.5):
        lip = sampler(0.005, 0.035)
        builder.add_box((-x, x + lip), (-y - lip, y + lip), (height, height + sampler(0.015, 0.045)))
    if category in ("dresser", "sideboard") and sampler.sample_bernoulli(0.18):
        if sampler.sample_bernoulli(0.5):
            half_width = y * sampler(0.5, 0.95)
            builder.add_box((-x, 0.04 - x), (-half_width, half_width), (height, height + sampler(0.5, 1)))
        else:
            upper = x * sampler(0.5, 0.8)
            builder.add_part(
                _make_carcass(sampler, upper, y, height, height + sampler(0.7, 1.2), 0.6, False),
                origin=(upper - x, 0, 0),
            )
    return builder


def _make_carcass(
    sampler: ParameterSampler, x: float, y: float, low: float, high: float, open_fraction: float, is_wardrobe: bool
) -> MeshBuilder:
    thickness = sampler(0.012, 0.03)
    builder = MeshBuilder().add_mirrored(MeshBuilder().add_box((-x, x), (y - thickness, y), (low, high)))
    builder.add_box((-x, thickness - x), (-y, y), (low, high))
    builder.add_box((-x, x), (-y, y), (low, low + thickness)).add_box((-x, x), (-y, y), (high - thickness, high))
    columns = np.linspace(-y, y, max(1, round(2 * y / sampler(0.45, 1))) + 1)
    rows = np.linspace(
        low, high, max(1, round((high - low) / (sampler(0.4, 1.5) if is_wardrobe else sampler(0.18, 0.4)))) + 1
    )
    open_rows = [sampler.sample_bernoulli(open_fraction) for _ in rows[1:]]
    interior = (
        "shelves"
        if any(open_rows)
        else sampler.sample_weighted(hollow=4.5, shelves=3.5, drawers=0 if is_wardrobe else 2)
    )
    if interior == "shelves":
        for z in rows[1:-1]:
            builder.add_box((-x, x), (-y, y), (z - thickness / 2, z + thickness / 2))
        for divider_y in columns[1:-1]:
            builder.add_box((-x, x), (divider_y - thickness / 2, divider_y + thickness / 2), (low, high))
    seam = 0.001 * np.linalg.norm([2 * x, 2 * y, high - low])
    overlay, handle = sampler.sample_choice(0, thickness), sampler.sample_choice(0, 0.015, sampler(0.03, 0.08))
    for (bottom, top), is_open in zip(pairwise(rows), open_rows, strict=True):
        for left, right in pairwise(columns) if not is_open else ():
            builder.add_box(
                (x - thickness + overlay, x + overlay), (left + seam, right - seam), (bottom + seam, top - seam)
            )
            if handle:
                centre_y, z = (left + right) / 2, (bottom + top) / 2
                builder.add_box(
                    (x, x + overlay + 0.025), (centre_y - handle, centre_y + handle), (z - 0.012, z + 0.012)
                )
            if interior == "drawers":
                builder.add_box(
                    (thickness - x, x),
                    (left + thickness, right - thickness),
                    (bottom + thickness, bottom + 1.5 * thickness),
                )
                for wall in (left + thickness, right - 1.5 * thickness):
                    builder.add_box(
                        (thickness - x, x), (wall, wall + thickness / 2), (bottom + thickness, top - 2 * thickness)
                    )
    return builder
