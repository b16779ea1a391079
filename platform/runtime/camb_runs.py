"""Runs of CAMB: from the cache where they are in it, and else with a progress bar."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial

from cmbforge.platform.runtime.cache import CambCache
from cmbforge.platform.runtime.mapping import goes_to_ray
from cmbforge.platform.runtime.progress import Bar, progress
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.spectra import cosmology, lensing
from cmbforge.simulations.spectra.emulator import Mapper

RUN_SECONDS = 0.5  # on one core


class CambRuns(ExitStack):
    """A block in which CAMB may run. `check` is called before it first does.

    `map` takes the runs if they are work for Ray. In this process, CAMB uses all the cores itself.
    """

    def __init__(self, map: Mapper, check: Callable[[], None]) -> None:
        super().__init__()
        self._map, self._check = map, check

    def spectra(self, camb: partial[Array], points: list[dict[str, float]]) -> list[Array]:
        """What a function of `spectra.cosmology` gives at each point, `(lmax + 1, 3, 3)`."""
        call = [camb.func.__name__, camb.args, camb.keywords]
        found = [self._kept.read([call, point]) or {} for point in points]
        if missing := [number for number, entry in enumerate(found) if not entry]:
            self._bar.extend(len(missing))
            mapper: Mapper = self._map if goes_to_ray(RUN_SECONDS * len(missing)) else map
            results = mapper(camb, [points[number] for number in missing])
            for number, spectra in zip(missing, results, strict=True):
                found[number] = {"spectra": spectra}
                self._kept.write([call, points[number]], found[number])
                self._bar.advance()
        return [entry["spectra"] for entry in found]

    @cached_property
    def _kept(self) -> CambCache:
        return CambCache(cosmology, lensing)

    @cached_property
    def _bar(self) -> Bar:
        self._check()
        return self.enter_context(progress("Running CAMB", 0))
