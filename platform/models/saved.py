"""A trained model as a folder: safetensors and JSON, and all that `predict` needs."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor
from upath import UPath

from cmbforge import __version__
from cmbforge.platform.experiment.loading import recorded_experiment
from cmbforge.platform.experiment.own_code import Allowed, model_classes, require_allowed
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import as_path, write_atomically
from cmbforge.platform.models.inspector import Inspector
from cmbforge.platform.models.standing import STANDING, UNCHECKED, misplaced_galaxy, read_standing
from cmbforge.platform.parts.own_classes import search_working_folder
from cmbforge.platform.parts.tables import Tables
from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.skies import SkyTraits
from cmbforge.training.estimator import Design, NeuralEstimator

FORMAT_VERSION = 3
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
TABLES = "tables.safetensors"
TYPICALITY = "typicality.safetensors"
# The settings that say how a map is read and what the outputs mean.
ALWAYS_WRITTEN = {
    "sky": ("model", "fields", "nside", "lmax"),
    "instrument": ("channels", "pixel_window", "remove_dipole", "regularising_noise"),
    "model": ("name",),
    "training": ("loss",),
}
DAMAGE = (FileNotFoundError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError)


@dataclass(frozen=True)
class Model:
    experiment: Experiment
    estimator: NeuralEstimator
    inspector: Inspector
    tables: Tables
    """The mask, the beams, what rebuilds the sky model, and the skies that were learned from."""
    imported: bool
    fault: str | None = UNCHECKED
    """Why it may quote no error bar, as a sentence; None if it has passed its checks."""

    @property
    def traits(self) -> SkyTraits:
        """What the sky model said of itself."""
        return self.experiment.sky.traits

    @property
    def has_failed(self) -> bool:
        return self.fault not in (None, UNCHECKED)

    @property
    def has_posterior(self) -> bool:
        return (
            self.experiment.training.loss == "posterior"
            and not self.experiment.sky.traits.has_classes
        )

    def answers(self, maps: Array, draws: int, weighted: Tensor | None = None) -> Array:
        """`NeuralEstimator.estimate` for `(sample, fill, channel × field, cell)`.

        A sky whose gaps were filled in several ways gets the posteriors of them all, pooled, so
        that its error bar holds the guess (Rubin 1987). `weighted` is of each sky's first fill.
        """
        each = [
            self.estimator.estimate(maps[:, fill], draws, None if fill else weighted)
            for fill in range(maps.shape[1])
        ]
        return np.concatenate(each, axis=1) if self.has_posterior else np.mean(each, axis=0)


def new_estimator(experiment: Experiment, mask: Array | None = None) -> NeuralEstimator:
    """The experiment's network, untrained."""
    sky, model = experiment.sky, experiment.model
    if ":" in model.name:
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
    )
    return NeuralEstimator(design)


def save_model(model: Model, folder: UPath) -> None:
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
        "experiment": model.experiment.resolved(),
        "traits": asdict(model.traits),
    }
    description["sha256"] = _digests(description, files)
    files[DESCRIPTION] = json.dumps(description, indent=2).encode()
    for name, content in files.items():
        write_atomically(folder / name, content)


def copy_model(source: UPath, folder: UPath) -> None:
    """Over any model that is there, and so that no mixture of the two can be loaded."""
    for name in (DESCRIPTION, STANDING):
        (folder / name).unlink(missing_ok=True)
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
    with _explaining_damage(folder):
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer cmbforge: upgrade to read it.")
        experiment, imported = _experiment(description), description["imported"]
        files = {name: (folder / name).read_bytes() for name in (WEIGHTS, TABLES, TYPICALITY)}
        weights = safetensors.torch.load(files[WEIGHTS])
        tables, checks = (safetensors.numpy.load(files[name]) for name in (TABLES, TYPICALITY))
        if version == 1:
            checks = {f"spectrum/usual.{name}": array for name, array in checks.items()}
        else:
            _require_unchanged(description, files)
        mask = tables["mask"].astype(bool).reshape(cell_count(experiment.sky.nside))
        fault = read_standing(folder, version)
        if version == 1 and not imported:
            fault = fault or misplaced_galaxy(experiment, tables)
    require_allowed(model_classes(experiment), allow, f"The model in {folder}")
    estimator = new_estimator(experiment, mask)
    try:
        estimator.restore(weights)
    except RuntimeError:
        raise InputError(
            f"The weights in {folder} do not fit the network '{experiment.model.name}': "
            "restore its code to what it was at training."
        ) from None
    with _explaining_damage(folder):
        inspector = Inspector.from_arrays(estimator, checks)
    return Model(experiment, estimator.eval(), inspector, tables, bool(imported), fault)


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
