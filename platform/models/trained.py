"""A trained model, and what it says of a user's maps."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from torch import Tensor
from upath import UPath

from cmbforge.platform.display import Shown, Summary
from cmbforge.platform.experiment.own_code import Allowed
from cmbforge.platform.files.map_facts import MapFacts, options_from
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.platform.files.map_sources import MapSources
from cmbforge.platform.folders import Location, as_path
from cmbforge.platform.models.posterior import Posterior
from cmbforge.platform.models.saved import SavedModel, export_model, read_model
from cmbforge.platform.models.sky_reader import SkyReader
from cmbforge.platform.models.standing import UNCHECKED
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.skies import SkyTraits
from cmbforge.training.devices import working_device


@dataclass(frozen=True, repr=False)
class Model(SavedModel, Shown):
    """A trained network, with all that it needs to read a real map. `load_model` gives one.

    Attributes:
        experiment (Experiment): The settings that it was trained with.
        estimator (NeuralEstimator): The network, with its priors.
        inspector (Inspector): Its check for maps that are unlike the training maps.
        tables (Tables): The mask, the beams, what rebuilds the sky model, and the skies learned
            from.
        imported (bool): Whether it was trained on the user's own maps.
        fault (str | None): Why it may quote no error bar, as a sentence; None if it has passed its
            checks.
        metrics (dict[str, Any] | None): Its scores on the maps that `fit` held out, with the keys
            of a run's `metrics.json`. None for the model of a run, which has that file.
        memo (dict[str, Array]): What the classical estimators found by Monte Carlo when it was
            evaluated, with a digest.
    """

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
        """The posterior of one sky, with the very numbers that `predict` gives for this model.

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
        export_model(self, as_path(folder))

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


def load_model(
    path: str | Path | UPath, *, allow: Allowed = (), device: str | torch.device = "cpu"
) -> Model:
    """A trained model, whose `posterior` reads a real map.

    Args:
        path: A run's folder, or its `model` folder wherever that has been copied.
        allow: The classes of your own that the model may import, as `package.module:Name`.
            Importing one runs its code.
        device: Where its network runs, such as `"cuda"`. `"auto"` is a GPU if one works.

    Returns:
        The model, on that device.

    Raises:
        InputError: If there is no model, if it is damaged or of a newer cmbforge, if it needs
            a class that `allow` does not name, or if torch cannot use the device.
    """
    model = Model(**vars(read_model(path, allow)))
    model.estimator.to(working_device(device))
    return model
