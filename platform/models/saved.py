"""A trained model as a folder of safetensors and JSON: writing it, and reading it back."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
from safetensors import SafetensorError
from upath import UPath

from cmbforge import __version__
from cmbforge.platform.experiment.loading import recorded_experiment
from cmbforge.platform.experiment.own_code import Allowed, model_classes, require_allowed
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import Location, as_path, require_vacant, write_atomically
from cmbforge.platform.models.channel_inspector import AnyInspector, ChannelInspector
from cmbforge.platform.models.inspector import Inspector
from cmbforge.platform.models.memo import MEMO, read_memo, write_memo
from cmbforge.platform.models.standing import (
    STANDING,
    UNCHECKED,
    misplaced_galaxy,
    read_standing,
    write_standing,
)
from cmbforge.platform.parts.own_classes import search_working_folder
from cmbforge.platform.parts.tables import Tables
from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.parts import is_own
from cmbforge.training.estimator import Design, NeuralEstimator
from cmbforge.training.networks import Cleans
from cmbforge.training.posteriors import DENSITIES

FORMAT_VERSION = 5
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
TABLES = "tables.safetensors"
TYPICALITY = "typicality.safetensors"
METRICS = "metrics.json"
# The settings that say how a map is read and what the outputs mean.
ALWAYS_WRITTEN = {
    "sky": ("model", "fields", "nside", "lmax"),
    "instrument": ("channels", "pixel_window", "remove_dipole", "regularising_noise"),
    "model": ("name",),
    "training": ("loss",),
}
DAMAGE = (FileNotFoundError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError)


@dataclass(frozen=True, repr=False)
class SavedModel:
    """All that a model's folder holds. `Model` explains each attribute, and puts them to use."""

    experiment: Experiment
    estimator: NeuralEstimator
    inspector: AnyInspector
    tables: Tables
    imported: bool
    fault: str | None = UNCHECKED
    metrics: dict[str, Any] | None = None
    memo: dict[str, Array] = field(default_factory=dict)


def new_estimator(
    experiment: Experiment, mask: Array | None = None, density: str | None = None
) -> NeuralEstimator:
    """The experiment's network, untrained. `density` takes the place of `training.density`."""
    sky, model = experiment.sky, experiment.model
    if is_own(model.name):
        search_working_folder()
    design = Design(
        model.name,
        sky.nside,
        sky.fields,
        experiment.channel_count,
        experiment.priors,
        experiment.training.loss,
        model.options,
        mask,
        sky.traits.has_classes,
        density or experiment.training.density,
        experiment.instrument.has_uncertain_noise,
        experiment.instrument.splits,
        experiment.is_turned,
    )
    return NeuralEstimator(design)


def require_room_for_model(folder: Location) -> None:
    """Refuse a folder in which `Model.save` would replace anything but its own files."""
    folder = as_path(folder)
    if folder.name == "model" and (folder.parent / "store.json").exists():
        raise InputError(f"{folder} belongs to a run: give a new or empty folder for the model.")
    own = (DESCRIPTION, WEIGHTS, TABLES, TYPICALITY, STANDING, METRICS, MEMO)
    require_vacant(folder, allow=own if (folder / WEIGHTS).exists() else ())


def save_model(model: SavedModel, folder: UPath) -> None:
    """The description goes last, so that a folder that has it is whole."""
    (folder / STANDING).unlink(missing_ok=True)
    weights = {
        name: tensor.detach().cpu().contiguous().clone()
        for name, tensor in model.estimator.state_dict().items()
    }
    files = {WEIGHTS: safetensors.torch.save(weights)}
    for name, arrays in [(TABLES, model.tables), (TYPICALITY, model.inspector.arrays())]:
        contiguous = {key: np.array(array, order="C") for key, array in arrays.items()}
        files[name] = safetensors.numpy.save(contiguous)
    description: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "cmbforge_version": __version__,
        "imported": model.imported,
        "density": model.estimator.density,
        "experiment": model.experiment.resolved(),
        "traits": asdict(model.experiment.sky.traits),
    }
    description["sha256"] = _digests(description, files)
    files[DESCRIPTION] = json.dumps(description, indent=2).encode()
    for name, content in files.items():
        write_atomically(folder / name, content)


def export_model(model: SavedModel, folder: UPath) -> None:
    """`save_model` outside a run, and so with its standing and its scores."""
    require_room_for_model(folder)
    for name in (DESCRIPTION, METRICS):
        (folder / name).unlink(missing_ok=True)
    save_model(model, folder)
    write_standing(folder, model.fault)
    write_memo(folder, model.memo)
    if model.metrics is not None:
        write_atomically(folder / METRICS, json.dumps(model.metrics, indent=2).encode())


def copy_model(source: UPath, folder: UPath) -> None:
    """Over any model that is there, and so that no mixture of the two can be loaded."""
    for name in (DESCRIPTION, STANDING):
        (folder / name).unlink(missing_ok=True)
    for name in (WEIGHTS, TABLES, TYPICALITY, DESCRIPTION):
        write_atomically(folder / name, (source / name).read_bytes())


def read_model(path: Location, allow: Allowed) -> SavedModel:
    """What `load_model` reads, with the same arguments and the same errors."""
    folder = as_path(path)
    if (folder / "model" / DESCRIPTION).is_file():
        folder = folder / "model"
    if not (folder / DESCRIPTION).is_file():
        raise InputError(
            f"{path} holds no trained model: run `cmbforge run` or `train` to its end."
        )
    with _explaining_damage(folder):
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer cmbforge: upgrade to read it.")
        experiment, imported = _experiment(description), description["imported"]
        density = description.get("density", "mixture")
        if not DENSITIES.get(density):
            raise ValueError(f"there is no density {density!r}")
        files = {name: (folder / name).read_bytes() for name in (WEIGHTS, TABLES, TYPICALITY)}
        weights = safetensors.torch.load(files[WEIGHTS])
        tables, checks = (safetensors.numpy.load(files[name]) for name in (TABLES, TYPICALITY))
        if version == 1:
            checks = {f"spectrum/usual.{name}": array for name, array in checks.items()}
        else:
            _require_unchanged(description, files)
        mask = tables["mask"].astype(bool).reshape(cell_count(experiment.sky.nside))
        fault, scores = read_standing(folder, version), folder / METRICS
        metrics = json.loads(scores.read_bytes()) if scores.is_file() else None
        if version == 1 and not imported:
            fault = fault or misplaced_galaxy(experiment, tables)
    require_allowed(model_classes(experiment), allow, f"The model in {folder}")
    estimator = new_estimator(experiment, mask, density)
    try:
        estimator.restore(weights)
    except RuntimeError:
        raise InputError(
            f"The weights in {folder} do not fit the network '{experiment.model.name}': "
            "restore its code to what it was at training."
        ) from None
    with _explaining_damage(folder):
        inspector: AnyInspector = (
            ChannelInspector.from_arrays(experiment, estimator, checks)
            if isinstance(estimator.network, Cleans)
            else Inspector.from_arrays(estimator, checks)
        )
    return SavedModel(
        experiment,
        estimator.eval(),
        inspector,
        tables,
        bool(imported),
        fault,
        metrics,
        read_memo(folder),
    )


def _digests(description: Mapping[str, Any], files: Mapping[str, bytes]) -> dict[str, str]:
    """Of all that the answers rest on. A class of the user's own may move to another name."""
    sky, instrument = (description["experiment"][key] for key in ("sky", "instrument"))
    meaning = json.dumps([sky | {"model": None}, instrument], sort_keys=True).encode()
    contents = {**files, DESCRIPTION: meaning}
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def _require_unchanged(description: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    for name, digest in _digests(description, files).items():
        if digest != description["sha256"][name]:
            raise ValueError(f"{name} has changed since the training")


def _experiment(description: Mapping[str, Any]) -> Experiment:
    """A model spells out every setting, so a missing one must not pass for its default."""
    settings = description["experiment"]
    try:
        experiment = recorded_experiment(settings, description.get("traits"))
    except InputError as error:
        raise ValueError(str(error).rstrip(".")) from None
    for section, keys in ALWAYS_WRITTEN.items():
        if missing := [key for key in keys if key not in settings[section]]:
            raise KeyError(f"{section}.{missing[0]}")
    return experiment


@contextmanager
def _explaining_damage(folder: UPath) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except DAMAGE as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"The model in {folder} is damaged ({cause}): copy it again.") from None
