"""A trained model as a folder: safetensors and JSON, and all that `predict` needs."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor
from upath import UPath

from cmbforge import __version__
from cmbforge.platform.display import Shown, Summary
from cmbforge.platform.experiment.loading import recorded_experiment
from cmbforge.platform.experiment.own_code import Allowed, model_classes, require_allowed
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.map_facts import MapFacts, options_from
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.platform.files.map_sources import MapSources
from cmbforge.platform.folders import Location, as_path, require_vacant, write_atomically
from cmbforge.platform.models.inspector import Inspector
from cmbforge.platform.models.posterior import Posterior
from cmbforge.platform.models.sky_reader import SkyReader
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
from cmbforge.simulations.skies import SkyTraits
from cmbforge.training.estimator import Design, NeuralEstimator
from cmbforge.training.posteriors import DENSITIES

FORMAT_VERSION = 3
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
class Model(Shown):
    """A trained network, with all that it needs to read a real map. `load_model` gives one.

    Attributes:
        experiment: The settings that it was trained with.
        estimator: The network, with its priors.
        inspector: Its check for maps that are unlike the training maps.
        tables: The mask, the beams, what rebuilds the sky model, and the skies learned from.
        imported: Whether it was trained on the user's own maps.
        fault: Why it may quote no error bar, as a sentence; None if it has passed its checks.
        metrics: Its scores on the maps that `fit` held out, with the keys of a run's
            `metrics.json`. None for the model of a run, which has that file.
    """

    experiment: Experiment
    estimator: NeuralEstimator
    inspector: Inspector
    tables: Tables
    imported: bool
    fault: str | None = UNCHECKED
    metrics: dict[str, Any] | None = None

    @property
    def traits(self) -> SkyTraits:
        """What the sky model said of itself."""
        return self.experiment.sky.traits

    @property
    def has_failed(self) -> bool:
        """Whether it has been checked on unseen maps, and has failed."""
        return self.fault not in (None, UNCHECKED)

    @property
    def has_posterior(self) -> bool:
        """Whether it gives a density, and not a point or a class."""
        return self.experiment.training.loss == "posterior" and not self.traits.has_classes

    @cached_property
    def reader(self) -> SkyReader:
        """What brings a user's maps to this model."""
        return SkyReader(self.experiment, self.tables, self.inspector, imported=self.imported)

    def posterior(
        self,
        sky: MapSources,
        options: MapOptions = NO_OPTIONS,
        *,
        force: bool = False,
        **facts: Unpack[MapFacts],
    ) -> Posterior:
        """The posterior of one sky, with the very numbers that `predict` gives.

        Args:
            sky: A FITS or .npy file; an array `(cell,)` or `(channel × field, cell)`, which may
                be masked or a list of maps; or a list with a file or an array for each channel.
                It is converted to the model's unit, frame, beam and nside, and is not changed.
            options: The `facts` as one object, in place of them.
            force: Whether to answer even for a map that is unlike the training maps.
            **facts: What no header says: `unit` and `ordering`, which an array needs, and `frame`,
                `beam_arcmin`, `frequency_ghz`, `columns` and `polarisation`. Give each once, or
                as a list with an entry for each channel.

        Raises:
            InputError: If the model gives no density, or has failed or not had its checks; if
                `sky` cannot be read, or is several skies; or if it is unlike the training maps.
        """
        self.require_posterior()
        batches = list(islice(self.reader.read(sky, options_from(facts, options)), 2))
        names = [name for sources, _ in batches for name in sources]
        if len(names) != 1:
            given = f"there are several ({names[0]}, {names[1]})" if names else "there is none"
            raise InputError(f"A posterior is of one sky, and {given}: give one, or use `predict`.")
        skies = self.reader.inspect(batches[0])
        if (objection := skies.objections[0]) and not force:
            raise InputError(f"{objection} It gets no posterior; `force` gives one regardless.")
        outputs = self.outputs(skies.maps[0], skies.weighted)
        return Posterior(self.estimator, outputs, names[0], objection)

    def save(self, folder: Location) -> None:
        """Write what `load_model` and `cmbforge predict` read: safetensors and JSON.

        Args:
            folder: A new or empty folder, or one that `save` wrote, whose model is replaced.

        Raises:
            InputError: If the folder holds other files, or is a run's.
        """
        folder = as_path(folder)
        require_room_for_model(folder)
        for name in (DESCRIPTION, METRICS):
            (folder / name).unlink(missing_ok=True)
        save_model(self, folder)
        write_standing(folder, self.fault)
        if self.metrics is not None:
            write_atomically(folder / METRICS, json.dumps(self.metrics, indent=2).encode())

    def require_posterior(self) -> None:
        """Raise `InputError`, with the reason, unless it gives a density that can be trusted."""
        if not self.has_posterior:
            raise InputError(
                "This network gives no posterior to draw from: that takes a parameter that is no "
                "class, and training.loss=posterior."
            )
        if self.fault:
            raise InputError(f"This model gives no posterior samples or density. {self.fault}")

    def outputs(self, sky: Array, weighted: Tensor | None = None) -> Tensor:
        """The network's, `(fill, output)`, for one prepared sky `(fill, channel × field, cell)`."""
        fills = enumerate(sky[:, None])
        return torch.cat([self.estimator.outputs(one, None if n else weighted) for n, one in fills])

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

    def _shown(self) -> Summary:
        design, channels = self.estimator.design, len(self.experiment.instrument.all_channels)
        title = (
            f"Model: a {design.network} network for {design.fields} at nside {design.nside}, "
            f"{channels} channel(s), {self.tables['mask'].astype(bool).mean():.0%} of the sky"
        )
        rows = [(name, f"~ {prior}") for name, prior in self.estimator.priors.items()]
        notes = [self.fault or "It has passed its checks on unseen maps."]
        if not self.has_posterior:
            notes.append("It gives no posterior: `predict` has its estimates.")
        return title, rows, notes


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
    )
    return NeuralEstimator(design)


def require_room_for_model(folder: Location) -> None:
    """Refuse a folder in which `Model.save` would replace anything but its own files."""
    folder = as_path(folder)
    if folder.name == "model" and (folder.parent / "store.json").exists():
        raise InputError(f"{folder} belongs to a run: give a new or empty folder for the model.")
    own = (DESCRIPTION, WEIGHTS, TABLES, TYPICALITY, STANDING, METRICS)
    require_vacant(folder, allow=own if (folder / WEIGHTS).exists() else ())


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
        "density": model.estimator.density,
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
    """A trained model, whose `posterior` reads a real map.

    Args:
        path: A run's folder, or its `model` folder wherever that has been copied.
        allow: The classes of your own that the model may import, as `package.module:Name`.
            Importing one runs its code.

    Returns:
        The model, on the CPU.

    Raises:
        InputError: If there is no model, if it is damaged or of a newer cmbforge, or if it needs
            a class that `allow` does not name.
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
        inspector = Inspector.from_arrays(estimator, checks)
    return Model(experiment, estimator.eval(), inspector, tables, bool(imported), fault, metrics)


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
