"""A Gaussian sky as a sum of independent components, whose weights alone depend on the parameters.

Such are the tensors under `r`, the lensing B under `a_lens`, and the whole sky under `amplitude`.
A linear filter then needs to see each component only once. The products of the filtered components
give the spectra of that sky at any values, and with either sign of each component.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.simulations.beams import Beams
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.harmonics import draw_coefficients, square_root
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import HasSpectra, SkyTraits

MOST_UNKNOWNS = 3
POINTS, POINTS_AT_ONCE = 2**14, 2**8
TOLERATED_MISFIT = 0.1  # χ² of one sky's spectra. It lies across all that the weights can fit
STREAM = 3  # beside those of the three splits


@dataclass(frozen=True)
class Components:
    """The first has the weight 1, and takes the noise and the foregrounds with it."""

    spectra: Array
    """Of each, `(component, ℓ, field, field)`."""
    parameters: Array
    """Many draws from the prior, `(point, parameter)`."""
    nuisances: Array
    """The sky's, at the same points, `(point, nuisance)`."""
    weights: Array
    """By which each component's power is multiplied there, `(point, component)`."""

    @classmethod
    def of(cls, simulator: Simulator, survey: Survey) -> Self | None:
        """None unless the sky is such a sum, as far as the survey can tell.

        The first component is the sky at the low end of every prior, and each other one is what
        a parameter adds at its high end.
        """
        sky, priors = simulator.sky, simulator.priors | simulator.sky_nuisances
        varies = priors.high > priors.low
        if not isinstance(sky, HasSpectra) or varies.sum() > MOST_UNKNOWNS:
            return None
        if not SkyTraits.of(sky).is_gaussian:
            return None
        raised = np.vstack([np.zeros(len(priors)), np.eye(len(priors))[varies]])
        ends = sky.spectra(priors.named(np.where(raised, priors.high, priors.low)))
        ends = np.broadcast_to(ends, (len(raised), *ends.shape[1:]))
        roots = square_root(np.concatenate([ends[:1], ends[1:] - ends[0]]))
        spectra, scale = roots @ roots, _inverse_errors(ends.mean(axis=0), survey)
        basis = (spectra[1:] * scale).reshape(len(spectra) - 1, -1)
        inverse = np.linalg.pinv(basis)

        points, weights = priors.draw(POINTS, rng=np.random.default_rng(0)), []
        for some in np.split(points, POINTS // POINTS_AT_ONCE):
            wanted = (sky.spectra(priors.named(some)) - spectra[0]) * scale
            wanted = np.broadcast_to(wanted, (len(some), *scale.shape)).reshape(len(some), -1)
            weights.append((wanted @ inverse).clip(0))
            if np.sum((weights[-1] @ basis - wanted) ** 2, axis=1).max() > TOLERATED_MISFIT:
                return None
        parameters, nuisances = np.split(points, [len(simulator.priors)], axis=1)
        with_first = np.column_stack([np.ones(POINTS), np.concatenate(weights)])
        return cls(spectra, parameters, nuisances, with_first)

    def draw(self, simulator: Simulator, seed: int, samples: range) -> tuple[Samples, Array]:
        """Training skies with the components apart, and the point that each is to be seen at.

        Their maps are `(sample, component, channel × field, cell)`.
        """
        sequence = np.random.SeedSequence(seed, spawn_key=(STREAM, samples.start))
        rng, numbers = np.random.default_rng(sequence), np.array(samples)
        points = rng.integers(len(self.weights), size=len(samples))

        def view(beams: Beams) -> tuple[Array, Array]:
            each = (np.broadcast_to(own, (len(samples), *own.shape)) for own in self.spectra)
            first, *others = (beams.see(draw_coefficients(own, rng=rng)) for own in each)
            return first, np.stack(others)

        seen = simulator.instrument.observe(view, "train", numbers, rng=rng)
        assert seen.response is not None
        maps = np.stack([seen.maps, *seen.response], axis=1, dtype=np.float32)
        columns = np.column_stack([self.nuisances[points], *seen.nuisances.values()])
        nuisances = columns if columns.size else None
        return Samples(maps, self.parameters[points], numbers, nuisances=nuisances), points

    def combine(self, products: Array, points: Array, signs: Array | float = 1.0) -> Array:
        """From `Samples.products` to the summaries at those points, `(sample, number)`."""
        amplitudes = (signs * np.sqrt(self.weights[points])).astype(np.float32)
        first, second = np.triu_indices(len(self.spectra))
        combined: Array = np.vecmat(amplitudes[:, first] * amplitudes[:, second], products)
        return combined

    def mix(self, samples: Samples, rng: np.random.Generator) -> Samples:
        """The same skies at fresh values and with fresh signs, from their products."""
        assert samples.products is not None
        points = rng.integers(len(self.weights), size=len(samples.maps))
        signs = rng.choice([-1.0, 1.0], (len(points), len(self.spectra)))
        summaries = self.combine(samples.products, points, signs)
        return Samples(summaries, self.parameters[points], samples.sky)


def _inverse_errors(spectra: Array, survey: Survey) -> Array:
    """One over the error of each measured C_ℓ, by the best channel, `(ℓ, field, field)`."""
    assert survey.spectra is not None
    power, seen = spectra.diagonal(0, 1, 2), survey.spectra.mean(axis=0)
    variance = np.broadcast_to(survey.variance, (len(seen), survey.mask.size))[:, survey.mask]
    noise = variance.min(axis=1, keepdims=True) * 4 * np.pi / survey.mask.size
    heard = (seen / (seen + noise).clip(1e-300)).reshape(-1, *power.T.shape).max(axis=0).T
    inverse = np.sqrt(np.divide(heard, power, out=np.zeros_like(power), where=power > 0))
    modes = (np.arange(len(power)) + 0.5) * survey.mask.mean()
    scale: Array = np.sqrt(modes)[:, None, None] * inverse[:, :, None] * inverse[:, None]
    return scale
