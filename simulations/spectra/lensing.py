"""CAMB's spectra before and after lensing, and those of the lensing potential φ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.spectra.cosmology import Cosmology, Hold, covariance_of, lensed_run
from cmbforge.simulations.spectra.error_bars import ErrorBars

_PAIRS = np.array([[0, 1], [0, 2], [1, 2]])  # of T, E and φ


@dataclass(frozen=True)
class LensingSpectra:
    """Of scalar modes alone. T, E and B are in µK, and φ in rad²."""

    unlensed: Array
    """Between T, E and φ, as far as they are remapped, `(ℓ, 3, 3)`."""
    remapped: Array
    """Between T, E and B once those multipoles are remapped, `(lmax + 1, 3, 3)`."""
    lensed: Array
    """The same with all multipoles, `(lmax + 1, 3, 3)`."""

    @classmethod
    def unpack(cls, packed: Array, lmax: int) -> Self:
        """From what `packed_lensing_spectra` gives."""
        remapped, lensed, pairs = np.split(packed, [lmax + 1, 2 * lmax + 2])
        blocks = np.split(pairs[:, :2, :2], len(_PAIRS))
        unlensed = np.zeros((len(blocks[0]), 3, 3))
        for pair, block in zip(_PAIRS, blocks, strict=True):
            unlensed[:, pair[:, None], pair] = block
        return cls(unlensed, remapped, lensed)


def packed_lensing_spectra(
    cosmology: Cosmology, lmax: int, values: Mapping[str, float], *, reach: int, hold: Hold
) -> Array:
    """`LensingSpectra` end to end, `(row, 3, 3)`, in the form that the emulator interpolates.

    That has a correlation between its first two fields alone, so each pair of T, E and φ gets
    rows of its own. They are remapped up to ℓ = `reach`. The rest is as for `cmb_spectra`.
    """
    from camb.correlations import lensed_cls

    results = lensed_run(cosmology, lmax, values, hold)
    scalars = results.get_unlensed_scalar_cls(reach, CMB_unit="muK", raw_cl=True)
    potential = results.get_lens_potential_cls(reach, CMB_unit="muK", raw_cl=True)
    unlensed = covariance_of(scalars)
    unlensed[:, 2] = unlensed[:, :, 2] = potential[:, [1, 2, 0]]

    ell = np.arange(reach + 1.0).clip(1)
    to_d = (ell * (ell + 1) / (2 * np.pi))[:, None]
    deflection = 2 * np.pi * to_d[:, 0] ** 2 * potential[:, 0]
    # The spectra end sharply, so the correlation functions count at every angle.
    change = lensed_cls(
        scalars * to_d,
        deflection,
        lmax_lensed=lmax,
        sampling_factor=2,
        delta_cls=True,
        theta_max=None,
    )
    remapped = covariance_of(scalars[: lmax + 1] + change / to_d[: lmax + 1])
    lensed = covariance_of(results.get_lensed_scalar_cls(lmax, CMB_unit="muK", raw_cl=True))

    pairs = np.zeros((len(_PAIRS), reach + 1, 3, 3))
    pairs[..., :2, :2] = [unlensed[:, pair[:, None], pair] for pair in _PAIRS]
    return np.concatenate([remapped, lensed, *pairs])


def packed_errors(errors: ErrorBars, reach: int) -> ErrorBars:
    """For those rows: the experiment sees the remapped spectra, and none of the others."""
    unseen = np.full((len(errors.noise) + len(_PAIRS) * (reach + 1), 3), np.inf)
    return replace(errors, noise=np.concatenate([errors.noise, unseen]))
