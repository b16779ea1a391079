"""What `predict` writes on request: posterior samples, and a figure for each map."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from upath import UPath

from cmbforge.analysis.estimates import Estimates
from cmbforge.platform.folders import write_atomically
from cmbforge.platform.model import Model
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError

DRAWS = 8192


def file_stem(source: str, taken: set[str]) -> str:
    """A name for one map's files that is not in `taken`, to which it is added."""
    name = re.sub(r"\.(fits?|npy)(\.gz)?", "", Path(source).name, flags=re.IGNORECASE)
    stem = first = re.sub(r"[^\w.-]+", "_", name).strip("_") or "map"
    copy = 1
    while stem in taken:
        copy += 1
        stem = f"{first}-{copy}"
    taken.add(stem)
    return stem


def write_samples(model: Model, maps: Array, folder: UPath, stem: str) -> None:
    """One map's posterior in GetDist's format: weight, −ln L (0), then the parameters."""
    draws = model.estimator.estimate(maps[None], DRAWS)[0]
    if draws.ndim == 1:
        raise InputError(
            "This network gives no posterior to draw from: that takes a parameter that is no "
            "class, and training.loss=posterior."
        )
    priors = model.estimator.priors
    table = io.BytesIO()
    rows = np.column_stack([np.ones(len(draws)), np.zeros(len(draws)), draws])
    np.savetxt(table, rows, "%.8g", header=" ".join(["weight", "minuslogpost", *priors.names]))
    ranges = "".join(f"{name} {low} {high}\n" for name, (low, high) in priors.bounds.items())
    write_atomically(folder / f"{stem}.txt", table.getvalue())
    write_atomically(folder / f"{stem}.paramnames", "\n".join([*priors.names, ""]).encode())
    write_atomically(folder / f"{stem}.ranges", ranges.encode())


def write_figure(
    model: Model, maps: Array, folder: UPath, stem: str, classical: Mapping[str, Estimates] | None
) -> None:
    """The map, its spectrum against the training band, and its posteriors.

    With None for the `classical` estimates, the map gets no estimate at all.
    """
    from cmbforge.analysis.figures.prediction import prediction_figure
    from cmbforge.analysis.typicality import band_edges, measure
    from cmbforge.platform.assembly import build_mask

    experiment = model.experiment
    posteriors = {}
    if classical is not None and not experiment.sky.has_classes:
        posteriors["network"] = np.atleast_2d(model.estimator.estimate(maps[None], DRAWS)[0])
        for name, found in classical.items():
            if found.samples is not None and len(found.answered):
                posteriors[name] = found.samples[0]
    edges = band_edges(experiment.sky.nside)
    band_low, band_high = model.typicality.spectrum_band(len(maps))
    figure = prediction_figure(
        maps=maps,
        mask=build_mask(experiment, model.tables),
        fields=experiment.sky.fields,
        band_centres=(edges[:-1] + edges[1:] - 1) / 2,
        spectrum=np.exp(measure(maps[None], experiment.sky.fields)[0, :, :-1]),
        band_low=band_low,
        band_high=band_high,
        posteriors=posteriors,
        names=model.estimator.priors.names,
    )
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    write_atomically(folder / f"{stem}.png", picture.getvalue())
