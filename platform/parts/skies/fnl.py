"""The settings of skies with primordial non-Gaussianity."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

from cmbforge.platform.files.elsner_wandelt import FilesSky, list_pairs
from cmbforge.platform.parts.settings import Lower
from cmbforge.platform.parts.skies import Errors
from cmbforge.platform.parts.skies.lensable import LensableSettings
from cmbforge.platform.parts.tables import Tables, keep, keep_group
from cmbforge.platform.runtime.cache import CambCache
from cmbforge.platform.runtime.camb_runs import CambRuns
from cmbforge.platform.runtime.progress import progress
from cmbforge.simulations import harmonics
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.lensing.lens import Lens
from cmbforge.simulations.nongaussian import (
    cubic,
    fisher,
    selection,
    separable,
    shape_tables,
    shapes,
    transfer,
)
from cmbforge.simulations.nongaussian import tables as radial_tables
from cmbforge.simulations.nongaussian.protocol import BispectrumTables
from cmbforge.simulations.nongaussian.shape_tables import ShapeTables
from cmbforge.simulations.nongaussian.shapes import SHAPES, Shape
from cmbforge.simulations.nongaussian.tables import RadialTables
from cmbforge.simulations.skies.fnl import FnlSky
from cmbforge.simulations.spectra import cosmology
from cmbforge.simulations.spectra.cosmology import check_priors
from cmbforge.simulations.spectra.emulator import Mapper
from cmbforge.simulations.spectra.lensing import LensingSpectra

_CODE = (
    *(cosmology, harmonics, transfer, fisher, selection),
    *(cubic, separable, radial_tables, shapes, shape_tables),
)


class FnlSettings(LensableSettings):
    """Generated, or read from the folder `path` of Elsner and Wandelt's files."""

    cosmology: Annotated[str, Lower] | dict[str, float] = "planck2018"
    path: str | None = None
    shapes: dict[str, list[tuple[float, float, float, float]]] | None = None
    """The user's own, by the name of the amplitude. A term is its weight and its three powers."""

    def build(self, tables: Tables, map: Mapper, count: int, errors: Errors) -> FnlSky:
        lens = None
        if self.is_remapped:
            packed = keep(tables, "lensing", partial(self._lensing_spectra, map))
            lens = Lens(LensingSpectra.unpack(packed, self.band_limit), self.fields)
        templates, estimated = self._templates(tables, count), len(self.priors)
        if self.path:
            return FilesSky(templates, self.path, self.fields, estimated=estimated, lens=lens)
        return FnlSky(templates, estimated=estimated, lens=lens)

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if self.lensing is True:
            yield "lensing", "for f_NL skies unless it is maps; set that, or remove it."
        for name in sorted((self.shapes or {}).keys() - self.priors.keys() - self.nuisance.keys()):
            yield f"shapes.{name}", "without a prior on that amplitude; give it one, or remove it."

    @property
    def reuses_files(self) -> bool:
        return self.path is not None

    def _templates(self, tables: Tables, count: int) -> BispectrumTables:
        known = SHAPES | self._own_shapes()
        self._require_among(known)
        chosen = {name: known[name] for name in [*self.priors, *self.nuisance]}
        arguments = self.cosmology, self.band_limit, self.fields
        if list(chosen) == ["fnl"]:  # its tables are smaller, and are those of earlier releases
            compute = partial(self._cached, count, partial(RadialTables.compute, *arguments), 1)
            return RadialTables.from_arrays(keep_group(tables, "radial", compute))
        compute = partial(self._cached, count, partial(ShapeTables.compute, *arguments, chosen), 2)
        return ShapeTables.from_arrays(list(chosen), keep_group(tables, "shapes", compute))

    def _lensing_spectra(self, map: Mapper) -> Array:
        with CambRuns(map, partial(check_priors, self.cosmology, {})) as runs:
            return runs.spectra(self._lensing_run(self.cosmology, "As"), [{}])[0]

    def _own_shapes(self) -> dict[str, Shape]:
        own = {}
        for name, terms in (self.shapes or {}).items():
            if name in SHAPES:
                raise InputError(f"The shape of {name} is built in: give yours another name.")
            weights = {(a, b, c): weight for weight, a, b, c in terms}
            if len(weights) < len(terms):
                raise InputError(f"The shape of {name} has the same powers twice: add the weights.")
            own[name] = Shape(weights)
        return own

    def _cached(
        self, count: int, compute: partial[RadialTables] | partial[ShapeTables], passes: int
    ) -> Tables:
        """`compute` makes that many `passes` over the multipoles."""
        if self.path and (pairs := len(list_pairs(self.path))) < count:
            raise InputError(
                f"{self.path} holds {pairs} pairs, and no sky is used twice: "
                "let data.train, data.val and data.test add up to no more than that."
            )
        kept, arguments = CambCache(*_CODE), repr(compute.args)
        if found := kept.read(arguments):
            return found
        check_priors(self.cosmology, {})
        with progress("Running CAMB for the f_NL tables", 0) as bar:
            bar.extend(passes * (self.band_limit + 1))
            computed = compute(advance=bar.advance).arrays()
            kept.write(arguments, computed)
        return computed


PART = FnlSettings
