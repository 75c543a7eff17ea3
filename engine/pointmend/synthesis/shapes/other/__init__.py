"""Objects outside the named categories."""

from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler
from pointmend.synthesis.shapes.other.built import generate_assembly, generate_house, generate_stack
from pointmend.synthesis.shapes.other.household import (
    generate_crate,
    generate_screen,
    generate_vessel,
    generate_waste_bin,
)
from pointmend.synthesis.shapes.other.natural import generate_blob, generate_quadruped

# Each generator with its sampling weight.
_SUBTYPES = {
    "assembly": (generate_assembly, 5),
    "vessel": (generate_vessel, 3.7),
    "blob": (generate_blob, 2.5),
    "quadruped": (generate_quadruped, 1.2),
    "house": (generate_house, 1),
    "waste_bin": (generate_waste_bin, 0.9),
    "crate": (generate_crate, 0.9),
    "stack": (generate_stack, 0.6),
    "screen": (generate_screen, 0.3),
}


def generate_other(sampler: ParameterSampler) -> MeshBuilder:
    subtype = sampler.sample_weighted(**{name: weight for name, (_, weight) in _SUBTYPES.items()})
    return _SUBTYPES[subtype][0](sampler)
