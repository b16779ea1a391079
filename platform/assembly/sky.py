"""The sky model that an experiment names."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np

from cmbforge.platform.assembly.images import build_images
from cmbforge.platform.experiment.own_code import search_working_folder
from cmbforge.platform.experiment.schema import Experiment, SkySettings
from cmbforge.platform.files.elsner_wandelt import FilesSky, list_pairs
from cmbforge.platform.files.tables import read_spectra
from cmbforge.platform.parts.settings import SpectrumFile
from cmbforge.platform.parts.tables import Tables, keep, keep_group
from cmbforge.platform.runtime.progress import progress
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.nongaussian.tables import RadialTables
from cmbforge.simulations.parts import construct, load_plugin, nearest
from cmbforge.simulations.skies import Sky
from cmbforge.simulations.skies.cmb import CmbSky
from cmbforge.simulations.skies.fnl import FnlSky
from cmbforge.simulations.skies.images import ImageSky
from cmbforge.simulations.skies.peak import PEAK_PARAMETERS, PeakSky
from cmbforge.simulations.spectra.cosmology import VARIABLE_PARAMETERS, check_priors, cmb_spectra
from cmbforge.simulations.spectra.emulator import Mapper, SpectraAt, SpectrumEmulator


def build_sky(experiment: Experiment, tables: Tables, map: Mapper = map) -> Sky | ImageSky:
    sky = experiment.sky
    if ":" in sky.model:
        return _users_own(sky)
    if sky.model not in SKIES:
        raise InputError(f"There is no sky model '{sky.model}': {nearest(sky.model, SKIES)}")
    if sky.options:
        raise InputError(f"The sky model '{sky.model}' takes no sky.options: remove them.")
    if (sky.path and sky.model not in ("fnl", "images")) or (sky.spectrum and sky.model != "cmb"):
        raise InputError(f"The sky model '{sky.model}' reads no such file: remove that setting.")
    return SKIES[sky.model](experiment, tables, map)


def _peak(experiment: Experiment, tables: Tables, map: Mapper) -> Sky:
    sky = experiment.sky
    names = [PEAK_PARAMETERS[field] for field in HARMONIC_FIELDS[sky.fields]]
    if set(sky.priors) != set(names):
        raise InputError(f"A peak sky of {sky.fields} needs priors on just {' and '.join(names)}.")
    return PeakSky(sky.fields, sky.band_limit)


def _cmb(experiment: Experiment, tables: Tables, map: Mapper) -> Sky:
    sky = experiment.sky
    _check_priors(sky, ["amplitude"] if sky.spectrum else ["amplitude", *VARIABLE_PARAMETERS])
    if sky.priors.get("amplitude", (1, 1))[0] <= 0:
        raise InputError("The amplitude multiplies the spectra: start its prior above 0.")
    if table := sky.spectrum:
        return CmbSky(sky.fields, keep(tables, "spectra", lambda: _tabulated(table, sky)))
    bounds = {name: prior for name, prior in sky.priors.items() if name != "amplitude"}
    arrays = keep_group(tables, "emulator", lambda: _emulator(sky, bounds, map).arrays())
    return CmbSky(sky.fields, SpectrumEmulator.from_arrays(bounds, arrays))


def _emulator(
    sky: SkySettings, bounds: dict[str, tuple[float, float]], map: Mapper
) -> SpectrumEmulator:
    check_priors(sky.cosmology, bounds)
    camb = partial(cmb_spectra, sky.cosmology, sky.band_limit, hold=sky.hold, lensing=sky.lensing)
    with progress("Running CAMB", 0) as bar:

        def shown(spectra_at: SpectraAt, points: list[dict[str, float]]) -> Iterator[Array]:
            bar.extend(len(points))
            for spectra in map(spectra_at, points):
                bar.advance()
                yield spectra

        return SpectrumEmulator.fit(camb, bounds, map=shown)


def _fnl(experiment: Experiment, tables: Tables, map: Mapper) -> Sky:
    sky, data = experiment.sky, experiment.data
    _check_priors(sky, ["fnl"])
    if sky.lensing:
        raise InputError("f_NL skies are not lensed: remove sky.lensing.")

    def prepare() -> Tables:
        if sky.path and (count := len(list_pairs(sky.path))) < data.train + data.val + data.test:
            raise InputError(
                f"{sky.path} holds {count} pairs, and no sky is used twice: "
                "let data.train, data.val and data.test add up to no more than that."
            )
        check_priors(sky.cosmology, {})
        with progress("Running CAMB for the f_NL tables", 0) as bar:
            bar.extend(sky.band_limit + 1)
            computed = RadialTables.compute(
                sky.cosmology, sky.band_limit, sky.fields, advance=bar.advance
            )
        return computed.arrays()

    radial = RadialTables.from_arrays(keep_group(tables, "radial", prepare))
    return FilesSky(radial, sky.path, sky.fields) if sky.path else FnlSky(radial)


def _users_own(sky: SkySettings) -> Sky:
    search_working_folder()
    offered = {"nside": sky.nside, "lmax": sky.band_limit, "fields": sky.fields}
    kind = load_plugin(sky.model)
    if not hasattr(kind, "draw"):
        raise InputError(
            f"'{sky.model}' is no sky model: derive it from cmbforge.simulations.skies."
            "GaussianSky, or give it a draw method."
        )
    model: Sky = construct(kind, offered, sky.options)
    return model


def _check_priors(sky: SkySettings, allowed: Collection[str]) -> None:
    for name in sky.priors:
        if name not in allowed:
            kind = "a sky from a table" if sky.spectrum else f"the sky model '{sky.model}'"
            raise InputError(f"'{name}' is no parameter of {kind}: {nearest(name, allowed)}")


def _tabulated(table: SpectrumFile, sky: SkySettings) -> Array:
    read = read_spectra(
        table.path,
        table.kind,
        sky.band_limit,
        unit=table.unit,
        columns=table.columns,
        needed={"T": ["TT"], "QU": ["EE"], "TQU": ["TT", "EE", "TE"]}[sky.fields],
    )
    spectra = np.zeros((sky.band_limit + 1, 3, 3))
    for name, spectrum in read.items():
        first, second = ("TEB".index(field) for field in name)
        spectra[2:, first, second] = spectra[2:, second, first] = spectrum[2:]
    return spectra


SKIES: dict[str, Callable[[Experiment, Tables, Mapper], Sky | ImageSky]] = {
    "peak": _peak,
    "cmb": _cmb,
    "fnl": _fnl,
    "images": lambda experiment, tables, _: build_images(experiment, tables),
}
