"""Each network on a GPU beside the CPU, in float32: `python benchmarks/devices.py [ROW ...]`.

A step is timed within `fit`, with its reading, in the last epoch. The difference is the largest
between the two devices' outputs for the same weights, over the largest output.
"""

import copy
import sys
import time
from itertools import pairwise

import numpy as np
import torch

from cmbforge.simulations.conventions import cell_count
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.samples import ChunksInMemory, Samples
from cmbforge.simulations.sphere.masks import cap_mask
from cmbforge.training.estimator import Design, NeuralEstimator
from cmbforge.training.loop import fit
from cmbforge.training.recipe import Recipe

# The network, its options, the nside, the fields, the share of the sky, the batch and the maps.
ROWS = {
    "dense": ("harmonic", {}, 16, "QU", 1, 256, 8192),
    "iterative": ("harmonic", {"steps": 20}, 64, "QU", 0.2, 64, 256),
    "triples": ("harmonic", {"filters": 0, "triples": 4}, 16, "T", 1, 256, 4096),
    "nnhealpix": ("nnhealpix", {}, 16, "QU", 1, 32, 2048),
    "resnet": ("resnet", {}, 16, "QU", 1, 32, 2048),
    "graph": ("graph", {}, 16, "QU", 1, 32, 2048),
    "planar": ("planar", {}, 64, "T", 1, 16, 512),
}


def prepared(network, options, nside, fields, fsky, count):
    rng, mask = np.random.default_rng(0), cap_mask(nside, fsky)
    estimator = NeuralEstimator(
        Design(network, nside, fields, len(fields), {"level": (1, 2)}, options=options, mask=mask)
    )
    level = estimator.priors.draw(count, rng=rng)
    maps = rng.standard_normal((count, len(fields), cell_count(nside)), np.float32)
    maps *= level[..., None] * mask
    spectra = np.full((1, len(fields), 3 * nside), 4 * np.pi / mask.size)
    estimator.adapt(Survey(mask, np.ones(maps.shape[1:]), spectra), maps[:64])
    return estimator, Samples(maps, level, np.arange(count))


def step_seconds(estimator, samples, batch, device):
    cuts = range(0, len(samples.maps) + 1, 128)
    train = ChunksInMemory([samples[start:stop] for start, stop in pairwise(cuts)])
    recipe = Recipe(epochs=2 if device == "cpu" else 12, batch_size=batch)
    history = fit(estimator, train, ChunksInMemory([samples[:8]]), recipe, device=device)
    seconds = np.diff([epoch["seconds"] for epoch in history.epochs])
    return np.median(seconds) * recipe.epochs / history.steps


def map_seconds(estimator, maps):
    estimator.estimate(maps[: estimator.batch_size])
    start = time.perf_counter()
    estimator.estimate(maps)
    return (time.perf_counter() - start) / len(maps)


def compare(network, options, nside, fields, fsky, batch, count):
    on_cpu, samples = prepared(network, options, nside, fields, fsky, count)
    both = {"cuda": copy.deepcopy(on_cpu), "cpu": on_cpu}
    steps = [step_seconds(own, samples, batch, device) for device, own in both.items()]
    on_cpu.load_state_dict(both["cuda"].state_dict())
    maps = [map_seconds(own, samples.maps) for own in both.values()]
    found, expected = (own.outputs(samples.maps[:64]).cpu() for own in both.values())
    difference = (found - expected).abs().max() / expected.abs().max()
    times = [" and ".join(f"{1e3 * each:.3g}" for each in pair) for pair in (steps, maps)]
    return [f"{fields}, nside {nside}, batch {batch}", *times, f"{difference:.0e}"]


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()} and {torch.get_num_threads()} threads, in ms")
    for name in sys.argv[1:] or ROWS:
        print("|", " | ".join([name, *compare(*ROWS[name])]), "|", flush=True)
