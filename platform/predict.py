"""`cmbforge predict`: the parameters of real maps. It needs a model's folder, and no Ray."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from cmbforge.analysis.marginals import Estimates
from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.assembly.observed import NamedSkies
from cmbforge.platform.display import as_html
from cmbforge.platform.experiment.own_code import (
    Allowed,
    require_allowed,
    require_estimators,
    simulation_classes,
)
from cmbforge.platform.files.map_facts import MapFacts, options_from
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.platform.files.map_sources import MapSources
from cmbforge.platform.folders import Location
from cmbforge.platform.models.findings import DRAWS, likeliest_class, summarise
from cmbforge.platform.models.memo import unsealed
from cmbforge.platform.models.prediction_files import PredictionFiles
from cmbforge.platform.models.sky_reader import InspectedSkies
from cmbforge.platform.models.trained import Model, load_model
from cmbforge.platform.models.wording import statement
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.parts import is_own
from cmbforge.simulations.priors import Priors
from cmbforge.training.threads import map_in_torch_threads

if TYPE_CHECKING:
    from cmbforge.analysis.classical import Baselines

BATCH_VALUES = 2**20
MOST_SHOWN = 10  # predictions, in a notebook


@dataclass(frozen=True)
class Prediction:
    """What a model says of one sky, as `predict --json` prints it.

    Attributes:
        source: The file or the array, with `[n]` for its n-th sky if it holds several.
        in_distribution: Whether the map is like the training maps.
        parameters: For each parameter its `mean`, `sigma`, `interval_68` and `interval_95`, and
            its `upper_limit_95` or `lower_limit_95` if the posterior meets an edge of the prior.
            None if the map gets no estimate.
        messages: How the map differs, why there is no error bar, or which edge is met.
        classical: On request, the same as `parameters` by each classical estimator that applies.
    """

    source: str
    in_distribution: bool
    parameters: dict[str, dict[str, Any]] | None
    messages: list[str] = field(default_factory=list)
    classical: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)

    def _repr_html_(self) -> str:
        methods = {"": self.parameters or {}} | {f", by {k}": v for k, v in self.classical.items()}
        rows = [
            (name + method, statement(estimate))
            for method, parameters in methods.items()
            for name, estimate in parameters.items()
        ]
        return as_html(self.source, rows, self.messages)


class _Predictions(list[Prediction]):
    def _repr_html_(self) -> str:
        rest = f"<p>and {len(self) - MOST_SHOWN:,} more</p>" * (len(self) > MOST_SHOWN)
        return "".join(prediction._repr_html_() for prediction in self[:MOST_SHOWN]) + rest


def predict(
    run: Location | Model,
    maps: MapSources,
    options: MapOptions = NO_OPTIONS,
    *,
    force: bool = False,
    classical: bool = False,
    samples: Location | None = None,
    plot: Location | None = None,
    allow: Allowed = (),
    **facts: Unpack[MapFacts],
) -> list[Prediction]:
    """Read the parameters, with error bars, off any number of skies.

    Args:
        run: A model, which stays on its device, or the folder of a run or of its model, which is
            loaded onto a GPU if one works.
        maps: A FITS or .npy file; an array `(cell,)`, `(field, cell)` or `(sample, field, cell)`,
            which may be masked; or several of these. A list of `(cell,)` arrays is the fields of
            one sky. A sky's channels are stacked along `field`, or are sources in a row.
        options: The `facts` as one object, in place of them.
        force: Whether to give an estimate even for a map that is unlike the training maps.
        classical: Whether to add the answers of the classical estimators.
        samples: A folder for each sky's chain, in GetDist's format.
        plot: A folder for each sky's figure.
        allow: The classes of your own that the model may import, as `package.module:Name`.
        **facts: What no header says: `unit` and `ordering`, which an array needs, and `frame`,
            `beam_arcmin`, `frequency_ghz`, `columns` and `polarisation`. Give each once, or as a
            list with an entry for each channel.

    Returns:
        One prediction for each sky, in order.

    Raises:
        InputError: If the model or a map cannot be read, or the two do not fit each other.
    """
    return _Predictions(
        predict_each(
            run,
            maps,
            options_from(facts, options),
            force=force,
            classical=classical,
            samples=samples,
            plot=plot,
            allow=allow,
        )
    )


def predict_each(
    run: Location | Model,
    maps: MapSources,
    options: MapOptions = NO_OPTIONS,
    *,
    force: bool = False,
    classical: bool = False,
    samples: Location | None = None,
    plot: Location | None = None,
    allow: Allowed = (),
    **facts: Unpack[MapFacts],
) -> Iterator[Prediction]:
    """`predict`, one sky after another, in memory that does not grow with their number."""
    options = options_from(facts, options)
    model = run if isinstance(run, Model) else load_model(run, allow=allow, device="auto")
    files = PredictionFiles(model, samples, plot)
    others = cache(partial(_baselines, model, allow))  # which can take a minute to calibrate
    priors = model.estimator.priors
    for batch, found in _read_off(model, _joined(model.reader.read(maps, options)), force):
        rows = [row for row, prediction in enumerate(found) if prediction.parameters]
        if classical and rows and not plot:
            fills = [others().estimates(fill) for fill in batch[rows].swapaxes(0, 1)]
            _add_classical([found[row] for row in rows], others(), fills, priors)
        for own, prediction in zip(batch, found, strict=True):
            drawn: dict[str, Estimates] | None = None if prediction.parameters is None else {}
            if plot and prediction.parameters:
                drawn = others().estimates(own)  # alone, as only a fit's first maps have draws
                if classical:
                    fills = [{k: v[n : n + 1] for k, v in drawn.items()} for n in range(len(own))]
                    _add_classical([prediction], others(), fills, priors)
            prediction.messages.extend(files.write(prediction.source, own, drawn))
            yield prediction


def _baselines(model: Model, allow: Allowed) -> Baselines:
    from cmbforge.analysis.classical import baselines

    if model.imported or model.traits.has_classes:
        return baselines(None)
    require_allowed(simulation_classes(model.experiment), allow, "The model's sky")
    own = model.experiment.evaluation.estimators
    require_estimators(own, allow, "The model's evaluation")
    memo = unsealed(model.memo, model.experiment, model.tables)
    simulator = build_simulator(model.experiment, model.tables)
    return baselines(simulator, own=own, multipoles=model.experiment.multipoles, memo=memo)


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
    model: Model, batches: Iterator[NamedSkies], force: bool
) -> Iterator[tuple[Array, list[Prediction]]]:
    """The first batch has all the threads, and builds the tables. Later ones have one each."""

    def answer(batch: NamedSkies) -> tuple[Array, list[Prediction]]:
        skies = model.reader.inspect(batch)
        return skies.maps, list(_predictions(model, skies, force))

    yield from map(answer, islice(batches, 1))
    in_threads = not is_own(model.experiment.model.name)  # the user's own may not be safe there
    yield from map_in_torch_threads(answer, batches) if in_threads else map(answer, batches)


def _predictions(model: Model, skies: InspectedSkies, force: bool) -> Iterator[Prediction]:
    answers = model.answers(skies.maps, DRAWS, skies.weighted)
    estimates = Estimates.of(answers)
    if withheld := model.has_posterior and model.fault:
        estimates = Estimates(estimates.mean)
    priors = model.estimator.priors
    if model.traits.has_classes:
        summaries = [likeliest_class(probabilities, priors) for probabilities in answers]
    else:
        summaries = summarise(estimates, priors)
    answered = set(estimates.answered.tolist())
    for row, (source, objection) in enumerate(zip(skies.sources, skies.objections, strict=True)):
        messages = [objection] if objection else []
        is_wanted = force or not objection
        parameters = summaries[row].parameters if is_wanted and row in answered else None
        if is_wanted and not parameters:
            messages.append(f"{source}: the network has no finite answer for it.")
        elif parameters and withheld:
            messages.append(f"{source} gets no error bar from this model. {model.fault}")
        elif parameters and model.has_failed:
            messages.append(f"{source}: {model.fault}")
        if parameters:
            messages += [f"{source}: {remark}" for remark in summaries[row].remarks]
        yield Prediction(source, objection is None, parameters, messages)


def _add_classical(
    predictions: list[Prediction],
    others: Baselines,
    fills: list[dict[str, Estimates]],
    priors: Priors,
) -> None:
    """`fills` has the estimates for each way in which these skies' gaps were filled."""
    reasons = "".join(f"; {name} is withheld, as {why}" for name, why in others.withheld.items())
    for name in [name for name in fills[0] if name in fills[-1]]:
        found = Estimates.pool([fill[name] for fill in fills])
        summaries = summarise(found, priors)
        for row in found.answered:
            predictions[row].classical[name] = summaries[row].parameters
    applies = any(estimator.valid for estimator in others.estimators.values())
    lack = "could fit it" if applies else "applies"
    for prediction in predictions:
        if not prediction.classical:
            message = f"{prediction.source}: no classical estimator {lack}{reasons}."
            prediction.messages.append(message)
