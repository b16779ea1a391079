"""Labelled maps, and a collection of them too large to hold at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors


@dataclass(frozen=True)
class Samples:
    maps: Array
    """`(sample, channel × field, cell)`."""
    parameters: Array
    """`(sample, parameter)`."""
    sky: Array
    """The id of each map's underlying realisation, `(sample,)`."""
    response: Array | None = None
    """The derivative of maps that are linear in their only parameter, shaped like them."""

    def __getitem__(self, rows: slice | Array) -> Samples:
        response = None if self.response is None else self.response[rows]
        return Samples(self.maps[rows], self.parameters[rows], self.sky[rows], response)

    def at(self, parameters: Array) -> Samples:
        """The same skies and noise at other values of the parameter. It needs a response."""
        assert self.response is not None
        parameters = np.broadcast_to(parameters, self.parameters.shape)
        change = (parameters - self.parameters).astype(np.float32)
        maps = self.maps + change.reshape(-1, *[1] * (self.maps.ndim - 1)) * self.response
        return Samples(maps, parameters, self.sky, self.response)

    @staticmethod
    def join(parts: Sequence[Samples]) -> Samples:
        responses = [part.response for part in parts if part.response is not None]
        return Samples(
            np.concatenate([part.maps for part in parts]),
            np.concatenate([part.parameters for part in parts]),
            np.concatenate([part.sky for part in parts]),
            np.concatenate(responses) if responses else None,
        )


class Chunks(Protocol):
    """One split of a data set, read a chunk at a time."""

    @property
    def sizes(self) -> Sequence[int]:
        """The number of samples in each chunk."""

    def read(self, index: int) -> Samples: ...


@dataclass(frozen=True)
class ChunksInMemory:
    chunks: Sequence[Samples]

    @property
    def sizes(self) -> Sequence[int]:
        return [len(chunk.maps) for chunk in self.chunks]

    def read(self, index: int) -> Samples:
        return self.chunks[index]


@dataclass(frozen=True)
class AtFixedValues:
    """Skies that have a response, each at `count` values of the parameter that are drawn once."""

    chunks: Chunks
    priors: Priors
    count: int
    seed: Sequence[int]

    @property
    def sizes(self) -> Sequence[int]:
        return list(self.chunks.sizes) * self.count

    def read(self, index: int) -> Samples:
        skies = self.chunks.read(index % len(self.chunks.sizes))
        values = self.priors.draw(len(skies.maps), rng=np.random.default_rng([*self.seed, index]))
        return replace(skies.at(values), response=None)
