"""Each field's power in a few bands of ℓ, and the height of its brightest cell."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from cmbforge.analysis.typicality.aspect import (
    POWER_FLOOR,
    Examples,
    band_edges,
    band_names,
    in_channel,
    times,
)
from cmbforge.analysis.typicality.envelopes import SPREAD_FLOOR, Ellipsoid, Envelope
from cmbforge.analysis.typicality.view import View
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array
from cmbforge.simulations.sphere.pseudo_spectra import pseudo_spectra

BANDS = 12


@dataclass(frozen=True)
class Spectrum:
    """For each channel and field: ln of each band of the pseudo-C_ℓ, then ln(peak / rms)."""

    envelope: ClassVar[type[Envelope]] = Ellipsoid

    @classmethod
    def of(cls, examples: Examples) -> Self:
        """It has nothing to set up."""
        return cls()

    @staticmethod
    def edges(nside: int) -> Array:
        """The `band_edges` for all that a map at `nside` resolves."""
        return band_edges(3 * nside - 1, BANDS)

    def measure(self, view: View) -> Array:
        """`(sample, channel × field × (band + 1))`, with the power in µK²."""
        count, cells = len(view.maps), view.maps.shape[-1]
        edges, maps = self.edges(view.nside), view.maps.reshape(count, -1, cells)
        spectra = pseudo_spectra(view.maps, edges[-1] - 1).reshape(*maps.shape[:2], -1)
        sums = spectra * (2 * np.arange(edges[-1]) + 1)
        power = np.add.reduceat(sums, edges[:-1], axis=-1) / np.diff(edges**2)
        power += POWER_FLOOR * power.max(axis=(1, 2), keepdims=True)
        peak = np.maximum(maps.max(axis=-1), -maps.min(axis=-1))
        peak /= np.sqrt(np.vecdot(maps, maps) / cells)
        features: Array = np.log(np.concatenate([power, peak[..., None]], axis=-1))
        return features.reshape(count, -1)

    def describe(self, features: Array, usual: Envelope, view: View) -> str:
        """Suggests a wrong unit if all bands are off alike, and otherwise names the worst."""
        labels, ratio = self._labels(view), features - usual.centre
        is_power = np.array(["power" in label for label in labels])
        if (features > usual.high)[is_power].all() or (features < usual.low)[is_power].all():
            factor = np.exp(np.median(ratio[is_power]) / 2)
            return f"it is {times(factor)} a training map on all scales (is the unit right?)"
        excess = np.maximum(features - usual.high, usual.low - features)
        worst = int(np.argmax(excess / (usual.high - usual.low + SPREAD_FLOOR)))
        if excess[worst] <= 0:
            return "its spectrum has a shape that no training map has"
        causes = "foregrounds, a taper, or another noise level or beam"
        if labels[worst].startswith("B") and ratio[worst] > 0:
            causes = f"U of the other sign, {causes}"
        factor = np.exp(ratio[worst])
        return f"its {labels[worst]} is {times(factor)} the training maps' ({causes}?)"

    def _labels(self, view: View) -> list[str]:
        bands, labels = band_names(self.edges(view.nside)), []
        for channel in range(view.channels):
            where = in_channel(channel, view)
            for stokes, harmonic in zip(view.fields, HARMONIC_FIELDS[view.fields], strict=True):
                labels += [f"{harmonic} power at {band}{where}" for band in bands]
                labels.append(f"brightest {stokes} cell{where}, against its rms,")
        return labels
