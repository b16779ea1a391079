"""Labelled maps, and a collection of them too large to hold at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors


def without_lone_axis(values: Array, axis: int = 1) -> Array:
    """`values`, with their axis of parameters left out if there is only one."""
    lone: Array = values.take(0, axis) if values.shape[axis] == 1 else values
    return lone


def moved(values: Array, response: Array, change: Array) -> Array:
    """`values (sample, ...)`, once their parameters have changed by `(sample, parameter)`.

    `response` holds their derivatives, `(sample, parameter, ...)`, perhaps `without_lone_axis`.
    """
    derivatives = response.reshape(*change.shape, *values.shape[1:]).swapaxes(0, 1)
    for step, derivative in zip(change.T.astype(np.float32), derivatives, strict=True):
        values = values + step.reshape(-1, *[1] * (values.ndim - 1)) * derivative
    return values


@dataclass(frozen=True)
class Samples:
    """Maps in µK with the values that made them."""

    maps: Array
    """`(sample, channel × field, cell)`."""
    parameters: Array
    """`(sample, parameter)`."""
    sky: Array
    """The id of each map's underlying realisation, `(sample,)`."""
    response: Array | None = None
    """The derivatives of maps that are linear in their parameters, `(sample, parameter, channel ×
    field, cell)`. With one parameter that axis is left out."""
    nuisances: Array | None = None
    """The values that each map was drawn at, if there are any, `(sample, nuisance)`."""
    products: Array | None = None
    """Where `maps` holds summaries of skies in `Components`: the part of those that each pair of
    components makes, `(sample, pair, number)`."""

    def __getitem__(self, rows: slice | Array) -> Samples:
        return Samples(**{name: values[rows] for name, values in self._arrays.items()})

    def at(self, parameters: Array) -> Samples:
        """The same skies and noise at other values of the parameters. It needs a response."""
        assert self.response is not None
        parameters = np.broadcast_to(parameters, self.parameters.shape)
        change = parameters - self.parameters
        return replace(self, maps=moved(self.maps, self.response, change), parameters=parameters)

    @staticmethod
    def join(parts: Sequence[Samples]) -> Samples:
        """The samples of all `parts`, in their order."""
        each = [part._arrays for part in parts]
        return Samples(**{name: np.concatenate([own[name] for own in each]) for name in each[0]})

    @property
    def _arrays(self) -> dict[str, Array]:
        return {name: values for name, values in vars(self).items() if values is not None}


class Chunks(Protocol):
    """One split of a data set, read a chunk at a time.

    One that gains from several threads reading at once says how many in `readers`.
    """

    @property
    def sizes(self) -> Sequence[int]:
        """The number of samples in each chunk."""

    def read(self, index: int) -> Samples:
        """The chunk of that number."""


def readers_of(chunks: Chunks) -> int:
    """How many threads should read these chunks at once."""
    return getattr(chunks, "readers", 1)


@dataclass(frozen=True)
class ChunksInMemory:
    """`Chunks` that are at hand."""

    chunks: Sequence[Samples]

    @property
    def sizes(self) -> Sequence[int]:
        """The number of samples in each chunk."""
        return [len(chunk.maps) for chunk in self.chunks]

    def read(self, index: int) -> Samples:
        """The chunk of that number."""
        return self.chunks[index]


@dataclass(frozen=True)
class AtFixedValues:
    """Skies that have a response, each at `count` values of the parameters that are drawn once."""

    chunks: Chunks
    priors: Priors
    count: int
    seed: Sequence[int]

    @property
    def sizes(self) -> Sequence[int]:
        """Those of the skies' chunks, once for each value."""
        return list(self.chunks.sizes) * self.count

    @property
    def readers(self) -> int:
        """As many as the skies' chunks have."""
        return readers_of(self.chunks)

    def read(self, index: int) -> Samples:
        """One chunk of skies at one of their values, with no response."""
        skies = self.chunks.read(index % len(self.chunks.sizes))
        values = self.priors.draw(len(skies.maps), rng=np.random.default_rng([*self.seed, index]))
        return replace(skies.at(values), response=None)
