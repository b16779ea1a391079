"""One sky's posterior: its summaries, its draws and its density."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from cmbforge.analysis.figures.labels import latex_label
from cmbforge.analysis.marginals import Estimates
from cmbforge.platform.display import Shown, Summary
from cmbforge.platform.models.findings import DRAWS, summarise
from cmbforge.platform.models.wording import statement
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.parts import nearest
from cmbforge.training.estimator import NeuralEstimator

if TYPE_CHECKING:
    from getdist import MCSamples
    from matplotlib.figure import Figure

CHAIN_DRAWS = 8192
AT_ONCE = 2**16  # draws or points
DRAWS_IN_A_TAIL = 25
MOST_DRAWS = 2**20
HIGHEST_LEVEL = 0.99999  # which leaves five of those draws in each tail

type Points = Mapping[str, ArrayLike] | ArrayLike
"""A number or an array for each parameter by name, or one array `(..., parameter)`."""


class NamedDraws(dict[str, Array]):
    """Each parameter's draws by name. `numpy.asarray` makes them `(draw, parameter)`."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.stack([*self.values()], axis=-1, dtype=dtype)


class Posterior(Shown):
    """The posterior of one sky under a model's priors, with its nuisances marginalised.

    `Model.posterior` makes it. The network has run by then, so every method is cheap. Where the
    map's gaps were filled in several ways, it is the even mixture of their posteriors.

    Attributes:
        source: The name of the file or the array.
        names: The parameters, in the order of any array's last axis.
        priors: Those of the training. Their bounds are the range that was trained.
        mean: Each parameter's posterior mean, by name.
        sigma: Each parameter's standard deviation, by name.
        parameters: The summaries that `predict` gives, with any one-sided limit.
        in_distribution: Whether the map is like the training maps. It is, unless it was forced.
        messages: What to know before quoting a number, such as a pile-up at a prior's edge.
    """

    def __init__(
        self, estimator: NeuralEstimator, outputs: Tensor, source: str, objection: str | None = None
    ) -> None:
        self._estimator, self._outputs = estimator, outputs  # (fill, output)
        self.source, self.priors, self.names = source, estimator.priors, estimator.priors.names
        self._low, self._high = self.priors.low, self.priors.high
        self._pooled: dict[int, Array] = {}
        estimates = Estimates.of(self._pool(DRAWS)[None])
        if not len(estimates.answered):
            raise InputError(
                f"The network has no finite answer for {source}: check the map and its unit."
            )
        (summary,) = summarise(estimates, self.priors)
        self.parameters = summary.parameters
        self.mean: dict[str, float] = {name: own["mean"] for name, own in self.parameters.items()}
        self.sigma: dict[str, float] = {name: own["sigma"] for name, own in self.parameters.items()}
        self.in_distribution = objection is None
        self.messages = [objection] if objection else []
        self.messages += [f"{source}: {remark}" for remark in summary.remarks]

    def interval(self, name: str, level: float = 0.68) -> tuple[float, float]:
        """The central interval of one parameter, with equal probability in its two tails.

        Args:
            name: The parameter.
            level: The probability within, above 0 and up to 0.99999.

        Raises:
            InputError: For an unknown name, or a level out of that range.
        """
        tail = (1 - _checked(level)) / 2
        return self._quantile(name, tail), self._quantile(name, 1 - tail)

    def upper_limit(self, name: str, level: float = 0.95) -> float:
        """The value below which the parameter `name` lies with probability `level`."""
        return self._quantile(name, _checked(level))

    def lower_limit(self, name: str, level: float = 0.95) -> float:
        """The value above which the parameter `name` lies with probability `level`."""
        return self._quantile(name, 1 - _checked(level))

    def sample(self, n: int, *, rng: np.random.Generator | int | None = None) -> NamedDraws:
        """Draws from the posterior: quasi-random ones, in a random order.

        Args:
            n: How many.
            rng: A generator or a seed. With None, each call gives other draws.

        Returns:
            An array `(n,)` for each parameter by name, which `log_prob` takes back.
            `numpy.asarray` of the whole is `(n, parameter)`.

        Raises:
            InputError: Unless `n` is a positive whole number.
        """
        if not isinstance(n, Integral) or n < 1:
            raise InputError(f"{n!r} is no number of draws: give a whole number, 1 or more.")
        rng = np.random.default_rng(rng)
        draws = self._draws(math.ceil(n / len(self._outputs)), int(rng.integers(2**31)))
        chosen = rng.permutation(draws)[:n].clip(self._low, self._high)
        return NamedDraws(self.priors.named(chosen))

    def log_prob(self, points: Points) -> Any:
        """The natural logarithm of the normalised joint density, in the parameters' own units.

        Args:
            points: A number or an array for every parameter by name, which are broadcast
                together; or one array `(..., parameter)`.

        Returns:
            A float, or an array of the points' shape. It is −∞ outside the priors' bounds.

        Raises:
            InputError: For a missing or an unknown name, or shapes that do not fit.
        """
        return self._log_density(self._as_array(points), over_prior=False)

    def log_likelihood(self, points: Points) -> Any:
        """`log_prob` with the training prior divided out: ln L, up to a constant for each sky.

        It takes `points` as `log_prob` does, and is −∞ outside the range that was trained.
        """
        return self._log_density(self._as_array(points), over_prior=True)

    def chain(self, n: int = CHAIN_DRAWS) -> Array:
        """Rows in GetDist's order, the same at each call: weight 1, −ln posterior, parameters."""
        draws = np.asarray(self.sample(n, rng=0))
        return np.column_stack([np.ones(n), -self.log_prob(draws), draws])

    def to_getdist(self, n: int = CHAIN_DRAWS) -> MCSamples:
        """`n` draws, with the priors' ranges, LaTeX labels, and −ln posterior as `loglikes`.

        Raises:
            ModuleNotFoundError: Without GetDist, which the extra `cobaya` brings.
        """
        try:
            from getdist import MCSamples
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                "to_getdist needs GetDist: pip install 'cmbforge[cobaya]'.", name=error.name
            ) from error
        rows = self.chain(n)
        return MCSamples(
            samples=rows[:, 2:],
            loglikes=rows[:, 1],
            names=self.names,
            labels=[latex_label(name) for name in self.names],
            ranges=self.priors.bounds,
            sampler="uncorrelated",
        )

    def plot(self, truth: Mapping[str, float] | None = None) -> Figure:
        """A triangle plot, with the 68% and 95% regions of each pair of parameters.

        Args:
            truth: Values to mark, for any of the parameters.

        Returns:
            A Matplotlib figure, which a notebook shows and `savefig` writes.
        """
        from cmbforge.analysis.figures.triangle import triangle_figure

        marked = {self._column(name): value for name, value in (truth or {}).items()}
        marks = [marked.get(column) for column in range(len(self.names))]
        return triangle_figure(np.asarray(self.sample(AT_ONCE, rng=0)), self.priors, marks)

    def _shown(self) -> Summary:
        rows = [(name, statement(estimate)) for name, estimate in self.parameters.items()]
        return f"Posterior of {self.source}", rows, self.messages

    def _draws(self, count: int, seed: int = 0) -> Array:
        """`count` for each fill, `(draw, parameter)`."""
        parts = [
            self._estimator.draws(self._outputs, min(AT_ONCE, count - start), seed + number)
            for number, start in enumerate(range(0, count, AT_ONCE))
        ]
        return np.concatenate(parts, axis=1).reshape(-1, len(self.names))

    def _pool(self, count: int) -> Array:
        if count not in self._pooled:
            self._pooled[count] = self._draws(count)
        return self._pooled[count]

    def _quantile(self, name: str, share: float) -> float:
        """From the draws that `predict` has too, unless too few of them lie in the tail."""
        column, count = self._column(name), DRAWS
        while count * min(share, 1 - share) < DRAWS_IN_A_TAIL and count < MOST_DRAWS:
            count *= 4
        return float(np.quantile(self._pool(count)[:, column], share, method="hazen"))

    def _log_density(self, points: Array, *, over_prior: bool) -> Any:
        rows = points.reshape(-1, len(self.names))
        values = np.where(np.isnan(rows).any(axis=1), np.nan, -np.inf)
        inside = np.flatnonzero(((rows >= self._low) & (rows <= self._high)).all(axis=1))
        for start in range(0, len(inside), AT_ONCE):
            part = inside[start : start + AT_ONCE]
            fills = self._estimator.log_density(self._outputs, rows[part])
            values[part] = np.logaddexp.reduce(fills, axis=0) - math.log(len(fills))
            if over_prior:
                prior = self.priors.log_density(rows[part])
                values[part] -= np.where(np.isfinite(prior), prior, np.inf)
        return values.reshape(points.shape[:-1]) if points.ndim > 1 else float(values[0])

    def _as_array(self, points: Points) -> Array:
        listed = ", ".join(self.names)
        if isinstance(points, Mapping):
            for name in points:
                self._column(name)
            if missing := [name for name in self.names if name not in points]:
                raise InputError(f"{missing[0]} has no value: give one for each of {listed}.")
        try:
            if isinstance(points, Mapping):
                columns = np.broadcast_arrays(*(points[name] for name in self.names))
                return np.stack(columns, axis=-1, dtype=float)
            array = np.asarray(points, float)
            if array.shape[-1:] == (len(self.names),):
                return array
        except TypeError, ValueError:
            pass
        raise InputError(
            f"These are no points of {listed}: give numbers, or arrays of one shape, by name; or "
            f"one array (..., {len(self.names)})."
        )

    def _column(self, name: str) -> int:
        if name not in self.names:
            raise InputError(
                f"The model has no parameter {name!r}: {nearest(str(name), self.names)}"
            )
        return self.names.index(name)


def _checked(level: float) -> float:
    if not isinstance(level, Real) or not 1 - HIGHEST_LEVEL <= level <= HIGHEST_LEVEL:
        raise InputError(
            f"A level of {level!r} is out of reach: give a probability above 0 and up to "
            f"{HIGHEST_LEVEL}, such as 0.95."
        )
    return float(level)
