"""The combination of channels that a fit of parametric foregrounds gives."""

from typing import NamedTuple

import numpy as np

from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.separation.cleaned import Cleaned, kept_share
from cmbforge.analysis.separation.parametric import ParametricForegrounds
from cmbforge.analysis.separation.response import Response
from cmbforge.simulations.conventions import Array

STEP = 1e-6  # of a prior's σ, for derivatives
LONGEST_STEP = 1.5  # of a prior's σ
MOST_STEPS = 60
SETTLED = 0.02  # the rise in ln L that one more step promises


class _Expansion(NamedTuple):
    """The fit about one point. Parameters are in units of their priors' σ."""

    cleaned: Cleaned
    """With ∂noise / ∂parameter for its `doubt`."""
    total: Array
    """The variance that the cleaned sky is taken to have, `(slot,)`."""
    score: Array
    information: Array
    weight_slopes: Array
    """The change in the weights, scaled so that its square is information: `(slot, parameter,
    difference)`."""


class FittedCombination:
    """A `Cleaner` by the Wishart likelihood of all the channels' cross-spectra.

    That likelihood is a product: of the differences, which hold no CMB; and of the best
    combination of the channels given those. The foregrounds are fitted by Fisher scoring with the
    CMB free in every band, so no cosmology enters. Laplace's approximation about the peak then
    gives the doubt in the noise and the foregrounds that the combination keeps.
    """

    def __init__(
        self, model: ParametricForegrounds, response: Response, spectra: SkySpectra
    ) -> None:
        self.model, self.response = model, response
        self._faintest = response.signal(spectra, spectra.probes).min(axis=0)

    def __call__(self, powers: Array) -> Cleaned:
        """As `Cleaner`."""
        return self.at(self.peak(powers), powers)

    def at(self, point: Array, powers: Array) -> Cleaned:
        """As if the fit to `powers`, `(slot, row, row)`, had ended at that point of the model."""
        found = self._expand(point, powers)
        root = np.linalg.inv(np.linalg.cholesky(found.information))
        power, freedom, noise, slopes, _ = found.cleaned
        kept = kept_share(np.sum((root @ found.weight_slopes) ** 2, axis=(1, 2)))
        return Cleaned(power / kept, freedom * kept, noise, slopes @ root.T)

    def peak(self, powers: Array) -> Array:
        """The point of the model that fits one sky best, by Levenberg and Marquardt's method."""
        centre, widths = self._start(powers), self.model.widths
        place, damping = np.zeros(len(centre)), 1e-3
        for _ in range(MOST_STEPS):
            found = self._expand(centre + widths * place, powers)
            score, information = found.score - place, found.information
            if score @ np.linalg.solve(information, score) / 2 < SETTLED:
                break
            cost = self._cost(centre + widths * place, powers, found.total) + place @ place / 2
            while damping < 1e9:
                step = np.linalg.solve(information + damping * np.eye(len(place)), score)
                trial = place + step
                if np.abs(step).max() < LONGEST_STEP:
                    new = self._cost(centre + widths * trial, powers, found.total)
                    if new + trial @ trial / 2 < cost:
                        break
                damping = max(8 * damping, 0.1)
            else:
                break
            place, damping = trial, damping / 16
        best: Array = centre + widths * place
        return best

    def _start(self, powers: Array) -> Array:
        """The priors' centre, with each amplitude as high as the differences allow."""
        point: Array = self.model.centre.copy()
        unit = self.model.factors(point[None])[:, 0, :2] ** 2
        seen = np.einsum("srr->sr", powers)[:, None]
        amplitudes = self.model.named(point)["log_amplitude"]
        for field in np.unique(self.response.fields):
            own = self.response.fields == field
            ratios = np.log(seen[own].clip(1e-30) / unit[own].clip(1e-30))
            amplitudes[:, field] = ratios.mean(axis=0).min(axis=-1)
        return point

    def _whitening(self, factor: Array) -> Array:
        """The lower-triangular Λ that whitens the noise and `(slot, component, row)` together."""
        covariance = self.response.noise + factor.mT @ factor
        covariance += 1e-13 * covariance * np.eye(covariance.shape[-1])
        return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance)))

    def _cost(self, point: Array, powers: Array, total: Array) -> float:
        """−ln L, where the cleaned sky has the variance `total`."""
        rows = self._whitening(self.model.factors(point[None])[:, 0])
        seen, scales = np.sum(rows @ powers * rows, axis=-1), np.einsum("srr->sr", rows)
        cleaned = seen[:, -1] / scales[:, -1] ** 2 / total
        rest = np.sum(seen[:, :-1] - 2 * np.log(scales[:, :-1]), axis=1)
        return float(self.response.freedom @ (cleaned + rest) / 2)

    def _expand(self, point: Array, powers: Array) -> _Expansion:
        freedom, count = self.response.freedom, len(point)
        steps = np.vstack([np.zeros(count), np.diag(STEP * self.model.widths)])
        factors = self.model.factors(point + steps)
        rows = self._whitening(factors[:, 0])
        noise = rows[:, -1, -1] ** -2
        power = noise * np.vecdot(rows[:, -1], np.matvec(powers, rows[:, -1]))
        total = np.maximum(power, noise + self._faintest)
        rows[:, -1] *= np.sqrt(noise / total)[:, None]

        white = (factors.reshape(len(rows), -1, rows.shape[-1]) @ rows.mT).reshape(factors.shape)
        slopes = (white[:, 1:] - white[:, :1]).mT @ (white[:, :1] / STEP)
        slopes = slopes + slopes.mT
        cleaned = Cleaned(power, freedom, noise, total[:, None] * slopes[..., -1, -1])
        slopes[..., -1, -1] = 0
        misfit = rows @ powers @ rows.mT - np.eye(rows.shape[-1])
        flat = slopes.reshape(len(rows), count, -1)
        score = freedom / 2 @ np.matvec(flat, misfit.reshape(len(rows), -1))
        information = np.tensordot(freedom / 2, flat @ flat.mT, 1) + np.eye(count)
        return _Expansion(cleaned, total, score, information, slopes[..., -1, :-1])
