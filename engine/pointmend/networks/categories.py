"""Category synonyms and default size priors."""

import re
from typing import NamedTuple


class SizePrior(NamedTuple):
    """A log-normal distribution of a category's bounding-box diagonal."""

    diagonal: float
    spread: float  # standard deviation of the diagonal's logarithm


# Synonyms of each built-in category, including the class names of KITTI, nuScenes, ScanNet and ModelNet.
_SYNONYMS = {
    "bathtub": "bath tub",
    "bed": "cot",
    "building": "house",
    "cabinet": "cupboard wardrobe dresser nightstand bookshelf bookshelves bookcase shelf shelves refrigerator fridge "
    "counter kitchencabinet filecabinet tvstand",
    "car": "van vehicle automobile suv",
    "chair": "armchair stool officechair",
    "cycle": "cyclist bicycle bike bicyclist motorcycle motorbike motorcyclist scooter rider",
    "lamp": "floorlamp tablelamp",
    "other": "misc otherfurniture",
    "person": "pedestrian people human personsitting",
    "plane": "airplane aeroplane aircraft",
    "sofa": "couch couches settee",
    "table": "desk coffeetable diningtable endtable",
    "toilet": "wc",
    "truck": "lorry lorries bus buses tram trailer",
    "watercraft": "boat ship vessel",
}
_CATEGORY_BY_NAME = {name: category for category, names in _SYNONYMS.items() for name in (category, *names.split())}
# (diagonal in metres, spread), from typical dimensions. A synonym with no entry uses its category's.
_SIZES = {
    "bathtub": (1.9, 0.15),
    "bed": (2.7, 0.15),
    "building": (25.0, 0.6),
    "cabinet": (1.7, 0.45),
    "car": (4.85, 0.13),
    "van": (5.7, 0.15),
    "chair": (1.2, 0.17),
    "stool": (0.85, 0.3),
    "cycle": (2.4, 0.13),
    "lamp": (0.9, 0.6),
    "person": (1.95, 0.1),
    "personsitting": (1.6, 0.12),
    "plane": (25.0, 0.8),
    "sofa": (2.3, 0.22),
    "table": (1.65, 0.35),
    "toilet": (1.1, 0.12),
    "truck": (9.5, 0.3),
    "tram": (17.0, 0.4),
    "watercraft": (9.0, 0.8),
}


def list_spellings(category: str | None) -> tuple[str, str]:
    """Return `category` in lower case, with and without a plural "s"."""
    name = (category or "").casefold()
    return name, name.removesuffix("s")


def _find_known_name(category: str | None) -> str | None:
    return next(
        (name for name in list_spellings(re.sub(r"[\s_-]", "", category or "")) if name in _CATEGORY_BY_NAME), None
    )


def resolve_category(category: str | None) -> str | None:
    """Return the built-in category for which `category` is a synonym, or None."""
    return _CATEGORY_BY_NAME.get(_find_known_name(category) or "")


def get_metric_size_prior(category: str | None) -> SizePrior | None:
    size = _SIZES.get(_find_known_name(category) or "") or _SIZES.get(resolve_category(category) or "")
    return None if size is None else SizePrior(*size)
