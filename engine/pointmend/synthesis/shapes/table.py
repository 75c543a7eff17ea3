"""Tables and desks."""

import numpy as np

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_superellipse
from pointmend.synthesis.shapes import supports


def generate_table(sampler: ParameterSampler) -> MeshBuilder:
    category = sampler.sample_weighted(dining=42, coffee=20, round=17, side=7, desk=14)
    x, height = sampler(0.28, 0.55), sampler(0.68, 0.8)
    y = x * sampler.sample_choice(1, sampler(1.2, 2), sampler(1.4, 2.2), sampler(1.6, 3))
    exponent = sampler.sample_choice(20, 20, 20, 20, 20, 20, 8, 2)
    if category == "coffee":
        x, y, height = x * 0.8, y * 0.8, sampler(0.28, 0.5)
    elif category == "round":
        x = y = sampler(0.25, 0.7)
        exponent, height = 2, sampler(0.45, 1)
    elif category == "side":
        x, y, height = sampler(0.16, 0.28), sampler(0.2, 0.65), sampler(0.5, 0.9)
    elif category == "desk":
        x, y, exponent = sampler(0.27, 0.42), sampler(0.5, 0.95), 20
    thickness = sampler.sample_choice(sampler(0.01, 0.03), sampler(0.02, 0.05), sampler(0.03, 0.09))
    top = make_superellipse(exponent, 24) * (x, y)
    builder = MeshBuilder().add_lathe([(1, height), (1, height + thickness)], section=top)
    if category == "desk":
        return builder.add_part(_make_desk(sampler, x, y, height))
    corner_scale = {2: 0.72, 8: 0.92}.get(exponent, 1)
    inset = sampler.sample_choice(0, sampler(0, 0.06), sampler(0.02, 0.12))
    x, y = max(x * corner_scale - inset, x / 2), max(y * corner_scale - inset * sampler.sample_choice(1, 1, 2.5), y / 2)
    style = sampler.sample_weighted(legs=62, trestle=9, sled=6, cross=4, panels=7, pedestal=5, twin=4, block=3)
    if (category == "round" and sampler.sample_bernoulli(0.65)) or (y < 1.1 * x and sampler.sample_bernoulli(0.2)):
        style = sampler.sample_weighted(pedestal=5, star=4, tripod=1.5)
    if style == "legs":
        builder.add_part(supports.make_legs(sampler, x, y, height, sampler(0.012, 0.045)))
    elif style == "pedestal":
        builder.add_part(supports.make_pedestal(sampler, x * sampler(0.55, 1), height))
    elif style == "twin":
        builder.add_mirrored(
            MeshBuilder().add_part(
                supports.make_pedestal(sampler, x * sampler(0.5, 0.8), height), origin=(0, y * 0.6, 0)
            )
        )
    elif style == "star":
        builder.add_part(
            supports.make_star_base(
                sampler, x * sampler(0.7, 1.2), height, sampler.sample_choice(3, 4, 4), castors=False
            )
        )
    elif style == "tripod":
        builder.add_radial(
            MeshBuilder().add_tube([(x * sampler(-0.8, 1), 0, height), (x * 1.2, 0, 0)], sampler(0.01, 0.03)), 3
        )
    elif style == "panels":
        builder.add_part(supports.make_side_panels(sampler, x * sampler(0.6, 1), y, height))
    elif style == "block":
        fraction = sampler(0.4, 0.95)
        builder.add_box((-x * fraction, x * fraction), (-y * fraction, y * fraction), (0, height))
    else:
        builder.add_part(supports.make_side_frames(sampler, x, y, height, sampler(0.012, 0.04), style))
    if style in ("legs", "panels", "sled") and sampler.sample_bernoulli(
        0.35 if category in ("coffee", "side") else 0.06
    ):
        shelf_z = height * sampler(0.15, 0.6)
        builder.add_box((-x, x), (-y, y), (shelf_z, shelf_z + 0.02))
    if category == "side" and style == "legs" and sampler.sample_bernoulli(0.5):
        builder.add_box((-x, x), (-y, y), (height - sampler(0.1, 0.2), height))
    return builder


def _make_desk(sampler: ParameterSampler, x: float, y: float, height: float) -> MeshBuilder:
    builder = (
        supports.make_side_panels(sampler, x, y, height)
        if sampler.sample_bernoulli(0.6)
        else supports.make_legs(sampler, x, y, height, 0.022)
    )
    drawers = MeshBuilder().add_box(
        (-x, x), (y - sampler(0.3, 0.45), y), (sampler.sample_choice(0.02, sampler(0.05, 0.5)), height)
    )
    for flip in sampler.sample_choice((), (1,), (1,), (1, -1)):
        builder.add_part(drawers, np.diag([1.0, flip, 1]))
    if sampler.sample_bernoulli(0.55):
        builder.add_box((-x, 0.02 - x), (-y, y), (height * sampler(0, 0.65), height))
    if sampler.sample_bernoulli(0.15):
        end_x, width = x + sampler(0.5, 1), sampler(0.4, 0.6)
        builder.add_box((x, end_x), (-y, width - y), (height, height + 0.03)).add_box(
            (end_x - 0.03, end_x), (-y, width - y), (0, height)
        )
    return builder
