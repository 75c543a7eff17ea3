"""Rebuild the seeds and descriptors that initialise model fitting. Run it after any change to a shape generator.

python packaging/make_catalogue.py
"""

import numpy as np

from pointmend.completion.fitting.catalogue import CATALOGUE_PATH, compute_descriptors
from pointmend.completion.fitting.families import FAMILIES
from pointmend.completion.fitting.parametric import ParametricShape


def main():
    arrays = {}
    for name, family in FAMILIES.items():
        seeds = np.arange(family.catalogue_size, dtype=np.int32)
        extents, cells = compute_descriptors(ParametricShape.from_family(name, int(seed)).mesh for seed in seeds)
        arrays |= {f"{name}/seeds": seeds, f"{name}/sides": extents, f"{name}/cells": cells}
    np.savez_compressed(CATALOGUE_PATH, **arrays)
    print(f"Wrote {CATALOGUE_PATH.stat().st_size / 1e6:.1f} MB to {CATALOGUE_PATH}")


if __name__ == "__main__":
    main()
