"""The fit of an emulator, with as many runs of the Boltzmann code as an experiment needs."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from scipy.linalg import hadamard
from threadpoolctl import threadpool_limits

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.spectra.emulator import Chart, SpectrumEmulator, decode, encode
from cmbforge.simulations.spectra.error_bars import ErrorBars
from cmbforge.simulations.spectra.polynomials import basis, choose_terms, regress

TOLERANCE = 0.1  # in σ of any parameter. Half of it is aimed at
MAX_RUNS = 1000
_UNRELATED = 0.2  # the weight of error that imitates no parameter, such as CAMB's numerical noise


def fit_emulator(
    run: Callable[[list[dict[str, float]]], Iterable[Array]],
    bounds: Mapping[str, tuple[float, float]],
    errors: ErrorBars,
) -> SpectrumEmulator:
    """Add runs until the emulator's error would shift no parameter by more than `TOLERANCE`.

    Each run is held against the fit to all the others, and nine in ten must pass. That is cautious,
    as the runs crowd at the prior's edges, where such a fit has to extrapolate.

    Args:
        run: Gives spectra `(lmax + 1, 3, 3)` in µK² at each of several points.
        bounds: The range of each parameter.
        errors: The experiment's, which define σ.

    Raises:
        InputError: If a range is empty, or as soon as `MAX_RUNS` are seen to be too few.
    """
    for name, (low, high) in bounds.items():
        if not low < high:
            raise InputError(f"The prior on {name} is empty: give [low, high] with low < high.")
    names, box = tuple(bounds), np.array(list(bounds.values()), dtype=np.float64).reshape(-1, 2)
    points = Chart(names, box).values(_design(len(names))).round(12)
    runs: list[Array] = []
    shifts: dict[int, float] = {}
    count = 1 + 4 * len(names) + 8 * ("tau" in names)  # τ moves the reionisation bump's wiggles
    while True:
        added = [dict(zip(names, p, strict=True)) for p in points[len(runs) : count].tolist()]
        runs += run(added)
        with threadpool_limits(1, user_api="blas"):  # so that no rounding depends on the cores
            emulator, shift = _fit(names, box, points[:count], np.stack(runs), errors)
        shifts[count] = shift
        if shift <= TOLERANCE / 2 or _is_hopeless(shifts, len(names)):
            break
        count = min(count + max(4, count // 4), MAX_RUNS)
    if shift <= TOLERANCE:
        return emulator
    raise InputError(
        f"After {count} runs the interpolated spectra could still shift a parameter by "
        f"{shift:.2g} σ, where {TOLERANCE} σ is allowed: narrow the prior on {', '.join(names)}, "
        "or lower sky.lmax."
    )


def _design(dimensions: int) -> Array:
    """A fixed sequence of points in the unit cube, so that all fits over a prior share their runs.

    A few corners hold every pair of extremes. Sobol's points follow, at Chebyshev's density.
    """
    from scipy.stats import qmc

    if not dimensions:
        return np.empty((1, 0))
    corners = hadamard(2 ** dimensions.bit_length())[:, 1 : dimensions + 1] > 0
    even = qmc.Sobol(dimensions, scramble=False).random_base2(MAX_RUNS.bit_length())[1:]
    return np.concatenate([corners, np.sin(np.pi / 2 * even) ** 2])


def _fit(
    names: tuple[str, ...], box: Array, points: Array, spectra: Array, errors: ErrorBars
) -> tuple[SpectrumEmulator, float]:
    """The emulator of these runs, and the shift in σ that nine in ten of them stay within."""
    encoded, present = encode(spectra)
    mean = encoded.mean(axis=0)
    typical = decode(mean, present)
    linear = (decode(mean + 1e-4 * (encoded - mean), present) - typical) / 1e-4
    where = Chart(names, box).coordinates(points)
    terms = choose_terms(where, errors.pulls(linear, typical))
    solution, predicted = regress(terms, where, encoded.reshape(len(points), -1))
    coefficients = solution.reshape(len(terms), 1, -1, 4)
    emulator = SpectrumEmulator(names, box, terms, coefficients, present[None])
    if not names:
        return emulator, 0.0
    shifts = []
    for place, guess, truth in zip(where, predicted.reshape(encoded.shape), spectra, strict=True):
        steps = np.vstack([place, place + 1e-3 * np.eye(len(names))])
        near = decode(np.tensordot(basis(terms, steps), coefficients[:, 0], axes=1), present)
        effects = errors.pulls(np.concatenate([near[:1], near[1:] - near[0]]), truth)
        shifts.append(_shift(errors.pulls(decode(guess, present) - truth, truth), effects))
    return emulator, float(np.quantile(shifts, 0.9))


def _shift(pulls: Array, effects: Array) -> float:
    """The most σ by which `pulls` move any combination of the amplitude and the parameters.

    `effects (parameter, pull)` are the pulls that a small step in each of them makes.
    """
    imitating = pulls @ np.linalg.qr(effects.T).Q
    return float(max(np.linalg.norm(imitating), _UNRELATED * np.linalg.norm(pulls)))


def _is_hopeless(shifts: dict[int, float], dimensions: int) -> bool:
    """Whether `MAX_RUNS` would miss the aim even if the error fell twice as steeply as of late."""
    count, shift = max(shifts.items())
    if count < 20 * (dimensions + 1):
        return False
    before = max(each for each in shifts if each <= count / 2)
    slope = np.log(shift / shifts[before]) / np.log(count / before)
    return not shift * (MAX_RUNS / count) ** (2 * slope) <= TOLERANCE / 2
