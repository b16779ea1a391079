"""The classical estimators' Monte Carlo results, kept with a model so that they are made once."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError
from upath import UPath

from cmbforge import __version__
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import write_atomically
from cmbforge.platform.parts.tables import Tables
from cmbforge.platform.store.record import describe_tables
from cmbforge.simulations.conventions import Array

MEMO = "memo.safetensors"  # in a model's folder
SEAL = "sha256"  # the entry that holds the digest


def sealed(memo: Mapping[str, Array], experiment: Experiment, tables: Tables) -> dict[str, Array]:
    """The results with a digest of themselves, and of all that they depend on."""
    arrays = {name: np.array(array, order="C") for name, array in memo.items()}
    settings, multipoles = experiment.resolved(), experiment.multipoles
    basis = [settings["sky"], settings["instrument"], multipoles.start, multipoles.stop]
    contents = [*basis, __version__, describe_tables(tables), describe_tables(arrays)]
    digest = hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).digest()
    return arrays | {SEAL: np.frombuffer(digest, np.uint8)}


def unsealed(kept: Mapping[str, Array], experiment: Experiment, tables: Tables) -> dict[str, Array]:
    """A copy of what was `sealed` for this experiment, or nothing if it is damaged or another's."""
    if SEAL not in kept:
        return {}
    memo = sealed({name: kept[name] for name in kept if name != SEAL}, experiment, tables)
    return memo if np.array_equal(memo.pop(SEAL), kept[SEAL]) else {}


def read_memo(folder: UPath) -> dict[str, Array]:
    """What a model's folder holds, still sealed, or nothing if that cannot be read."""
    try:
        return dict(safetensors.numpy.load((folder / MEMO).read_bytes()))
    except OSError, KeyError, SafetensorError:
        return {}


def write_memo(folder: UPath, kept: Mapping[str, Array]) -> None:
    """Replace a model's sealed results. With none, it has no such file."""
    if kept.keys() - {SEAL}:
        write_atomically(folder / MEMO, safetensors.numpy.save(dict(kept)))
    else:
        (folder / MEMO).unlink(missing_ok=True)
