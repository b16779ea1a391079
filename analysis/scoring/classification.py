"""Scoring a classifier, and whether its errors depend on where an image lies on the sphere."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from cmbforge.analysis.scoring.examples import Example
from cmbforge.analysis.scoring.scores import average, flat, plain
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import Chunks, Samples
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import LabelledSky
from cmbforge.simulations.sphere.projection import Position

FIXED_POSITIONS: tuple[Position, ...] = ("equator", "pole")


@runtime_checkable
class Placeable(Protocol):
    """A labelled sky whose things can all be put at one place, for the test of position."""

    def placed(self, position: Position) -> LabelledSky:
        """The same things, all at that place."""


@dataclass(frozen=True)
class Answers:
    """For each map, with classes numbered from 0."""

    truth: Array
    chosen: Array
    confidence: Array
    """The probability given to the chosen class."""

    @property
    def wrong(self) -> Array:
        """True for each map that was put in another class than its own."""
        wrong: Array = self.chosen != self.truth
        return wrong

    def scores(self) -> dict[str, float]:
        """The error in percent, and what the probabilities lead one to expect of it."""
        return flat(
            {
                "error_percent": average(100.0 * self.wrong),
                "stated_error_percent": average(100 * (1 - self.confidence)),
            }
        )


@dataclass(frozen=True)
class Classification:
    """The outcome of scoring a classifier."""

    priors: Priors
    positions: Mapping[Position, Answers]
    """`random` is the test split. The others are its images again, placed there."""
    example: Example
    leak = None  # no limit is known that a classifier could pass
    intervals = None  # nor has it any to check

    @property
    def labels(self) -> Array:
        """The label of each class, `(class,)`."""
        return np.arange(int(self.priors.low[0]), int(self.priors.high[0]) + 1)

    @property
    def confusion(self) -> Array:
        """The number of test maps of each true class (rows) put in each class (columns)."""
        test, count = self.positions["random"], len(self.labels)
        return np.bincount(test.truth * count + test.chosen, minlength=count**2).reshape(count, -1)

    @property
    def verdict(self) -> str:
        """The error at each position, as a sentence."""
        errors = {position: answers.wrong.mean() for position, answers in self.positions.items()}
        others = [f"; {errors[p]:.2%} at the {p}" for p in FIXED_POSITIONS if p in errors]
        return f"Wrong on {errors['random']:.2%} of the test maps{''.join(others)}"

    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json."""
        test = self.positions["random"]
        metrics: dict[str, Any] = plain(
            {
                "test_size": len(test.truth),
                "fisher_sigma": None,
                "estimators": {"network": {self.priors.names[0]: test.scores()}},
                "positions": {name: answers.scores() for name, answers in self.positions.items()},
                "labels": self.labels,
                "confusion": self.confusion,
                "verdict": self.verdict,
                "leak": None,
                "notes": [],
            }
        )
        return metrics


def evaluate_classes(
    test: Chunks, priors: Priors, network: Callable[[Array], Array], simulator: Simulator | None
) -> Classification:
    """`network` gives probabilities, `(sample, class)`.

    A `Placeable` sky also gets the test of position of Krachmalnicoff & Tomasi (2019, Fig. 9).
    """
    stored = (test.read(index) for index in range(len(test.sizes)))
    positions: dict[Position, Answers] = {"random": _answers(stored, priors, network)}
    if simulator is not None and isinstance(simulator.sky, Placeable):
        for position in FIXED_POSITIONS:
            moved = replace(simulator, sky=simulator.sky.placed(position))
            positions[position] = _answers(_simulated_again(moved, test), priors, network)
    example = Example(test.read(0).maps[0].copy(), simulator.instrument if simulator else None)
    return Classification(priors, positions, example)


def _simulated_again(simulator: Simulator, test: Chunks) -> Iterator[Samples]:
    for size, end in zip(test.sizes, np.cumsum(test.sizes).tolist(), strict=True):
        yield simulator.simulate(0, "test", range(end - size, end))


def _answers(
    chunks: Iterable[Samples], priors: Priors, network: Callable[[Array], Array]
) -> Answers:
    parts = []
    for samples in chunks:
        probabilities = network(samples.maps)
        if not np.isfinite(probabilities).all():
            raise InputError("The network gave NaN or infinity: train it with a lower rate.")
        truth = np.rint(samples.parameters[:, 0] - priors.low[0]).astype(int)
        parts.append((truth, probabilities.argmax(axis=1), probabilities.max(axis=1)))
    return Answers(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))
