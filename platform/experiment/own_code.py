"""The user's own classes: which may be imported, and finding them here and for Ray's workers.

Importing a module runs it. So a class is imported only if the user has named it on this call, in
their experiment or with `allow`, and never because a model or a store names it.
"""

import shlex
from collections.abc import Collection, Iterable
from importlib import import_module
from pathlib import Path

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.parts.own_classes import search_working_folder
from cmbforge.platform.parts.priors import own_priors
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.parts import is_own, load_plugin

Allowed = Collection[str]
"""Classes that may be imported, each as `package.module:Name`."""


def simulation_classes(experiment: Experiment) -> list[str]:
    """The user's own classes that the maps are made with: sky, priors, noise and foregrounds."""
    sky = experiment.sky
    priors = own_priors([*sky.priors.values(), *sky.nuisance.values()])
    return list(filter(is_own, [sky.model, *priors, *experiment.instrument.classes]))


def model_classes(experiment: Experiment) -> list[str]:
    """The user's own classes that a trained model needs: its network and its priors."""
    return list(
        filter(is_own, [experiment.model.name, *own_priors(experiment.sky.priors.values())])
    )


def own_classes(experiment: Experiment) -> list[str]:
    """All of the user's own classes that the experiment names."""
    estimators = filter(is_own, experiment.evaluation.estimators)
    names = [*simulation_classes(experiment), *model_classes(experiment), *estimators]
    return list(dict.fromkeys(names))


def require_estimators(names: Iterable[str], allow: Allowed, source: object) -> None:
    """`require_allowed` for classical estimators, which can then be found in the current folder."""
    require_allowed(names, allow, source)
    search_working_folder()


def require_allowed(names: Iterable[str], allow: Allowed, source: object) -> None:
    """Refuse the classes among `names` that `source`, which is data, asks for without leave."""
    allowed = {allow} if isinstance(allow, str) else set(allow)
    if refused := [name for name in dict.fromkeys(names) if is_own(name) and name not in allowed]:
        flags = " ".join(f"--allow {shlex.quote(name)}" for name in refused)
        raise InputError(
            f"{source} names code outside cmbforge, which would run on import: only if you know "
            f"and trust that code, add {flags} (in Python, allow={refused})."
        )


def plugin_paths(experiment: Experiment) -> list[Path]:
    """The top-level modules and packages that hold the experiment's own classes."""
    return module_paths(own_classes(experiment))


def module_paths(names: Iterable[str]) -> list[Path]:
    """The top-level modules and packages that hold these classes, which it imports."""
    paths = set()
    for name in names:
        search_working_folder()
        load_plugin(name)
        top = import_module(name.partition(":")[0].partition(".")[0])
        places = getattr(top, "__path__", None) or [getattr(top, "__file__", None)]
        paths |= {Path(place) for place in places if place and top.__name__ != "cmbforge"}
    return sorted(paths)
