"""Finding the user's own modules, here and for Ray's workers."""

import sys
from importlib import import_module
from pathlib import Path

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.simulations.plugins import load_plugin


def search_working_folder() -> None:
    """Let a module in the current folder be found, after all that are installed."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def plugin_paths(experiment: Experiment) -> list[Path]:
    """The top-level modules and packages that hold the experiment's own classes."""
    paths = set()
    for name in (experiment.sky.model, experiment.model.name):
        if ":" in name:
            search_working_folder()
            load_plugin(name)
            top = import_module(name.partition(":")[0].partition(".")[0])
            places = getattr(top, "__path__", None) or [getattr(top, "__file__", None)]
            paths |= {Path(place) for place in places if place and top.__name__ != "cmbforge"}
    return sorted(paths)
