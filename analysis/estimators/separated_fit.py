"""The posterior given a sky whose channels are combined against foregrounds, as an estimator."""

from dataclasses import replace

import numpy as np

from cmbforge.analysis.estimators import ClassicalEstimator, SamplerName
from cmbforge.analysis.estimators.likelihood_fit import marginal, sampler_for
from cmbforge.analysis.gaussian.nuisances import has_gaussian_noise
from cmbforge.analysis.likelihoods.banded import UNKNOWN_NOISE
from cmbforge.analysis.likelihoods.separated import SeparatedLikelihood
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.separation.cleaned import Cleaner
from cmbforge.analysis.separation.shared import Separation, needs_separation
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.simulator import Simulator

INTERVALS = np.array([0.68, 0.95])
TOLERATED_MISS = np.array([0.05, 0.02])  # in their coverage, beyond two standard errors
NOTABLE_WIDENING = 1.1  # of σ
MAPS_PER_SKY, MOST_MAPS = (
    4,
    512,
)  # that a report can afford: for each sky that calibrates, and in all
NO_TE = "It leaves out the correlation of T with E."


class SeparatedFit(ClassicalEstimator):
    """Skies from the whole prior set the width of its likelihood, and then check its intervals.

    Args:
        separation: The experiment.
        cleaner: What combines the channels.
        sampler: As for `LikelihoodFit`.
    """

    batch = 128

    @classmethod
    def applies(cls, simulator: Simulator) -> bool:
        """To a Gaussian sky at several frequencies, behind a foreground that is not rigid."""
        return needs_separation(simulator)

    def __init__(self, separation: Separation, cleaner: Cleaner, sampler: SamplerName) -> None:
        self.powers, self.cleaner, spectra = separation.powers, cleaner, separation.spectra
        likelihood, memo = SeparatedLikelihood(separation.response, spectra), separation.memo
        names = [f"{type(self).__name__.lower()}_{each}" for each in ("widening", "coverage")]
        if not all(name in memo for name in names):
            memo.update(zip(names, _calibration(separation, cleaner, likelihood), strict=True))
        widening, coverage = (memo[name] for name in names)
        self.likelihood = replace(likelihood, widening=widening)
        self.sampler = sampler_for(self.likelihood, spectra.priors, sampler)
        self.capacity = min(
            MAPS_PER_SKY * separation.skies, self.sampler.capacity or MOST_MAPS, MOST_MAPS
        )

        instrument = separation.simulator.instrument
        faults = _failures(coverage, spectra.estimated.names, separation.skies)
        faults += [] if has_gaussian_noise(instrument) else [UNKNOWN_NOISE]
        self.valid, remarks = not faults, [NO_TE] * (instrument.fields == "TQU")
        if (widest := np.sqrt(widening.max())) > NOTABLE_WIDENING:
            remarks.append(f"Its likelihood is widened up to {widest:.2f}× to fit simulated skies.")
        self.caveat = " ".join(faults + remarks) or None

    @property
    def measurer(self) -> object:
        """The band powers between the channels, which all such estimators read."""
        return self.powers

    def measure(self, maps: Array) -> Array:
        """The band powers between the channels, `(sample, slot, row, row)`."""
        return self.powers(maps)

    def estimate(self, measurements: Array) -> Estimates:
        """The marginal posterior of the estimated parameters."""
        statistics = self.likelihood.statistics(list(map(self.cleaner, measurements)))
        return marginal(self.sampler(statistics), len(self.likelihood.spectra.estimated))


def _calibration(
    separation: Separation, cleaner: Cleaner, likelihood: SeparatedLikelihood
) -> tuple[Array, Array]:
    """The widening, and how often `INTERVALS` then hold the truth, `(parameter, interval)`."""
    (powers, points), spectra = separation.simulated, separation.spectra
    statistics = likelihood.statistics(list(map(cleaner, powers)))
    likelihood = likelihood.calibrated(statistics, points)
    fits = sampler_for(likelihood, spectra.priors, "auto")(statistics)
    covered = np.array([fits.covers(points, share) for share in INTERVALS])
    coverage = covered[:, fits.answered].sum(axis=1) / max(len(fits.answered), 1)
    return np.asarray(likelihood.widening), coverage.T[: len(spectra.estimated)]


def _failures(coverage: Array, names: list[str], skies: int) -> list[str]:
    allowed = TOLERATED_MISS + 2 * np.sqrt(INTERVALS * (1 - INTERVALS) / skies)
    return [
        f"On simulated skies its 68% and 95% intervals for {name} cover {a:.0%} and {b:.0%}."
        for name, (a, b) in zip(names, coverage, strict=True)
        if (np.abs([a, b] - INTERVALS) > allowed).any()
    ]
