"""A network's answers for a whole split, kept as a few numbers for each map."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from cmbforge.analysis.batches import Batch, spread_if_dear
from cmbforge.analysis.marginals import Estimates, Tally
from cmbforge.analysis.scoring.scores import paired_scatter_over_slope
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import Chunks
from cmbforge.simulations.threads import Spread

Network = Callable[[Array], Array]
"""From maps to posterior draws, `(sample, draw, parameter)`, or points, `(sample, parameter)`."""

CENTRAL_STEP = 0.01  # of the prior's probability


@dataclass(frozen=True)
class NetworkAnswers:
    """What a network said of some samples, and the values that made them."""

    estimates: Estimates
    truth: Array
    """`(sample, parameter)`."""
    nuisances: Array | None
    """`(sample, nuisance)`, if the samples have them."""
    nearby: Array | None
    """For skies with a response, the first parameter's estimate when they are moved to just
    below and just above the priors' centre, `(sample, 2)`."""

    def at_centre(self, priors: Priors) -> tuple[float, float] | None:
        """The scatter over the slope at the priors' centre, and its error."""
        if self.nearby is None:
            return None
        below, above = _sides(priors)
        return paired_scatter_over_slope(self.nearby[:, 0], self.nearby[:, 1], above[0] - below[0])


def ask_network(
    network: Network,
    inputs: Chunks,
    pieces: Sequence[Batch],
    priors: Priors,
    spread: Spread,
    advance: Callable[[int], object],
) -> NetworkAnswers:
    """Run it over `pieces`, which cover `inputs`. `advance` is told the size of each.

    Raises:
        InputError: If its answers have the wrong shape, or are not finite.
    """
    total = sum(inputs.sizes)
    tally, columns = Tally(total), dict[str, Array]()
    task = partial(_answer, network, inputs, _sides(priors))
    with closing(spread_if_dear(task, pieces, len(pieces), spread)) as results:
        for estimates, arrays in results:
            for name, values in arrays.items():
                if name not in columns:
                    columns[name] = np.full((total, values.shape[1]), np.nan)
                columns[name][tally.count :][: len(values)] = values
            tally.add(estimates)
            advance(len(estimates))
    return NetworkAnswers(
        tally.estimates, columns["truth"], columns.get("nuisances"), columns.get("nearby")
    )


def _sides(priors: Priors) -> list[Array]:
    return [priors.quantile(np.full(len(priors), 0.5 + side * CENTRAL_STEP)) for side in (-1, 1)]


def _answer(
    network: Network, inputs: Chunks, sides: list[Array], batch: Batch
) -> tuple[Estimates, dict[str, Array]]:
    """It leaves the draws behind, which are most of the work and of the bytes."""
    samples = batch.read(inputs)
    estimates = _checked(Estimates.of(network(samples.maps)), samples.parameters)
    arrays = {"truth": samples.parameters}
    if samples.nuisances is not None:
        arrays["nuisances"] = samples.nuisances
    if samples.response is not None:
        moved = [Estimates.of(network(samples.at(side).maps)).mean[:, 0] for side in sides]
        arrays["nearby"] = np.column_stack(moved)
    return estimates.against(samples.parameters, seed=batch.start), arrays


def _checked(estimates: Estimates, truth: Array) -> Estimates:
    if estimates.mean.shape != truth.shape:
        raise InputError(
            f"The network gave estimates of shape {estimates.mean.shape} for parameters of shape "
            f"{truth.shape}: evaluate it on the experiment that it was trained for."
        )
    if len(estimates.answered) < len(truth):
        raise InputError("The network gave NaN or infinity: train it with a lower learning rate.")
    return estimates
