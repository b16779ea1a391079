"""Posteriors of any number of parameters from emcee, with many maps' chains run in step."""

from dataclasses import replace

import emcee
import numpy as np

from cmbforge.analysis.likelihoods import Sampled
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.samplers import DRAWS
from cmbforge.analysis.unit_cube import UnitCube, spread
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors

AUTOCORRELATION_TIMES = 40  # that a chain must span to be trusted
STEPS_PER_PARAMETER = 200
EXTENSIONS = 3  # times that the chains which are too short are continued
BATCH = 50


class SeparateEnsembles(emcee.moves.RedBlueMove):  # type: ignore[misc]
    """Differential evolution in which a walker sees only the walkers of its own map.

    A walker's last coordinate is the number of its map, which a difference leaves unchanged.
    """

    def __init__(self, map_count: int) -> None:
        super().__init__(randomize_split=False)
        self.map_count = map_count

    def get_proposal(
        self, moving: Array, others: list[Array], random: np.random.RandomState
    ) -> tuple[Array, Array]:
        """The proposed walkers, and the logarithm of the ratio of the proposal's densities."""
        size = len(moving) // self.map_count
        start = np.arange(len(moving)) // size * size
        first = random.randint(size, size=len(moving))
        second = (first + random.randint(1, size, size=len(moving))) % size
        scale = 2.38 / np.sqrt(2 * (moving.shape[1] - 1)) * random.uniform(0.6, 1.4, len(moving))
        step = others[0][start + first] - others[0][start + second]
        return moving + scale[:, None] * step, np.zeros(len(moving))


class EmceeSampler:
    """A `Sampler` for any number of parameters. Its walkers move in the `UnitCube`."""

    def __init__(self, likelihood: Sampled, priors: Priors) -> None:
        self.likelihood, self.priors, self.cube = likelihood, priors, UnitCube(priors)
        self.capacity = max(20, 150 // len(priors))

    def __call__(self, statistics: Array) -> Estimates:
        rng = np.random.default_rng(0)
        batches = np.split(statistics, range(BATCH, len(statistics), BATCH))
        return Estimates.join([self._estimate(batch, rng=rng) for batch in batches])

    def _estimate(self, statistics: Array, *, rng: np.random.Generator) -> Estimates:
        draws = self._fit(statistics, rng=rng)
        estimates = Estimates.of(self.cube.points(draws))
        if not self.likelihood.best_fit:
            return estimates
        best = estimates.mean.copy()
        for row in estimates.answered:
            peak = self._log_posterior(statistics[[row]], draws[row]).argmax()
            best[row] = self.cube.points(draws[row, peak])
        return replace(estimates, mean=best)

    def _log_posterior(self, statistics: Array, fractions: Array) -> Array:
        log_prior = self.cube.log_density(fractions).sum(axis=-1)
        values: Array = self.likelihood.at(self.cube.points(fractions))(statistics) + log_prior
        return values

    def _fit(self, statistics: Array, *, rng: np.random.Generator) -> Array:
        """Draws `(sample, draw, parameter)`, NaN for a map whose chain stays too short."""
        dimensions = len(self.priors.names)
        steps = STEPS_PER_PARAMETER * dimensions + 100
        draws = np.full((len(statistics), DRAWS, dimensions), np.nan)
        pending = np.arange(len(statistics))
        walkers = self._run(statistics, self._start(statistics, rng=rng), steps // 4, rng=rng)[-1]
        chains = self._run(statistics, walkers, steps, rng=rng)
        for extension in range(EXTENSIONS + 1):
            if extension:
                more = self._run(statistics[pending], chains[-1], steps, rng=rng)
                chains = np.concatenate([chains[steps // 4 :], more])
            done = np.array([_converged(chain) for chain in chains.swapaxes(0, 1)])
            for number, chain in zip(pending[done], chains.swapaxes(0, 1)[done], strict=True):
                flat = chain.reshape(-1, dimensions)
                draws[number] = flat[np.linspace(0, len(flat) - 1, DRAWS).astype(int)]
            pending, chains = pending[~done], chains[:, ~done]
            if pending.size == 0:
                break
        return draws

    def _start(self, statistics: Array, *, rng: np.random.Generator) -> Array:
        """The likeliest of many points of the prior, `(sample, walker, parameter)`."""
        count = max(12, 4 * len(self.priors.names))
        points = self.cube.fractions(spread(self.priors, 1024))
        best = np.argsort(self._log_posterior(statistics, points), axis=1)[:, -count:]
        jitter = rng.uniform(-1, 1, (*best.shape, points.shape[1])) / (2 * len(points))
        walkers: Array = (points[best] + jitter).clip(1e-9, 1 - 1e-9)
        return walkers

    def _run(
        self, statistics: Array, walkers: Array, steps: int, *, rng: np.random.Generator
    ) -> Array:
        """Chains `(step, sample, walker, parameter)`."""

        def log_posterior(coordinates: Array) -> Array:
            points = coordinates[:, :-1].reshape(len(statistics), -1, len(self.priors))
            inside = np.asarray(((points > 0) & (points < 1)).all(axis=-1))
            values = self._log_posterior(statistics, np.where(inside[..., None], points, 0.5))
            return np.where(inside, values, -np.inf).ravel()

        numbers = np.arange(len(walkers)).repeat(walkers.shape[1])
        start = np.column_stack([walkers.reshape(len(numbers), -1), numbers])
        sampler = emcee.EnsembleSampler(
            *start.shape, log_posterior, moves=SeparateEnsembles(len(walkers)), vectorize=True
        )
        seeded = np.random.RandomState(rng.integers(2**32)).get_state()
        state = emcee.State(start, random_state=seeded)
        sampler.run_mcmc(state, steps, skip_initial_state_check=True)
        chains: Array = sampler.get_chain()[..., :-1].reshape(steps, *walkers.shape)
        return chains


def _converged(chain: Array) -> bool:
    """Whether `(step, walker, parameter)` is long enough, with no walker left on its own."""
    if np.any(np.ptp(chain, axis=0) == 0):
        return False
    time = emcee.autocorr.integrated_time(chain, tol=0).max()
    apart = chain.mean(axis=0).var(axis=0) > 0.1 * chain.var(axis=(0, 1))
    return bool(len(chain) > AUTOCORRELATION_TIMES * time and not apart.any())
