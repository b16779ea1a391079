"""Whether a map is like those that a network was trained on.

A network answers confidently whatever it is shown. So each map is first looked at in several
aspects, one a file, and in each it must lie within the envelope of the training maps.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cmbforge.analysis.typicality.aspect import Aspect, Examples
from cmbforge.analysis.typicality.balance import Balance
from cmbforge.analysis.typicality.beyond_prior import BeyondPrior
from cmbforge.analysis.typicality.combinations import Combinations
from cmbforge.analysis.typicality.envelopes import Envelope
from cmbforge.analysis.typicality.mistakes import Mistakes
from cmbforge.analysis.typicality.places import Discs, Latitudes, Rim
from cmbforge.analysis.typicality.spectrum import Spectrum
from cmbforge.analysis.typicality.templates import Templates
from cmbforge.analysis.typicality.view import View, Viewer, Weigh
from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.samples import Samples

FALSE_ALARM_RATE = 1e-3  # shared equally among the aspects

Each = Callable[[Callable[[Array], list[Array]], Iterable[Any]], Iterable[list[Array]]]

ASPECTS: dict[str, type[Aspect]] = {
    "spectrum": Spectrum,
    "templates": Templates,
    "rim": Rim,
    "latitudes": Latitudes,
    "discs": Discs,
    "balance": Balance,
    "mistakes": Mistakes,
    "combinations": Combinations,
    "beyond_prior": BeyondPrior,
}
"""By their names in a model's file. The first that a map fails gives the message."""


@dataclass(frozen=True)
class Typicality:
    """The aspects of a training set, each with the envelope that its maps lie in."""

    fields: Fields
    names: Sequence[str]
    """Of the parameters."""
    viewer: Viewer
    checks: Mapping[str, tuple[Aspect, Envelope]]

    @classmethod
    def fit(
        cls,
        examples: Samples,
        fitted: Iterable[Any],
        held_out: Iterable[Any],
        preparation: Preparation,
        names: Sequence[str],
        weigh: Weigh | None = None,
        templates: Array | None = None,
        *,
        each: Each = map,
    ) -> Self:
        """From prepared maps, all `(sample, channel × field, cell)`.

        A few hundred `examples` set the aspects up. A few thousand maps, in batches, give the
        envelopes their shapes, and as many others, `held_out`, their sizes; fewer give a rougher
        false-alarm rate. `templates` are foregrounds of known shape. With no `weigh`, only the
        spectrum is checked. `each` applies a function to every batch of those two sets, so they may
        hold anything that it can read maps from.
        """
        fields, viewer = preparation.fields, Viewer.plain()
        aspects: dict[str, Aspect] = {"spectrum": Spectrum()}

        def look(maps: Array) -> View:
            maps = maps.reshape(len(maps), -1, maps.shape[-1])
            return viewer(maps, weigh(maps) if weigh else maps[..., :0], fields)

        def measure(maps: Array) -> list[Array]:
            view = look(maps)
            return [aspect.measure(view) for aspect in aspects.values()]

        def features(batches: Iterable[Any]) -> list[Array]:
            rows = list(each(measure, batches))
            return [np.concatenate(own, dtype=float) for own in zip(*rows, strict=True)]

        if weigh:
            added_noise = preparation.regularising_noise
            weighted = weigh(examples.maps)
            viewer = Viewer.of(examples.maps, weighted, fields, weigh, templates, added_noise)
            view = viewer(examples.maps, weighted, fields)
            seen = Examples(view, examples.parameters, preparation.mask, look)
            aspects = {name: own for name, kind in ASPECTS.items() if (own := kind.of(seen))}
        sets = zip(aspects.items(), features(fitted), features(held_out), strict=True)
        checks = {
            name: (aspect, aspect.envelope.fit(first, second, FALSE_ALARM_RATE / len(aspects)))
            for (name, aspect), first, second in sets
        }
        return cls(fields, names, viewer, checks)

    def objections(self, maps: Array, coefficients: Array | None = None) -> list[str | None]:
        """For each map, how it differs from the training maps, or None if it does not.

        `coefficients` are what the fit's `weigh` makes of the maps, if it had one.
        """
        view = self._view(maps, coefficients)
        found: list[str | None] = [None] * len(maps)
        for aspect, usual in self.checks.values():
            with np.errstate(all="ignore"):  # an empty map has no logarithm, and is refused
                features = aspect.measure(view)
                strange = ~(usual.distances(features) <= usual.threshold)
            for row in np.flatnonzero(strange):
                if not np.isfinite(features[row]).all():
                    found[row] = found[row] or "it is zero or infinite over much of the kept sky"
                found[row] = found[row] or aspect.describe(features[row], usual, view)
        return found

    def relative_power(self, maps: Array, coefficients: Array) -> Array:
        """Over the training maps' mean, `(sample, channel, field, ℓ)`; 0 where they have none."""
        view = self._view(maps, coefficients)
        sums = np.einsum("slcfcf->scfl", view.products)
        power: Array = sums * view.gains[0] ** 2 / (2 * np.arange(sums.shape[-1]) + 1)
        return power

    def spectra(self, maps: Array) -> tuple[Array, Array, Array, Array]:
        """The centres of the bands; then the pseudo-C_ℓ of one map, and the least and the most of
        the training maps, each `(channel × field, band)` in µK² and without the templates."""
        view, (aspect, usual) = self._view(maps, None), self.checks["spectrum"]
        with np.errstate(all="ignore"):
            own, low, high = (
                np.exp(features.reshape(maps.shape[1], -1)[:, :-1])
                for features in (aspect.measure(view), usual.low, usual.high)
            )
        edges = Spectrum.edges(view.nside)
        return (edges[:-1] + edges[1:] - 1) / 2, own, low, high

    def arrays(self) -> dict[str, Array]:
        """All that `from_arrays` needs."""
        parts: dict[str, object] = {"viewer": self.viewer}
        for name, (aspect, usual) in self.checks.items():
            parts |= {name: aspect, f"{name}/usual": usual}
        return {
            f"{name}.{key}": array
            for name, part in parts.items()
            for key, array in vars(part).items()
        }

    @classmethod
    def from_arrays(cls, fields: Fields, names: Sequence[str], arrays: Mapping[str, Array]) -> Self:
        """A missing array is a TypeError."""

        def part(name: str) -> dict[str, Array]:
            keys = (key.rpartition(".") for key in arrays)
            return {key: arrays[f"{owner}.{key}"] for owner, _, key in keys if owner == name}

        checks = {
            name: (kind(**part(name)), kind.envelope(**part(f"{name}/usual")))
            for name, kind in ASPECTS.items()
            if part(f"{name}/usual") or name == "spectrum"
        }
        viewer = Viewer(**part("viewer")) if part("viewer") else Viewer.plain()
        return cls(fields, names, viewer, checks)

    def _view(self, maps: Array, coefficients: Array | None) -> View:
        coefficients = maps[..., :0] if coefficients is None else coefficients
        return self.viewer(maps, coefficients, self.fields, self.names)
