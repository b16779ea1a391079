"""Whether a model has passed its checks on unseen maps, and so may quote error bars."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from upath import UPath

from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.scoring.calibration import miscalibration, shortfall
from cmbforge.analysis.scoring.scores import Scorecard
from cmbforge.platform.assembly import build_instrument, map_target
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import write_atomically
from cmbforge.platform.models import seen_skies
from cmbforge.platform.parts.tables import Tables
from cmbforge.platform.store import Store
from cmbforge.platform.store.dataset import Dataset
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise.library import divide
from cmbforge.simulations.noise.white import WhiteNoise

STANDING = "standing.json"  # in a model's folder
UNCHECKED = "Its intervals have not been checked on unseen maps: run `cmbforge evaluate`."
FEWEST_NOISE_MAPS = 4  # in the test split. With fewer, intervals that fail can pass by luck
NEGLIGIBLE_SHIFT = 0.5  # in σ


def judge(network: Scorecard, store: Dataset, estimate: Callable[[Array], Array]) -> str | None:
    """Why the intervals on this store's test maps fail, and the cure; None if they hold.

    `network` has the answers that `estimate` gave for those maps.
    """
    groups = {"skies": store.split("test").skies()}
    cure, fault = "train for longer, or with more validation maps", None
    if store.imported:
        cure = "import more skies, each with a realisation of its own"
    elif counts := noise_map_counts(store):
        cure = "give more noise maps, or describe the noise by its spectrum or variance"
        share = divide(min(counts.values()))["test"]
        unseen = share.stop - share.start
        if unseen >= FEWEST_NOISE_MAPS:
            groups["noise maps"] = np.arange(len(network.truth)) % unseen
        elif _noise_maps_matter(network, store, estimate):
            fault = f"its answers depend on the noise, and only {unseen} noise map(s) can test them"
    fault = miscalibration(network, groups) or fault
    return fault and f"The network cannot be trusted, as {fault}: {cure}."


def _noise_maps_matter(
    network: Scorecard, store: Dataset, estimate: Callable[[Array], Array]
) -> bool:
    """Whether the first test maps get other answers with fresh noise of the same depth."""
    if network.estimates.sigma is None:
        return False
    instrument = build_instrument(store.experiment, store.tables)
    samples = store.split("test").read(0)
    maps = samples.maps
    drawn = (
        {}
        if samples.nuisances is None
        else dict(zip(store.nuisances, samples.nuisances.T, strict=True))
    )
    by_channel = maps.reshape(len(maps), len(instrument.channels), -1, maps.shape[-1])
    rows, rng = np.arange(len(maps)), np.random.default_rng(0)
    for number in noise_map_counts(store):
        (library,) = instrument.channels[number].noise
        fresh = WhiteNoise(np.asarray(library.sketch()[0]))
        change = fresh.draw("test", rows, rng=rng) - library.draw("test", rows, rng=rng)
        level = drawn.get(instrument.name_of("noise_level", number), 1)
        by_channel[:, number] += np.reshape(level, (-1, 1, 1)) * change
    mean, sigma = network.estimates.mean[rows], network.estimates.sigma[rows]
    shifts = Estimates.of(estimate(instrument.preparation.project(maps))).mean - mean
    return bool(np.any(np.mean((shifts / sigma) ** 2, axis=0) > NEGLIGIBLE_SHIFT**2))


def fault_of_old_store(store: Store) -> str | None:
    """What 0.1.0 got wrong in a store, and its test maps cannot show."""
    if store.record.files is not None:
        return None
    if not store.imported:
        return misplaced_galaxy(store.experiment, store.tables)
    try:
        seen_skies.require_unseen_test(store, seen_skies.tables_after(store, {}))
    except InputError:
        return (
            "The network cannot be trusted, as its store has the same skies in several splits: "
            "import into a new folder, and train on that."
        )
    return None


def misplaced_galaxy(experiment: Experiment, tables: Tables) -> str | None:
    """The fault of maps that 0.1.0 simulated for this experiment, if they have one."""
    target = map_target(experiment, tables)
    if target.mask is None or not target.reads_under_mask:
        return None
    return (
        "The network cannot be trusted, as cmbforge 0.1.0 masked its foregrounds before it "
        "smoothed them: simulate into a new folder, and train on that."
    )


def noise_map_counts(store: Dataset) -> dict[int, int]:
    """For each channel that a simulated store gave noise from a set of maps, how many there are."""
    return {
        number: len(store.tables[f"noise/{number}"])
        for number, channel in enumerate(store.experiment.instrument.all_channels)
        if channel.noise.is_finite and not store.imported
    }


def write_standing(model: UPath, fault: str | None) -> None:
    """Record in a model's folder why it has failed its checks, or None if it has passed."""
    write_atomically(model / STANDING, json.dumps({"fault": fault}, indent=2).encode())


def read_standing(model: UPath, format_version: int) -> str | None:
    """Why the model in this folder may quote no error bar, or None if it may."""
    if (model / STANDING).is_file():
        fault = json.loads((model / STANDING).read_bytes())["fault"]
        return None if fault is None else str(fault)
    if format_version > 1:
        return UNCHECKED
    metrics = model.parent / "metrics.json"  # where format 1 has its record, if within its run
    if not (metrics.is_file() and (model.parent / "store.json").is_file()):
        return None
    return _from_metrics(json.loads(metrics.read_bytes()))


def _from_metrics(metrics: Mapping[str, Any]) -> str | None:
    for name, scores in metrics["estimators"]["network"].items():
        coverage = {0.68: scores.get("coverage_68"), 0.95: scores.get("coverage_95")}
        if None not in coverage.values() and (
            fault := shortfall(name, coverage, metrics["test_size"])
        ):
            return f"The network cannot be trusted, as {fault}: train it again."
    leak: str | None = metrics["leak"]
    return leak
