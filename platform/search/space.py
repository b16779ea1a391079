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

from cmbforge.platform.experiment.loading import validate_experiment
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.experiment.search import Dimension, Range, Space
from cmbforge.simulations.errors import InputError

NETWORK = "model.name"

# The first of each list is the likeliest to do well, and is tried first.
DEFAULT_OPTIONS: dict[str, Space] = {
    "harmonic": {"width": [64, 16, 32, 128], "depth": [2, 1, 3], "pixels": [0, 8]},
    "resnet": {
        "width": [16, 8, 32],
        "depth": [1, 2],
        "stages": [1, 2],
        "activation": ["none", "relu"],
    },
    "graph": {"width": [16, 8, 32], "order": [4, 2, 6], "stages": [2, 3]},
    "nnhealpix": {"filters": [32, 16, 64], "dropout": [0.2, 0.0], "hidden": [48, 128]},
}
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
        search = experiment.search
        names = search.networks or [*DEFAULT_OPTIONS, *search.options, experiment.model.name]
        for name in search.options.keys() - set(names):
            raise InputError(f"search.options has '{name}': add it to search.networks as well.")
        options = {n: DEFAULT_OPTIONS.get(n, {}) | search.options.get(n, {}) for n in names}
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
        return CategoricalDistribution(list(self.options))

    def distributions(self, network: str) -> dict[str, BaseDistribution]:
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
