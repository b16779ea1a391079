"""`cmbforge.fit`: from the user's own arrays to a checked model, with no Ray and no store."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import torch
from numpy.typing import ArrayLike

from cmbforge.analysis.scoring.classification import evaluate_classes
from cmbforge.analysis.side_by_side import evaluate
from cmbforge.platform.assembly.instrument import checked_mask
from cmbforge.platform.experiment.loading import ExperimentSource, load_experiment
from cmbforge.platform.experiment.overrides import Overrides
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.columns import FIELDS_BY_COUNT
from cmbforge.platform.files.map_facts import MapFacts, options_from
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.files.map_sources import MapSource, Origin, origin_of
from cmbforge.platform.files.maps import mask_options, read_mask
from cmbforge.platform.folders import Location
from cmbforge.platform.models.saved import require_room_for_model
from cmbforge.platform.models.standing import judge
from cmbforge.platform.models.trained import Model
from cmbforge.platform.runs.training_job import DIVERGED, Learner, check_network
from cmbforge.platform.runtime.progress import note, progress
from cmbforge.platform.store.dataset import Dataset
from cmbforge.platform.store.import_listing import list_arrays, stacked
from cmbforge.platform.store.import_memory import hold_maps
from cmbforge.simulations.conventions import Array, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.training.devices import working_device


def fit(
    maps: MapSource,
    parameters: Mapping[str, ArrayLike],
    *,
    priors: Mapping[str, Any] | None = None,
    mask: MapSource | None = None,
    sky: ArrayLike | None = None,
    experiment: ExperimentSource | None = None,
    overrides: Overrides | None = None,
    device: str | torch.device = "cpu",
    out: Location | None = None,
    **facts: Unpack[MapFacts],
) -> Model:
    """Train on your own simulations, in this process, and check the result on maps held out.

    It does what `import_maps` and `train` do, with one float32 copy of the maps in memory in place
    of a store. By default a twelfth of the skies is held out for validation, and as many for test.

    Args:
        maps: `(sample, field, cell)` or `(sample, cell)`, with their noise, or a .npy file of them.
            One field is T, two are QU and three TQU. Channels follow each other along that axis.
        parameters: Each parameter's values by name, `(sample,)`. A dict or a DataFrame. One with no
            prior is marginalised over.
        priors: What the values were drawn from, as `sky.priors` takes it: `{"tau": (0.03, 0.08)}`
            or `{"tau": {"normal": (0.054, 0.007)}}`. By default those of `experiment`.
        mask: 1 where the sky is kept and 0 where it is cut. An array is laid out as the maps are.
        sky: The id of each map's realisation, `(sample,)`, if maps share one. Those that plainly do
            are found without it.
        experiment: The other settings, in any form that `load_experiment` takes. Its sky model is
            not run, and its noise is not added: it only tells the network how to weight the maps.
            A dict with no `extends` needs no `sky`: the nside and the fields are the maps' own.
        overrides: Changes to those settings, such as `{"training.epochs": 30}`.
        device: Where torch trains, such as `"cuda"`. `"auto"` is a GPU if one works.
        out: A folder to save the model in. Without it nothing is written.
        **facts: `unit` and `ordering`, which an array needs, and any other of `MapFacts`.

    Returns:
        The model, with its scores on the test maps in `metrics`. If its intervals do not hold
        there, `fault` says so, and it quotes no error bar.

    Raises:
        InputError: If the shapes disagree, the values do not fit the priors, too few skies are
            distinct, or training diverges.
    """
    array, options = stacked(maps), options_from(facts)
    settings = _settings(array.values, priors, experiment, overrides)
    tables = {}
    if mask is not None:
        settings, tables["mask"] = _masked(settings, origin_of(mask, "the mask"), options)
    if out is not None:
        require_room_for_model(out)
    listed = list_arrays(settings, array, parameters, sky)
    device = working_device(device)
    # Training seeds torch, and the caller's own random numbers should go on as they would have.
    with torch.random.fork_rng([device] * (device.type == "cuda")):
        check_network(settings)
        held = hold_maps(settings, listed, options, tables)
        model = _scored(_trained(held, device), held)
    model.estimator.cpu().eval()
    if model.fault:
        note(model.fault)
    if out is not None:
        model.save(out)
    return model


def _settings(
    maps: Array,
    priors: Mapping[str, Any] | None,
    source: ExperimentSource | None,
    overrides: Overrides | None,
) -> Experiment:
    """The experiment, with the grid of the maps where it gives none, and these priors alone."""
    if priors is not None and not isinstance(priors, Mapping):
        raise InputError("The priors have no names: give them as {name: (low, high)}.")
    if source is None or (isinstance(source, Mapping) and "extends" not in source):
        source = dict(source or {})
        grid = {"nside": nside_of(maps), "fields": FIELDS_BY_COUNT.get(maps.shape[1], "T")}
        source["sky"] = grid | source.get("sky", {}) | ({"priors": priors} if priors else {})
        if not source["sky"].get("priors"):
            raise InputError(
                "A network learns the prior that its maps were drawn from: state it, as "
                "priors={name: (low, high)}."
            )
    elif priors:
        inherited = load_experiment(source)
        source = load_experiment(
            inherited, {"sky.priors": dict.fromkeys(inherited.sky.priors) | dict(priors)}
        )
    return load_experiment(source, overrides)


def _masked(experiment: Experiment, mask: Origin, options: MapOptions) -> tuple[Experiment, Array]:
    """The mask goes straight to the model's tables, so the experiment only has its name."""
    kept = checked_mask(read_mask(mask, experiment.sky.nside, mask_options(mask, options)))
    named = type(experiment.instrument.mask)(path=str(mask))
    instrument = experiment.instrument.model_copy(update={"mask": named})
    return experiment.model_copy(update={"instrument": instrument}), kept


def _trained(held: Dataset, device: torch.device) -> Model:
    with progress("Training", 100) as bar:
        history, model = Learner(held.experiment, held).learn(
            device, on_progress=lambda detail, done: bar.update(round(100 * done), detail=detail)
        )
    assert model is not None
    if history.diverged:
        note(DIVERGED)
    return model


def _scored(model: Model, held: Dataset) -> Model:
    test, priors, network = held.split("test"), model.estimator.priors, model.estimator.estimate
    if model.traits.has_classes:
        metrics = evaluate_classes(test, priors, network, None).metrics()
        return replace(model, fault=None, metrics=metrics)
    evaluation = evaluate(test, priors, network, None, nuisances=held.nuisances)
    fault = judge(evaluation.scorecard("network"), held, network)
    return replace(model, fault=fault, metrics=evaluation.metrics() | {"miscalibration": fault})
