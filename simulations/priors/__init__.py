"""Priors, one kind a file, and the independent priors of several parameters together."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors.protocol import Prior
from cmbforge.simulations.priors.uniform import Uniform

__all__ = ["Parameters", "Prior", "Priors", "as_prior"]

Parameters = Mapping[str, Array]
"""The value of each named parameter for a batch of skies, `(sample,)`."""


class Priors(Mapping[str, Prior]):
    """Independent priors by name. The last axis of an array of points follows their order.

    Args:
        priors: For each parameter a `Prior`, or `(low, high)` for a uniform one.
    """

    def __init__(self, priors: Mapping[str, Prior | Sequence[float]] = {}) -> None:
        self._priors = {name: as_prior(prior) for name, prior in priors.items()}

    def __getitem__(self, name: str) -> Prior:
        return self._priors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._priors)

    def __len__(self) -> int:
        return len(self._priors)

    def __or__(self, other: Priors) -> Priors:
        return Priors({**self, **other})

    def __repr__(self) -> str:
        return f"Priors({self._priors!r})"

    @property
    def names(self) -> list[str]:
        """In the order of the columns."""
        return list(self)

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """Each parameter's lowest and highest value."""
        return {name: prior.bounds for name, prior in self.items()}

    @property
    def low(self) -> Array:
        """The lowest values, `(parameter,)`."""
        return np.array([low for low, _ in self.bounds.values()], dtype=float)

    @property
    def high(self) -> Array:
        """The highest values, `(parameter,)`."""
        return np.array([high for _, high in self.bounds.values()], dtype=float)

    @property
    def centre(self) -> Array:
        """The medians, `(parameter,)`."""
        return np.array([prior.centre for prior in self.values()], dtype=float)

    @property
    def sigma(self) -> Array:
        """The standard deviations, `(parameter,)`."""
        return np.array([prior.sigma for prior in self.values()], dtype=float)

    def draw(self, count: int, *, rng: np.random.Generator) -> Array:
        """Draws from the priors, `(count, parameter)`."""
        return self.quantile(rng.random((count, len(self))))

    def quantile(self, shares: Array) -> Array:
        """From points of the unit cube to the parameters, `(..., parameter)`."""
        points = np.empty(shares.shape)
        for column, prior in enumerate(self.values()):
            points[..., column] = prior.quantile(shares[..., column])
        return points

    def log_density(self, points: Array) -> Array:
        """From `(..., parameter)` to the logarithm of the joint density, `(...)`."""
        each = (prior.log_density(points[..., n]) for n, prior in enumerate(self.values()))
        return sum(each, np.zeros(points.shape[:-1]))

    def named(self, values: Array) -> dict[str, Array]:
        """The columns of `values`, `(sample, parameter)`, by name."""
        return dict(zip(self, values.T, strict=True))


def as_prior(prior: Prior | Sequence[float]) -> Prior:
    """`prior` itself, or the uniform one on `(low, high)`."""
    return prior if isinstance(prior, Prior) else Uniform(*prior)
