"""The exact likelihood of a full sky with isotropic noise."""

from dataclasses import dataclass, replace

import numpy as np

from cmbforge.analysis.full_sky import FullSky
from cmbforge.analysis.likelihoods import LogLikelihood, contract
from cmbforge.analysis.sky_spectra import invert
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.least_squares import LARGEST_EXACT_NSIDE

TOLERATED_LOSS = 0.01  # of the Fisher information
CELL_BUDGET = 5e8  # values of all the maps together: the transforms then take under a minute


def affordable_maps(model: FullSky) -> int:
    instrument = model.instrument
    values = instrument.mask.size * len(instrument.fields) * len(instrument.channels)
    if instrument.nside > LARGEST_EXACT_NSIDE:
        values *= 7  # transforms to an iterative fit
    return max(100, int(CELL_BUDGET / values) // 100 * 100)


@dataclass(frozen=True)
class HarmonicLikelihood:
    """The Wishart form  −2 ln L = Σ_ℓ (2ℓ + 1) [tr(C_ℓ⁻¹ Ĉ_ℓ) + ln det C_ℓ],  noise included."""

    model: FullSky
    best_fit = False

    @property
    def capacity(self) -> int:
        return affordable_maps(self.model)

    @property
    def caveat(self) -> str | None:
        model = self.model
        if model.instrument.lmax > model.lmax:
            return f"It ignores the multipoles above {model.lmax}, which alias on the grid."
        centre = model.spectra.priors.centre
        ideal = replace(model, least_squares=False).information(centre).diagonal()
        if np.any(model.information(centre).diagonal() < (1 - TOLERATED_LOSS) * ideal):
            return "It takes the noise as isotropic where the grid barely resolves the multipoles."
        return None

    def measure(self, maps: Array) -> Array:
        return self._distinct(self.model.measure(maps))

    def statistics(self, measurements: Array) -> Array:
        return measurements

    def at(self, points: Array) -> LogLikelihood:
        precision, log_determinant = invert(self.model.covariance(points))
        repeats = self.model.modes[:, None, None] * (2 - np.eye(precision.shape[-1]))
        weights = self._distinct(precision) * self._distinct(-repeats / 2)
        offset = -log_determinant @ self.model.modes / 2
        return lambda statistics: contract(statistics, weights) + offset

    def _distinct(self, matrices: Array) -> Array:
        kept = self.model.kept
        entries: Array = matrices[..., np.triu(kept[:, :, None] & kept[:, None, :])]
        return entries
