"""What a search may try, and how a point in that space becomes an experiment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import create_trial
from torch import nn

from cmbforge.platform.experiment.loading import validate_experiment
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.experiment.search import Dimension, Range, Space
from cmbforge.platform.parts.own_classes import find_class
from cmbforge.platform.summaries.stage import summary_key
from cmbforge.simulations.errors import InputError
from cmbforge.training.networks import NETWORKS, Searchable

NETWORK = "model.name"
DEFAULT_TRAINING: Space = {
    "learning_rate": Range(low=3e-3, high=2e-2, log=True),
    "batch_size": [16, 32, 64, 128],
    "loss": ["posterior", "huber", "mae"],
}

Point = dict[str, Any]
"""Values by name: `model.name`, `NETWORK.option` for that network, and `training.setting`."""


@dataclass(frozen=True)
class SearchSpace:
    """It is conditional: a network's options are asked for only once it has been chosen."""

    base: Experiment
    options: Mapping[str, Space]
    training: Space

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        """Each network's own hints, under the experiment's `search`. It imports the networks."""
        search = experiment.search
        # Where a store has only summaries, any network that needs others would simulate anew.
        key = summary_key(experiment) if experiment.data.keep == "summaries" else None
        usual = [] if key else _default_networks()
        names = search.networks or [*usual, *search.options, experiment.model.name]
        for name in search.options.keys() - set(names):
            raise InputError(f"search.options has '{name}': add it to search.networks as well.")
        hints = {name: _default_options(name) for name in names}
        if key and experiment.model.name in hints:
            hints[experiment.model.name] = _keeping_summaries(experiment, key)
        options = {name: hints[name] | search.options.get(name, {}) for name in names}
        training = DEFAULT_TRAINING | search.training
        if experiment.sky.traits.has_classes and "loss" not in search.training:
            training["loss"] = ["posterior"]
        return cls(experiment, options, training)

    @property
    def first(self) -> Point:
        """The experiment's own settings, with the first network listed if its own is not."""
        own = self.base.model.name
        return {NETWORK: own if own in self.options else next(iter(self.options))}

    @property
    def networks(self) -> BaseDistribution:
        """The choice of network."""
        return CategoricalDistribution(list(self.options))

    def distributions(self, network: str) -> dict[str, BaseDistribution]:
        """The choices left once the network is chosen, by their names in a `Point`."""
        spaces = {network: self.options[network], "training": self.training}
        return {
            f"{section}.{key}": _distribution(dimension)
            for section, space in spaces.items()
            for key, dimension in space.items()
        }

    def start_of(self, network: str) -> Point:
        """The first of each list, and the middle of each range."""
        choices = self.distributions(network).items()
        return {NETWORK: network} | {name: _first_choice(choice) for name, choice in choices}

    def holds(self, point: Point) -> bool:
        """Whether the search could have chosen it. A point may come from a file."""
        if point[NETWORK] not in self.options:
            return False
        known = {NETWORK: self.networks} | self.distributions(point[NETWORK])
        try:
            create_trial(value=0, params=point, distributions={name: known[name] for name in point})
        except KeyError, TypeError, ValueError:
            return False
        return True

    def experiment(self, point: Point) -> Experiment:
        """What the point leaves out is as in the base experiment."""
        settings, network = self.base.resolved(), point[NETWORK]
        del settings["search"]
        if network != self.base.model.name:
            settings["model"] = {"name": network}
        for name, value in point.items():
            section, _, key = name.rpartition(".")
            settings["training" if section == "training" else "model"][key] = value
        return validate_experiment(settings)

    def corners(self) -> Iterator[Experiment]:
        """Each of the user's own choices, or the ends of a range, once: to find mistakes early."""
        search = self.base.search
        for network in self.options:
            yield self.experiment({NETWORK: network})
            spaces = {network: search.options.get(network, {}), "training": search.training}
            for section, space in spaces.items():
                for key, dimension in space.items():
                    for value in _extremes(dimension):
                        yield self.experiment({NETWORK: network, f"{section}.{key}": value})


def _default_networks() -> list[str]:
    """The built-in ones that ask to be searched, in the order that they ask for."""
    kinds = {name: NETWORKS.find(name) for name in NETWORKS.names}
    ranks = {name: kind.search.rank for name, kind in kinds.items() if isinstance(kind, Searchable)}
    return sorted(ranks, key=ranks.__getitem__)


def _default_options(network: str) -> Space:
    kind = find_class(NETWORKS, network, nn.Module)
    return dict(kind.search.options) if isinstance(kind, Searchable) else {}


def _keeping_summaries(experiment: Experiment, key: object) -> Space:
    """Those of its network's default options whose choices all leave the summaries as they are."""

    def keeps(option: str, value: object) -> bool:
        model = experiment.model.model_copy(update={option: value})
        return summary_key(experiment.model_copy(update={"model": model})) == key

    hints = _default_options(experiment.model.name).items()
    return {name: own for name, own in hints if all(keeps(name, each) for each in _extremes(own))}


def _extremes(dimension: Dimension) -> list[Any]:
    if isinstance(dimension, Range):
        return [dimension.low, dimension.high]
    return dimension if isinstance(dimension, list) else [dimension]


def _first_choice(distribution: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[0]
    low, high = distribution.low, distribution.high
    return type(low)((low * high) ** 0.5 if distribution.log else (low + high) / 2)


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(_extremes(dimension))
    if isinstance(dimension.low, int) and isinstance(dimension.high, int):
        return IntDistribution(dimension.low, dimension.high, dimension.log)
    return FloatDistribution(dimension.low, dimension.high, dimension.log)
