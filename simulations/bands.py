"""The frequencies to which a channel responds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.units import cmb_per_rayleigh_jeans

TOLERANCE = 1e-4  # of what a band reads of each of the `TRIAL_INDICES`
TRIAL_INDICES = (-3.5, 0, 2)  # of power laws in T_RJ: beyond synchrotron's and dust's
MOST_NODES = 8
DENSE_POINTS = 128  # at the least, of the integral that the nodes are held to


@dataclass(frozen=True)
class Band:
    """A few frequencies that stand for a bandpass, each `(node,)`, or `(sample, node)` if shifted.

    A channel that is calibrated on the CMB reads Σ weights × T_RJ(frequencies) in µK_CMB.
    """

    frequencies_ghz: Array
    weights: Array

    @classmethod
    def narrow(cls, frequency_ghz: float) -> Self:
        """One frequency alone."""
        return cls(np.array([frequency_ghz]), np.array([cmb_per_rayleigh_jeans(frequency_ghz)]))

    @classmethod
    def of(cls, frequencies_ghz: Array, response: Array, *, power: int = 2) -> Self:
        """The Gaussian quadrature in ln ν with the fewest nodes that keeps to `TOLERANCE`.

        Args:
            frequencies_ghz: Rising, `(row,)`.
            response: At each, in any unit and not negative. It is linear between the rows.
            power: The channel takes in ∫ response × ν^power × T_RJ dν. That is 2 for a response
                to intensity, and 0 for one to Rayleigh-Jeans temperature.

        Raises:
            InputError: If `MOST_NODES` are too few.
        """
        places, shares = np.polynomial.legendre.leggauss(MOST_NODES + DENSE_POINTS // len(response))
        points, heights = (
            rows[:-1, None] + np.diff(rows)[:, None] * (places + 1) / 2
            for rows in (frequencies_ghz, response)
        )
        weights = heights * points**power * np.diff(frequencies_ghz)[:, None] * shares
        dense = cls._calibrated(points[weights > 0], weights[weights > 0])
        for count in range(1, MOST_NODES + 1):
            nodes, own = _gaussian_rule(np.log(dense.frequencies_ghz), dense.weights, count)
            band = cls._calibrated(np.exp(nodes), own)
            if np.allclose(band._trials, dense._trials, rtol=TOLERANCE, atol=0):
                return band
        raise InputError(
            f"The bandpass around {dense.centre_ghz:.3g} GHz is too broad for {MOST_NODES} "
            "frequencies to stand for it: remove the rows that are far outside the band."
        )

    @property
    def centre_ghz(self) -> float:
        """The mean frequency of what it reads of the CMB, if it is one band for all skies."""
        shares = self.weights / cmb_per_rayleigh_jeans(self.frequencies_ghz)
        return float(shares / shares.sum() @ self.frequencies_ghz)

    def shifted(self, fractions: Array) -> Self:
        """At 1 + `fractions` times the frequencies, `(sample,)`, and calibrated afresh."""
        return self._calibrated(self.frequencies_ghz * (1 + fractions[..., None]), self.weights)

    def average(self, brightness: Callable[[Array], Array]) -> Array:
        """What it reads in µK_CMB, where `brightness` gives µK_RJ at frequencies in GHz."""
        reading: Array = np.sum(self.weights * brightness(self.frequencies_ghz), axis=-1)
        return reading

    @classmethod
    def _calibrated(cls, frequencies_ghz: Array, weights: Array) -> Self:
        of_cmb = np.sum(weights / cmb_per_rayleigh_jeans(frequencies_ghz), axis=-1, keepdims=True)
        return cls(frequencies_ghz, weights / of_cmb)

    @property
    def _trials(self) -> Array:
        return self.average(lambda ghz: ghz ** np.array(TRIAL_INDICES)[:, None])


def _gaussian_rule(points: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Nodes and relative weights that sum polynomials below degree 2 `count` as these do.

    They are the eigenvalues of x among the orthonormal polynomials (Golub & Welsch 1969).
    """
    powers = np.vander(points - np.average(points, weights=weights), count, increasing=True)
    polynomials = np.linalg.qr(np.sqrt(weights)[:, None] * powers).Q
    nodes, axes = np.linalg.eigh(polynomials.T * points @ polynomials)
    return nodes, axes[0] ** 2
