"""A trained model as a folder: safetensors and JSON, and all that `predict` needs."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
from safetensors import SafetensorError
from upath import UPath

from cmbforge import __version__
from cmbforge.analysis.typicality import Typicality
from cmbforge.platform.assembly.tables import Tables
from cmbforge.platform.experiment.loading import validate_experiment
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import as_path, write_atomically
from cmbforge.platform.plugins import Allowed, require_allowed, search_working_folder
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.training.estimator import Design, Estimator

FORMAT_VERSION = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
TABLES = "tables.safetensors"
TYPICALITY = "typicality.safetensors"


@dataclass(frozen=True)
class Model:
    experiment: Experiment
    estimator: Estimator
    typicality: Typicality
    tables: Tables
    """The mask, the beams, what rebuilds the sky model, and the skies that were learned from."""
    imported: bool


def new_estimator(experiment: Experiment, mask: Array | None = None) -> Estimator:
    """The experiment's network, untrained."""
    sky, model = experiment.sky, experiment.model
    if ":" in model.name:
        search_working_folder()
    design = Design(
        model.name,
        sky.nside,
        sky.fields,
        experiment.channel_count,
        sky.priors,
        experiment.training.loss,
        model.options,
        mask,
        sky.has_classes,
    )
    return Estimator(design)


def save_model(model: Model, folder: UPath) -> None:
    """The description goes last, so that a folder that has it is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = {
        name: tensor.detach().cpu().contiguous().clone()
        for name, tensor in model.estimator.state_dict().items()
    }
    write_atomically(folder / WEIGHTS, safetensors.torch.save(weights))
    for name, arrays in [(TABLES, model.tables), (TYPICALITY, asdict(model.typicality))]:
        contiguous = {key: np.array(array, order="C") for key, array in arrays.items()}
        write_atomically(folder / name, safetensors.numpy.save(contiguous))
    description = {
        "format_version": FORMAT_VERSION,
        "cmbforge_version": __version__,
        "imported": model.imported,
        "experiment": model.experiment.resolved(),
    }
    write_atomically(folder / DESCRIPTION, json.dumps(description, indent=2).encode())


def copy_model(source: UPath, folder: UPath) -> None:
    """Over any model that is there, and so that no mixture of the two can be loaded."""
    (folder / DESCRIPTION).unlink(missing_ok=True)
    for name in (WEIGHTS, TABLES, TYPICALITY, DESCRIPTION):
        write_atomically(folder / name, (source / name).read_bytes())


def load_model(path: str | Path | UPath, *, allow: Allowed = ()) -> Model:
    """From a run's folder, or from its `model` folder wherever that has been copied.

    A network of the user's own is imported only if `allow` names it, as `package.module:Name`.
    """
    folder = as_path(path)
    if (folder / "model" / DESCRIPTION).is_file():
        folder = folder / "model"
    if not (folder / DESCRIPTION).is_file():
        raise InputError(
            f"{path} holds no trained model: run `cmbforge run` or `train` to its end."
        )
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer cmbforge: upgrade to read it.")
        weights = safetensors.torch.load((folder / WEIGHTS).read_bytes())
        tables = safetensors.numpy.load((folder / TABLES).read_bytes())
        typicality = Typicality(**safetensors.numpy.load((folder / TYPICALITY).read_bytes()))
    except (FileNotFoundError, KeyError, json.JSONDecodeError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged ({error}): copy it again.") from None
    experiment = validate_experiment(description["experiment"])
    require_allowed([experiment.model.name], allow, f"The model in {folder}")
    estimator = new_estimator(experiment, tables["mask"].astype(bool))
    try:
        estimator.restore(weights)
    except RuntimeError:
        raise InputError(
            f"The weights in {folder} do not fit the network '{experiment.model.name}': "
            "restore its code to what it was at training."
        ) from None
    return Model(experiment, estimator.eval(), typicality, tables, description["imported"])
