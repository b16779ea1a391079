"""Sky models, one a file. A model turns parameter values into the signal of that many skies.

Any class with the method of `Sky` will do. It may say more of itself by the attributes of
`SkyTraits`, and by the methods of the other protocols here.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Literal, Protocol, Self, runtime_checkable

import numpy as np

from cmbforge.simulations.conventions import Array, Split
from cmbforge.simulations.harmonics import draw_coefficients
from cmbforge.simulations.priors import Parameters

Invariance = Literal["none", "rotations", "rotations and reflections"]
"""What leaves the distribution of a model's skies, and their labels, unchanged."""


@dataclass(frozen=True)
class SkyTraits:
    """What a sky model says of itself, each as a class attribute of that name."""

    invariance: Invariance = "none"
    """Its symmetries, by which training may turn and mirror its maps."""
    is_linear: bool = False
    """Whether it is linear in its estimated parameters, and gives `Signal.response`."""
    has_classes: bool = False
    """Whether its one parameter is a label, so that it is a `LabelledSky`."""
    is_gaussian: bool = True
    """Whether its spectra, if it `HasSpectra`, describe it in full."""
    has_dipole: bool = True
    """Whether it may have a monopole and a dipole, which the CMB's own skies do not."""

    @classmethod
    def of(cls, sky: object) -> Self:
        """Of a model or its class. What that does not say has its default."""
        return cls(**{f.name: getattr(sky, f.name, f.default) for f in fields(cls)})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Signal:
    """A batch of skies before any instrument has seen them."""

    coefficients: Array
    """In µK, `(sample, field, mode)`."""
    response: Array | None = None
    """For skies linear in their parameters, such as f_NL: the derivatives with respect to the
    estimated ones, `(sample, parameter, field, mode)`. With one parameter that axis is left out.

    With it, training sees each stored sky at fresh values of the parameters every time.
    """


@runtime_checkable
class Sky(Protocol):
    """What every sky model with continuous parameters gives."""

    def draw(self, parameters: Parameters, ids: Array, *, rng: np.random.Generator) -> Signal:
        """One sky for each set of values.

        Args:
            parameters: Each parameter and nuisance of the sky by name, `(sample,)`.
            ids: The skies' numbers, from 0 over all splits, `(sample,)`.
            rng: The source of all its random numbers.
        """


@runtime_checkable
class HasSpectra(Protocol):
    """A sky with known spectra. If it `is_gaussian`, they give its exact likelihood."""

    def spectra(self, parameters: Parameters) -> Array:
        """C_ℓ in µK² between the harmonic fields, `(sample, lmax + 1, field, field)`."""


class GaussianSky(ABC):
    """A base for a `Sky` that `HasSpectra`. A subclass gives `spectra` alone."""

    @abstractmethod
    def spectra(self, parameters: Parameters) -> Array:
        """The spectra at each set of values.

        Args:
            parameters: Each parameter and nuisance of the sky by name, `(sample,)`.

        Returns:
            C_ℓ in µK² between the harmonic fields, `(sample, lmax + 1, field, field)`.
        """

    def draw(self, parameters: Parameters, ids: Array, *, rng: np.random.Generator) -> Signal:
        """Gaussian skies with those spectra."""
        return Signal(draw_coefficients(self.spectra(parameters), rng=rng))


@runtime_checkable
class LabelledSky(Protocol):
    """A finite set of things, each with a class, that are made in pixels and take no beam."""

    def draw_labelled(
        self, split: Split, samples: Array, *, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """For these sample numbers of a split: maps `(sample, field, cell)`, labels and ids.

        The id of each map's original, `(sample,)`, must be in no other split.
        """
