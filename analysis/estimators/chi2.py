"""The χ² fit to the spectra with which Krachmalnicoff & Tomasi (2019) compare their network."""

from cmbforge.analysis.estimators import SamplerName
from cmbforge.analysis.estimators.likelihood_fit import LikelihoodFit
from cmbforge.analysis.gaussian.aliasing import is_aliased
from cmbforge.analysis.gaussian.full_sky import is_isotropic
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.likelihoods.chi2 import Chi2Likelihood
from cmbforge.analysis.separation.shared import needs_separation
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import HasSpectra


class Chi2(LikelihoodFit):
    """The peak of exp(−χ²/2) times the priors, on the multipoles that the grid leaves true."""

    @classmethod
    def applies(cls, simulator: Simulator) -> bool:
        """To a whole Gaussian sky with isotropic noise and no foregrounds.

        Behind a Galaxy it is tried too, so that the report says why it is missing.
        """
        instrument = simulator.instrument
        is_plain = is_isotropic(instrument) and not instrument.foregrounds
        return needs_separation(simulator) or (is_plain and isinstance(simulator.sky, HasSpectra))

    def __init__(self, gaussian: GaussianModel, sampler: SamplerName) -> None:
        gaussian.require_all_nuisances()
        if gaussian.spectra.is_chiral:
            raise Withheld("it leaves out EB and TB")
        if is_aliased(gaussian.instrument) and gaussian.has_pixels:
            raise Withheld("the sky has multipoles that this nside cannot resolve")
        super().__init__(Chi2Likelihood(gaussian.harmonics), gaussian.spectra, sampler)


PART = Chi2
