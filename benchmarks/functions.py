"""The rows that are timed in Python, on one core: `python functions.py ROW SIDE` times one side.

A row is a function that sets up one side, and gives the work to time and how many units it does.
"""

import sys
import time
from functools import partial
from importlib import import_module

import numpy as np

import plain

RNG = np.random.default_rng(0)


def maps(nside, fields, count, ours):
    """Ours is a whole job from a cold start, the set-up of its tables included."""
    from cmbforge.simulations.skies.gaussian import gaussian_maps

    spectrum = plain.peak_spectrum(12, 3 * nside - 1)
    if not ours:
        count = max(1, count // 10)
        return lambda: [
            plain.gaussian_map(spectrum, nside, fields).size for _ in range(count)
        ], count
    at_once = min(count, 40 if nside > 64 else 250)
    names = {"T": ["tt"], "QU": ["ee", "bb"], "TQU": ["tt", "ee", "bb"]}[fields]
    spectra = dict.fromkeys(names, np.tile(spectrum, (at_once, 1)))
    calls = range(count // at_once)
    return lambda: [gaussian_maps(nside, **spectra, rng=RNG).size for _ in calls], count


def pairs(lmax, count, ours):
    from cmbforge.simulations.nongaussian.generator import draw_pairs
    from cmbforge.simulations.nongaussian.tables import RadialTables

    tables = RadialTables.compute("wmap5", lmax, "T")
    if ours:
        return partial(draw_pairs, tables, count, rng=RNG), count
    same = tables.shell_roots, tables.shell_weights[:, 0], (lmax + 1) // 3, RNG
    return lambda: [plain.fnl_pair(*same) for _ in range(count // 10)], count // 10


def pair_against_maps(ours):
    """A yardstick that others can repeat: 25 Gaussian maps at nside 64 for each pair."""
    import healpy as hp

    if ours:
        return pairs(191, 60, ours)
    return lambda: [hp.synfast(np.ones(192), 64).size for _ in range(250)], 10


def projection(nside, count, ours):
    from cmbforge.simulations.sphere.masks import directions
    from cmbforge.simulations.sphere.projection import draw_rotations, project

    images, vectors = RNG.random((count, 28, 28), np.float32), directions(nside)
    if not ours:
        return lambda: [plain.projected_image(image, vectors, RNG).size for image in images], count
    extents = np.radians(RNG.uniform(120, [180, 360], (count, 2)))
    return lambda: project(images, draw_rotations(count, "random", rng=RNG), extents, nside), count


def step(name, nside, channels, batch, fsky, ours):
    """Forward, backward and Adam, in float32, after two steps to warm up."""
    import torch

    from cmbforge.simulations.sphere.masks import cap_mask
    from cmbforge.simulations.sphere.memory import reuse_freed_memory
    from cmbforge.training import build_network

    import plain_networks

    reuse_freed_memory()  # as `fit` does, and here for the baseline too
    mask = cap_mask(nside, fsky)
    if ours:
        network = build_network(name, nside=nside, channels=channels, outputs=1, mask=mask)
    else:
        kind = {"nnhealpix": "gather", "resnet": "residual"}.get(name, name)
        network = getattr(plain_networks, f"{kind}_network")(nside, channels, 1)
    inputs = torch.randn(batch, channels, mask.size) * torch.as_tensor(mask)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)

    def steps(count):
        for _ in range(count):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(network(inputs), torch.ones(batch, 1)).backward()
            optimiser.step()

    steps(2)
    count = 20 if ours else 6
    return partial(steps, count), count


def likelihood(count, ours):
    """From maps to the posterior of two parameters, set-up and transform included."""
    from cmbforge.analysis.classical import baselines
    from cmbforge.platform.assembly import build_simulator
    from cmbforge.platform.experiment.loading import load_experiment

    simulator = build_simulator(load_experiment("peak-qu"))
    numbers = range(count if ours else min(count, 3))
    chunks = [simulator.simulate(1, "test", numbers[n : n + 500]).maps for n in numbers[::500]]

    def exact():
        estimator = baselines(simulator).estimators["exact"]
        estimator.estimate(np.concatenate([estimator.measure(chunk) for chunk in chunks]))

    return exact if ours else lambda: [plain.emcee_fit(m, RNG) for m in chunks[0]], len(numbers)


def weighting(nside, fields, mask, count, ours):
    """Twenty steps for each map, on a patch in both hemispheres or outside a Galactic cut."""
    from cmbforge.simulations.instrument.survey import Survey
    from cmbforge.simulations.sphere.masks import directions

    x, y, z = directions(nside)
    kept = {"patch": abs(0.5 * x + 0.3 * y + 0.81 * z) > 0.8, "cut": abs(z) > 0.25}[mask]
    kept &= np.repeat(RNG.random(kept.size // 4) > 0.01, 4)
    spectra = np.outer([1, 0.01][: len(fields)], 1 / (10 + np.arange(3 * nside)) ** 2)
    wiener = Survey(kept, 0.01, spectra[None]).filter(fields, steps=20)
    maps = RNG.standard_normal((count, len(fields), kept.size), np.float32)
    if ours:
        wiener(maps[:1])
        return partial(wiener, maps), count
    few = maps[: max(1, count // 8)]
    return lambda: [plain.wiener(each, wiener.weights, spectra, 20) for each in few], len(few)


def _weighting(nside, fields, mask, count):
    sky = {"patch": "a fifth of the sky", "cut": "three quarters of the sky"}[mask]
    title = f"weighting by 20 steps, {fields}, nside {nside}, {sky}"
    return title, ("map", partial(weighting, nside, fields, mask, count))


def _maps(nside, fields, count):
    title = f"`gaussian_maps`, {fields}, nside {nside}, {count:,} map{'s' * (count > 1)}"
    return title, ("map", partial(maps, nside, fields, count))


def _step(name, fields, nside, batch, fsky=1.0):
    title = f"training step of `{name}`, {fields}, nside {nside}, batch {batch}"
    title += f", {fsky:.0%} of the sky" * (fsky < 1)
    return title, ("step", partial(step, name, nside, len(fields), batch, fsky))


ROWS = dict(
    [
        _maps(16, "T", 10_000),
        _maps(16, "QU", 10_000),
        _maps(32, "TQU", 2000),
        _maps(64, "T", 2000),
        _maps(64, "QU", 1000),
        _maps(128, "QU", 200),
        _maps(256, "T", 200),
        _maps(256, "QU", 200),
        _maps(16, "T", 1),
        _maps(256, "QU", 1),
        _weighting(64, "QU", "patch", 64),
        _weighting(64, "QU", "cut", 64),
        _weighting(128, "T", "cut", 32),
        _weighting(256, "QU", "patch", 8),
        _weighting(256, "QU", "cut", 8),
        ("f_NL pairs, T, lmax 47", ("pair", partial(pairs, 47, 1000))),
        ("f_NL pairs, T, lmax 191", ("pair", partial(pairs, 191, 60))),
        ("f_NL pairs, T, lmax 191, against 25 `synfast` calls", ("pair", pair_against_maps)),
        ("projection of images, nside 16", ("map", partial(projection, 16, 10_000))),
        ("projection of images, nside 64", ("map", partial(projection, 64, 1000))),
        _step("nnhealpix", "T", 16, 32),
        _step("nnhealpix", "QU", 16, 32),
        _step("nnhealpix", "QU", 16, 32, 0.05),
        _step("nnhealpix", "TQU", 64, 7),
        _step("nnhealpix", "T", 256, 1),
        _step("resnet", "QU", 16, 32),
        _step("resnet", "T", 64, 8, 0.2),
        _step("graph", "QU", 16, 32),
        _step("planar", "T", 64, 16),
        ("`exact`, QU, nside 16, 10,000 maps", ("map", partial(likelihood, 10_000))),
        ("`exact`, QU, nside 16, 1 map", ("map", partial(likelihood, 1))),
    ]
)

if __name__ == "__main__":
    for library in ("ducc0", "emcee", "healpy", "scipy.fft", "scipy.ndimage", "scipy.spatial"):
        import_module(library)  # for both sides, before the clock starts
    work, units = ROWS[sys.argv[1]][1](sys.argv[2] == "ours")
    start = time.process_time()
    work()
    print((time.process_time() - start) / units)
