"""`cmbforge predict`: the parameters of real maps. It needs a model's folder, and no Ray."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from cmbforge.analysis.scoring.marginals import Estimates
from cmbforge.platform.assembly import build_preparation, build_simulator, observed_target
from cmbforge.platform.assembly.observed import NamedSkies, read_skies
from cmbforge.platform.experiment.own_code import Allowed, require_allowed, simulation_classes
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.platform.folders import Location
from cmbforge.platform.models.prediction_files import PredictionFiles
from cmbforge.platform.models.regulariser import Regulariser
from cmbforge.platform.models.saved import Model, load_model
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.priors import Priors
from cmbforge.training.threads import side_by_side

if TYPE_CHECKING:
    from cmbforge.analysis.classical import Baselines

DRAWS = 1024
BATCH_VALUES = 2**20
# A normal cut at its peak has its mean 1.32 σ from the cut; a flat posterior has it at 1.73 σ.
PILED_WITHIN_SIGMAS = 1.6
NARROWEST = 1e-6  # of the prior: a posterior far beyond an edge has no width at all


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
    allow: Allowed = (),
) -> list[Prediction]:
    """One prediction for each map. One unlike the training maps gets no estimate unless forced.

    `samples` and `plot` are folders for each map's posterior draws and figure. `allow` names the
    classes of the user's own that the model may import, as `package.module:Name`.
    """
    return list(
        predict_each(
            run,
            paths,
            options,
            force=force,
            classical=classical,
            samples=samples,
            plot=plot,
            allow=allow,
        )
    )


def predict_each(
    run: Location | Model,
    paths: Iterable[str | Path] | str | Path,
    options: MapOptions = NO_OPTIONS,
    *,
    force: bool = False,
    classical: bool = False,
    samples: Location | None = None,
    plot: Location | None = None,
    allow: Allowed = (),
) -> Iterator[Prediction]:
    """`predict`, one map after another, in memory that does not grow with their number."""
    model = run if isinstance(run, Model) else load_model(run, allow=allow)
    files = PredictionFiles(model, samples, plot)
    others = _baselines(model, allow) if classical or plot else None
    paths = [paths] if isinstance(paths, str | Path) else paths
    prepare = build_preparation(model.experiment, model.tables)
    batches = _joined(_prepared_maps(model, prepare, paths, options))
    for maps, found in _read_off(model, prepare, batches, force):
        rows = [row for row, prediction in enumerate(found) if prediction.parameters]
        if others and classical and rows:
            chosen = [found[row] for row in rows]
            _add_classical(chosen, others, maps[rows], model.estimator.priors)
        for own, prediction in zip(maps, found, strict=True):
            drawn = None
            if prediction.parameters is not None:
                drawn = others.estimates(own) if others and plot else {}
            prediction.messages.extend(files.write(prediction.source, own, drawn))
            yield prediction


def _baselines(model: Model, allow: Allowed) -> Baselines:
    from cmbforge.analysis.classical import baselines

    if model.imported or model.experiment.sky.traits.has_classes:
        return baselines(None)
    require_allowed(simulation_classes(model.experiment), allow, "The model's sky")
    return baselines(build_simulator(model.experiment, model.tables))


def _prepared_maps(
    model: Model, prepare: Preparation, paths: Iterable[str | Path], options: MapOptions
) -> Iterator[NamedSkies]:
    """Treated as the training maps were, but for their regularising noise."""
    target = observed_target(model.experiment, model.tables, imported=model.imported)
    for names, maps in read_skies(paths, model.experiment, target, options):
        yield names, prepare.project(maps.reshape(-1, *maps.shape[2:])).reshape(maps.shape)


def _joined(batches: Iterable[NamedSkies]) -> Iterator[NamedSkies]:
    """The maps of many small files together, as the network is far quicker on a batch."""
    sources: list[str] = []
    parts: list[Array] = []
    for names, maps in batches:
        if parts and parts[0].shape[1] != maps.shape[1]:
            yield sources, np.concatenate(parts)
            sources, parts = [], []
        sources += names
        parts.append(maps)
        if (len(sources) + 1) * maps[0].size > BATCH_VALUES:
            yield sources, np.concatenate(parts)
            sources, parts = [], []
    if parts:
        yield sources, np.concatenate(parts)


def _read_off(
    model: Model, prepare: Preparation, batches: Iterator[NamedSkies], force: bool
) -> Iterator[tuple[Array, list[Prediction]]]:
    """The first batch has all the threads, and builds the tables. Later ones have one each."""
    regularise = Regulariser.of(model.inspector, prepare, model.experiment.channel_count)

    def answer(batch: NamedSkies) -> tuple[Array, list[Prediction]]:
        sources, maps = batch
        weighted = model.inspector.for_network(maps[:, 0])
        if regularise:
            weighted = regularise(maps, weighted)
        return maps, list(_predictions(model, sources, maps, weighted, force))

    yield from map(answer, islice(batches, 1))
    is_users_own = ":" in model.experiment.model.name  # which may not be safe in threads
    yield from map(answer, batches) if is_users_own else side_by_side(answer, batches)


def _predictions(
    model: Model, sources: list[str], maps: Array, weighted: Tensor | None, force: bool
) -> Iterator[Prediction]:
    objections = model.inspector.objections(maps[:, 0], weighted)
    answers = model.answers(maps, DRAWS, weighted)
    estimates = Estimates.of(answers)
    if withheld := model.has_posterior and model.fault:
        estimates = Estimates(estimates.mean)
    priors, classes = model.estimator.priors, model.experiment.sky.traits.has_classes
    if classes:
        summaries = [_likeliest_class(probabilities, priors) for probabilities in answers]
    else:
        summaries = _summaries(estimates, priors)
    answered = set(estimates.answered.tolist())
    for row, (source, objection) in enumerate(zip(sources, objections, strict=True)):
        messages = [f"{source} is unlike the training maps: {objection}."] if objection else []
        parameters = summaries[row] if (force or not objection) and row in answered else None
        if (force or not objection) and not parameters:
            messages.append(f"{source}: the network has no finite answer for it.")
        elif parameters and withheld:
            messages.append(f"{source} gets no error bar from this model. {model.fault}")
        elif parameters and model.has_failed:
            messages.append(f"{source}: {model.fault}")
        if parameters and not classes:
            messages += [f"{source}: {remark}" for remark in _edge_remarks(parameters, priors)]
        yield Prediction(source, objection is None, parameters, messages)


def _add_classical(
    predictions: list[Prediction], others: Baselines, maps: Array, priors: Priors
) -> None:
    reasons = "".join(f"; {name} is withheld, as {why}" for name, why in others.withheld.items())
    fills = [others.estimates(fill) for fill in maps.swapaxes(0, 1)]
    for name in [name for name in fills[0] if name in fills[-1]]:
        found = Estimates.pool([fill[name] for fill in fills])
        summaries = _summaries(found, priors)
        for row in found.answered:
            predictions[row].classical[name] = summaries[row]
    applies = any(estimator.valid for estimator in others.estimators.values())
    lack = "could fit it" if applies else "applies"
    for prediction in predictions:
        if not prediction.classical:
            message = f"{prediction.source}: no classical estimator {lack}{reasons}."
            prediction.messages.append(message)


def _likeliest_class(probabilities: Array, priors: Priors) -> dict[str, dict[str, Any]]:
    label = int(priors.low[0] + probabilities.argmax())
    return {
        priors.names[0]: {"mean": label, "sigma": None, "probability": float(probabilities.max())}
    }


def _summaries(estimates: Estimates, priors: Priors) -> list[dict[str, dict[str, Any]]]:
    columns = {
        "mean": estimates.mean,
        "sigma": estimates.sigma,
        "interval_68": estimates.interval(0.68),
        "interval_95": estimates.interval(0.95),
    }
    absent = np.full(estimates.mean.shape, None)
    lists = {key: (absent if v is None else v).tolist() for key, v in columns.items()}
    return [
        {name: {key: lists[key][row][n] for key in lists} for n, name in enumerate(priors.names)}
        for row in range(len(estimates))
    ]


def _edge_remarks(parameters: dict[str, dict[str, Any]], priors: Priors) -> Iterator[str]:
    for name, (low, high) in priors.bounds.items():
        mean, sigma = parameters[name]["mean"], parameters[name]["sigma"]
        margin = 0.02 * (high - low) if sigma is None else PILED_WITHIN_SIGMAS * sigma
        margin = max(margin, NARROWEST * (high - low))
        for edge, distance in [(low, mean - low), (high, high - mean)]:
            if distance >= margin:
                continue
            if edge == low == 0:  # which is where such a parameter ends, as r does
                yield f"{name} is piled against 0; read it as an upper limit."
            else:
                yield (
                    f"{name} is piled against the prior's edge at {edge:g}; read it as a limit, "
                    "or train with a wider prior."
                )
