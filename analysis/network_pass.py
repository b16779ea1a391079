"""A network's answers for a whole split, kept as a few numbers for each map."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from cmbforge.analysis.batches import Batch, spread_if_dear
from cmbforge.analysis.marginals import Estimates, Tally
from cmbforge.analysis.scoring.scores import Score, joint_scatter_over_slope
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
    """For skies with a response, the estimates when each parameter in turn is moved to just below
    and just above the priors' centre, `(sample, side, moved parameter, parameter)`."""

    def at_centre(self, priors: Priors) -> dict[str, Score] | None:
        """Each parameter's scatter over its slope at the priors' centre, with the others free."""
        if self.nearby is None:
            return None
        below, above = _sides(priors).diagonal(axis1=1, axis2=2)
        return dict(zip(priors, joint_scatter_over_slope(self.nearby, above - below), strict=True))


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
                    columns[name] = np.full((total, *values.shape[1:]), np.nan)
                columns[name][tally.count :][: len(values)] = values
            tally.add(estimates)
            advance(len(estimates))
    return NetworkAnswers(
        tally.estimates, columns["truth"], columns.get("nuisances"), columns.get("nearby")
    )


def _sides(priors: Priors) -> Array:
    """`(side, moved parameter, parameter)`."""
    return priors.quantile(0.5 + np.multiply.outer([-1, 1], CENTRAL_STEP * np.eye(len(priors))))


def _answer(
    network: Network, inputs: Chunks, sides: Array, batch: Batch
) -> tuple[Estimates, dict[str, Array]]:
    """It leaves the draws behind, which are most of the work and of the bytes."""
    samples = batch.read(inputs)
    estimates = _checked(Estimates.of(network(samples.maps)), samples.parameters)
    arrays = {"truth": samples.parameters}
    if samples.nuisances is not None:
        arrays["nuisances"] = samples.nuisances
    if samples.response is not None:
        points = sides.reshape(-1, sides.shape[-1])
        moved = [Estimates.of(network(samples.at(point).maps)).mean for point in points]
        arrays["nearby"] = np.stack(moved, axis=1).reshape(-1, *sides.shape)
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
