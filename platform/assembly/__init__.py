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
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.parts.tables import Tables
from cmbforge.simulations.instrument.sensitivity import error_bars
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import LabelledSky, Sky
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
    """The simulator of an experiment's maps.

    Args:
        experiment: As `load_experiment` gives it.
        tables: A store's or a model's, to take what is dear from. What is computed is added.
        map: May run CAMB's calls in parallel, if they are many or Ray is wanted. Otherwise
            they run in this process, each on all its cores.

    Raises:
        InputError: If a file cannot be used, or the sky has no such parameter.
    """
    tables = {} if tables is None else tables
    instrument = build_instrument(experiment, tables)
    sky = build_sky(experiment, tables, map)
    return Simulator(experiment.priors, sky, instrument, experiment.sky_nuisances)


def build_sky(experiment: Experiment, tables: Tables, map: Mapper = map) -> Sky | LabelledSky:
    """The sky model alone."""
    sizes = experiment.data
    count = sizes.train + sizes.val + sizes.test
    return experiment.sky.build(
        tables, map, count, lambda: error_bars(build_instrument(experiment, tables))
    )
