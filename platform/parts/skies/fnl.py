"""The settings of skies with local non-Gaussianity."""

from typing import Annotated

from cmbforge.platform.files.elsner_wandelt import FilesSky, list_pairs
from cmbforge.platform.parts.settings import Lower
from cmbforge.platform.parts.skies import Errors, SkySettings
from cmbforge.platform.parts.tables import Tables, keep_group
from cmbforge.platform.runtime.cache import CambCache
from cmbforge.platform.runtime.progress import progress
from cmbforge.simulations import harmonics
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.nongaussian import fisher, selection, transfer
from cmbforge.simulations.nongaussian import tables as radial_tables
from cmbforge.simulations.nongaussian.tables import RadialTables
from cmbforge.simulations.skies.fnl import FnlSky
from cmbforge.simulations.spectra import cosmology
from cmbforge.simulations.spectra.cosmology import check_priors
from cmbforge.simulations.spectra.emulator import Mapper


class FnlSettings(SkySettings):
    """Generated, or read from the folder `path` of Elsner and Wandelt's files."""

    cosmology: Annotated[str, Lower] | dict[str, float] = "planck2018"
    path: str | None = None

    def build(self, tables: Tables, map: Mapper, count: int, errors: Errors) -> FnlSky:
        self._require_among(["fnl"])
        radial = RadialTables.from_arrays(keep_group(tables, "radial", lambda: self._radial(count)))
        return FilesSky(radial, self.path, self.fields) if self.path else FnlSky(radial)

    @property
    def reuses_files(self) -> bool:
        return self.path is not None

    def _radial(self, count: int) -> Tables:
        if self.path and (pairs := len(list_pairs(self.path))) < count:
            raise InputError(
                f"{self.path} holds {pairs} pairs, and no sky is used twice: "
                "let data.train, data.val and data.test add up to no more than that."
            )
        kept = CambCache(cosmology, harmonics, fisher, selection, radial_tables, transfer)
        arguments = [self.cosmology, self.band_limit, self.fields]
        if found := kept.read(arguments):
            return found
        check_priors(self.cosmology, {})
        with progress("Running CAMB for the f_NL tables", 0) as bar:
            bar.extend(self.band_limit + 1)
            computed = RadialTables.compute(
                self.cosmology, self.band_limit, self.fields, advance=bar.advance
            )
            kept.write(arguments, computed.arrays())
        return computed.arrays()


PART = FnlSettings
