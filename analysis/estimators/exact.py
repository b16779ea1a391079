"""The posterior under the exact likelihood of a Gaussian sky."""

from cmbforge.analysis.estimators import SamplerName
from cmbforge.analysis.estimators.likelihood_fit import LikelihoodFit
from cmbforge.analysis.gaussian.full_sky import is_isotropic
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.gaussian.nuisances import has_gaussian_noise, skewed_amplitudes
from cmbforge.analysis.likelihoods import Likelihood
from cmbforge.analysis.likelihoods.harmonic import HarmonicLikelihood
from cmbforge.analysis.likelihoods.pixel import PixelLikelihood
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import HasSpectra, SkyTraits

UNKNOWN_NOISE = "It knows only the variance of the noise maps, not their correlations."
NOT_GAUSSIAN = "It takes the sky as Gaussian, which a sky that is lensed map by map is not."
SKEWED = "It takes the prior of each foreground's amplitude as the normal one of the same variance."


class Exact(LikelihoodFit):
    """From the pixel covariance where the sky is cut, uneven or aliased; else from the spectra."""

    is_optimal = True

    @classmethod
    def applies(cls, simulator: Simulator) -> bool:
        """To a sky that its spectra describe in full."""
        return isinstance(simulator.sky, HasSpectra)

    def __init__(self, gaussian: GaussianModel, sampler: SamplerName) -> None:
        gaussian.require_all_nuisances()
        super().__init__(_likelihood(gaussian), gaussian.spectra, sampler)
        self.valid &= has_gaussian_noise(gaussian.instrument)
        caveats = [
            self.caveat,
            None if SkyTraits.of(gaussian.simulator.sky).is_gaussian else NOT_GAUSSIAN,
            None if self.valid else UNKNOWN_NOISE,
            SKEWED if skewed_amplitudes(gaussian.instrument) else None,
        ]
        self.caveat = " ".join(filter(None, caveats)) or None


def _likelihood(gaussian: GaussianModel) -> Likelihood:
    try:
        if gaussian.wants_pixels:
            return PixelLikelihood(gaussian.pixels)
    except Withheld:
        if not is_isotropic(gaussian.instrument):
            raise
    return HarmonicLikelihood(gaussian.harmonics, gaussian.lost_information)


PART = Exact
