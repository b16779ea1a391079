"""From an experiment's settings to the objects that simulate it.

Whatever is dear to compute, or comes from a user's file, goes into `tables`, which a store keeps.
Given a store's tables, the same simulator is rebuilt with neither CAMB nor those files.
"""

from cmbforge.platform.assembly.inputs import input_digest
from cmbforge.platform.assembly.instrument import (
    build_instrument,
    build_mask,
    build_preparation,
    map_target,
    observed_target,
)
from cmbforge.platform.assembly.sky import build_sky
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.parts.tables import Tables
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.spectra.emulator import Mapper

__all__ = [
    "build_instrument",
    "build_mask",
    "build_preparation",
    "build_simulator",
    "build_sky",
    "input_digest",
    "map_target",
    "observed_target",
]


def build_simulator(
    experiment: Experiment, tables: Tables | None = None, *, map: Mapper = map
) -> Simulator:
    """`map` may run CAMB's calls in parallel."""
    tables = {} if tables is None else tables
    instrument = build_instrument(experiment, tables)
    return Simulator(Priors(experiment.sky.priors), build_sky(experiment, tables, map), instrument)
