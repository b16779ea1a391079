"""The posterior given quadratic band powers, for Gaussian skies that `exact` cannot afford."""

from collections.abc import MutableMapping

from cmbforge.analysis.bands.model import BandModel
from cmbforge.analysis.bands.quadratic import band_edges
from cmbforge.analysis.estimators import SamplerName
from cmbforge.analysis.estimators.likelihood_fit import LikelihoodFit
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.likelihoods.banded import BandLikelihood
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import HasSpectra
from cmbforge.simulations.threads import Spread


class Bandpowers(LikelihoodFit):
    """From the spectra of the filtered map, under a likelihood that simulations calibrate."""

    stands_in = True

    @classmethod
    def applies(cls, simulator: Simulator) -> bool:
        """To a sky that its spectra describe in full."""
        return isinstance(simulator.sky, HasSpectra)

    def __init__(
        self,
        gaussian: GaussianModel,
        sampler: SamplerName,
        multipoles: range,
        spread: Spread,
        memo: MutableMapping[str, Array],
    ) -> None:
        model = BandModel(gaussian, band_edges(multipoles), spread, memo)
        super().__init__(BandLikelihood(model), gaussian.spectra, sampler)


PART = Bandpowers
