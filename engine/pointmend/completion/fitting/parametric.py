"""A procedural shape with the random samples that generated it, exposed as editable parameters."""

import random
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pointmend.completion.fitting.families import FAMILIES
from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.cloud import Mesh
from pointmend.synthesis.primitives import ParameterSampler

# The calling function, line number and occurrence count. Unlike an index in the sequence of samples, it is stable when
# an earlier choice adds or removes parts.
CallSite = tuple[str, int, int]
_FINITE_DIFFERENCE = 0.02
_MAX_DERIVATIVE = 3.0  # vertex displacement over a parameter's range, in diagonals; more is a discontinuity


class _RecordingSampler(ParameterSampler):
    """A sampler that records each uniform sample by call site, taking it from `overrides` or else from `seed`."""

    def __init__(self, seed: int, overrides: Mapping[CallSite, float]) -> None:
        super().__init__(seed)
        self._overrides = overrides
        self.parameters: dict[CallSite, float] = {}
        self.choice_weights: dict[CallSite, Sequence[float]] = {}  # option weights of the discrete parameters

    def _sample_value(self, choice_weights: Sequence[float] | None = None) -> float:
        caller = sys._getframe(2)
        site = caller.f_code.co_name, caller.f_lineno, 0
        while site in self.parameters:
            site = site[0], site[1], site[2] + 1
        value = self.parameters[site] = self._overrides.get(site, self.random())
        if choice_weights is not None:
            self.choice_weights[site] = choice_weights
            value *= sum(choice_weights)
            for index, weight in enumerate(choice_weights):
                if (value := value - weight) < 0:
                    return index
            return len(choice_weights) - 1
        return value

    def __call__(self, low: float, high: float) -> float:
        return low + (high - low) * self._sample_value()

    def sample_bernoulli(self, probability: float) -> bool:
        return self._sample_value((probability, 1 - probability)) == 0

    def sample_choice[Option](self, *options: Option) -> Option:
        return options[int(self._sample_value([1] * len(options)))]

    def sample_weighted(self, **weights: float) -> str:
        return list(weights)[int(self._sample_value(list(weights.values())))]

    def randint(self, a: int, b: int) -> int:
        return a + int(self._sample_value([1] * (b - a + 1)))


@dataclass(frozen=True, eq=False)
class ParametricShape:
    """A z-up mesh and its generator's parameters, which are empty for a mesh from a file."""

    name: str  # its family, or its file's name
    mesh: Mesh
    parameters: Mapping[CallSite, float] = field(default_factory=dict)
    choice_weights: Mapping[CallSite, Sequence[float]] = field(default_factory=dict)

    @classmethod
    def from_family(
        cls, family: str, seed: int, overrides: Mapping[CallSite, float] | None = None
    ) -> "ParametricShape":
        sampler = _RecordingSampler(seed, overrides or {})
        return cls(family, FAMILIES[family].generator(sampler).to_mesh(), sampler.parameters, sampler.choice_weights)

    def with_parameters(self, parameters: Mapping[CallSite, float], seed: int = 0) -> "ParametricShape":
        """Regenerate the shape with `parameters` overridden. Newly required parameters are sampled from `seed`."""
        return self.from_family(self.name, seed, {**self.parameters, **parameters}) if parameters else self

    def compute_derivatives(self) -> tuple[list[CallSite], np.ndarray]:
        """Return the K continuous parameters and the (V, 3, K) finite-difference derivatives of the vertices."""
        vertices, sites, derivatives = self.mesh.vertices, [], []
        diagonal = compute_diagonal(vertices)
        for site, value in self.parameters.items():
            if site not in self.choice_weights:
                delta = _FINITE_DIFFERENCE if value < 0.5 else -_FINITE_DIFFERENCE
                perturbed = self.with_parameters({site: value + delta}).mesh.vertices
                if (
                    perturbed.shape == vertices.shape
                    and 0.004 < np.abs(perturbed - vertices).max() / _FINITE_DIFFERENCE / diagonal < _MAX_DERIVATIVE
                ):
                    sites.append(site)
                    derivatives.append((perturbed - vertices) / delta)
        return sites, np.stack(derivatives, axis=-1) if derivatives else np.zeros((len(vertices), 3, 0), np.float32)

    def list_alternatives(self, rng: random.Random) -> list[tuple[CallSite, float]]:
        """Return a (site, value) pair for each unselected option, in a random order that favours probable options."""
        alternatives = []
        for site, choice_weights in self.choice_weights.items():
            low = 0.0
            for weight in (value / sum(choice_weights) for value in choice_weights):
                if weight and not low <= self.parameters[site] < low + weight:
                    alternatives.append((rng.expovariate(weight**0.5), site, low + weight / 2))
                low += weight
        return [(site, value) for _, site, value in sorted(alternatives)]
