"""Emission laws that differ from sky to sky and from place to place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.simulations.bands import Band
from cmbforge.simulations.conventions import Array, nside_of
from cmbforge.simulations.galaxy.clouds import wandering
from cmbforge.simulations.galaxy.emission import Emission
from cmbforge.simulations.priors import Parameters, Priors
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.units import KELVIN_PER_GHZ, cmb_per_rayleigh_jeans

Brightness = Callable[[Array], Array]
"""From each sky's frequency in GHz, `(sample, 1, 1)`, to its T_RJ over that at the pivot,
`(sample, layer, cell)`."""


@dataclass(frozen=True)
class PowerLaw:
    """T_RJ ∝ ν^(β + c ln(ν / ν₀)), where β is a Gaussian field on the sky, and c follows it.

    Attributes:
        pivot_ghz: ν₀, at which the patterns are given.
        priors: Of `index`, the mean of β; `index_rms`; `index_slope`, that of β's C_ℓ;
            `curvature`, the mean of c; and `bend`, by how much c follows β from place to place.
    """

    pivot_ghz: float
    priors: Priors

    def about(self, pivot_ghz: float, index: float | None) -> Self:
        """The same law from another pivot, with the prior of β centred on any `index`."""
        low, high = self.priors["index"].bounds
        shift = 0 if index is None else index - (low + high) / 2
        return type(self)(pivot_ghz, self.priors | Priors({"index": (low + shift, high + shift)}))

    def spread(
        self, patterns: Array, values: Parameters, bands: Sequence[Band], rng: np.random.Generator
    ) -> Array:
        """What each band reads of layers of emission, each with a law of its own.

        Args:
            patterns: In µK_CMB at the pivot, `(sample, layer, field, cell)`.
            values: Each sky's draw from `priors`, `(sample,)`.
            bands: The channels'.
            rng: The source of the laws' variation over the sky.

        Returns:
            The sum of the layers in µK_CMB, `(sample, channel, field, cell)`.
        """
        count, layers, fields, cells = patterns.shape
        columns = {name: own.astype(np.float32)[:, None, None] for name, own in values.items()}

        def vary(rms: Array) -> Array:
            slopes = values["index_slope"].repeat(layers)
            return rms * wandering(nside_of(patterns), slopes, rng).reshape(count, layers, cells)

        brightness = self._brightness(columns, vary)
        seen = np.empty((count, len(bands), fields, cells), np.float32)
        for channel, band in enumerate(bands):
            weights = band.weights / cmb_per_rayleigh_jeans(self.pivot_ghz)
            nodes = (np.float32(own).T[..., None, None] for own in (band.frequencies_ghz, weights))
            factor = sum(weight * brightness(ghz) for ghz, weight in zip(*nodes, strict=True))
            np.einsum("slc,slfc->sfc", factor, patterns, out=seen[:, channel])
        return seen

    def _brightness(self, values: Parameters, vary: Callable[[Array], Array]) -> Brightness:
        change = vary(values["index_rms"])

        def brightness(ghz: Array) -> Array:
            reach = np.log(ghz / self.pivot_ghz)
            mean = reach * (values["index"] + reach * values["curvature"])
            return np.asarray(np.exp(mean + reach * (1 + reach * values["bend"]) * change))

        return brightness


class GreyBody(PowerLaw):
    """That power law times x / (eˣ − 1), where x = hν / kT.

    T is log-normal on the sky. `temperature` is its median in K, and `temperature_rms` a fraction.
    """

    def _brightness(self, values: Parameters, vary: Callable[[Array], Array]) -> Brightness:
        power_law = super()._brightness(values, vary)
        per_ghz = KELVIN_PER_GHZ / values["temperature"] * np.exp(vary(values["temperature_rms"]))
        at_pivot = np.expm1(per_ghz * self.pivot_ghz) / self.pivot_ghz
        return lambda ghz: power_law(ghz) * at_pivot * ghz / np.expm1(per_ghz * ghz)


DUST = GreyBody(
    353.0,
    Priors(
        {
            "index": (1.25, 1.85),
            "index_rms": LogUniform(0.015, 0.4),
            "index_slope": (-3.2, 0),
            "curvature": (-0.08, 0.08),
            "bend": (-0.1, 0.1),
            "temperature": (15, 25),
            "temperature_rms": LogUniform(0.02, 0.2),
        }
    ),
)
SYNCHROTRON = PowerLaw(
    23.0,
    Priors(
        {
            "index": (-3.5, -2.6),
            "index_rms": LogUniform(0.02, 0.35),
            "index_slope": (-3.2, 0),
            "curvature": (-0.12, 0.08),
            "bend": (-0.1, 0.1),
        }
    ),
)
LAWS: dict[Emission, PowerLaw] = {"dust": DUST, "synchrotron": SYNCHROTRON}
