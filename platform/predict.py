"""`cmbforge predict`: the parameters of real maps. It needs a model's folder, and no Ray."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cmbforge.analysis.estimates import Estimates
from cmbforge.platform.assembly import build_preparation, map_target
from cmbforge.platform.files.conform import conform
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.platform.files.maps import count_maps, read_map_batches
from cmbforge.platform.folders import Location, as_path, claim
from cmbforge.platform.model import Model, load_model
from cmbforge.platform.prediction_files import classical_of, file_stem, write_figure, write_samples
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors

DRAWS = 1024
NOISE_SEED = 0
# A normal cut at its peak has its mean 1.32 σ from the cut; a flat posterior has it at 1.73 σ.
PILED_WITHIN_SIGMAS = 1.6


@dataclass(frozen=True)
class Prediction:
    source: str
    in_distribution: bool
    parameters: dict[str, dict[str, Any]] | None
    """For each parameter its mean, sigma, interval_68 and interval_95; None if withheld."""
    messages: list[str] = field(default_factory=list)
    classical: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    """On request, the same by each classical estimator that applies."""


def predict(
    run: Location | Model,
    paths: Iterable[str | Path] | str | Path,
    options: MapOptions = NO_OPTIONS,
    *,
    force: bool = False,
    classical: bool = False,
    samples: Location | None = None,
    plot: Location | None = None,
) -> list[Prediction]:
    """One prediction for each map. One unlike the training maps gets no estimate unless forced.

    `samples` and `plot` are folders for each map's posterior draws and figure.
    """
    model = run if isinstance(run, Model) else load_model(run)
    for folder in filter(None, [samples, plot]):
        claim(folder)
    predictions: list[Prediction] = []
    stems: set[str] = set()
    for sources, maps in prepared_maps(model, paths, options):
        found = list(_predictions(model, sources, maps, force))
        if classical:
            _add_classical(found, classical_of(model, maps), model.estimator.priors)
        for own, prediction in zip(maps, found, strict=True):
            predictions.append(prediction)
            answered = prediction.parameters is not None
            stem = file_stem(prediction.source, stems) if samples or plot else ""
            if samples and answered:
                write_samples(model, own, as_path(samples), stem)
            if plot:
                write_figure(model, own, as_path(plot), stem, estimate=answered)
    return predictions


def prepared_maps(
    model: Model, paths: Iterable[str | Path] | str | Path, options: MapOptions
) -> Iterator[tuple[list[str], Array]]:
    """Batches of names and maps, treated just as the training maps were.

    Every map gets the same regularising noise, so that its estimate depends on it alone.
    """
    experiment = model.experiment
    target = map_target(experiment, model.tables)
    prepare = build_preparation(experiment, model.tables)
    channels = len(experiment.instrument.all_channels)
    blank = np.zeros((1, experiment.channel_count, prepare.mask.size), np.float32)
    noise = prepare(blank, rng=np.random.default_rng(NOISE_SEED))
    for path in [paths] if isinstance(paths, str | Path) else paths:
        count = count_maps(path)
        names = (f"{path}[{number}]" if count > 1 else str(path) for number in range(count))
        for batch in read_map_batches(path, experiment.sky.fields, options, channels):
            maps = prepare.project(conform(batch, target) + noise)
            yield [next(names) for _ in maps], maps


def _predictions(
    model: Model, sources: list[str], maps: Array, force: bool
) -> Iterator[Prediction]:
    objections = model.typicality.objections(maps, model.experiment.sky.fields)
    answers = model.estimator.estimate(maps, DRAWS)
    estimates = Estimates.of(answers)
    priors = model.estimator.priors
    for row, (source, objection) in enumerate(zip(sources, objections, strict=True)):
        messages = [f"{source} is unlike the training maps: {objection}."] if objection else []
        parameters = None
        if (force or not objection) and np.isfinite(estimates.mean[row]).all():
            if model.experiment.sky.has_classes:
                parameters = _likeliest_class(answers[row], priors)
            else:
                parameters = _summary(estimates[row : row + 1], priors)
                messages += [f"{source}: {remark}" for remark in _edge_remarks(parameters, priors)]
        yield Prediction(source, objection is None, parameters, messages)


def _add_classical(
    predictions: list[Prediction], estimates: dict[str, Estimates], priors: Priors
) -> None:
    for name, found in estimates.items():
        for row in found.answered:
            if predictions[row].parameters:
                predictions[row].classical[name] = _summary(found[row : row + 1], priors)
    for prediction in predictions:
        if prediction.parameters and not prediction.classical:
            prediction.messages.append(f"{prediction.source}: no classical estimator applies.")


def _likeliest_class(probabilities: Array, priors: Priors) -> dict[str, dict[str, Any]]:
    label = int(priors.low[0] + probabilities.argmax())
    return {
        priors.names[0]: {"mean": label, "sigma": None, "probability": float(probabilities.max())}
    }


def _summary(estimates: Estimates, priors: Priors) -> dict[str, dict[str, Any]]:
    columns = {
        "mean": estimates.mean,
        "sigma": estimates.sigma,
        "interval_68": estimates.interval(0.68),
        "interval_95": estimates.interval(0.95),
    }
    return {
        name: {key: None if v is None else v[0, index].tolist() for key, v in columns.items()}
        for index, name in enumerate(priors.names)
    }


def _edge_remarks(parameters: dict[str, dict[str, Any]], priors: Priors) -> Iterator[str]:
    for name, (low, high) in priors.bounds.items():
        mean, sigma = parameters[name]["mean"], parameters[name]["sigma"]
        margin = 0.02 * (high - low) if sigma is None else PILED_WITHIN_SIGMAS * sigma
        for edge, distance in [(low, mean - low), (high, high - mean)]:
            if distance < margin:
                yield (
                    f"{name} is piled against the prior's edge at {edge:g}; read it as a limit, "
                    "or train with a wider prior."
                )
