"""Beds, single and double, with the head towards -x."""

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler
from pointmend.synthesis.shapes import supports


def generate_bed(sampler: ParameterSampler) -> MeshBuilder:
    x, y = sampler(0.95, 1.06), sampler(0.45, 1)
    low = sampler.sample_choice(0.02, sampler(0.08, 0.3))
    thickness = sampler(0.08, 0.25)
    rim = sampler.sample_choice(0, 0.03, 0.07)
    top = low + thickness + sampler(0.12, 0.28)
    builder = supports.make_feet(sampler, x, y, low).add_box((-x, x + rim), (-y - rim, y + rim), (low, low + thickness))
    builder.add_box((-x, x), (-y, y), (low + thickness - 0.02, top), sampler(0.3, 0.8))
    for end, height, probability in ((-1, top + sampler(0.2, 0.8), 0.85), (1, top + sampler(-0.1, 0.3), 0.3)):
        if sampler.sample_bernoulli(probability):
            span = sorted((end * x, end * (x + rim + sampler(0.03, 0.08))))
            builder.add_box(span, (-y - rim, y + rim), (sampler.sample_choice(0, low), height))
    if sampler.sample_bernoulli(0.7):
        for centre_y in (0,) if y < 0.65 else (-y / 2, y / 2):
            builder.add_box(
                (0.03 - x, 0.45 - x), (centre_y - 0.3, centre_y + 0.3), (top - 0.03, top + sampler(0.1, 0.22)), 1
            )
    return builder
