"""The spectra of a cut sky in bands, freed of the mask, the beams and the noise."""

from collections.abc import Sequence

import numpy as np

from cmbforge.analysis.bands.model import BandModel, whitening
from cmbforge.analysis.bands.quadratic import band_edges
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import HasSpectra
from cmbforge.simulations.threads import Spread, serially


class DecoupledBands:
    """Estimates of the mean C_ℓ of each band, in µK², between the fields T, EB or TEB.

    They are unbiased for any spectra that differ by a constant in each band from those at the
    centre of the prior; `expected` gives their mean for all others. A field that the experiment
    gives no signal in a band is not measured there, and is NaN.

    Args:
        simulator: The experiment, whose sky has spectra.
        edges: The first ℓ of each band, and one past the last ℓ of all. By default they are
            those of the estimator `bandpowers`, from ℓ = 2.
        spread: What shares out the Monte Carlo work.

    Raises:
        InputError: If the sky has no spectra, or the edges do not rise within its multipoles.
        Withheld: If a nuisance matters that it cannot allow for, or the bands hold no signal.
    """

    def __init__(
        self, simulator: Simulator, edges: Sequence[int] | None = None, *, spread: Spread = serially
    ) -> None:
        if not isinstance(simulator.sky, HasSpectra):
            raise InputError("This sky has no spectra: give an experiment with a Gaussian sky.")
        stop = min(simulator.instrument.lmax + 1, 3 * simulator.instrument.nside)
        self.edges: Array = band_edges(range(2, stop)) if edges is None else np.array(edges)
        """`(band + 1,)`."""
        if len(self.edges) < 2 or (np.diff([-1, *self.edges, stop + 1]) < 1).any():
            raise InputError(f"The edges are {edges}: give two or more that rise from 0 to {stop}.")
        model = BandModel(GaussianModel(simulator), self.edges, spread, {})
        self._quadratic, centre = model.quadratic, model.spectra.priors.centre
        self._spectra, self._mean = model.spectra(centre), model(centre)
        has_modes = model.quadratic.modes > 0
        self._measured = np.triu(has_modes[:, :, None] & has_modes[:, None, :])

        ell = np.arange(len(self._spectra))
        members = (self.edges[:-1, None] <= ell) & (ell < self.edges[1:, None])
        self._centre = np.tensordot(members / np.diff(self.edges)[:, None], self._spectra, 1)
        windows = (model.windows + model.windows.mT) / 2
        coupling = np.einsum("slfg,bl->sbfg", windows[self._measured], members)
        self._coupling = (coupling * (2 - np.eye(has_modes.shape[1])))[:, self._measured]

        decoupled = self._decoupled(np.moveaxis(windows, (3, 4, 5), (0, 1, 2)))
        self.windows: Array = np.moveaxis(decoupled, (0, 1, 2), (3, 4, 5))
        """The change in each estimate with each C_ℓ, `(band, field, field, ℓ, field, field)`."""
        to_centre = np.linalg.solve(whitening(self._mean), whitening(model(model.points)))
        self.sigma: Array = self._decoupled(to_centre @ model.powers @ to_centre.mT).std(axis=0)
        """The scatter of skies at the centre of the prior, `(band, field, field)`."""

    def __call__(self, maps: Array) -> Array:
        """From maps prepared as the simulator's are to `(sample, band, field, field)`.

        Raises:
            InputError: Unless the maps are finite and `(sample, channel × field, cell)`.
        """
        shape = self._quadratic.filter.weights.shape
        if maps.shape[1:] != shape or not len(maps) or not np.isfinite(maps).all():
            raise InputError(
                f"The maps must be finite and shaped (sample, {shape[0]}, {shape[1]})."
            )
        estimates: Array = self._centre + self._decoupled(self._quadratic(maps) - self._mean)
        return estimates

    def expected(self, spectra: Array) -> Array:
        """The mean estimates `(..., band, field, field)` for C_ℓ `(..., ℓ, field, field)`."""
        change = np.einsum("bfglij,...lij->...bfg", self.windows, spectra - self._spectra)
        mean: Array = self._centre + change
        return mean

    def _decoupled(self, powers: Array) -> Array:
        result = np.full(powers.shape, np.nan)
        distinct = powers[..., self._measured] @ np.linalg.inv(self._coupling).T
        result[..., self._measured] = distinct
        symmetric: Array = np.fmax(result, result.mT)
        return symmetric
