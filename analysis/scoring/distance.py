"""How far a network's error is from the limit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cmbforge.analysis.bounds.fisher import FisherBound, span
from cmbforge.analysis.scoring.scores import Score, Scorecard, average

FAR = 1.2
DOUBT = 2  # standard errors


@dataclass(frozen=True)
class Distance:
    """The network's error over that of the best yardstick that there is."""

    ratios: dict[str, Score]
    """By parameter."""
    phrase: str
    """The worst of them and the yardstick, as the verdict has it."""

    @property
    def far(self) -> list[str]:
        """The parameters whose ratio is surely over `FAR`."""
        return [name for name, (ratio, error) in self.ratios.items() if ratio - DOUBT * error > FAR]


def by_errors(network: Scorecard, bound: FisherBound) -> Distance:
    """From the mean absolute errors over the whole prior."""
    ratios = np.abs(network.errors) / bound.least_errors(network.priors)
    means = ratios.mean(axis=0)
    scores = [(float(m), average(each)[1]) for m, each in zip(means, ratios.T, strict=True)]
    phrase = f"{means.max():.2f}× the error that the {_title(bound)} and the prior allow"
    return Distance(dict(zip(network.priors, scores, strict=True)), phrase)


def by_scatter(at_centre: Mapping[str, Score], bound: FisherBound) -> Distance:
    """From each parameter's scatter over slope, at the centre of the priors."""
    ratios = {
        name: (width / bound.sigma[name], error / bound.sigma[name])
        for name, (width, error) in at_centre.items()
    }
    worst = np.max([ratio for ratio, _ in ratios.values()])
    phrase = f"Scatter over slope is {worst:.2f}× the {_title(bound)}"
    if not np.isfinite(worst):
        phrase = (
            f"The network does not respond to {'every' if len(ratios) > 1 else 'the'} parameter"
        )
    return Distance(ratios, phrase)


def _title(bound: FisherBound) -> str:
    approximate = "approximate " * bound.method.startswith("approximate")
    reach = f" {span(bound.multipoles)}" if bound.multipoles else ""
    title = f"{approximate}Fisher bound" if bound.is_strict else "Gaussian forecast"
    return title + reach
