"""Whether a model has passed its checks on unseen maps, and so may quote error bars."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from upath import UPath

from cmbforge.analysis.calibration import miscalibration, shortfall
from cmbforge.analysis.scores import Trial
from cmbforge.platform.folders import write_atomically
from cmbforge.platform.store import Store
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.noise.library import divide

STANDING = "standing.json"  # in a model's folder
UNCHECKED = "Its intervals have not been checked on unseen maps: run `cmbforge evaluate`."


def judge(network: Trial, store: Store) -> str | None:
    """Why the intervals on this store's test maps fail, and the cure; None if they hold."""
    skies = store.split("test").skies()
    groups: dict[str, Array] = {"skies": skies}
    cure = "train for longer, or with more validation maps"
    if store.imported:
        cure = "import more skies, each with a realisation of its own"
    elif counts := noise_map_counts(store):
        share = divide(min(counts.values()))["test"]
        groups["noise maps"] = np.arange(len(skies)) % (share.stop - share.start)
        cure = "give more noise maps, or describe the noise by its spectrum or variance"
    fault = miscalibration(network, groups)
    return fault and f"The network cannot be trusted, as {fault}: {cure}."


def noise_map_counts(store: Store) -> dict[int, int]:
    """For each channel that a simulated store gave noise from a set of maps, how many there are."""
    return {
        number: store.record.tables[f"noise/{number}"]["shape"][0]
        for number, channel in enumerate(store.experiment.instrument.all_channels)
        if channel.noise.maps and not store.imported
    }


def write_standing(model: UPath, fault: str | None) -> None:
    write_atomically(model / STANDING, json.dumps({"fault": fault}, indent=2).encode())


def read_standing(model: UPath, format_version: int) -> str | None:
    """Why the model in this folder may quote no error bar, or None if it may."""
    if (model / STANDING).is_file():
        fault = json.loads((model / STANDING).read_bytes())["fault"]
        return None if fault is None else str(fault)
    if format_version > 1:
        return UNCHECKED
    metrics = model.parent / "metrics.json"  # where format 1 has its record, if within its run
    return _from_metrics(json.loads(metrics.read_bytes())) if metrics.is_file() else None


def _from_metrics(metrics: Mapping[str, Any]) -> str | None:
    for name, scores in metrics["estimators"]["network"].items():
        coverage = {0.68: scores.get("coverage_68"), 0.95: scores.get("coverage_95")}
        if None not in coverage.values() and (
            fault := shortfall(name, coverage, metrics["test_size"])
        ):
            return f"The network cannot be trusted, as {fault}: train it again."
    leak: str | None = metrics["leak"]
    return leak
