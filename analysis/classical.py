"""The classical estimators, and the bound, that say they suit an experiment."""

import inspect
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any, get_args

import numpy as np

from cmbforge.analysis.bounds import BOUNDS, Bound
from cmbforge.analysis.bounds.fisher import FisherBound
from cmbforge.analysis.estimators import (
    ESTIMATORS,
    ClassicalEstimator,
    SamplerName,
    estimates_of,
    measure_all,
)
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.separation.shared import Separation
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.parts import construct, is_own
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.threads import Spread, serially

OwnEstimators = Mapping[str, Mapping[str, Any]]
"""The options of each of the user's estimators, by `package.module:Name`."""
NO_ESTIMATORS: OwnEstimators = MappingProxyType({})
Memo = MutableMapping[str, Array]
"""Dear Monte Carlo results for one experiment and range, under names that begin with the owner."""


@dataclass
class Baselines:
    """What a network is measured against."""

    bound: Callable[[], FisherBound | None] = lambda: None
    """Computed on request, as it takes seconds on a cut sky."""
    columns: int = 0
    """The number of parameters that are estimated."""
    estimators: dict[str, ClassicalEstimator] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    """The reason for each estimator that applies but cannot be given."""

    def estimates(self, maps: Array, *, valid_only: bool = True) -> dict[str, Estimates]:
        """By the estimators that can answer for these maps: by default, with true error bars."""
        wanted = {n: len(maps) for n, e in self.estimators.items() if e.valid or not valid_only}
        estimates = {}
        for name, measured in measure_all(self.estimators, maps, wanted).items():
            if not isinstance(measured, str):
                with suppress(Withheld):
                    estimates[name] = estimates_of(self.estimators[name], measured, self.columns)
        return estimates


def baselines(
    simulator: Simulator | None,
    sampler: SamplerName | None = "auto",
    own: OwnEstimators = NO_ESTIMATORS,
    *,
    multipoles: range | None = None,
    spread: Spread = serially,
    memo: Memo | None = None,
) -> Baselines:
    """The bound and the estimators, each under the name of its class in lower case.

    Args:
        simulator: The experiment. Maps made elsewhere have none, and so have no baselines.
        sampler: "auto" or "emcee"; or None for the bound alone.
        own: The user's estimators, which are imported, and run beside the built-in ones.
        multipoles: Those to read: by default all below 3 nside.
        spread: What shares out the Monte Carlo work.
        memo: Where its results are looked up and kept.

    Raises:
        InputError: If the sampler is unknown, or one of `own` cannot be built.
    """
    if sampler not in (None, *get_args(SamplerName)):
        raise InputError(f"There is no sampler {sampler!r}: choose auto or emcee.")
    if simulator is None:
        return Baselines()
    multipoles = range(3 * simulator.instrument.nside) if multipoles is None else multipoles
    memo = {} if memo is None else memo
    offered = {"simulator": simulator, "sampler": sampler, "gaussian": GaussianModel(simulator)}
    extras = {
        "multipoles": multipoles,
        "spread": spread,
        "memo": memo,
        "separation": Separation(simulator, multipoles, spread, memo),
    }
    found = Baselines(partial(_bound, simulator, offered | extras), len(simulator.priors))
    chosen = [
        ESTIMATORS.find(source, ClassicalEstimator) for source in own if sampler and is_own(source)
    ]
    for name, (part, options) in _parts(simulator, own).items() if sampler else ():
        if part.stands_in and any(each.is_optimal for each in found.estimators.values()):
            continue
        try:
            if not part.applies(simulator):
                raise Withheld("it does not apply to this experiment")
            wanted = _required(part, extras, options) if part in chosen else extras
            found.estimators[name] = construct(part, offered | wanted, options)
        except Withheld as reason:
            found.withheld[name] = str(reason)
    return found


def fisher_bound(
    simulator: Simulator,
    *,
    multipoles: range | None = None,
    spread: Spread = serially,
    memo: Memo | None = None,
) -> FisherBound | None:
    """The information limit and how it was found, or None for a sky that has no known limit.

    The other arguments are those of `baselines`.
    """
    return baselines(simulator, None, multipoles=multipoles, spread=spread, memo=memo).bound()


def classical_estimates(
    simulator: Simulator, maps: Array, *, sampler: SamplerName = "auto"
) -> dict[str, Estimates]:
    """Run every built-in estimator that applies and is not withheld.

    Args:
        simulator: The experiment, with its priors and nuisances.
        maps: Prepared as the simulator's are, `(sample, channel × field, cell)` in µK.
        sampler: "auto" is a grid for one or two unknowns, and draws for more.

    Returns:
        The estimates by name, with those that serve for comparison alone, such as `chi2`.

    Raises:
        InputError: If the maps have another shape, or are not finite.
    """
    instrument = simulator.instrument
    shape = (len(instrument.channels) * len(instrument.fields), instrument.mask.size)
    if maps.shape[1:] != shape or not len(maps) or not np.isfinite(maps).all():
        raise InputError(f"The maps must be finite and shaped (sample, {shape[0]}, {shape[1]}).")
    return baselines(simulator, sampler).estimates(maps, valid_only=False)


def _bound(simulator: Simulator, offered: Mapping[str, Any]) -> FisherBound | None:
    parts: list[type[Bound]] = [BOUNDS.find(name) for name in BOUNDS.names]
    part = next((part for part in parts if part.applies(simulator)), None)
    return None if part is None else construct(part, offered, {}).compute()


def _required(part: type, extras: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a user's class cannot do without: it may mean an option by the same name."""
    return {
        name: extras[name]
        for name, argument in inspect.signature(part).parameters.items()
        if name in extras and name not in options and argument.default is argument.empty
    }


def _parts(
    simulator: Simulator, own: OwnEstimators
) -> dict[str, tuple[type[ClassicalEstimator], Mapping[str, Any]]]:
    """The classes to try with their options, the optimal first."""
    parts: dict[str, tuple[type[ClassicalEstimator], Mapping[str, Any]]] = {}
    for source, options in {**{name: {} for name in ESTIMATORS.names}, **own}.items():
        part: type[ClassicalEstimator] = ESTIMATORS.find(source, ClassicalEstimator)
        name = part.__name__.lower()
        if name != source and name in {"network", *ESTIMATORS.names, *parts}:
            raise InputError(f"'{source}' would be a second '{name}' in the results: rename it.")
        if source in own or part.applies(simulator):
            parts[name] = part, options
    return dict(sorted(parts.items(), key=lambda item: not item[1][0].is_optimal))
