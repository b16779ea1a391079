"""The CMB with primordial non-Gaussianity: a = a^G + Σ f_NL a^NG, a term for each shape."""

from dataclasses import dataclass, field
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.lensing.lens import Lens
from cmbforge.simulations.nongaussian.generator import draw_local_pairs
from cmbforge.simulations.nongaussian.protocol import BispectrumTables
from cmbforge.simulations.priors import Parameters
from cmbforge.simulations.samples import moved, without_lone_axis
from cmbforge.simulations.skies import Signal


@runtime_checkable
class HasBispectrum(Protocol):
    """A sky whose parameters scale primordial bispectra: it has KSW and a Fisher bound."""

    def bispectrum(self) -> BispectrumTables:
        """The spectra, and the bispectra at amplitudes of 1, the estimated ones first."""


def lens_of(sky: HasBispectrum) -> Lens | None:
    """What lenses its skies map by map, which a sky says by an attribute `lens`."""
    return getattr(sky, "lens", None)


def estimates_amplitudes(sky: object, parameters: list[str]) -> bool:
    """Whether a sky `HasBispectrum`, and these estimated parameters are its first amplitudes."""
    return (
        isinstance(sky, HasBispectrum) and sky.bispectrum().names[: len(parameters)] == parameters
    )


@dataclass(frozen=True)
class FnlSky:
    """Skies whose parameters are the amplitudes that the tables name."""

    invariance: ClassVar = "rotations and reflections"
    is_linear: ClassVar = True
    has_dipole: ClassVar = False

    tables: BispectrumTables
    estimated: int | None = field(default=None, kw_only=True)
    """How many of the first amplitudes are estimated, if the others are nuisances."""
    lens: Lens | None = field(default=None, kw_only=True)
    """If there is one, a^G and each a^NG of a sky go through the same potential."""

    def bispectrum(self) -> BispectrumTables:
        """As `HasBispectrum.bispectrum`."""
        return self.tables

    def pairs(self, ids: Array, *, rng: np.random.Generator) -> tuple[Array, Array]:
        """a^G and the local a^NG of those skies in µK, each `(sample, field, mode)`."""
        return draw_local_pairs(self.tables.local, len(ids), rng=rng)

    def draw(self, parameters: Parameters, ids: Array, *, rng: np.random.Generator) -> Signal:
        """The skies at their amplitudes, with the a^NG of the estimated ones as the response."""
        gaussian, local = self.pairs(ids, rng=rng)
        responses = self.tables.responses(gaussian, local)
        if lens := self.lens:
            missing = lens.of_fields(lens.spectra.lensed - lens.spectra.remapped)
            for sky, own in zip(gaussian, responses, strict=True):
                remapped = lens.remap(sky, own, rng=rng)
                sky[:], own[:] = remapped[0] + lens.remainder(missing, rng=rng), remapped[1:]
        amplitudes = np.column_stack([parameters[name] for name in self.tables.names])
        response = without_lone_axis(responses[:, : self.estimated])
        return Signal(moved(gaussian, responses, amplitudes), response)


PART = FnlSky
