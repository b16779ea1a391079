"""A batch of maps in the forms that the checks look at."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array, Fields, lmax_of, multipoles, nside_of
from cmbforge.simulations.sphere.transform import synthesise

FAINTEST = 1e-11  # of the strongest multipole's power: anything fainter is rounding

Weigh = Callable[[Array], Array]
"""From maps to their inverse-covariance weighted coefficients, `(sample, channel × field, mode)`.

It is linear and keeps the channels apart. A flaw that a plain transform loses in the ringing of
the mask still reaches a network through such a filter, so the checks look through one too.
"""


@dataclass(frozen=True)
class View:
    """Maps less whatever has the very shape of a foreground template."""

    fields: Fields
    names: Sequence[str]
    """Of the parameters that the model estimates."""
    maps: Array
    """`(sample, channel, field, cell)`, zero where the sky is cut."""
    coefficients: Array
    """Weighted, `(sample, channel, field, mode)`."""
    amplitudes: Array
    """Of what was taken out, `(sample, channel, template)`."""
    gains: Array
    """Filters that flatten the coefficients' spectrum, `(filter, channel, field, ℓ)`."""

    @property
    def channels(self) -> int:
        """The number of channels."""
        return int(self.maps.shape[1])

    @property
    def nside(self) -> int:
        """The resolution of the maps."""
        return nside_of(self.maps)

    @cached_property
    def products(self) -> Array:
        """Of the coefficients, summed over m: `(sample, ℓ, channel, field, channel, field)`."""
        starts = np.arange(1, lmax_of(self.coefficients) + 1) ** 2
        modes = np.split(self.coefficients, starts, axis=-1)
        return np.stack([np.vecdot(a[:, :, :, None, None], a[:, None, None]) for a in modes], 1)

    @property
    def mean_spectra(self) -> Array:
        """Over all the maps, `(ℓ, channel, field, channel, field)`."""
        means = self.products.mean(axis=0, dtype=float)
        spectra: Array = (means.T / (2 * np.arange(len(means)) + 1)).T
        return spectra

    @cached_property
    def flattened(self) -> Array:
        """The maps through each filter, `(sample, filter, channel, field, cell)`."""
        gains = self.gains[..., multipoles(lmax_of(self.coefficients))]
        filtered = self.coefficients[:, None] * gains
        maps = synthesise(filtered.reshape(-1, *filtered.shape[-2:]), self.nside)
        return maps.reshape(*filtered.shape[:-1], -1)

    @cached_property
    def power(self) -> Array:
        """Of the flattened maps in each cell, `(sample, filter, channel, part, cell)`.

        The parts are T, and Q with U, as each often has a mask of its own.
        """
        parts = np.split(self.flattened, [1] if self.fields == "TQU" else [], axis=-2)
        power = np.empty_like(self.flattened[..., : len(parts), :], order="C")
        for number, part in enumerate(parts):
            np.einsum("...fc,...fc->...c", part, part, out=power[..., number, :])
        return power


@dataclass(frozen=True)
class Viewer:
    """What it takes to make a `View`. It is set up from training maps."""

    templates: Array
    """Orthonormal in each channel, `(channel, template, field × cell)`."""
    weighted_templates: Array
    """Their coefficients, `(channel, template, field × mode)`."""
    gains: Array

    @classmethod
    def of(
        cls,
        maps: Array,
        coefficients: Array,
        fields: Fields,
        weigh: Weigh,
        templates: Array | None,
        added_noise: float,
    ) -> Self:
        """`coefficients` are what `weigh` makes of `maps`.

        `added_noise` is the white noise in µK that cmbforge itself adds to each cell.
        """
        viewer = cls.plain()
        if templates is not None:
            by_channel = _by_channel(templates.astype(float), fields)
            axes, triangle = np.linalg.qr(by_channel.mT)
            basis = axes.mT * np.copysign(1, triangle.diagonal(0, 1, 2))[..., None]
            weighted = weigh(basis.swapaxes(0, 1).reshape(templates.shape).astype(np.float32))
            viewer = cls(basis, _by_channel(weighted, fields), viewer.gains)
        power = np.einsum("lcfcf->cfl", viewer(maps, coefficients, fields).mean_spectra)
        heard = power > FAINTEST * power.max()
        heard[..., :2] = False
        # Multipoles that the added noise fills show where a flaw has spilled power. Only the
        # others show where the user's map is faint, so they get a filter of their own.
        floors = sorted({0.0, added_noise**2 * 4 * np.pi / maps.shape[-1]})
        gains = [heard / np.sqrt(np.where(heard, power, 1) + floor) for floor in floors]
        return replace(viewer, gains=np.array(gains, np.float32))

    @classmethod
    def plain(cls) -> Self:
        """With no templates and no filters."""
        return cls(*[np.zeros((0, 0, 0), np.float32)] * 3)

    def __call__(
        self, maps: Array, coefficients: Array, fields: Fields, names: Sequence[str] = ()
    ) -> View:
        """`coefficients` are what `Weigh` makes of these `maps`."""
        shape = (len(maps), maps.shape[1] // len(fields), len(fields))
        amplitudes = np.zeros((*shape[:2], 0))
        if self.templates.size:
            fitted = _by_channel(maps, fields) @ self.templates.mT
            maps = _less(maps, fitted @ self.templates)
            if coefficients.size:
                coefficients = _less(coefficients, fitted @ self.weighted_templates)
            amplitudes = fitted.swapaxes(0, 1)
        maps, coefficients = (
            np.ascontiguousarray(a).reshape(*shape, a.shape[-1]) for a in (maps, coefficients)
        )
        return View(fields, names, maps, coefficients, amplitudes, self.gains)


def _by_channel(values: Array, fields: Fields) -> Array:
    """From `(sample, channel × field, n)` to `(channel, sample, field × n)`."""
    return values.reshape(len(values), values.shape[1] // len(fields), -1).swapaxes(0, 1)


def _less(values: Array, by_channel: Array) -> Array:
    rest: Array = values - by_channel.swapaxes(0, 1).reshape(values.shape)
    return rest.astype(np.float32)
