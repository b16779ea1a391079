"""What is said of each sky's parameters: the numbers, and remarks about the prior's edges."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from cmbforge.analysis.marginals import LEVELS, Estimates
from cmbforge.analysis.scoring.edges import LIMIT_LEVEL, Edges
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors

DRAWS = 1024  # for each fill of a sky's gaps
SAME_SHARE = 0.05  # by which two cumulative distributions may differ, and count as one

_LIMITS = [("upper_limit_95", LIMIT_LEVEL), ("lower_limit_95", 1 - LIMIT_LEVEL)]  # by edge


@dataclass(frozen=True)
class Findings:
    """One sky's entry for each parameter, as in `Prediction.parameters`, and remarks on them."""

    parameters: dict[str, dict[str, Any]]
    remarks: list[str] = field(default_factory=list)


def summarise(estimates: Estimates, priors: Priors) -> list[Findings]:
    """A summary for each row, with a one-sided limit where the posterior meets one edge."""
    names = priors.names
    columns = {
        "mean": estimates.mean,
        "sigma": estimates.sigma,
        "interval_68": estimates.interval(0.68),
        "interval_95": estimates.interval(0.95),
    }
    absent = np.full(estimates.mean.shape, None)
    lists = {key: (absent if v is None else v).tolist() for key, v in columns.items()}
    summaries = [
        Findings({name: {key: lists[key][row][n] for key in lists} for n, name in enumerate(names)})
        for row in range(len(estimates))
    ]
    edges = Edges.of(estimates, priors)
    if estimates.quantiles is not None:
        for edge, (key, level) in enumerate(_LIMITS):
            limits = estimates.quantiles[..., np.abs(LEVELS - level).argmin()]
            for row, column in np.argwhere(edges.limited[..., edge]).tolist():
                summaries[row].parameters[names[column]][key] = float(limits[row, column])
    remarks = _remarks(edges, priors, has_density=estimates.quantiles is not None)
    for rows, remark in chain(_all_prior(estimates, priors), remarks):
        for row in np.flatnonzero(rows).tolist():
            summaries[row].remarks.append(remark)
    return summaries


def likeliest_class(probabilities: Array, priors: Priors) -> Findings:
    """From the probability of each class, `(class,)`."""
    label = int(priors.low[0] + probabilities.argmax())
    entry = {"mean": label, "sigma": None, "probability": float(probabilities.max())}
    return Findings({priors.names[0]: entry})


def _remarks(edges: Edges, priors: Priors, *, has_density: bool) -> Iterator[tuple[Array, str]]:
    """Each remark, after the rows that it applies to, bool `(sample,)`."""
    for column, (name, prior) in enumerate(priors.items()):
        piled, (low, high) = edges.piled[:, column], prior.bounds
        if edges.physical[column, 0]:
            limited = edges.limited[:, column, 0] | (not has_density)
            yield piled[:, 0] & limited, f"{name} is piled against 0; read it as an upper limit."
            yield (
                edges.reached[:, column].all(axis=1) & ~piled[:, 1],
                f"{name} reaches from 0 to the prior's edge at {high:g}, and so has no upper "
                "limit; train with a wider prior.",
            )
        elif prior.logarithmic:
            yield (
                piled[:, 0],
                f"{name} is piled against the prior's edge at {low:g}, and its limit moves with "
                "that edge; train with a wider prior, or with a uniform one from 0.",
            )
        else:
            yield piled[:, 0], _piled_against(name, low)
        yield piled[:, 1], _piled_against(name, high)


def _all_prior(estimates: Estimates, priors: Priors) -> Iterator[tuple[Array, str]]:
    """Likewise, where every quantile of a posterior is near to the prior's own."""
    if estimates.quantiles is None:
        return
    for column, (name, prior) in enumerate(priors.items()):
        lowest, highest = prior.quantile(np.add.outer([-SAME_SHARE, SAME_SHARE], LEVELS).clip(0, 1))
        own = estimates.quantiles[:, column]
        is_near = ((lowest <= own) & (own <= highest)).all(axis=1)
        yield is_near, f"the map says almost nothing of {name}: its figures are the prior's."


def _piled_against(name: str, edge: float) -> str:
    return (
        f"{name} is piled against the prior's edge at {edge:g}; read it as a limit, or train with "
        "a wider prior."
    )
