"""Whether a sky lies so far beyond the prior that its posterior would be a sliver at the edge."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cmbforge.analysis.typicality.aspect import Examples
from cmbforge.analysis.typicality.combinations import Combinations
from cmbforge.analysis.typicality.envelopes import Box, Ellipsoid, Envelope
from cmbforge.analysis.typicality.view import View
from cmbforge.simulations.conventions import Array

OUTER_SHARE = 0.1  # of the training maps, on either side
FEWEST_HELD_OUT = 50


class _OuterBox(Box):
    """Most maps measure zero here, so a few dozen may show no tail, and then set no limit."""

    @classmethod
    def fit(cls, fitted: Array, held_out: Array, false_alarm_rate: float) -> Self:
        box = super().fit(fitted, held_out, false_alarm_rate)
        return box if len(held_out) >= FEWEST_HELD_OUT else replace(box, threshold=np.array(np.inf))


@dataclass(frozen=True)
class BeyondPrior:
    """How far a linear fit of each parameter, which knows no edge, is below and above the usual."""

    envelope: ClassVar[type[Envelope]] = _OuterBox

    weights: Array
    """Of the `Combinations`."""
    slopes: Array
    """`(feature, parameter)`, for parameters of unit variance."""
    usual: Array
    """The range of each fit that leaves out `OUTER_SHARE` on either side, `(2, parameter)`."""

    @classmethod
    def of(cls, examples: Examples) -> Self:
        """Regress the examples' true parameters on their `Combinations`."""
        combinations, truth = Combinations.of(examples), examples.parameters
        features = combinations.measure(examples.view)
        deviations = features - features.mean(axis=0)
        whitening = Ellipsoid.whiten(deviations)
        slopes = whitening @ (deviations @ whitening).T @ truth / len(truth)
        slopes /= truth.std(axis=0).clip(1e-30)
        usual = np.quantile(features @ slopes, [OUTER_SHARE, 1 - OUTER_SHARE], axis=0)
        return cls(combinations.weights, slopes, usual)

    def measure(self, view: View) -> Array:
        """The shortfalls and then the excesses, `(sample, 2 × parameter)`; zero within range."""
        fits = Combinations(self.weights).measure(view) @ self.slopes
        beyond: Array = np.hstack([self.usual[0] - fits, fits - self.usual[1]]).clip(0)
        return beyond

    def describe(self, features: Array, usual: Envelope, view: View) -> str:
        """Names the parameter, and the side of the prior that it lies beyond."""
        above, parameter = divmod(usual.strangest(features), len(view.names))
        return (
            f"its {view.names[parameter]} would lie well {'above' if above else 'below'} the prior "
            "(is the prior too narrow, or is the map's gain or noise not the model's?)"
        )
