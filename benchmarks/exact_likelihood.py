"""The cost per map of `exact` on the full sky, against a per-map emcee fit of the same likelihood.

python benchmarks/exact_likelihood.py [--fields T|QU] [--maps N] [--emcee-maps N]

Both start from maps of the peak model at nside 16, and are timed in CPU seconds on one thread.
"""

import argparse
import time

import emcee
import numpy as np
from threadpoolctl import threadpool_limits

from cmbforge.analysis.classical import baselines
from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.simulations.harmonics import cross_spectra
from cmbforge.simulations.least_squares import analyse

WALKERS, BURN_IN, STEPS = 8, 200, 1500  # about the 50 autocorrelation times that emcee asks for
CHUNK = 500


def emcee_fit(simulator, maps, *, rng):
    """Draws for one map, from a lean vectorised likelihood written for this model alone."""
    priors, lmax = simulator.priors, simulator.instrument.lmax
    first = 0 if simulator.instrument.fields == "T" else 2
    measured = np.einsum("lff->lf", cross_spectra(analyse(maps[None], lmax))[0])[first:]
    ell = np.arange(first, lmax + 1)[:, None]
    low, high = priors.low, priors.high

    def log_posterior(peaks):
        power = np.exp(-((ell - peaks[:, None]) ** 2) / 50) + 1e-5
        values = -np.sum((ell + 0.5) * (measured / power + np.log(power)), axis=(1, 2))
        return np.where(((low < peaks) & (peaks < high)).all(axis=1), values, -np.inf)

    trials = priors.draw(2000, rng=rng)
    start = trials[np.argsort(log_posterior(trials))[-WALKERS:]]
    sampler = emcee.EnsembleSampler(WALKERS, len(low), log_posterior, vectorize=True)
    sampler.random_state = np.random.RandomState(rng.integers(2**32)).get_state()
    sampler.run_mcmc(start, BURN_IN + STEPS)
    return sampler.get_chain(discard=BURN_IN, flat=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fields", choices=["T", "QU"], default="T")
    parser.add_argument("--maps", type=int, default=10_000)
    parser.add_argument("--emcee-maps", type=int, default=4)
    options = parser.parse_args()
    simulator = build_simulator(load_experiment(f"peak-{options.fields.lower()}", []))
    numbers = range(options.maps)
    chunks = [simulator.simulate(1, "test", numbers[i : i + CHUNK]).maps for i in numbers[::CHUNK]]

    start = time.process_time()
    exact = baselines(simulator).estimators["exact"]
    grid = exact.estimate(np.concatenate([exact.measure(maps) for maps in chunks]))
    grid_seconds = (time.process_time() - start) / options.maps

    rng = np.random.default_rng(0)
    start = time.process_time()
    chains = np.array([emcee_fit(simulator, m, rng=rng) for m in chunks[0][: options.emcee_maps]])
    emcee_seconds = (time.process_time() - start) / len(chains)

    same = grid[: len(chains)]
    shift = np.abs((chains.mean(axis=1) - same.mean) / same.sigma).max()
    width = np.abs(chains.std(axis=1) / same.sigma - 1).max()
    print(f"exact  {1e3 * grid_seconds:8.3f} ms a map, set-up and transform included")
    print(f"emcee  {1e3 * emcee_seconds:8.3f} ms a map")
    print(f"ratio  {emcee_seconds / grid_seconds:8.0f}×")
    print(f"The means agree within {shift:.2f} σ and the widths within {width:.1%}.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
