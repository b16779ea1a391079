"""A likelihood of the band powers of a cut sky, which holds at low ℓ too."""

import numpy as np

from cmbforge.analysis.bands.freedom import band_freedom
from cmbforge.analysis.bands.model import BandModel, whitening
from cmbforge.analysis.gaussian.nuisances import has_gaussian_noise
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.likelihoods import LogLikelihood, contract
from cmbforge.simulations.conventions import Array

STEP = 1e-4  # of the prior's width, for derivatives
LIKELY_MISFIT = 0.1  # of a parameter's variance, once each band's own scatter is right
TOLERATED_MISFIT = 0.2  # 68% intervals then cover between 63% and 73%
UNKNOWN_NOISE = "It knows the noise only from its training maps, which may be too few."


class BandLikelihood:
    """−2 ln L = Σ_bf ν_bf [(Λ_b P_b Λ_bᵀ)_ff − 2 ln Λ_b,ff],  where Λ whitens the mean of P.

    This is the Wishart form, split into each field f given those before it. It is exact on a whole
    sky for bands of one multipole, with ν = 2ℓ + 1. On a cut sky its score has zero mean for any
    ν, so ν sets only the weights and the error bars. The model's own skies give it: from the
    scatter of each band and its neighbours, and then one factor from that of the parameters.
    """

    best_fit = False

    def __init__(self, model: BandModel) -> None:
        self.model, self.capacity = model, model.effort.maps
        rows = whitening(model(model.points))
        excess = np.einsum("sbfi,sbij,sbfj->fbs", rows, model.powers, rows) - 1
        self.freedom = band_freedom(model.quadratic, excess)
        """ν, `(band, field)`."""
        ratios, chance = self._variance_ratios(), np.sqrt(2 / len(model.points))
        factor = np.mean(ratios) ** (1 / (1 + (chance / LIKELY_MISFIT) ** 2))
        self.freedom /= factor
        worst = max(ratios / factor, key=lambda ratio: abs(np.log(ratio)))
        self.caveat = None if has_gaussian_noise(model.quadratic.instrument) else UNKNOWN_NOISE
        if not abs(np.log(worst)) < TOLERATED_MISFIT + 2 * chance:
            self.caveat = f"On simulated skies its errors are {worst**0.5:.2f}× its error bars."
        self.valid = self.caveat is None

    def measure(self, maps: Array) -> Array:
        """The band powers of each map."""
        return self.model.quadratic(maps).reshape(len(maps), -1)

    def statistics(self, measurements: Array) -> Array:
        """The measurements themselves."""
        return measurements

    def at(self, points: Array) -> LogLikelihood:
        """As `Likelihood.at`."""
        weights, offset = self._terms(self.model(points))
        return lambda statistics: (contract(statistics, weights) + offset) / -2

    def expansion(self, statistics: Array, points: Array) -> tuple[Array, Array]:
        """As `Expandable.expansion`."""
        cube = self.model.spectra.cube
        steps = STEP * np.vstack([np.zeros(points.shape[1]), np.eye(points.shape[1])])
        means = self.model(cube.points(cube.fractions(points)[:, None] + steps))
        weights, means = self._terms(means)[0], means.reshape(*means.shape[:2], -1)
        of_weights, of_means = ((each[:, 1:] - each[:, :1]) / STEP for each in (weights, means))
        information = of_weights @ of_means.mT / -2
        return contract(statistics - means[:, 0], of_weights) / -2, (
            information + information.mT
        ) / 2

    def _terms(self, means: Array) -> tuple[Array, Array]:
        """The weight of each statistic in −2 ln L, and the rest of it."""
        rows = whitening(means)
        weights = rows.mT @ (self.freedom[..., None] * rows)
        offset = -2 * np.tensordot(np.log(np.einsum("...ff->...f", rows)), self.freedom, 2)
        return weights.reshape(*offset.shape, -1), offset

    def _variance_ratios(self) -> Array:
        """The mean square error of a linear fit to the model's skies, over what ν would have.

        There is one for each estimated parameter that the bands say anything of.
        """
        model, spectra = self.model, self.model.spectra
        score, information = self.expansion(
            model.powers.reshape(len(model.points), -1), model.points
        )
        return linear_fit(score, information, spectra)[1]


def linear_fit(score: Array, information: Array, spectra: SkySpectra) -> tuple[Array, Array]:
    """One Newton step from the truth, under the priors, for the estimated parameters.

    Args:
        score: Of simulated skies at their true values, `(sky, unknown)`.
        information: Their Fisher matrices there.
        spectra: What gives the priors.

    Returns:
        The matrices that take the score to the step, `(sky, parameter, unknown)`; and the step's
        mean square over what the information would have, `(parameter,)`.
    """
    rows = np.linalg.inv(information + np.diag(1 / spectra.cube.variance))
    rows = rows[:, : len(spectra.estimated)]
    stated = np.einsum("sai,sij,saj->sa", rows, information, rows)
    ratios = np.divide(
        contract(score, rows) ** 2, stated, out=np.ones_like(stated), where=stated > 0
    )
    return rows, ratios.mean(axis=0)
