"""The harmonic internal linear combination, whose weights come from the sky itself."""

import numpy as np

from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.separation.cleaned import Cleaned, kept_share
from cmbforge.analysis.separation.response import Response, combined, least_variance_weights
from cmbforge.simulations.conventions import Array

MODES_PER_WEIGHT = 20  # that the weights are fitted to, of which they then take one


class InternalCombination:
    """A `Cleaner` that minimises the variance in each band, and knows nothing of the foregrounds.

    A band with too few modes shares those of its nearest neighbours, so it may have fewer modes
    than there are channels. The weights are a regression of one channel on the differences, which
    gives each sky's own ILC bias, and the noise that their scatter adds, in closed form.
    """

    def __init__(self, response: Response, spectra: SkySpectra) -> None:
        self.response = response
        self._signal = response.signal(spectra, spectra.probes).mean(axis=0)
        self._pools = _pools(response, MODES_PER_WEIGHT * (response.noise.shape[-1] - 1))

    def __call__(self, powers: Array) -> Cleaned:
        """As `Cleaner`."""
        noise, freedom = self.response.noise, self.response.freedom
        weights = least_variance_weights(noise)
        for _ in range(2):  # the first pass says how much noise the foregrounds cost each band
            expected = self._signal + combined(noise, weights)
            pooled = np.tensordot(self._pools * freedom / expected, powers, 1)
            pooled += 1e-12 * pooled * np.eye(pooled.shape[-1])
            weights = least_variance_weights(pooled)
        scatter = np.linalg.inv(pooled[:, :-1, :-1]) / expected[:, None, None]
        leverage, added = (np.sum(scatter * m[:, :-1, :-1], axis=(1, 2)) for m in (powers, noise))
        kept = kept_share(leverage)
        power = combined(powers, weights) * (1 + added) / kept
        return Cleaned(power, freedom * kept, combined(noise, weights), np.zeros((len(power), 0)))


def _pools(response: Response, wanted: int) -> Array:
    """Which slots each one's weights are fitted to, `(slot, slot)`."""
    pools = np.zeros((len(response.fields),) * 2, bool)
    for slot, field in enumerate(response.fields):
        own = np.flatnonzero(response.fields == field)
        nearest = own[np.argsort(np.abs(own - slot), kind="stable")]
        pools[slot, nearest[: response.freedom[nearest].cumsum().searchsorted(wanted) + 1]] = True
    return pools
