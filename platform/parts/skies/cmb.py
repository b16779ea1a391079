"""The settings of the Gaussian CMB."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import numpy as np

from cmbforge.platform.files.tables import read_spectra
from cmbforge.platform.parts.settings import Lower, SpectrumFile
from cmbforge.platform.parts.skies import SkySettings
from cmbforge.platform.parts.tables import Tables, keep, keep_group
from cmbforge.platform.runtime.cache import CambCache
from cmbforge.platform.runtime.progress import progress
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.skies.cmb import CmbSky
from cmbforge.simulations.spectra import cosmology
from cmbforge.simulations.spectra.cosmology import (
    VARIABLE_PARAMETERS,
    Hold,
    check_priors,
    cmb_spectra,
    lensing_b_spectra,
)
from cmbforge.simulations.spectra.emulator import Mapper, SpectraAt, SpectrumEmulator

Ranges = dict[str, tuple[float, float]]


class CmbSettings(SkySettings):
    """Spectra from CAMB, or from a table."""

    cosmology: Annotated[str, Lower] | dict[str, float] = "planck2018"
    hold: Hold = "As"
    lensing: bool = False
    spectrum: SpectrumFile | None = None

    def build(self, tables: Tables, map: Mapper, count: int) -> CmbSky:
        if self.spectrum:
            self._require_among(["amplitude"], "a sky from a table")
        self._require_among(["amplitude", "a_lens", *VARIABLE_PARAMETERS])
        bounds = self.parameters.bounds
        self._check_factors(bounds)
        if table := self.spectrum:
            return CmbSky(self.fields, keep(tables, "spectra", lambda: self._tabulated(table)))

        varied = {name: bounds[name] for name in bounds if name in VARIABLE_PARAMETERS}
        camb = partial(cmb_spectra, self.cosmology, self.band_limit, hold=self.hold)
        spectra = partial(camb, lensing=self.lensing, lensing_b="a_lens" not in bounds)
        theory = self._emulator(tables, "emulator", spectra, varied, map)
        if "a_lens" not in bounds:
            return CmbSky(self.fields, theory)
        scalar = {name: varied[name] for name in varied if name != "r"}
        lensed = partial(lensing_b_spectra, self.cosmology, self.band_limit, hold=self.hold)
        return CmbSky(self.fields, theory, self._emulator(tables, "lensing_b", lensed, scalar, map))

    def idle(self) -> Iterator[tuple[str, str]]:
        for key in self.changed("cosmology", "lensing", "hold") if self.spectrum else ():
            yield key, "for a sky from a table; remove it."

    def _check_factors(self, bounds: Ranges) -> None:
        cure = "A normal prior reaches 4 σ, unless it has bounds."
        if "amplitude" in bounds and bounds["amplitude"][0] <= 0:
            raise InputError(
                f"The amplitude multiplies the spectra: start its prior above 0. {cure}"
            )
        if "a_lens" in bounds and bounds["a_lens"][0] < 0:
            raise InputError(
                f"a_lens multiplies the lensing B: start its prior at 0 or above. {cure}"
            )
        if "a_lens" in bounds and self.fields == "T":
            raise InputError("a_lens multiplies the lensing B: set sky.fields to QU or TQU.")

    def _emulator(
        self, tables: Tables, group: str, camb: partial[Array], bounds: Ranges, map: Mapper
    ) -> SpectrumEmulator:
        def fit() -> dict[str, Array]:
            check_priors(self.cosmology, bounds)
            kept, call = CambCache(cosmology), [group, camb.args, camb.keywords]
            with progress("Running CAMB", 0) as bar:

                def shown(spectra_at: SpectraAt, points: list[dict[str, float]]) -> list[Array]:
                    found = [kept.read([call, point]) or {} for point in points]
                    missing = [n for n, entry in enumerate(found) if not entry]
                    if missing:
                        bar.extend(len(missing))
                        results = map(spectra_at, [points[n] for n in missing])
                        for n, spectra in zip(missing, results, strict=True):
                            found[n] = {"spectra": spectra}
                            kept.write([call, points[n]], found[n])
                            bar.advance()
                    return [entry["spectra"] for entry in found]

                return SpectrumEmulator.fit(camb, bounds, map=shown).arrays()

        return SpectrumEmulator.from_arrays(bounds, keep_group(tables, group, fit))

    def _tabulated(self, table: SpectrumFile) -> Array:
        read = read_spectra(
            table.path,
            table.kind,
            self.band_limit,
            unit=table.unit,
            columns=table.columns,
            needed={"T": ["TT"], "QU": ["EE"], "TQU": ["TT", "EE", "TE"]}[self.fields],
        )
        spectra = np.zeros((self.band_limit + 1, 3, 3))
        for name, spectrum in read.items():
            first, second = ("TEB".index(field) for field in name)
            spectra[2:, first, second] = spectra[2:, second, first] = spectrum[2:]
        return spectra


PART = CmbSettings
