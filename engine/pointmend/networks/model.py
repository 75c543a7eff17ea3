"""A network with its input frame, padding, categories and adaptation state."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch

from pointmend.networks.adaptation_state import AdaptationState
from pointmend.networks.base import Network
from pointmend.networks.categories import SizePrior, list_spellings, resolve_category

# scan: z up, centred and scaled by the partial scan's box, so no alignment is needed
# canonical: y up, facing +x, the complete shape's box centred with a diagonal of 1
# sphere: as canonical, but with the complete shape's centroid at the origin and its farthest point at 1
FrameType = Literal["scan", "canonical", "sphere"]
Padding = Literal["repeat", "zeros"]


@dataclass(eq=False)
class Model:
    network: Network
    frame: FrameType = "canonical"
    padding: Padding = "repeat"
    categories: tuple[str, ...] = ()  # those that the network can be conditioned on
    name: str = "unnamed"  # the name or path that it was loaded from
    # By category ("" for none), in the units of the scans that the model was adapted to.
    size_priors: dict[str, SizePrior] = field(default_factory=dict)
    measured: AdaptationState = field(default_factory=AdaptationState)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def get_category_index(self, category: str | None) -> int:
        """Return the index of `category` in `categories`, ignoring case, plurals and synonyms, or -1."""
        names = [name.casefold() for name in self.categories]
        return next(
            (names.index(name) for name in (*list_spellings(category), resolve_category(category)) if name in names), -1
        )

    def get_size_prior(self, category: str | None) -> SizePrior | None:
        index = self.get_category_index(category)
        synonym_priors = (
            size for name, size in self.size_priors.items() if 0 <= index == self.get_category_index(name)
        )
        return self.size_priors.get(category or "") or next(synonym_priors, None)

    def copy(self) -> "Model":
        return copy.deepcopy(self)

    def with_categories(self, categories: Sequence[str]) -> "Model":
        """Return a copy with `categories` added, if the network supports category conditioning."""
        model = self.copy()
        new = tuple(category for category in categories if self.get_category_index(category) < 0)
        # Appended names would not line up with the network's rows if its existing categories have no names.
        is_named = getattr(self.network.config, "categories", len(self.categories)) == len(self.categories)
        if new and is_named and model.network.add_categories(len(new)):
            model.categories += new
        return model
