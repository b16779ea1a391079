"""The harmonic internal linear combination, whose weights come from the sky itself."""

import numpy as np

from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.separation.cleaned import Cleaned, kept_share
from cmbforge.analysis.separation.response import Response, combined, least_variance_weights
from cmbforge.simulations.conventions import Array

MODES_PER_WEIGHT = 20  # that the weights are fitted to, of which they then take one
FAINTEST_CLUE = 1e-3
CLUES = 3
"""1; ln of the residual that the differences trace, over the noise; and ln of the factor by which
the foregrounds have raised the noise."""


class InternalCombination:
    """It minimises the variance in each band, and knows nothing of the foregrounds.

    A band with too few modes shares those of its nearest neighbours, so it may have fewer modes
    than there are channels. The weights are a regression of one channel on the differences, which
    gives each sky's own ILC bias, and the noise that their scatter adds, in closed form.
    """

    def __init__(self, response: Response, spectra: SkySpectra) -> None:
        self.response = response
        self._signal = response.signal(spectra, spectra.probes).mean(axis=0)
        self._pools = _pools(response, MODES_PER_WEIGHT * (response.noise.shape[-1] - 1))

    def __call__(self, powers: Array) -> tuple[Cleaned, Array]:
        """From one sky's `(slot, row, row)` to what is left of it, and `CLUES` to its residual."""
        noise, freedom = self.response.noise, self.response.freedom
        left = quietest = combined(noise, least_variance_weights(noise))
        for _ in range(2):  # the first pass says how much noise the foregrounds cost each band
            expected = self._signal + left
            shares = self._pools * freedom / expected
            pooled = np.tensordot(shares, powers, 1)
            pooled += 1e-12 * pooled * np.eye(pooled.shape[-1])
            weights = least_variance_weights(pooled)
            left = combined(noise, weights)
        scatter = np.linalg.inv(pooled[:, :-1, :-1]) / expected[:, None, None]
        leverage, added = (np.sum(scatter * m[:, :-1, :-1], axis=(1, 2)) for m in (powers, noise))
        kept = kept_share(leverage)
        power = combined(powers, weights) * (1 + added) / kept
        tracer = self._tracer(shares, pooled, weights)
        traced = combined((powers - noise)[:, :-1, :-1], tracer).clip(0)
        ratios = np.average([traced / left, left / quietest], axis=1, weights=freedom)
        clues = np.r_[1, np.log(ratios + FAINTEST_CLUE)]
        return Cleaned(power, freedom * kept, left, np.zeros((len(power), 0))), clues

    def _tracer(self, shares: Array, pooled: Array, weights: Array) -> Array:
        """The combination of the differences that holds what the weights leave of foregrounds.

        The cleaned sky is uncorrelated with the differences, so in each of them its residual
        offsets its noise. That shows in the directions where foregrounds stand out of the noise.
        """
        noise = np.tensordot(shares, self.response.noise, 1)
        white = np.linalg.inv(np.linalg.cholesky(noise[:, :-1, :-1]))
        strengths, axes = np.linalg.eigh(white @ pooled[:, :-1, :-1] @ white.mT)
        axes, excess = axes.mT @ white, strengths - 1
        chance = np.sqrt(excess.shape[1] / (self._pools @ self.response.freedom))[:, None]
        overlaps = np.matvec(axes, np.matvec(noise, weights)[:, :-1])
        amounts = np.divide(overlaps, excess, out=np.zeros(excess.shape), where=excess > chance)
        return np.asarray(np.vecmat(amounts, axes))


def _pools(response: Response, wanted: int) -> Array:
    """Which slots each one's weights are fitted to, `(slot, slot)`."""
    pools = np.zeros((len(response.fields),) * 2, bool)
    for slot, field in enumerate(response.fields):
        own = np.flatnonzero(response.fields == field)
        nearest = own[np.argsort(np.abs(own - slot), kind="stable")]
        pools[slot, nearest[: response.freedom[nearest].cumsum().searchsorted(wanted) + 1]] = True
    return pools
