"""What a store of summaries keeps of the network that made them, among its tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.models.saved import new_estimator
from cmbforge.platform.parts.tables import Tables
from cmbforge.platform.store.record import SUMMARY_TABLES
from cmbforge.simulations.components import Components
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.pairing import any_variant
from cmbforge.training.data.streams import Mix
from cmbforge.training.estimator import NeuralEstimator, restore
from cmbforge.training.networks import Summarising

FIXED, TYPICALITY, COMPONENTS, REUSE = "fixed", "typicality", "components", "reuse"


def summary_key(experiment: Experiment) -> dict[str, Any] | None:
    """Networks with the same key can share summaries. It is None for one that has none."""
    network = new_estimator(experiment).network
    if not isinstance(network, Summarising) or network.summary_settings is None:
        return None
    return {"name": experiment.model.name, **network.summary_settings}


@dataclass(frozen=True)
class Stage:
    """A view of a store's tables."""

    tables: Tables

    def keep(self, group: str, arrays: Mapping[str, Array]) -> None:
        """Add these arrays to the tables."""
        self.tables.update({f"{SUMMARY_TABLES}{group}/{name}": arrays[name] for name in arrays})

    def group(self, group: str) -> Tables:
        """What `keep` was given."""
        prefix = f"{SUMMARY_TABLES}{group}/"
        return {k.removeprefix(prefix): v for k, v in self.tables.items() if k.startswith(prefix)}

    @property
    def components(self) -> Components | None:
        """Those of the training skies, if they were kept apart."""
        return Components(**arrays) if (arrays := self.group(COMPONENTS)) else None

    @property
    def is_paired(self) -> bool:
        """Whether the training skies have exchanged their Galaxies and their noise."""
        return "variants" in self.group(REUSE)

    @property
    def mix(self) -> Mix | None:
        """What renews the training summaries in each epoch, if anything can."""
        components = self.components
        if self.is_paired:
            return partial(any_variant, components)
        return components.mix if components else None

    def install(self, estimator: NeuralEstimator) -> None:
        """Give the estimator's network this first stage."""
        state = {name: torch.as_tensor(array) for name, array in self.group(FIXED).items()}
        restore(estimator.network, state, strict=False)

    def is_that_of(self, estimator: NeuralEstimator) -> bool:
        """Whether the estimator's network has this very first stage."""
        own = estimator.network.state_dict()
        return all(
            name in own and torch.equal(own[name].cpu(), torch.as_tensor(array))
            for name, array in self.group(FIXED).items()
        )
