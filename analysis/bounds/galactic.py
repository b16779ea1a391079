"""A Fisher forecast for a Gaussian sky behind a Galaxy, which has no strict bound."""

from dataclasses import replace

import numpy as np

from cmbforge.analysis.bounds.fisher import FisherBound, span
from cmbforge.analysis.bounds.gaussian import GaussianBound
from cmbforge.analysis.separation.fitted import FittedCombination
from cmbforge.analysis.separation.parametric import ParametricForegrounds, require_frequencies
from cmbforge.analysis.separation.response import Response
from cmbforge.analysis.separation.shared import edges_of, needs_separation, require_even_parity
from cmbforge.analysis.separation.typical_galaxy import central_point
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.simulator import Simulator


class GalacticForecast(GaussianBound):
    """The information in the cross-spectra, marginal over `ParametricForegrounds`.

    A real Galaxy is not Gaussian, and an estimator that uses this may do better. So the leak test
    keeps to the ceiling of a sky with no foregrounds.
    """

    @classmethod
    def applies(cls, simulator: Simulator) -> bool:
        """To a Gaussian sky at several frequencies, behind a foreground that is not rigid."""
        return needs_separation(simulator)

    def compute(self) -> FisherBound:
        """The forecast, and how it was found."""
        return replace(super().compute(), is_strict=False)

    def _information(self) -> tuple[Array, str, list[str]]:
        instrument, spectra = self.simulator.instrument, self.gaussian.sky
        require_even_parity(self.simulator)
        require_frequencies(instrument)
        edges, centre = edges_of(self.simulator, self.multipoles), spectra.priors.centre
        response, read = Response.ideal(instrument, spectra, edges), range(edges[0], edges[-1])
        model = ParametricForegrounds(instrument, response)
        point = central_point(model, instrument, read)
        factors = model.factors(point[None])[:, 0]
        powers = response.noise + factors.mT @ factors
        powers[:, -1, -1] += (signal := response.signal(spectra, centre))
        cleaned = FittedCombination(model, response, spectra).at(point, powers)
        variance = 2 * (signal + cleaned.noise) ** 2 / cleaned.freedom
        covariance = np.diag(variance) + cleaned.doubt @ cleaned.doubt.T
        slopes = np.tensordot(spectra.derivatives(centre), response.windows, ((1, 2, 3),) * 2)
        approximations = [
            "scaled by f_sky",
            "as a forecast for Gaussian foregrounds and no strict bound",
        ]
        source = f"the spectra between the channels {span(read)}"
        return slopes @ np.linalg.solve(covariance, slopes.T), source, approximations

    @property
    def _marginalised(self) -> list[str]:
        """The instrument is taken as known."""
        return [*self.gaussian.sky.priors.names[len(self.simulator.priors) :], "the foregrounds"]


PART = GalacticForecast
