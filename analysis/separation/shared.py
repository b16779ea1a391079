"""What the estimators that separate the CMB from foregrounds share, each part computed once."""

from collections.abc import MutableMapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from cmbforge.analysis.bands.monte_carlo import rehearse_once, simulated_powers
from cmbforge.analysis.bands.quadratic import MAPS_AT_ONCE
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.gaussian.nuisances import has_rigid_foregrounds
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.separation.powers import ChannelPowers
from cmbforge.analysis.separation.response import Response, unknowns
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.channel_spectra import band_edges
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import HasSpectra
from cmbforge.simulations.threads import Spread

FEWEST_SKIES, MOST_SKIES = 64, 320
SKIES_AT_A_SECOND = 60  # where one takes that long to measure. They go as the root of its cost


def needs_separation(simulator: Simulator) -> bool:
    """Whether a Gaussian sky is seen at several frequencies, through no rigid foreground."""
    instrument = simulator.instrument
    has_several = len(instrument.first_split) > 1
    is_gaussian = isinstance(simulator.sky, HasSpectra)
    return is_gaussian and has_several and not has_rigid_foregrounds(instrument)


def edges_of(simulator: Simulator, read: range) -> Array:
    """Of the bands that cover the multipoles which are read, and which the sky has."""
    return band_edges(read.start, min(read.stop - 1, simulator.instrument.lmax))


def require_even_parity(simulator: Simulator) -> None:
    """Raise `Withheld` if a parameter shows in EB, as `birefringence` does."""
    spectra, names = GaussianModel(simulator).sky, HARMONIC_FIELDS[simulator.instrument.fields]
    if "B" in names:
        slopes = spectra.derivatives(spectra.priors.centre)[: len(simulator.priors)]
        if odd := [n for n, s in zip(simulator.priors, slopes, strict=True) if s[:, -1, :-1].any()]:
            raise Withheld(f"{odd[0]} shows in EB, and each field's own spectra alone are read")


@dataclass(frozen=True)
class Separation:
    """The measurement of an experiment that `needs_separation`, and its calibration."""

    simulator: Simulator
    multipoles: range
    spread: Spread
    memo: MutableMapping[str, Array]

    @cached_property
    def spectra(self) -> SkySpectra:
        """Of the CMB."""
        return GaussianModel(self.simulator).sky

    @cached_property
    def powers(self) -> ChannelPowers:
        """Raises `Withheld` where they cannot show the parameters."""
        require_even_parity(self.simulator)
        powers = ChannelPowers(self.simulator, edges_of(self.simulator, self.multipoles))
        rehearse_once(powers.quadratic, self.spread, self.memo, "separation_schedule")
        return powers

    @property
    def skies(self) -> int:
        """How many are simulated with no foregrounds, and again with them."""
        count = np.clip(SKIES_AT_A_SECOND / np.sqrt(self.powers.seconds), FEWEST_SKIES, MOST_SKIES)
        return int(count) // MAPS_AT_ONCE * MAPS_AT_ONCE

    @cached_property
    def response(self) -> Response:
        """Of `powers`."""
        names = [f"separation_{field.name}" for field in fields(Response)]
        if not all(name in self.memo for name in names):
            found = Response.measured(self.powers, self.simulator, self.skies, self.spread)
            self.memo.update(zip(names, vars(found).values(), strict=True))
        return Response(*(self.memo[name] for name in names))

    @cached_property
    def simulated(self) -> tuple[Array, Array]:
        """Skies from the whole prior: their `(sky, slot, row, row)` and `(sky, unknown)`."""
        powers, values = simulated_powers(self.powers, self.simulator, self.skies, self.spread)
        return powers, unknowns(self.simulator, values)
