"""The settings of the Gaussian CMB."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Annotated

import numpy as np

from cmbforge.platform.files.tables import read_spectra
from cmbforge.platform.parts.settings import Lower, SpectrumFile
from cmbforge.platform.parts.skies import Errors
from cmbforge.platform.parts.skies.lensable import LensableSettings
from cmbforge.platform.parts.tables import Tables, keep, keep_group
from cmbforge.platform.runtime.camb_runs import CambRuns
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.polarisation import LARGEST_TURN
from cmbforge.simulations.skies.cmb import BirefringentSky, CmbSky
from cmbforge.simulations.skies.lensed import LensedCmbSky
from cmbforge.simulations.spectra.cosmology import (
    VARIABLE_PARAMETERS,
    Hold,
    check_priors,
    cmb_spectra,
    lensing_b_spectra,
    tensor_spectra,
)
from cmbforge.simulations.spectra.emulator import Mapper, SpectrumEmulator
from cmbforge.simulations.spectra.error_bars import ErrorBars
from cmbforge.simulations.spectra.fitting import fit_emulator
from cmbforge.simulations.spectra.lensing import packed_errors

Ranges = dict[str, tuple[float, float]]


class CmbSettings(LensableSettings):
    """Spectra from CAMB, or from a table."""

    cosmology: Annotated[str, Lower] | dict[str, float] = "planck2018"
    hold: Hold = "As"
    spectrum: SpectrumFile | None = None

    def build(self, tables: Tables, map: Mapper, count: int, errors: Errors) -> CmbSky:
        if self.spectrum:
            self._require_among(["amplitude", "birefringence"], "a sky from a table")
        self._require_among(["amplitude", "a_lens", "birefringence", *VARIABLE_PARAMETERS])
        bounds = self.parameters.bounds
        self._check_factors(bounds)
        if table := self.spectrum:
            return self._class(self.fields, keep(tables, "spectra", lambda: self._tabulated(table)))
        with CambRuns(map, partial(check_priors, self.cosmology, self._varied)) as runs:
            return self._emulated(tables, runs, cache(errors))

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        for key in self.changed("cosmology", "lensing", "hold") if self.spectrum else ():
            yield key, "for a sky from a table; remove it."

    @property
    def _class(self) -> type[CmbSky]:
        if self.is_remapped and not self.spectrum:
            return LensedCmbSky
        return BirefringentSky if "birefringence" in self.priors | self.nuisance else CmbSky

    @property
    def _varied(self) -> Ranges:
        bounds = self.parameters.bounds
        return {name: bounds[name] for name in bounds if name in VARIABLE_PARAMETERS}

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
        if "birefringence" in bounds and self.fields == "T":
            raise InputError("birefringence turns Q and U: set sky.fields to QU or TQU.")
        if "birefringence" in bounds and self.is_remapped:
            raise InputError("birefringence turns Gaussian skies alone: set sky.lensing to true.")
        if np.abs(bounds.get("birefringence", 0)).max() > LARGEST_TURN:
            raise InputError(
                f"birefringence is in degrees: keep its prior within ±{LARGEST_TURN}. {cure}"
            )

    def _emulated(self, tables: Tables, runs: CambRuns, errors: Errors) -> CmbSky:
        """One emulator for the scalars, and one for each part that a parameter multiplies."""
        bounds = self.parameters.bounds
        varied = self._varied
        scalar = {name: varied[name] for name in varied if name != "r"}

        def emulator(
            group: str, camb: partial[Array], ranges: Ranges, errors: Errors
        ) -> SpectrumEmulator:
            def fit() -> dict[str, Array]:
                return fit_emulator(partial(runs.spectra, camb), ranges, errors()).arrays()

            return SpectrumEmulator.from_arrays(ranges, keep_group(tables, group, fit))

        def camb(function: Callable[..., Array], **options: bool) -> partial[Array]:
            return partial(function, self.cosmology, self.band_limit, hold=self.hold, **options)

        def overall() -> ErrorBars:
            return errors().for_part(bounds.get("amplitude", (1, 1))[1])

        def of_lensing() -> ErrorBars:
            return overall().for_part(bounds["a_lens"][1])

        def of_tensors() -> ErrorBars:
            centre = {name: np.mean(edges, keepdims=True) for name, edges in scalar.items()}
            least_lensing = bounds["a_lens"][0] * lensing_b(centre) if lensing_b else 0
            return overall().for_part(bounds["r"][1], (theory(centre) + least_lensing)[0])

        # Up to release 0.3, the group `emulator` held the tensors even under a prior on r.
        apart = "r" in varied and "emulator/terms" not in tables
        spectra = camb(
            cmb_spectra,
            lensing=bool(self.lensing),
            lensing_b="a_lens" not in bounds,
            tensors=not apart,
        )
        group, ranges = ("scalars", scalar) if apart else ("emulator", varied)
        theory = emulator(group, spectra, ranges, overall)
        lensing_b = tensors = None
        if "a_lens" in bounds:
            lensing_b = emulator("lensing_b", camb(lensing_b_spectra), scalar, of_lensing)
        if apart:
            tensors = emulator("tensors", camb(tensor_spectra), varied, of_tensors)
        if self.is_remapped:
            run = self._lensing_run(self.cosmology, self.hold)
            lensing = emulator("lensing", run, scalar, lambda: packed_errors(overall(), self.reach))
            return LensedCmbSky(self.fields, theory, lensing_b, tensors, lensing=lensing)
        return self._class(self.fields, theory, lensing_b, tensors)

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
